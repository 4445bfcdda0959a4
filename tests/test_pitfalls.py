"""Inputs that other pooling libraries, or XLA itself, get wrong."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from numpy import inf, nan

import jaxpool as jp
from tests.helpers import assert_close, train


def sliding(pool, window, **options):
    return partial(pool, window=window, axes=0, **options)


def pool_and_unpool(x):
    return jp.max_unpool(*jp.max_pool_with_indices(x, 2, stride=1, axes=0), len(x), axes=0)


SIX = [1, 2, 3, 4, 5, 6]
CEIL = {"stride": 2, "padding": 1, "ceil_mode": True}
# name: (pool, input, value, gradient of the summed value)
ROWS = {
    "dilated gradient": (
        sliding(jp.max_pool, 2, stride=1, dilation=2),
        [2, 7, 1, 5, 3, 4],
        [2, 7, 3, 5],
        [1, 1, 0, 1, 1, 0],
    ),
    "dilation lattice in padding": (
        sliding(jp.max_pool, 2, stride=1, dilation=2, padding=[(1, 0)]),
        [10, 20, 30],
        [20, 30],
        [0, 1, 1],
    ),
    "ties": (sliding(jp.max_pool, 2), [5, 5, 5, 5], [5, 5], [1, 0, 1, 0]),
    "scan order": (
        partial(jp.max_pool, window=2, axes=(0, 1)),
        [[0, 7], [7, 0]],
        [[7]],
        [[0, 1], [0, 0]],
    ),
    "repeated winner": (
        sliding(jp.max_pool, 3, stride=1),
        [1, 2, 9, 3, 4],
        [9] * 3,
        [0, 0, 3, 0, 0],
    ),
    "NaN wins": (sliding(jp.max_pool, 3), [9, nan, 2], [nan], [0, 1, 0]),
    "first NaN wins": (sliding(jp.min_pool, 4), [-inf, nan, 2, nan], [nan], [0, 1, 0, 0]),
    "padding loses to -inf": (
        sliding(jp.max_pool, 3, stride=1, padding=1),
        [-inf] * 3,
        [-inf] * 3,
        [2, 1, 0],
    ),
    "ceil mode starts inside": (
        sliding(jp.max_pool, 3, padding=1, ceil_mode=True),
        SIX,
        [2, 5, 6],
        [0, 1, 0, 0, 1, 1],
    ),
    "overhang": (
        sliding(jp.avg_pool, 3, **CEIL),
        SIX,
        [1.5, 3, 5, 6],
        [1 / 2, 5 / 6, 1 / 3, 2 / 3, 1 / 3, 4 / 3],
    ),
    "overhang with padding counted": (
        sliding(jp.avg_pool, 3, **CEIL, count_include_pad=True),
        SIX,
        [1, 3, 5, 3],
        [1 / 3, 2 / 3, 1 / 3, 2 / 3, 1 / 3, 5 / 6],
    ),
    "gradient's divisor": (
        sliding(jp.avg_pool, 2, stride=1, padding="same"),
        [1, 2, 3],
        [1.5, 2.5, 3],
        [0.5, 1, 1.5],
    ),
    "window in padding": (sliding(jp.avg_pool, 2, padding=2), [3, 4], [0, 3.5, 0], [0.5, 0.5]),
    "lp at zeros": (sliding(jp.lp_pool, 2), [0, 0, 3, 4], [0, 5], [0, 0, 0.6, 0.8]),
    "lp overflow": (sliding(jp.lp_pool, 2), [1e20] * 2, [2**0.5 * 1e20], [0.5**0.5] * 2),
    "lp near the limit": (sliding(jp.lp_pool, 2), [2e38] * 2, [2**0.5 * 2e38], [0.5**0.5] * 2),
    "lp underflow": (sliding(jp.lp_pool, 2), [3e-30, 4e-30], [5e-30], [0.6, 0.8]),
    "adaptive bins": (
        partial(jp.adaptive_avg_pool, size=3, axes=0),
        [1, 2, 3, 4, 5],
        [1.5, 3, 4.5],
        [1 / 2, 5 / 6, 1 / 3, 5 / 6, 1 / 2],
    ),
    "enlarging": (partial(jp.adaptive_avg_pool, size=3, axes=0), [1, 2], [1, 1.5, 2], [1.5, 1.5]),
    "NaN keeps to its bins": (
        partial(jp.adaptive_avg_pool, size=2, axes=0),
        [nan, 2, 4],
        [nan, 3],
        [0.5, 1, 0.5],
    ),
    "unpool of overlaps": (pool_and_unpool, [1, 9, 2], [0, 9, 0], [0, 1, 0]),
    "all masked": (
        sliding(jp.avg_pool, 2, where=np.array([False, False, True, False]), empty=-1),
        [nan, inf, 3, nan],
        [-1, 3],
        [0, 0, 1, 0],
    ),
}


@pytest.mark.parametrize("name", ROWS)
def test_value_and_gradient(platform, name):
    pool, x, value, gradient = ROWS[name]
    x = np.array(x, np.float32)
    np.testing.assert_allclose(pool(x), value, rtol=1e-6)

    def total(x):
        return jax.jit(pool)(x).sum()

    for found in jax.jit(lambda x: (jax.grad(total)(x), jax.jacfwd(total)(x)))(x):
        assert_close(found, gradient)


@pytest.mark.parametrize("pool", [jp.max_pool, jp.min_pool, jp.lp_pool])
@pytest.mark.parametrize("window", [2, 32, 64])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_nan_survives_in_a_large_array(pool, window, dtype):
    x = jnp.ones((1, 64, 64, 4), dtype).at[0, 5, 7, 2].set(nan)
    y = pool(x, (window, window))
    assert np.argwhere(jnp.isnan(y)).tolist() == [[0, 5 // window, 7 // window, 2]]


def test_a_cotangent_of_nan_or_inf_reaches_only_the_winner(platform):
    x = np.array([1, 2, 4, 3], np.float32)
    assert_close(train(sliding(jp.max_pool, 2), x, [nan, inf])[1], [0, nan, inf, 0])


def test_padding_never_beats_negative_integers():
    y = jp.max_pool(np.array([100, 90, -7, -9], np.int8), 2, padding=1, axes=0)
    assert y.tolist() == [100, 90, -9]


def test_float64_tangents_pass_bit_for_bit(platform):
    with jax.enable_x64():
        x, tangent = np.array([1.0, 2.0, 4.0, 3.0]), np.array([0.1, np.pi, 1 / 3, 0.7])
        assert jax.jvp(sliding(jp.max_pool, 2), (x,), (tangent,))[1].tolist() == [np.pi, 1 / 3]


def test_narrow_averages(platform):
    assert jp.avg_pool(jnp.ones((32, 32), jnp.bfloat16), 32, axes=(0, 1)).item() == 1
    assert jp.avg_pool(np.full(4, 30000, np.float16), 4, axes=0).item() == 30000
    assert jp.avg_pool(np.array([200, 100, 7, 9], np.uint8), 2, axes=0).tolist() == [150, 8]
    assert jp.lp_pool(np.array([300, 400], np.float16), 2, axes=0).item() == 500


@pytest.mark.parametrize("window", [24, 1001])
def test_moving_average_keeps_float32_accuracy(window):
    x = (1000 + np.random.default_rng(0).standard_normal(100_000)).astype(np.float32)
    expected = np.convolve(x.astype(np.float64), np.full(window, 1 / window), "valid")
    np.testing.assert_allclose(jp.avg_pool(x, window, stride=1, axes=0), expected, rtol=5e-7)


def test_two_batch_axes():
    assert jp.avg_pool(np.ones((2, 3, 4, 1), np.float32), (2,), padding=1).shape == (2, 3, 3, 1)


@pytest.mark.parametrize("window", [1, 3, 40])
def test_cropped_data_stays_cropped(platform, window):
    x = np.arange(1, 201, dtype=np.float32)
    pool = sliding(jp.sum_pool, window, padding=1)
    assert_close(jax.jit(lambda x: pool(lax.pad(x, 0.0, [(-2, -2, 0)])))(x), pool(x[2:-2]), 0)
