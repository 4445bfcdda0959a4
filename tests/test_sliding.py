"""Sliding pools against the oracle."""

import dataclasses
from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from jaxpool._checks.windows import parse_sliding
from jaxpool._planning.plan import FIRST
from jaxpool._planning.plan import plan
from jaxpool._planning.targets import CPU
from tests import oracle
from tests.helpers import (
    PAD_MODES,
    assert_close,
    check_sliding,
    pick,
    random_cells,
    random_mask,
    random_sliding,
    random_weights,
    randomly,
    tied,
    train,
    train_with_indices,
)
from tests.targets import on


@pytest.fixture
def strips():
    with on("cpu-strips"):
        yield


LENGTHS = pytest.mark.parametrize("long", [False, True], ids=["short", "long"])


@LENGTHS
@randomly
def test_max_and_min(target, long, rng):
    shape, geometry = random_sliding(rng, long)
    check_sliding(rng, pick(rng, "max", "min"), tied(rng, shape, special=True), geometry)


@LENGTHS
@randomly
def test_sum_and_avg(target, long, rng):
    shape, geometry = random_sliding(rng, long)
    x = tied(rng, shape, special=pick(rng, False, True))
    check_sliding(rng, pick(rng, "sum", "avg", "avg"), x, geometry, pick(rng, False, True))


@randomly
def test_lp(target, rng):
    shape, geometry = random_sliding(rng, long=pick(rng, False, True))
    p = pick(rng, 0.9, 1, 2, 3.5, np.inf)
    check_sliding(rng, "lp", tied(rng, shape), geometry, p=p)


@pytest.mark.parametrize("ops", [("max", "min"), ("avg", "avg", "sum", "lp")], ids=["max", "avg"])
@randomly
def test_absent_cells_borders_and_weights(target, ops, rng):
    shape, geometry = random_sliding(rng, long=rng.random() < 0.2)
    op = pick(rng, *ops)
    x, options = random_cells(rng, tied(rng, shape, special=op in ("max", "min")), geometry)
    include_pad = pick(rng, False, True)
    if op in ("avg", "sum") and not include_pad and rng.random() < 0.5:
        options["weights"] = random_weights(rng, x, options.get("where"))
    check_sliding(rng, op, x, geometry, include_pad, **options)


@randomly
def test_indices(target, rng):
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
    "one N-d pass": ((2, 18, 16, 8), {"window": (3, 3), "stride": 2, "padding": 1}, ["Taps"]),
    "a pass per axis": (
        (8, 17, 16, 2),
        {"window": (3, 3), "stride": 2, "padding": 1},
        ["Taps"] * 2,
    ),
    "padded at both ends": (
        (2, 17, 17, 8),
        {"window": (3, 3), "stride": 2, "padding": 1},
        ["PaddedTaps"],
    ),
    "padded widely": (
        (4, 11, 12, 8),
        {"window": (7, 9), "stride": 1, "padding": (3, 10)},
        ["PaddedTaps"] * 2,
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
        {"window": (1, 100), "stride": 40, "padding": (0, 13), "ceil_mode": True},
        ["Blocks", "Taps", "Taps"],
    ),
    "split": (
        (8, 1, 150, 4),
        {"window": (1, 67), "stride": 1, "padding": "same"},
        ["PaddedTaps", "Taps", "PaddedTaps", "Taps"],
    ),
    "split with holes": (
        (400, 1, 3, 4),
        {"window": (1, 23), "stride": 1, "dilation": 4, "padding": (0, 90)},
        ["Taps"] * 3,
    ),
    "long rows": (
        (9, 13, 12, 3),
        {"window": (3, 5), "stride": (2, 1), "dilation": (1, 2), "padding": (1, 4)},
        ["PaddedTaps", "Taps"],
    ),
    "a copy and one pass": (
        (2, 9, 14, 20),
        {"window": (3, 3), "stride": 1, "padding": 1},
        ["Taps"] * 2,
    ),
    "frames": ((5, 3, 900), {"window": (400,), "stride": 160, "axes": (2,)}, ["Blocks", "Taps"]),
    "whole": ((4, 20, 20, 4), {"window": (20, 20)}, ["Whole"]),
}


