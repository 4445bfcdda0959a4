"""Rewrites operations on bits into arithmetic. ONNX has no BitCast before opset 26."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._dtypes import is_float, widened
from jaxpool.onnx_plugin._node import node


def _signed(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"int{8 * dtype.itemsize}")


def _wide_int(dtype: np.dtype) -> np.dtype:
    return _signed(widened(dtype))


def _look_up(table: np.ndarray, index: jax.Array) -> jax.Array:
    return node("Gather", index.shape, jnp.asarray(table), index)


def _powers(dtype: np.dtype) -> np.ndarray:
    """The least value of each exponent that a normal float has, and then infinity."""
    info = jnp.finfo(dtype)
    powers = np.ldexp(1.0, np.arange(info.minexp, info.maxexp))
    return np.append(powers, np.inf).astype(widened(dtype))


def bitcast(x: jax.Array, *, new_dtype: np.dtype) -> jax.Array:
    """Between dtypes of one width. All NaNs of one sign count as the same."""
    x = _bits_of(x) if is_float(x.dtype) else x
    return _float_of(x, new_dtype) if is_float(new_dtype) else x.astype(new_dtype)


def _bits_of(x: jax.Array) -> jax.Array:
    dtype, integer, powers = x.dtype, _wide_int(x.dtype), _powers(x.dtype)
    info, finite = jnp.finfo(dtype), len(powers) - 1
    x, unit = x.astype(powers.dtype), 1 << info.nmant
    size = jnp.where(jnp.isfinite(x), abs(x), 0)
    # A rounded logarithm is the exponent or one more, however roughly the runtime computes it.
    guess = jnp.floor(jnp.log(jnp.maximum(size, powers[0])) / math.log(2) + 0.5) - info.minexp
    guess = jnp.clip(guess, 1, finite - 1).astype(integer)
    exponent = guess - (size < _look_up(powers, guess)).astype(integer)
    digits = (size / _look_up(powers, exponent) * float(unit)).astype(integer)
    special = (finite + 1) * unit + jnp.isnan(x).astype(integer) * (unit // 2)
    bits = jnp.where(jnp.isfinite(x), exponent * unit + digits, special)
    negative = (x < 0) | (1 / x < 0)
    return jnp.where(negative, bits + np.iinfo(_signed(dtype)).min, bits).astype(_signed(dtype))


def _float_of(bits: jax.Array, dtype: np.dtype) -> jax.Array:
    powers, unit, signed = _powers(dtype), 1 << jnp.finfo(dtype).nmant, _signed(dtype)
    bits = bits.astype(signed).astype(_wide_int(dtype))
    rest = bits & np.iinfo(signed).max
    exponent = jnp.maximum(lax.div(rest, np.array(unit, rest.dtype)) - 1, 0)
    digits = (rest - exponent * unit).astype(powers.dtype)
    size = digits / float(unit) * _look_up(powers, exponent)
    size = jnp.where(rest > len(powers) * unit, np.nan, size)
    return jnp.where(bits < 0, -size, size).astype(dtype)


def _two_to(count: jax.Array) -> jax.Array:
    """2 to each power, as it wraps round in the powers' own dtype."""
    width = 8 * count.dtype.itemsize
    table = np.append(np.array(1, count.dtype) << np.arange(width, dtype=count.dtype), 0)
    return _look_up(table.astype(count.dtype), jnp.clip(count, 0, width).astype(np.int32))


def shift_left(x: jax.Array, count: jax.Array) -> jax.Array:
    return x * _two_to(count)


def shift_right_arithmetic(x: jax.Array, count: jax.Array) -> jax.Array:
    dtype, signed = x.dtype, _signed(x.dtype)
    x, count = x.astype(signed), count.astype(signed)
    shifted = _shift_right(jnp.where(x < 0, ~x, x), count)
    return jnp.where(x < 0, ~shifted, shifted).astype(dtype)


def shift_right_logical(x: jax.Array, count: jax.Array) -> jax.Array:
    dtype, signed = x.dtype, _signed(x.dtype)
    x, count, top = x.astype(signed), count.astype(signed), 8 * dtype.itemsize - 1
    sign = jnp.where((x < 0) & (count <= top), _two_to(top - count), 0)
    return (_shift_right(x & np.iinfo(signed).max, count) | sign).astype(dtype)


def _shift_right(x: jax.Array, count: jax.Array) -> jax.Array:
    """For a signed x that is not negative."""
    return jnp.where(count < 8 * x.dtype.itemsize - 1, lax.div(x, _two_to(count)), 0)


def count_leading_zeros(x: jax.Array) -> jax.Array:
    signed, top = _signed(x.dtype), 8 * x.dtype.itemsize - 1
    powers = (1 << np.arange(top, dtype=np.int64)).astype(signed)
    below = x.astype(signed)[..., None] < powers.reshape((1,) * x.ndim + (top,))
    return jnp.where(x.astype(signed) < 0, 0, below.sum(-1) + 1).astype(x.dtype)
