"""Hands over each window's cells, stacked along a new last axis."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._engine.arrays import (
    below,
    merge_axes,
    read_tap,
    replaced,
    section,
    select,
    split_axis,
    take_along,
    take_rows_along,
)
from jaxpool._engine.by_id import ById
from jaxpool._engine.contracts import Target, Windows, may_drift
from jaxpool._engine.geometry import Sweep, at_most, ceil_div
from jaxpool._engine.staging import staged_linear
from jaxpool._engine.summaries import Cells
from jaxpool._engine.types import widen
from jaxpool._statistics.run import prepare
from jaxpool._windows.sliding.windows import SlidingWindows


def stack_windows(
    target: Target, x: jax.Array, windows: SlidingWindows, mask: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """The cells of each window, and which of them are present."""
    windows, (wide, *_), mask = prepare(target, windows, Cells(widen(x)), mask)
    if mask is None:
        mask = jnp.ones(windows.input_shape((1,) * x.ndim), bool)
    else:
        wide = select(mask, wide, 0)

    def stacked(x: jax.Array) -> jax.Array:
        y = jax.ShapeDtypeStruct((*windows.output_shape(x.shape), windows.tap_count), x.dtype)
        return staged_linear(f"windows({windows})", _stacked, None, target, y, windows, x)

    cells, present = stacked(wide), stacked(mask)
    return cells.astype(x.dtype), jnp.broadcast_to(present, cells.shape)


def gather_windows(
    size: int, target: Target, x: jax.Array, windows: Windows, mask: jax.Array | None
) -> tuple[jax.Array, jax.Array]:
    """As `stack_windows`, for the first `size` cells of windows that don't slide."""
    axes, axis, counts = windows.axes, min(windows.axes), [d.count for d in windows.dimensions]
    lengths = enumerate(windows.output_shape(x.shape))
    shape = (*(n for a, n in lengths if a not in windows.dropped_axes), size)
    if x.size == 0 or math.prod(shape) == 0:
        return jnp.zeros(shape, x.dtype), jnp.zeros(shape, bool)
    windows, (wide, *_), mask = prepare(target, windows, Cells(widen(x)), mask)
    # One axis lists each window's places in turn.
    at = jnp.moveaxis(windows.first_cells(x.ndim, size, target), -1, axis + 1)
    at = lax.collapse(at, axis, axis + 2)

    def unmerged(x: jax.Array) -> jax.Array:
        x = jnp.moveaxis(x.reshape(replaced(x.shape, axis, math.prod(counts), size)), axis + 1, -1)
        return lax.squeeze(split_axis(x, axes, counts), windows.dropped_axes)

    wide = merge_axes(wide, axes)
    present = below(at, wide.shape[axis])
    cells = target.tuned(ById).take(wide, at, axis)
    if mask is not None:
        present &= take_along(merge_axes(mask, axes), at, axis)
        cells = select(present, cells, 0)
    return unmerged(cells).astype(x.dtype), jnp.broadcast_to(unmerged(present), shape)


def _stacked(target: Target, windows: SlidingWindows, x: jax.Array) -> jax.Array:
    """Axis by axis, so that the program grows with the sum of the window's sides at most."""
    ndim = x.ndim
    for s in windows.tightened().sweeps:
        if s.whole:
            x = jnp.expand_dims(jnp.moveaxis(x, s.axis, -1), s.axis)
        elif _joins_blocks(target, s):
            x = _frames(x, s)
        elif at_most(s.window, target.thresholds.unrolled_slices):
            x = jnp.stack([read_tap(x, [s.cut(j, 1)], 0) for j in range(s.window)], -1)
        else:
            at = (
                lax.iota(np.int32, s.count)[:, None] * s.stride
                + lax.iota(np.int32, s.window)[None] * s.dilation
            )
            x, take = section(x, s.axis, s.start, s.span, 0), take_rows_along
            if may_drift(target, ceil_div(s.window, s.stride)):  # in the backward pass
                take = target.tuned(ById).take
            x = take(x, at.reshape(replaced((1,) * x.ndim, s.axis, at.size)), s.axis)
            x = x.reshape(replaced(x.shape, s.axis, *at.shape))
            x = jnp.moveaxis(x, s.axis + 1, -1)
    x = x.reshape(*x.shape[:ndim], math.prod(x.shape[ndim:]))
    return x if windows.footprint is None else x[..., np.flatnonzero(windows.footprint.array)]


def _joins_blocks(target: Target, s: Sweep) -> bool:
    """Whether to use `_frames`. XLA can't shard the axis that it reshapes."""
    strided = s.dilation == 1 and s.stride != 1 and target.sharding != "automatic"
    return strided and at_most(ceil_div(s.window, s.stride), target.thresholds.unrolled_slices)


def _frames(x: jax.Array, s: Sweep) -> jax.Array:
    """Strided windows, each joined from a few blocks that are one stride long."""
    shifts = ceil_div(s.window, s.stride)
    count = s.count + shifts - 1
    blocks = section(x, s.axis, s.start, count * s.stride, 0)
    blocks = blocks.reshape(replaced(x.shape, s.axis, count, s.stride))
    frames = jnp.concatenate(
        [section(blocks, s.axis, j, s.count, 0) for j in range(shifts)], s.axis + 1
    )
    return jnp.moveaxis(section(frames, s.axis + 1, 0, s.window, 0), s.axis + 1, -1)
