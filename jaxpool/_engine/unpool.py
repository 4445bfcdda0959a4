"""Writes values at their indices, where the last of several stays."""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._dtypes import index_dtype
from jaxpool._engine.integers import in_range
from jaxpool._engine.segments import merge_axes
from jaxpool._engine.staging import staged_linear, varying_together
from jaxpool._geometry import Shape, Sweep
from jaxpool._kernels.arrays import flat_positions, positions, replaced, select
from jaxpool._kernels.base import Tap
from jaxpool._kernels.indexing import scatter_along, take_along
from jaxpool._kernels.taps import Taps
from jaxpool._planning.targets import Target

LARGEST_TILE = 27


def unpool(
    axes: Shape, sizes: Shape, target: Target | None, values: jax.Array, indices: jax.Array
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
        at, tiles = in_range(indices, cells, dtype), _tiles(axes, small, shape)
        anywhere = partial(scattered, target, axes, small, shape)
        if tiles is None or not target.one_cpu:
            return anywhere(at, x)
        # The usual indices come from a pool without overlap, and then a comparison places each.
        flat = partial(flat_positions, shape, axes, dtype)
        found = tiles.fold(lambda tap, cell, at: cell == at, lax.max, np.False_, flat(), at)
        usual = jnp.all(found | (at == cells))
        return lax.cond(usual, lambda at, x: tiled(tiles, flat(), at, x), anywhere, at, x)

    place, fetch = (
        partial(either, _place_in_tiles, _place),
        partial(either, _fetch_from_tiles, _fetch),
    )
    y = jax.ShapeDtypeStruct(shape, values.dtype)
    return staged_linear("unpool", place, fetch, target, y, *varying_together((indices, values)))


def _tiles(axes: Shape, small: Shape, shape: Shape) -> Taps | None:
    """The windows of a pool without overlap that would give one shape from the other."""
    if any(jax.export.is_symbolic_dim(small[axis]) or shape[axis] < small[axis] for axis in axes):
        return None
    sides = {axis: shape[axis] // small[axis] for axis in axes}
    sweeps = tuple(Sweep(a, shape[a], small[a], side, side, 1, 0) for a, side in sides.items())
    tiles = Taps(sweeps, fenced=True)
    return tiles if tiles.taps <= LARGEST_TILE else None


def _place_in_tiles(tiles: Taps, flat: jax.Array, at: jax.Array, values: jax.Array) -> jax.Array:
    def share(tap: Tap, cell: jax.Array, windows: tuple[jax.Array, jax.Array]) -> jax.Array:
        return select(cell == windows[0], windows[1], 0)

    return tiles.spread(share, (at, values), flat, -1)


def _fetch_from_tiles(
    tiles: Taps, flat: jax.Array, at: jax.Array, cotangent: jax.Array
) -> jax.Array:
    def share(tap: Tap, cell: tuple[jax.Array, jax.Array], at: jax.Array) -> jax.Array:
        return select(cell[0] == at, cell[1], 0)

    return tiles.fold(share, lax.add, np.zeros((), cotangent.dtype), (flat, cotangent), at)


def _last_turns(
    target: Target, at: jax.Array, axis: int, cells: int
) -> tuple[jax.Array, jax.Array]:
    """Each value's turn, and the last turn that writes to each cell, or -1.

    Which of two writes to a cell lands last is up to the device, but the greatest turn is not. A
    GPU has an atomic maximum for 32 bits, and needs a compare-and-swap loop for fewer.
    """
    count = at.shape[axis]
    dtype = (
        np.int16
        if target.rule == "vectors" and isinstance(count, int) and count < 2**15
        else index_dtype([count])
    )
    turns = jnp.broadcast_to(positions(at.ndim, axis, count, dtype), at.shape)
    none = jnp.full_like(at, -1, dtype, replaced(at.shape, axis, cells))
    return turns, scatter_along(lax.scatter_max, none, at, turns, axis, flat=target.one_device)


def _place(
    target: Target, axes: Shape, small: Shape, shape: Shape, at: jax.Array, values: jax.Array
) -> jax.Array:
    axis, values = min(axes), merge_axes(values, axes)
    _, last = _last_turns(target, merge_axes(at, axes), axis, math.prod(shape[a] for a in axes))
    source = last.astype(index_dtype([values.shape[axis]]))
    placed = select(last >= 0, take_along(values, source, axis, flat=target.one_device), 0)
    return _unmerged(placed, axes, shape)


def _fetch(
    target: Target, axes: Shape, small: Shape, shape: Shape, at: jax.Array, cotangent: jax.Array
) -> jax.Array:
    axis, cells, at = min(axes), math.prod(shape[a] for a in axes), merge_axes(at, axes)
    turns, last = _last_turns(target, at, axis, cells)
    take = partial(take_along, at=at, axis=axis, flat=target.one_device)
    stays = (at < cells) & (take(last) == turns)
    return _unmerged(select(stays, take(merge_axes(cotangent, axes)), 0), axes, small)


def _unmerged(x: jax.Array, axes: Shape, shape: Shape) -> jax.Array:
    first = min(axes)
    x = x.reshape(replaced(x.shape, first, *(shape[axis] for axis in axes)))
    return jnp.moveaxis(x, tuple(range(first, first + len(axes))), axes)
