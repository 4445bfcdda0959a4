import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from tests.every_function import CALLS
from tests.helpers import assert_close, each, tied, train

REAL = ["bool", "int8", "uint8", "int32", "int64", "float8_e4m3fn", "bfloat16"]
REAL += ["float16", "float32", "float64"]
GEOMETRY = {"window": (2, 40), "stride": (1, 20), "padding": ((2, 0), (0, 3)), "axes": (0, 1)}


@each(REAL, slow=("int32", "int64", "float8_e4m3fn", "float16", "float32"))
@pytest.mark.sampled(3)
def test_every_real_dtype(target, name):
    dtype, x64 = name, name in ("uint8", "int64", "float64")
    with jax.enable_x64(x64):
        x = jnp.asarray(np.abs(tied(np.random.default_rng(0), (3, 70, 2))), dtype)
        # The first row of windows lies in the padding, and the second holds only x's first row.
        rows = [np.asarray(x, np.float64)[top:bottom] for top, bottom in ((0, 1), (0, 2), (1, 3))]
        cells = [[row[:, left : left + 40].reshape(-1, 2) for left in (0, 20)] for row in rows]
        formulas = {"max": np.max, "min": np.min, "sum": np.sum, "avg": np.mean}
        formulas["lp"] = np.linalg.norm
        mean = x.dtype if jnp.issubdtype(x.dtype, jnp.floating) else jnp.zeros(()).dtype
        results = {"max": dtype, "min": dtype, "sum": jnp.sum(x).dtype, "avg": mean, "lp": mean}

        @jax.jit
        def pools(x):
            values = {op: getattr(jp, f"{op}_pool")(x, **GEOMETRY, empty=1) for op in results}
            return values, jp.max_pool_with_indices(x, **GEOMETRY)[1]

        values, indices = pools(x)
        for op, result in results.items():
            filled = [[formulas[op](window, axis=0) for window in row] for row in cells]
            expected = np.array([np.ones((2, 2)), *filled])
            assert values[op].dtype == result
            assert_close(values[op], expected.astype(result))
        assert (indices[0] == -1).all()
        winners = np.take_along_axis(np.asarray(x).reshape(-1, 2), indices[1:].reshape(-1, 2), 0)
        assert_close(winners, values["max"][1:].reshape(-1, 2), 0)


@pytest.mark.parametrize(
    ("dtype", "lowest", "highest"),
    [("bool", 0, 1), ("int8", -128, 127), ("uint8", 0, 255), ("bfloat16", -np.inf, np.inf)],
)
def test_an_empty_window_gives_the_limit_and_a_real_limit_beats_it(dtype, lowest, highest):
    x, geometry = jnp.full(1, lowest, dtype), {"window": 2, "padding": [(3, 0)], "axes": 0}
    assert_close(jp.max_pool(x, **geometry), [lowest, lowest])
    assert_close(jp.min_pool(x, **geometry), [highest, lowest])
    assert jp.max_pool_with_indices(x, **geometry)[1].tolist() == [-1, 0]


def test_large_integers_stay_exact():
    x = np.array([2**31 - 2, 2**31 - 1], np.int32)
    assert [a.item() for a in jp.max_pool_with_indices(x, 2, axes=0)] == [2**31 - 1, 1]


@pytest.mark.parametrize("pool", [jp.sum_pool, jp.avg_pool])
def test_complex(target, pool):
    rng = np.random.default_rng(0)
    parts = tied(rng, (3, 70)), tied(rng, (3, 70))
    y, gradient = train(lambda x: pool(x, **GEOMETRY), parts[0] + 1j * parts[1])
    assert y.dtype == gradient.dtype == np.complex64
    assert_close(y.imag, pool(parts[1], **GEOMETRY))
    for found, expected in zip(
        (y, gradient), train(lambda x: pool(x, **GEOMETRY), parts[0]), strict=True
    ):
        assert_close(found.real, expected)


@pytest.mark.parametrize(("dtype", "pad_mode"), [("float16", "edge"), ("bfloat16", "ignore")])
@pytest.mark.parametrize("pool", [jp.max_pool, jp.avg_pool, jp.lp_pool])
@pytest.mark.sampled(3)
def test_16_bit_floats_round_once(dtype, pad_mode, pool):
    rng = np.random.default_rng(0)
    x, cotangent = jnp.asarray(rng.standard_normal((2, 20, 20, 2)), dtype)

    def function(x):
        return pool(x, (2, 10), stride=1, padding="same", pad_mode=pad_mode)

    wide = train(function, x.astype(np.float32), cotangent)
    for found, expected in zip(train(function, x, cotangent), wide, strict=True):
        assert found.dtype == dtype
        # The float32 sums themselves may differ in their last bit.
        assert np.mean(found != expected.astype(dtype)) < 0.01


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    ("dtype", "x64"), [("bfloat16", False), ("float32", True), ("float64", True)]
)
@pytest.mark.sampled(3)
def test_every_function_keeps_a_floating_dtype(name, dtype, x64):
    with jax.enable_x64(x64):
        x = jax.ShapeDtypeStruct((2, 4, 5, 2), dtype)
        assert {y.dtype for y in jax.eval_shape(lambda x: train(CALLS[name], x), x)} == {x.dtype}
