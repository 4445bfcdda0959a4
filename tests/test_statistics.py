"""Window statistics against the oracle."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from jaxpool._engine.order import comparators
from tests import oracle
from tests.helpers import (
    PAD_MODES,
    assert_close,
    check,
    check_sliding,
    ints,
    pick,
    random_cells,
    random_layout,
    random_mask,
    random_sliding,
    random_weights,
    randomly,
    tied,
)

METHODS = ["linear", "lower", "higher", "midpoint", "nearest"]


def random_case(rng, special=False):
    shape, geometry = random_sliding(rng, long=rng.random() < 0.35)
    return geometry, *random_cells(rng, tied(rng, shape, special), geometry)


@randomly
def test_var_and_std(target, rng):
    geometry, x, options = random_case(rng)
    if rng.random() < 0.5:
        options["weights"] = random_weights(rng, x, options.get("where"))
    check_sliding(rng, pick(rng, "var", "std"), x, geometry, ddof=pick(rng, 0, 1, 2.5), **options)


@randomly
def test_quantiles(target, rng):
    geometry, x, options = random_case(rng, special=True)
    x = x + pick(rng, 0, 1) * rng.random(x.shape, np.float32)
    q, method = pick(rng, 0, 0.1, 0.5, 0.5, 0.7, 1), pick(rng, "linear", *METHODS)
    check_sliding(rng, "quantile", x, geometry, q=q, method=method, **options)


@randomly
def test_logsumexp_and_gem(target, rng):
    geometry, x, options = random_case(rng)
    if rng.random() < 0.5:
        x = np.where(x == -3, -np.inf, x).astype(np.float32)
        check_sliding(rng, "logsumexp", x, geometry, temperature=pick(rng, 0.3, 1, 4), **options)
    else:
        check_sliding(rng, "gem", x, geometry, p=pick(rng, 0.5, 1, 3, 20), eps=0.01, **options)


@randomly
def test_blur(target, rng):
    rank = pick(rng, 1, 2, 2, 3)
    shape, axes = random_layout(rng, ints(rng, 1, (50, 9, 4)[rank - 1], rank))
    x, window, mask = tied(rng, shape), ints(rng, 1, (40, 6, 3)[rank - 1], rank), None
    if rng.random() < 0.4:
        mask, x = random_mask(rng, x)
    geometry = {"stride": pick(rng, 1, 2, 3), "pad_mode": pick(rng, *PAD_MODES), "axes": axes}
    centred = [((k - 1) // 2, k // 2) for k in window]
    windows = oracle.sliding(shape, window, padding=centred, **geometry)
    pool = partial(jp.blur_pool, window=window, where=mask, empty=9, **geometry)
    check(rng, pool, "blur", x, windows, axes, where=mask, empty=9)


@pytest.mark.parametrize("window", [(3, 3), (7, 7), (12, 12), (None, None)], ids=str)
@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16", "int32", "bfloat16"])
def test_a_picked_quantile_keeps_any_dtype(window, dtype):
    limits = np.iinfo(dtype if "int" in dtype else "int8")
    x = np.random.default_rng(0).choice([limits.min, 0, 1, 7, limits.max], (14, 13, 2))
    x = jnp.asarray(x).astype(dtype)
    y = jp.quantile_pool(x, window, 0.8, stride=2, method="higher")
    windows = oracle.sliding(
        x.shape, [k or n for k, n in zip(window, (14, 13), strict=True)], (0, 1), 2
    )
    assert y.dtype == dtype
    assert_close(
        y, oracle.pool("quantile", np.asarray(x), windows, (0, 1), q=0.8, method="higher").values, 0
    )


@pytest.mark.parametrize("size", range(1, 34))
def test_the_sorting_network_sorts(size):
    wires = list(np.random.default_rng(size).random((size, 20_000)) < np.linspace(0, 1, 20_000))
    for i, j in comparators(size):
        wires[i], wires[j] = wires[i] & wires[j], wires[i] | wires[j]
    assert np.array_equal(wires, np.sort(wires, 0))


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("length", [101, 70_001])
def test_a_masked_quantile_has_numpys_rank(method, length):
    x = np.random.default_rng(0).permutation(length).astype(np.float32)
    masks = np.arange(length) < np.array([[1], [26], [101], [length]])
    y = jp.quantile_pool(np.tile(x, (4, 1)), None, 0.07, axes=1, where=masks, method=method)
    assert_close(
        y[:, 0], [np.quantile(x[mask].astype(float), 0.07, method=method) for mask in masks], 1e-6
    )


def differences(function, point):
    """The gradient of a float64 function, from differences that only step upward."""
    steps = 1e-5 * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [
        4 * function(point + h) - function(point + 2 * h) - 3 * function(point) for h in steps
    ]
    return np.reshape(slopes, point.shape) / 2e-5


@pytest.mark.parametrize("op", ["sum", "avg", "var", "std"])
@pytest.mark.parametrize("window", [4, 30])
def test_weights_have_the_gradient_of_the_formula(op, window):
    rng = np.random.default_rng(0)
    x, weights = rng.random((2, 36, 2), np.float32)
    weights, mask = weights[:, :1], np.arange(36)[:, None] != 20
    weights[6 : 6 + window // 2] = 0  # which is not absence: these still have a gradient
    geometry = {"window": window, "stride": 2, "padding": 1, "pad_mode": "edge", "axes": (0,)}
    options = {"where": mask} | ({"ddof": 0} if op in ("var", "std") else {})
    windows, x = oracle.sliding(x.shape, **geometry), np.where(mask, x, np.float32("nan"))

    def ours(weights):
        return getattr(jp, f"{op}_pool")(x, **geometry, weights=weights, **options).sum()

    def theirs(weights):
        return oracle.pool(op, x, windows, (0,), weights=weights, **options).values.sum()

    for found in jax.jit(lambda w: (jax.grad(ours)(w), jax.jacfwd(ours)(w)))(weights):
        assert_close(found, differences(theirs, weights.astype(np.float64)), 1e-3)


@pytest.mark.parametrize(("op", "name"), [("lp", "p"), ("gem", "p"), ("logsumexp", "temperature")])
@pytest.mark.parametrize("window", [3, 40])
def test_a_parameter_for_each_channel_can_be_learned(target, op, name, window):
    x, values = tied(np.random.default_rng(0), (50, 3)), np.array([0.7, 2, 3.5], np.float32)
    geometry = {"window": window, "stride": 2, "padding": 2, "axes": (0,)}
    options = {"where": x != 1, "empty": 0} | ({"eps": 0.01} if op == "gem" else {})
    windows = oracle.sliding(x.shape, **geometry)

    def ours(x, values):
        return getattr(jp, f"{op}_pool")(x, **geometry, **options, **{name: values}).sum()

    def theirs(values):
        return oracle.pool(op, x, windows, (0,), **options, **{name: values})

    total, slopes = jax.jit(jax.value_and_grad(ours, (0, 1)))(x, values)
    values = values.astype(np.float64)
    assert_close(total, theirs(values).values.sum())
    assert_close(slopes[0], theirs(values).gradient, 1e-4)
    assert_close(slopes[1], differences(lambda v: theirs(v).values.sum(), values), 1e-3)


@pytest.mark.parametrize(
    ("x", "weights", "total", "mean"),
    [
        ("bfloat16", "float32", "bfloat16", "bfloat16"),
        ("uint8", "float32", "float32", "float32"),
        ("uint8", "int8", "int32", "float32"),
        ("complex64", "bool", "complex64", "complex64"),
    ],
)
def test_the_dtypes_of_weighted_pools(x, weights, total, mean):
    x, weights = jnp.array([200, 100], x), jnp.ones(2, weights)
    for pool, dtype, value in ((jp.sum_pool, total, 300), (jp.avg_pool, mean, 150)):
        y = pool(x, 2, axes=0, weights=weights)
        assert (y.dtype, y.item()) == (dtype, value)
