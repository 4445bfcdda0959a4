"""Writes values at their indices, where the last of several stays."""

import math
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._arrays.indexing import scatter_along, take_along
from jaxpool._arrays.integers import in_range
from jaxpool._arrays.slicing import merge_axes, positions, replaced, resized, select, split_axis
from jaxpool._dtypes import index_dtype
from jaxpool._geometry import Dimension, Shape
from jaxpool._planning.choices import indexes_flat, turn_dtype
from jaxpool._planning.target import Target
from jaxpool._staging.manual_axes import varying_together
from jaxpool._staging.staged import pinned, staged_linear


def place_values(
    axes: Shape, sizes: Shape, target: Target, values: jax.Array, indices: jax.Array
) -> jax.Array:
    shape = resized(values.shape, dict(zip(axes, sizes, strict=True)))
    if values.size == 0:
        return jnp.zeros(shape, values.dtype)
    dimensions = [Dimension(axis, shape[axis], values.shape[axis]) for axis in axes]

    def run(backward: bool, target: Target, indices: jax.Array, x: jax.Array) -> jax.Array:
        at = in_range(indices, math.prod(sizes), index_dtype(sizes))
        general = partial(_fetch if backward else _place, target, axes, sizes, at, x)
        return target.max_unpool(dimensions, at, x, backward, general)

    y, pair = jax.ShapeDtypeStruct(shape, values.dtype), (partial(run, False), partial(run, True))
    operands = varying_together((pinned(target, indices), values))
    return staged_linear("max_unpool", *pair, target, y, *operands)


def _last_turns(
    target: Target, at: jax.Array, axis: int, cells: int
) -> tuple[jax.Array, jax.Array]:
    """Each value's turn, and the last turn that writes to each cell, or -1.

    Which of two writes to a cell lands last is up to the device, but the greatest turn is not.
    """
    count = at.shape[axis]
    dtype = turn_dtype(target, count)
    turns = jnp.broadcast_to(positions(at.ndim, axis, count, dtype), at.shape)
    none = jnp.full_like(at, -1, dtype, replaced(at.shape, axis, cells))
    return turns, scatter_along(
        lax.scatter_max, none, at, turns, axis, flat=indexes_flat(target, none.shape)
    )


def _place(target: Target, axes: Shape, sizes: Shape, at: jax.Array, y: jax.Array) -> jax.Array:
    axis, y = min(axes), merge_axes(y, axes)
    _, last = _last_turns(target, merge_axes(at, axes), axis, math.prod(sizes))
    source = last.astype(index_dtype([y.shape[axis]]))
    placed = select(last >= 0, take_along(y, source, axis, flat=indexes_flat(target, y.shape)), 0)
    return split_axis(placed, axes, sizes)


def _fetch(target: Target, axes: Shape, sizes: Shape, at: jax.Array, x: jax.Array) -> jax.Array:
    """The transpose of `_place`."""
    axis, cells, counts = min(axes), math.prod(sizes), [at.shape[a] for a in axes]
    at = merge_axes(at, axes)
    turns, last = _last_turns(target, at, axis, cells)
    take = partial(take_along, at=at, axis=axis, flat=indexes_flat(target, x.shape))
    stays = (at < cells) & (take(last) == turns)
    return split_axis(select(stays, take(merge_axes(x, axes)), 0), axes, counts)
