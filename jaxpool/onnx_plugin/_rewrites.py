"""The lax operations that ONNX lacks, each as a JAX function of simpler ones.

A rewrite takes the operation's operands and parameters. It returns `NotImplemented` for a case that
it leaves to `_operators`. Those on bits become arithmetic, as ONNX has no BitCast before opset 26.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim, min_dim
from jax.export import is_symbolic_dim

from jaxpool._engine.arrays import merge_axes, pad, replaced, section
from jaxpool._engine.geometry import ceil_div
from jaxpool._engine.types import is_float, limits, widen, widened
from jaxpool.onnx_plugin import _indexing
from jaxpool.onnx_plugin._sealed import node

_RUN = 128  # the most floats that one ReduceSum adds
_DYNAMIC_LEVELS = 4  # of such runs, before a last one: enough for 2**35 terms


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
    table = np.pad(np.array(1, count.dtype) << np.arange(width, dtype=count.dtype), (0, 1))
    return _look_up(table, jnp.clip(count, 0, width).astype(np.int32))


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


def _integer_pow(x: jax.Array, *, y: int) -> jax.Array:
    if y < 0:
        return 1 / _integer_pow(x, y=-y)
    if y < 2:
        return x if y else jnp.ones_like(x)
    half = _integer_pow(x * x, y=y // 2)
    return half * x if y % 2 else half


def _round(x: jax.Array, *, rounding_method: lax.RoundingMethod) -> jax.Array:
    even = node("Round", x.shape, x)
    if rounding_method == lax.RoundingMethod.TO_NEAREST_EVEN:
        return even
    return jnp.where(abs(x - even) == 0.5, x + jnp.sign(x) / 2, even)


def _log1p(x: jax.Array, **_: Any) -> jax.Array:
    """The quotient makes up for the rounding of 1 + x."""
    rounded = (1 + x) - 1
    factor = jnp.where(rounded == x, 1, x / rounded)
    return jnp.where(rounded == 0, x, jnp.log(1 + x) * factor)


def _expm1(x: jax.Array, **_: Any) -> jax.Array:
    return jnp.where(abs(x) < 1, jnp.tanh(x / 2) * (jnp.exp(x) + 1), jnp.exp(x) - 1)


def _running(combine: Callable[..., jax.Array], side: int) -> Callable[..., Any]:
    """A cumulative maximum or minimum, whose identity is at this `side` of the dtype's limits."""

    def rewrite(x: jax.Array, *, axis: int, reverse: bool) -> jax.Array:
        length, fill = x.shape[axis], limits(x.dtype)[side]
        levels = 31 if is_symbolic_dim(x.shape[axis]) else max(length - 1, 0).bit_length()
        for level in range(levels):
            shift: Any = min_dim(2**level, length)
            x = combine(x, section(x, axis, shift if reverse else -shift, length, fill))
        return x

    return rewrite


def _pad(x: jax.Array, fill: jax.Array, *, padding_config: Any) -> Any:
    """Leaves only padding at the ends, of an array that has elements, and no cropping."""
    crops = any(not is_symbolic_dim(n) and n < 0 for each in padding_config for n in each)
    if x.size != 0 and not crops and not any(gap for _, _, gap in padding_config):
        return NotImplemented
    if x.size == 0:
        shape = jax.eval_shape(partial(lax.pad, padding_config=padding_config), x, fill).shape
        return jnp.full(shape, fill)
    for axis, (low, high, gap) in enumerate(padding_config):
        length = (x.shape[axis] - 1) * (gap + 1) + 1
        if gap:
            config = replaced([(0, 0, 0)] * (x.ndim + 1), axis + 1, (0, gap, 0))
            x = lax.collapse(lax.pad(lax.expand_dims(x, [axis + 1]), fill, config), axis, axis + 2)
            x = lax.slice_in_dim(x, 0, length, axis=axis)
        if (low, high) != (0, 0):
            ends = (max_dim(low, 0), max_dim(high, 0), 0)
            x = lax.pad(x, fill, replaced([(0, 0, 0)] * x.ndim, axis, ends))
            first = max_dim(-low, 0)
            x = lax.slice_in_dim(x, first, first + low + length + high, axis=axis)
    return x


def _stack(*xs: jax.Array, axis: int) -> jax.Array:
    return lax.concatenate([lax.expand_dims(x, [axis]) for x in xs], axis)


def _unstack(x: jax.Array, *, axis: int) -> list[jax.Array]:
    return [lax.index_in_dim(x, i, axis, keepdims=False) for i in range(x.shape[axis])]


def _split(x: jax.Array, *, sizes: tuple[int, ...], axis: int) -> list[jax.Array]:
    starts = [sum(sizes[:i]) for i in range(len(sizes))]
    return [lax.slice_in_dim(x, a, a + n, axis=axis) for a, n in zip(starts, sizes, strict=True)]


def _tile(x: jax.Array, *, reps: tuple[int, ...]) -> jax.Array:
    pairs = list(zip(reps, x.shape, strict=True))
    copies = lax.broadcast_in_dim(x, sum(pairs, ()), range(1, 2 * x.ndim, 2))
    return copies.reshape([math.prod(pair) for pair in pairs])


