"""Adaptive and global pools against the oracle."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from jaxpool._kernels.bins import bin_edges
from tests import oracle
from tests.helpers import (
    assert_close,
    check,
    ints,
    pick,
    random_layout,
    random_mask,
    random_weights,
    randomly,
    tied,
    train,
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
def test_adaptive(target, op, rng):
    x, axes, options = random_input(rng)
    size = ints(rng, 1, pick(rng, 3, 8), len(axes))
    if op == "avg" and rng.random() < 0.4:
        x = np.nan_to_num(x, posinf=1, neginf=1)
        options["weights"] = random_weights(rng, x, options.get("where"))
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
def test_very_wide_and_very_many_bins(target, op, length, size):
    rng = np.random.default_rng(0)
    x = tied(rng, (length, 1500))
    x[1, 0] = np.nan
    pool, windows = getattr(jp, f"adaptive_{op}_pool"), oracle.adaptive(x.shape, size, (0,))
    check(rng, lambda x: pool(x, (size,)), op, x, windows, (0,))


@randomly
def test_global(target, rng):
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


def test_a_size_of_none_keeps_its_axis():
    x = tied(np.random.default_rng(0), (2, 5, 7, 3))
    assert_close(jp.adaptive_max_pool(x, (None, 3)), jp.adaptive_max_pool(x, (5, 3)), 0)


@pytest.mark.parametrize("axes", [(0, 1), (1, 0)])
def test_the_first_maximum_stays_first_when_one_axis_grows(target, axes):
    rng = np.random.default_rng(0)
    x, size = tied(rng, (3, 20, 70), special=True), [(7, 3)[axis] for axis in axes]
    windows = oracle.adaptive(x.shape, size, axes)
    expected = check(
        rng, lambda x: jp.adaptive_max_pool(x, size, axes=axes), "max", x, windows, axes
    )
    assert_close(jp.adaptive_max_pool_with_indices(x, size, axes=axes)[1], expected.indices, 0)


@pytest.mark.parametrize("op", ["max", "avg"])
@randomly
def test_each_row_gets_the_bins_of_its_own_length(op, rng):
    rank = pick(rng, 1, 1, 2)
    axes = pick(rng, tuple(range(1, rank + 1)), tuple(range(rank + 1, 1, -1)))
    x = tied(rng, (4, *ints(rng, 1, (70, 12)[rank - 1], rank + 1)), special=op == "max")
    size, most = ints(rng, 1, 6, rank), np.array([x.shape[axis] for axis in axes])
    lengths = rng.integers(-1, most + 3, (4, rank)).astype(pick(rng, np.int8, np.int64))
    given = lengths[:, 0] if rank == 1 else lengths

    @jax.jit
    def results(x, lengths):
        options = {"axes": axes, "lengths": lengths}
        pool = partial(getattr(jp, f"adaptive_{op}_pool"), size=size, **options)
        return *train(pool, x), jp.adaptive_max_pool_with_indices(x, size, **options)[1]

    found = results(x, given)
    for row, own in enumerate(np.clip(lengths, 0, most)):
        windows = oracle.adaptive(dict(zip(axes, own, strict=True)), size, axes)
        expected = oracle.pool(op, x[row, None], windows, axes)
        assert_close(found[0][row, None], expected.values)
        assert_close(found[1][row, None], expected.gradient)
        assert_close(
            found[2][row, None], oracle.pool("max", x[row, None], windows, axes).indices, 0
        )


def test_traced_bin_edges_do_not_overflow():
    length, count = 2**30 + 12345, 50_021
    jax.tree.map(
        np.testing.assert_array_equal,
        bin_edges(jax.numpy.int32(length), count),
        bin_edges(length, count),
    )


@randomly
def test_output_lengths(rng):
    pair = [ints(rng, 0, 6, 2)]
    geometry = {
        "window": int(rng.integers(1, 6)),
        "stride": pick(rng, None, 1, 2, 3, 7),
        "padding": pick(rng, "valid", "same", "same_lower", "causal", 1, pair, pair),
        "dilation": pick(rng, 1, 2),
        "ceil_mode": pick(rng, False, True),
    }
    lengths = np.arange(-2, 30)
    expected = [
        len(oracle.sliding((n,), axes=(0,), **geometry)[0]) if n > 0 else 0 for n in lengths
    ]
    assert jax.jit(partial(jp.output_lengths, **geometry))(lengths).tolist() == expected


def test_output_lengths_of_a_narrow_dtype_and_of_a_whole_axis():
    assert jp.output_lengths(np.array([0, 255], np.uint8), 1, padding=3).tolist() == [0, 261]
    assert jp.output_lengths([0, 9], None).tolist() == [0, 1]


def test_a_rows_padding_reaches_no_weight():
    x, weights = np.array([[1, 3, np.nan]], np.float32), np.array([[1, 1, np.nan]], np.float32)
    y, gradient = train(
        lambda w: jp.adaptive_avg_pool(x, 1, axes=1, weights=w, lengths=[2]), weights
    )
    assert (y.tolist(), gradient.tolist()) == ([[2]], [[-0.5, 0.5, 0]])
