"""Writes values at their indices, where the last of several stays."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.indexing import scatter_along, take_along
from jaxpool._arrays.integers import in_range
from jaxpool._arrays.slicing import (
    flat_positions,
    merge_axes,
    positions,
    replaced,
    select,
    split_axis,
)
from jaxpool._dtypes import index_dtype
from jaxpool._geometry import Shape, Sweep
from jaxpool._kernels.base import Kernel, Tap
from jaxpool._planning.choices import indexes_flat, turn_dtype, unpool_tiles
from jaxpool._planning.target import Target
from jaxpool._staging.manual_axes import varying_together
from jaxpool._staging.staged import staged_linear


def place_values(
    axes: Shape, sizes: Shape, target: Target, values: jax.Array, indices: jax.Array
) -> jax.Array:
    lengths, small = dict(zip(axes, sizes, strict=True)), values.shape
    shape = tuple(lengths.get(axis, length) for axis, length in enumerate(small))
    cells, dtype = math.prod(sizes), index_dtype(sizes)
    if values.size == 0:
        return jnp.zeros(shape, values.dtype)

    def either(
        tiled: Callable[..., jax.Array],
        scattered: Callable[..., jax.Array],
        target: Target,
        indices: jax.Array,
        x: jax.Array,
    ) -> jax.Array:
        at = in_range(indices, cells, dtype)
        anywhere = partial(scattered, target, axes, small, shape, at, x)
        if (tiles := _tiles(target, axes, small, shape)) is None:
            return anywhere()
        flat = partial(flat_positions, shape, axes, dtype)

        def usual() -> jax.Array:
            """Whether each index lies in its own tile, where a comparison can place it."""
            found = tiles.fold(lambda tap, cell, at: cell == at, lax.max, np.False_, flat(), at)
            return jnp.all(found | (at == cells))

        return target.shortcut(usual, lambda: tiled(tiles, flat(), at, x), anywhere)

    place, fetch = (
        partial(either, _place_in_tiles, _place),
        partial(either, _fetch_from_tiles, _fetch),
    )
    y = jax.ShapeDtypeStruct(shape, values.dtype)
    return staged_linear(
        "max_unpool", place, fetch, target, y, *varying_together((indices, values))
    )


def _tiles(target: Target, axes: Shape, small: Shape, shape: Shape) -> Kernel | None:
    """The windows of a pool without overlap that would give one shape from the other."""
    if any(jax.export.is_symbolic_dim(small[axis]) or shape[axis] < small[axis] for axis in axes):
        return None
    sides = {axis: shape[axis] // small[axis] for axis in axes}
    sweeps = tuple(Sweep(a, shape[a], small[a], side, side, 1, 0) for a, side in sides.items())
    return unpool_tiles(target, sweeps)


def _place_in_tiles(tiles: Kernel, flat: jax.Array, at: jax.Array, values: jax.Array) -> jax.Array:
    def if_named(tap: Tap, cell: jax.Array, per_window: tuple[jax.Array, jax.Array]) -> jax.Array:
        return select(cell == per_window[0], per_window[1], 0)

    return tiles.spread(if_named, (at, values), flat, -1)


def _fetch_from_tiles(
    tiles: Kernel, flat: jax.Array, at: jax.Array, cotangent: jax.Array
) -> jax.Array:
    def if_named(tap: Tap, cell: tuple[jax.Array, jax.Array], at: jax.Array) -> jax.Array:
        return select(cell[0] == at, cell[1], 0)

    return tiles.fold(if_named, lax.add, np.zeros((), cotangent.dtype), (flat, cotangent), at)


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


def _place(
    target: Target, axes: Shape, small: Shape, shape: Shape, at: jax.Array, values: jax.Array
) -> jax.Array:
    axis, values = min(axes), merge_axes(values, axes)
    _, last = _last_turns(target, merge_axes(at, axes), axis, math.prod(shape[a] for a in axes))
    source = last.astype(index_dtype([values.shape[axis]]))
    placed = select(
        last >= 0, take_along(values, source, axis, flat=indexes_flat(target, small)), 0
    )
    return split_axis(placed, axes, [shape[a] for a in axes])


def _fetch(
    target: Target, axes: Shape, small: Shape, shape: Shape, at: jax.Array, cotangent: jax.Array
) -> jax.Array:
    axis, cells, at = min(axes), math.prod(shape[a] for a in axes), merge_axes(at, axes)
    turns, last = _last_turns(target, at, axis, cells)
    take = partial(take_along, at=at, axis=axis, flat=indexes_flat(target, shape))
    stays = (at < cells) & (take(last) == turns)
    fetched = select(stays, take(merge_axes(cotangent, axes)), 0)
    return split_axis(fetched, axes, [small[a] for a in axes])
