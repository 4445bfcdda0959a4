"""Adaptive and global pools against the oracle."""

import numpy as np
import pytest

import jaxpool as jp
from tests import oracle
from tests.helpers import (
    assert_close,
    check,
    ints,
    pick,
    random_layout,
    random_mask,
    randomly,
    tied,
)


def random_input(rng):
    rank = pick(rng, 1, 2, 2, 3)
    shape, axes = random_layout(rng, ints(rng, 1, (90, 24, 7)[rank - 1], rank))
    x, options = tied(rng, shape, special=True), {}
    if rng.random() < 0.5:
        mask, x = random_mask(rng, x)
        options = {"where": mask, "empty": pick(rng, None, 9.0)}
    return x, axes, options


@pytest.mark.parametrize("op", ["max", "avg"])
@randomly
def test_adaptive(platform, op, rng):
    x, axes, options = random_input(rng)
    size = ints(rng, 1, pick(rng, 3, 8), len(axes))
    pool, windows = getattr(jp, f"adaptive_{op}_pool"), oracle.adaptive(x.shape, size, axes)
    expected = check(
        rng, lambda x: pool(x, size, axes=axes, **options), op, x, windows, axes, **options
    )
    if op == "max":
        values, indices = jp.adaptive_max_pool_with_indices(x, size, axes=axes, **options)
        assert_close(values, expected.values, 0)
        assert_close(indices, expected.indices, 0)


@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize(("length", "size"), [(601, 2), (3, 70)])
def test_very_wide_and_very_many_bins(platform, op, length, size):
    rng = np.random.default_rng(0)
    x = tied(rng, (length, 1500))
    x[1, 0] = np.nan
    pool, windows = getattr(jp, f"adaptive_{op}_pool"), oracle.adaptive(x.shape, size, (0,))
    check(rng, lambda x: pool(x, (size,)), op, x, windows, (0,))


@randomly
def test_global(platform, rng):
    x, axes, options = random_input(rng)
    op = pick(rng, "max", "avg")
    pool, windows = getattr(jp, f"global_{op}_pool"), oracle.adaptive(x.shape, 1, axes)

    def kept(x):
        return pool(x, axes=axes, keepdims=True, **options)

    expected = check(rng, kept, op, x, windows, axes, **options)
    assert_close(pool(x, axes=axes, **options), expected.values.squeeze(axes))


def test_an_axis_of_length_zero_has_no_cell():
    x = np.zeros((2, 0), np.float32)
    assert_close(jp.global_max_pool(x, axes=1), [-np.inf] * 2)
    assert_close(jp.global_avg_pool(x, axes=1, empty=4), [4, 4])
    assert_close(jp.adaptive_max_pool_with_indices(x, 2, axes=1)[1], [[-1, -1]] * 2)
    assert_close(jp.min_pool(x, 2, padding=1, axes=1), [[np.inf]] * 2)