@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize("name", FORMULATIONS)
def test_every_formulation(target, name, op):
    shape, geometry, kernels = FORMULATIONS[name]
    defaults = {"stride": None, "padding": 0, "dilation": 1, "ceil_mode": False, "axes": (1, 2)}
    geometry = defaults | geometry
    passes = plan(
        parse_sliding(shape, **geometry), shape, FIRST, dataclasses.replace(CPU, one_device=True)
    )
    assert [type(read.kernel).__name__ for step in passes for read in step.reads] == kernels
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


@pytest.mark.parametrize("p", [1.01, 2])
def test_a_cell_beside_infinity_has_no_lp_gradient(p):
    x = np.array([3, np.inf], np.float32)
    assert train(partial(jp.lp_pool, window=2, axes=0, p=p), x)[1][0] == 0


@pytest.mark.parametrize(("window", "p"), [((15, 4), 2), ((2, 23), 2.5)])
def test_a_split_lp_window_keeps_nan_and_infinity_to_itself(window, p):
    rng = np.random.default_rng(0)
    clean = (tied(rng, (40, 60)) * 10.0 ** rng.integers(-30, 30, (40, 60))).astype(np.float32)
    x = clean.copy()
    x[5, 7], x[30, 45] = np.nan, np.inf
    geometry = {"window": window, "stride": 1, "padding": "same", "axes": (0, 1)}
    pool = partial(jp.lp_pool, p=p, **geometry)
    check_sliding(rng, "lp", clean, geometry, p=p)

    @jax.jit
    def modes(x):
        return *train(pool, x), jax.jvp(pool, (x,), (np.ones(x.shape, x.dtype),))[1]

    (y, gradient, tangent), (_, clean_gradient, clean_tangent) = modes(x), modes(clean)
    spoilt = ~np.isfinite(y)
    near = train(partial(jp.sum_pool, **geometry), clean, spoilt)[1] > 0
    assert 0 < near.mean() < 0.5
    assert_close(np.where(near, 0, gradient), np.where(near, 0, clean_gradient), 1e-4)
    assert_close(np.where(spoilt, 0, tangent), np.where(spoilt, 0, clean_tangent), 1e-4)


def test_second_derivatives_of_a_split_lp_window():
    x = np.linspace(0.1, 2, 20, dtype=np.float32)
    found = jax.hessian(lambda x: jp.lp_pool(x, 15, stride=1, p=3, axes=0).sum())
    expected = jax.hessian(lambda x: sum((x[i : i + 15] ** 3).sum() ** (1 / 3) for i in range(6)))
    assert_close(jax.jit(found)(x), jax.jit(expected)(x))


def test_a_learned_p_has_the_gradient_of_the_formula():
    x = np.array([0, 0, 0.5, -2, 0, 3], np.float32)
    windows = oracle.sliding(x.shape, 2, (0,))

    def total(p):
        return oracle.pool("lp", x, windows, (0,), p=p).values.sum()

    for p in (0.7, 2.5):
        slope = jax.grad(lambda p: jp.lp_pool(x, 2, axes=0, p=p).sum())(p)
        assert_close(slope, (total(p + 1e-6) - total(p - 1e-6)) / 2e-6, 1e-4)


DISK = np.hypot(*np.mgrid[-9:10, -9:10]) <= 9


@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize("name", ["disk", "speckled"])
def test_large_footprints(name, op):
    rng = np.random.default_rng(0)
    footprint = DISK if name == "disk" else rng.random((11, 12)) < 0.7
    geometry = {"window": footprint.shape, "stride": (2, 1), "padding": "same", "axes": (1, 0)}
    x = tied(rng, (21, 12, 17), special=op == "max")
    check_sliding(rng, op, x, geometry, count_include_pad=True, footprint=footprint)


@pytest.mark.parametrize("op", ["max", "sum", "avg", "lp", "std", "median", "logsumexp", "gem"])
def test_a_window_of_none_spans_its_axis(op):
    pool, x = getattr(jp, f"{op}_pool"), tied(np.random.default_rng(0), (2, 5, 6, 3))
    assert_close(
        pool(x, (None, 2), stride=1, padding=(0, 1)), pool(x, (5, 2), stride=1, padding=(0, 1))
    )
    assert pool(x[:, :0], None, axes=1, empty=4).tolist() == np.full((2, 1, 6, 3), 4).tolist()


def test_output_shape_passes_none_through():
    assert jp.output_shape((None, 16, 16, 3), (2, None)) == (None, 8, 1, 3)