def _dot(x: jax.Array, y: jax.Array, *, dimension_numbers: Any, **given: Any) -> jax.Array:
    (x_summed, y_summed), (x_batch, y_batch) = dimension_numbers
    dtype, batch = given["preferred_element_type"] or x.dtype, [x.shape[axis] for axis in x_batch]

    def matrices(a: jax.Array, batch: Any, summed: Any) -> tuple[jax.Array, list[int]]:
        free = [axis for axis in range(a.ndim) if axis not in (*batch, *summed)]
        shape = [math.prod(a.shape[axis] for axis in axes) for axes in (batch, free, summed)]
        merged = a.astype(dtype).transpose(*batch, *free, *summed).reshape(shape)
        return merged, [a.shape[axis] for axis in free]

    (x, rows), (y, columns) = matrices(x, x_batch, x_summed), matrices(y, y_batch, y_summed)
    product = node("MatMul", (*x.shape[:2], y.shape[1]), x, y.mT)
    return product.reshape(*batch, *rows, *columns)


def _bitcast(x: jax.Array, *, new_dtype: np.dtype) -> Any:
    width = x.dtype.itemsize
    if width != new_dtype.itemsize or (width == 1 and (is_float(x.dtype) or is_float(new_dtype))):
        return NotImplemented
    return bitcast(x, new_dtype=new_dtype)


def _sum(x: jax.Array, *, axes: tuple[int, ...], **_: Any) -> Any:
    """ONNX Runtime's ReduceSum drifts on many floats, and passes integers through a float."""
    terms = math.prod(x.shape[axis] for axis in axes)
    if (
        x.size == 0
        or not axes
        or (is_float(x.dtype) and not is_symbolic_dim(terms) and terms <= _RUN)
    ):
        return NotImplemented
    axis, x = min(axes), merge_axes(x, axes)
    if not is_float(x.dtype):  # a last 0 lets a dynamic length be 0
        totals = lax.cumsum(pad(x, 0, {axis: (0, 1)}), axis)
        return lax.index_in_dim(totals, -1, axis, keepdims=False)
    dtype, x = x.dtype, widen(x)
    for _level in range(_DYNAMIC_LEVELS if is_symbolic_dim(terms) else 1):
        runs = ceil_div(x.shape[axis], _RUN)
        x = section(x, axis, 0, runs * _RUN, 0).reshape(replaced(x.shape, axis, runs, _RUN))
        x = x.sum(axis + 1)
    if is_symbolic_dim(terms):
        x = section(x, axis, 0, _RUN, 0)
    return x.sum(axis).astype(dtype)


def _in_signed_order(operation: Callable[..., jax.Array]) -> Callable[..., Any]:
    """ONNX Runtime orders uint64 only as int64. With the top bit flipped, the two orders agree."""
    top = np.uint64(2**63)

    def rewrite(*xs: jax.Array, **parameters: Any) -> Any:
        if xs[0].dtype != np.uint64:
            return NotImplemented
        signed = [(x ^ top).astype(np.int64) if x.dtype == np.uint64 else x for x in xs]
        y = operation(*signed, **parameters)
        return y if y.dtype == np.bool_ else y.astype(np.uint64) ^ top

    return rewrite


def _scatter_extreme(reduction: str, *xs: jax.Array, **parameters: Any) -> jax.Array:
    scatter = partial(_indexing.scatter, reduction)
    return (_in_signed_order(scatter) if xs[0].dtype == np.uint64 else scatter)(*xs, **parameters)


_ORDERING = (
    lax.ge_p,
    lax.gt_p,
    lax.le_p,
    lax.lt_p,
    lax.max_p,
    lax.min_p,
    lax.reduce_max_p,
    lax.reduce_min_p,
)
REWRITES: dict[str, Callable[..., Any]] = {
    **{primitive.name: _in_signed_order(primitive.bind) for primitive in _ORDERING},
    "bitcast_convert_type": _bitcast,
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "clz": count_leading_zeros,
    "cummax": _running(lax.max, 0),
    "cummin": _running(lax.min, 1),
    "dot_general": _dot,
    "dynamic_update_slice": _indexing.dynamic_update_slice,
    "exp2": lambda x, **_: lax.pow(jnp.full_like(x, 2), x),
    "expm1": _expm1,
    "gather": _indexing.gather,
    "integer_pow": _integer_pow,
    "is_finite": lambda x: abs(x) < np.inf,
    "log1p": _log1p,
    "pad": _pad,
    "reduce_sum": _sum,
    "round": _round,
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "scatter": partial(_indexing.scatter, "none"),
    "scatter-add": partial(_indexing.scatter, "add"),
    "scatter-max": partial(_scatter_extreme, "max"),
    "scatter-min": partial(_scatter_extreme, "min"),
    "shift_left": shift_left,
    "shift_right_arithmetic": shift_right_arithmetic,
    "shift_right_logical": shift_right_logical,
    "split": _split,
    "square": lambda x: x * x,
    "stack": _stack,
    "tile": _tile,
    "unstack": _unstack,
}
