"""Slices, pads and selects, for lengths that may be symbolic."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import max_dim
from jax.export import is_symbolic_dim
from jax.typing import ArrayLike, DTypeLike

from jaxpool._geometry import Shape, Sweep
from jaxpool._types import PyTree, T

Spans: TypeAlias = dict[int, tuple[int, int]]  # by axis, a start and a size


def replaced(values: Sequence[T], axis: int, *new: T) -> tuple[T, ...]:
    """The sequence, with its entry for `axis` replaced by any number of new ones."""
    return (*values[:axis], *new, *values[axis + 1 :])


def resized(shape: Sequence[int], lengths: Mapping[int, int]) -> Shape:
    """The shape, with new lengths for the given axes."""
    return tuple(lengths.get(axis, length) for axis, length in enumerate(shape))


def stretched(arrays: T, lengths: Mapping[int, int]) -> T:
    """Broadcasts each array to these lengths along the given axes."""
    return jax.tree.map(lambda x: jnp.broadcast_to(x, resized(x.shape, lengths)), arrays)


def merge_axes(x: jax.Array, axes: Shape) -> jax.Array:
    """Merges axes in scan order into one, where the lowest is: usually nothing has to move."""
    first, others = min(axes), [n for axis, n in enumerate(x.shape) if axis not in axes]
    shape = (*others[:first], math.prod(x.shape[axis] for axis in axes), *others[first:])
    return jnp.moveaxis(x, axes, tuple(range(first, first + len(axes)))).reshape(shape)


def split_axis(x: jax.Array, axes: Shape, lengths: Sequence[int]) -> jax.Array:
    """Undoes `merge_axes`, for axes of these lengths."""
    first = min(axes)
    x = x.reshape(replaced(x.shape, first, *lengths))
    return jnp.moveaxis(x, tuple(range(first, first + len(axes))), axes)


def ndim_of(arrays: PyTree) -> int:
    return jax.tree.leaves(arrays)[0].ndim


def positions(ndim: int, axis: int, length: int, dtype: DTypeLike = np.int32) -> jax.Array:
    """0, 1, 2... along one axis, ready to broadcast over the others."""
    return lax.broadcasted_iota(dtype, replaced((1,) * ndim, axis, length), axis)


def flat_positions(shape: Sequence[int], axes: Sequence[int], dtype: DTypeLike) -> jax.Array:
    """Each cell's row-major position over `axes`, ready to broadcast over the others."""
    flat = positions(len(shape), axes[0], shape[axes[0]], dtype)
    for axis in axes[1:]:
        length = jnp.asarray(shape[axis]).astype(dtype)
        flat = flat * length + positions(len(shape), axis, shape[axis], dtype)
    return flat


def select(condition: ArrayLike, x: ArrayLike, fill: ArrayLike) -> jax.Array:
    """`jnp.where` for a `fill` in x's dtype. It traces no nested `jit`, and so compiles faster."""
    operands = (condition, x, np.array(fill, jnp.result_type(x)) if np.isscalar(fill) else fill)
    shape = lax.broadcast_shapes(*map(np.shape, operands))
    return lax.select(*(_broadcast(operand, shape) for operand in operands))


def _broadcast(x: ArrayLike, shape: tuple[int, ...]) -> ArrayLike:
    return x if np.shape(x) == shape else lax.broadcast_in_dim(x, shape, range(np.ndim(x)))


def pad(x: jax.Array, fill: ArrayLike, amounts: dict[int, tuple[int, int]]) -> jax.Array:
    """Pads the given axes.

    Amounts are never negative: XLA mishandles a cropping pad next to a `reduce_window`
    (openxla/xla#48715 and #48719), so crop with slices.
    """
    if all(pair == (0, 0) for pair in amounts.values()):
        return x
    config = [(*amounts.get(axis, (0, 0)), 0) for axis in range(x.ndim)]
    return lax.pad(x, np.array(fill, x.dtype), config)


def sliced(x: jax.Array, ranges: dict[int, tuple[int, int, int]]) -> jax.Array:
    """Takes `(start, stop, step)` of the given axes."""
    along = [ranges.get(axis, (0, length, 1)) for axis, length in enumerate(x.shape)]
    if along == [(0, length, 1) for length in x.shape]:
        return x
    return lax.slice(x, *zip(*along, strict=True))


def sections(x: jax.Array, spans: Spans, fill: ArrayLike) -> jax.Array:
    """Takes `(start, size)` of the given axes, with `fill` where that falls outside x."""
    ranges, amounts = {}, {}
    for axis, (start, size) in spans.items():
        length = x.shape[axis]
        if (start, size) == (0, length):
            continue
        if any(map(is_symbolic_dim, (length, start, size))):
            # With more padding than it needs, JAX can prove that the slice is in bounds.
            skipped = max_dim(start, 0)
            x = pad(x, fill, {axis: (max_dim(-start, 0), skipped + size)})
            x = lax.slice_in_dim(x, skipped, skipped + size, axis=axis)
            continue
        first, stop = (min(max(position, 0), length) for position in (start, start + size))
        before = min(max(-start, 0), size)
        ranges[axis], amounts[axis] = (first, stop, 1), (before, size - before - (stop - first))
    return pad(sliced(x, ranges), fill, amounts)


def section(x: jax.Array, axis: int, start: int, size: int, fill: ArrayLike) -> jax.Array:
    return sections(x, {axis: (start, size)}, fill)


def read_tap(x: jax.Array, sweeps: Sequence[Sweep], fill: ArrayLike) -> jax.Array:
    """The first tap of each window, with `fill` where it is no real cell."""
    ranges, amounts = {}, {}
    for s in sweeps:
        if s.symbolic:
            stride = 1 if s.count == 1 else s.stride
            x = section(x, s.axis, s.start, s.count * stride, fill)
            x = sliced(x, {s.axis: (0, s.count * stride, stride)})
        else:
            first, stop = real_windows(s)
            at = range(s.start, s.length, s.stride)[first:stop]
            ranges[s.axis] = (at[0], at[-1] + 1, at.step if len(at) > 1 else 1) if at else (0, 0, 1)
            amounts[s.axis] = (first, s.count - stop)
    return pad(sliced(x, ranges), fill, amounts)


def real_windows(sweep: Sweep) -> tuple[int, int]:
    """The range of windows whose first tap is a real cell."""
    first = min(max(-(sweep.start // sweep.stride), 0), sweep.count)
    return first, min(max(-((sweep.start - sweep.length) // sweep.stride), first), sweep.count)


def is_real(ndim: int, tap: Sequence[Sweep]) -> jax.Array:
    """Whether the first tap of each window is a real cell, if some are not."""
    tests = []
    for s in tap:
        (first, stop), at = real_windows(s), positions(ndim, s.axis, s.count)
        if first > 0:
            tests.append(at >= first)
        if stop < s.count:
            tests.append(at < stop)
    return functools.reduce(lax.bitwise_and, tests)
