"""Sliding pools against the oracle."""

import jax
import numpy as np
import pytest

import jaxpool as jp
from jaxpool._arguments import parse_sliding
from jaxpool._plan import plan
from tests import oracle
from tests.helpers import (
    PAD_MODES,
    assert_close,
    check_sliding,
    pick,
    random_mask,
    random_sliding,
    randomly,
    tied,
    train,
    train_with_indices,
)

LENGTHS = pytest.mark.parametrize("long", [False, True], ids=["short", "long"])


@LENGTHS
@randomly
def test_max_and_min(platform, long, rng):
    shape, geometry = random_sliding(rng, long)
    check_sliding(rng, pick(rng, "max", "min"), tied(rng, shape, special=True), geometry)


@LENGTHS
@randomly
def test_sum_and_avg(platform, long, rng):
    shape, geometry = random_sliding(rng, long)
    x = tied(rng, shape, special=pick(rng, False, True))
    check_sliding(rng, pick(rng, "sum", "avg", "avg"), x, geometry, pick(rng, False, True))


@randomly
def test_lp(platform, rng):
    shape, geometry = random_sliding(rng, long=pick(rng, False, True))
    p = pick(rng, 0.9, 1, 2, 3.5, np.inf)
    check_sliding(rng, "lp", tied(rng, shape), geometry, p=p)


@pytest.mark.parametrize("ops", [("max", "min"), ("avg", "avg", "sum", "lp")], ids=["max", "avg"])
@randomly
def test_masks_and_pad_modes(platform, ops, rng):
    shape, geometry = random_sliding(rng, long=rng.random() < 0.2)
    op = pick(rng, *ops)
    x, mask = tied(rng, shape, special=op in ("max", "min")), None
    if rng.random() < 0.7:
        mask, x = random_mask(rng, x)
    if mask is None or rng.random() < 0.5:
        geometry["pad_mode"] = [pick(rng, *PAD_MODES) for _ in geometry["axes"]]
    empty = pick(rng, None, -7.0)
    check_sliding(rng, op, x, geometry, pick(rng, False, True), where=mask, empty=empty)


@randomly
def test_indices(platform, rng):
    shape, geometry = random_sliding(rng, long=pick(rng, False, True))
    x, mask = tied(rng, shape, special=True), None
    if rng.random() < 0.5:
        mask, x = random_mask(rng, x)
    expected = oracle.pool(
        "max", x, oracle.sliding(shape, **geometry), geometry["axes"], where=mask
    )

    def pool(x):
        return jp.max_pool_with_indices(x, **geometry, where=mask)

    results = train_with_indices(pool, x)
    assert results[1].dtype == np.int32
    for found, wanted in zip(results, expected, strict=True):
        assert_close(found, wanted, 0)


# Each is (shape, geometry, the kernels of a maximum's passes), and has over 4096 elements.
FORMULATIONS = {
    "one N-d pass": ((2, 17, 16, 8), {"window": (3, 3), "stride": 2, "padding": 1}, ["Taps"]),
    "a pass per axis": (
        (8, 17, 16, 2),
        {"window": (3, 3), "stride": 2, "padding": 1},
        ["Taps"] * 2,
    ),
    "no overlap": ((1, 64, 64, 4), {"window": (2, 2)}, ["Taps"]),
    "blocks": ((8, 3, 74, 4), {"window": (1, 37)}, ["Blocks", "Taps"]),
    "overlapping blocks": (
        (8, 1, 150, 4),
        {"window": (1, 37), "stride": 30, "dilation": 2, "padding": (0, 40)},
        ["Blocks", "Taps"],
    ),
    "tiles": (
        (8, 1, 157, 4),
        {"window": (1, 50), "stride": 20, "padding": (0, 13), "ceil_mode": True},
        ["Blocks", "Taps", "Taps"],
    ),
    "split": ((8, 1, 150, 4), {"window": (1, 67), "stride": 1, "padding": "same"}, ["Taps"] * 4),
    "split with holes": (
        (400, 1, 3, 4),
        {"window": (1, 23), "stride": 1, "dilation": 4, "padding": (0, 90)},
        ["Taps"] * 3,
    ),
    "whole": ((4, 20, 20, 4), {"window": (20, 20)}, ["Whole"]),
}