@pytest.mark.parametrize(
    ("op", "shape", "geometry"),
    [
        ("max", (61, 40, 3), {"window": (5, 12), "padding": "same", "axes": (0, 1)}),
        ("avg", (1, 61, 40, 3), {"window": (4, 11), "padding": 3, "axes": (1, 2)}),
        (
            "avg",
            (61, 40, 3),
            {"window": (4, 3), "padding": 2, "pad_mode": "reflect", "axes": (0, 1)},
        ),
        ("min", (130, 40), {"window": (21,), "stride": 2, "padding": "causal", "axes": (0,)}),
        ("std", (61, 40, 3), {"window": (3, 4), "padding": "same", "axes": (0, 1)}),
        ("avg", (11, 500), {"window": (70,), "padding": "causal", "axes": (1,)}),
    ],
)
@pytest.mark.parametrize("masked", [False, True])
def test_large_images_are_pooled_in_strips(strips, op, shape, geometry, masked):
    rng, geometry = np.random.default_rng(0), {"stride": 1} | geometry
    x, options = tied(rng, shape, special=op in ("max", "min")), {"ddof": 0} if op == "std" else {}
    if masked:
        options["where"], x = random_mask(rng, x)
    check_sliding(rng, op, x, geometry, **options)
    pool = partial(getattr(jp, f"{op}_pool"), **geometry, **options)
    assert "while" in jax.jit(pool).lower(x).as_text()


@pytest.mark.parametrize("mode", PAD_MODES[1:])
@pytest.mark.parametrize(
    ("shape", "geometry"),
    [
        ((61, 20, 3), {"window": (5, 3), "stride": (2, 1), "padding": (7, 1), "axes": (0, 1)}),
        ((9, 12, 31), {"window": (3, 4), "stride": 1, "padding": "same", "axes": (2, 1)}),
    ],
    ids=["rows", "batch"],
)
def test_a_large_sum_fills_its_padding_strip_by_strip(strips, shape, geometry, mode):
    rng, geometry = np.random.default_rng(0), geometry | {"pad_mode": mode}
    x = tied(rng, shape)
    check_sliding(rng, "avg", x, geometry)
    pool = partial(jp.sum_pool, **geometry)
    assert "in_strips" in str(jax.make_jaxpr(pool)(x))
    assert_close(jax.vmap(pool)(x[None].astype(np.int16))[0], pool(x), 0)


@pytest.mark.parametrize(("window", "padding"), [(7, "same"), (23, "causal"), (25, "same")])
def test_a_short_sum_along_rows_reads_through_its_padding(window, padding):
    rng = np.random.default_rng(0)
    geometry = {"window": (window,), "stride": 1, "padding": padding, "axes": (1,)}
    check_sliding(rng, "avg", tied(rng, (11, 500), special=True), geometry)


@pytest.mark.parametrize("dtype", [np.uint8, np.int16, np.bool_])
@pytest.mark.parametrize("op", ["max", "min", "sum"])
def test_narrow_images_with_long_rows(op, dtype):
    x = (
        np.random.default_rng(0)
        .integers(0, 256 if dtype != np.bool_ else 2, (9, 90, 3))
        .astype(dtype)
    )
    geometry = {"window": (3, 4), "stride": 1, "padding": ((2, 0), (1, 5)), "axes": (0, 1)}
    windows = oracle.sliding(x.shape, **geometry)
    expected = oracle.pool(op, x.astype(np.float32), windows, (0, 1), empty=0).values
    assert_close(getattr(jp, f"{op}_pool")(x, **geometry, empty=0), expected, 0)


def test_a_mask_of_one_cell_beside_a_few_channels():
    rng, geometry = (
        np.random.default_rng(0),
        {"window": (3,), "stride": 1, "padding": 2, "axes": (0,)},
    )
    for op in ("max", "avg", "std"):
        options = {"ddof": 0} if op == "std" else {}
        check_sliding(rng, op, tied(rng, (1, 3)), geometry, where=np.array([[True]]), **options)


def test_a_footprint_that_lies_wholly_in_the_padding_of_a_narrow_image():
    geometry = {"stride": (20, 1), "padding": ((9, 0), (1, 1)), "axes": (0, 1), "empty": 7}
    y = jp.max_pool(np.ones((4, 300), np.uint8), 3, footprint=np.eye(3, dtype=bool), **geometry)
    assert_close(y, np.full((1, 300), 7), 0)