@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize("name", FORMULATIONS)
def test_every_formulation(platform, name, op):
    shape, geometry, kernels = FORMULATIONS[name]
    defaults = {"stride": None, "padding": 0, "dilation": 1, "ceil_mode": False, "axes": (1, 2)}
    geometry = defaults | geometry
    passes = plan(parse_sliding(shape, **geometry), shape, sums=False, ordered=True)
    assert [type(step.kernel).__name__ for step in passes] == kernels
    rng = np.random.default_rng(0)
    x = tied(rng, shape)
    x[0] = np.where(rng.random(shape[1:]) < 0.01, np.nan, x[0])
    x[..., 1] = -np.inf
    check_sliding(rng, op, x, geometry)


@pytest.mark.parametrize("mode", PAD_MODES[1:])
@pytest.mark.parametrize(("length", "padding"), [(1, (2, 3)), (4, (3, 4)), (3, (11, 1000))])
def test_padding_is_filled_as_numpy_fills_it(mode, length, padding):
    x = np.arange(1, length + 1)
    padded = jp.sum_pool(x, 1, padding=[padding], pad_mode=mode, axes=0)
    assert_close(padded, np.pad(x, padding, "constant" if mode == "zeros" else mode), 0)


@randomly
def test_output_shape(rng):
    for _ in range(20):
        shape, geometry = random_sliding(rng)
        expected = oracle.output_shape(shape, oracle.sliding(shape, **geometry), geometry["axes"])
        assert jp.output_shape(shape, **geometry) == expected


@pytest.mark.parametrize(
    "spelling",
    [
        {"window": [3, 3], "stride": [2, 2], "padding": [1, 1]},
        {"window": np.array([3, 3]), "stride": np.int64(2), "padding": np.ones((2, 2), int)},
        {"window": 3, "stride": 2, "padding": (1, (1, 1)), "axes": (-3, 2)},
        {"window": (3, 3), "stride": np.array(2), "padding": "SAME", "axes": np.array([1, 2])},
    ],
)
def test_spellings_of_one_geometry(spelling):
    x = tied(np.random.default_rng(0), (2, 7, 7, 3))
    assert_close(jp.max_pool(x, **spelling), jp.max_pool(x, (3, 3), stride=2, padding=1), 0)


def test_absurd_windows_get_their_answer():
    x, huge = np.array([1.0, 5.0, 3.0], np.float32), 10**9
    same = {"stride": 1, "padding": "same", "axes": 0}
    assert_close(jp.max_pool(x, huge, **same), [5, 5, 5])
    assert_close(jp.avg_pool(x, huge, **same), [3, 3, 3])
    assert_close(jp.avg_pool(x, 10 * huge, **same, count_include_pad=True) * 1e10, [9, 9, 9])
    assert_close(jp.sum_pool(x, huge, stride=1, padding="causal", axes=0), [1, 6, 9])
    assert_close(jp.max_pool(x, 3, dilation=huge, **same), x)
    assert_close(jp.fold_pool(x, huge, **same, init=0, apply=jax.numpy.add), [9, 9, 9])
    assert_close(jax.grad(lambda x: jp.max_pool(x, 2, stride=huge, axes=0).sum())(x), [0, 1, 0])
    assert_close(jp.avg_pool(x, 2, stride=10 * huge, padding=4 * huge, axes=0, empty=7), [7])


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_the_lp_gradient_holds_for_a_cotangent_as_extreme_as_the_input(size):
    x = np.array([3 * size, 4 * size], np.float32)
    _, gradient = train(lambda x: jp.lp_pool(x, 2, axes=0), x, [size])
    assert_close(gradient / size, [0.6, 0.8])


def test_a_learned_p_has_the_gradient_of_the_formula():
    x = np.array([0, 0, 0.5, -2, 0, 3], np.float32)
    windows = oracle.sliding(x.shape, 2, (0,))

    def total(p):
        return oracle.pool("lp", x, windows, (0,), p=p).values.sum()

    for p in (0.7, 2.5):
        slope = jax.grad(lambda p: jp.lp_pool(x, 2, axes=0, p=p).sum())(p)
        assert_close(slope, (total(p + 1e-6) - total(p - 1e-6)) / 2e-6, 1e-4)
