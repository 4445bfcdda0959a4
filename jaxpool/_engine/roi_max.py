"""The first maximum in each bin of each box."""

import functools
import math
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxpool._dtypes import widen
from jaxpool._engine.boxes import (
    Frame,
    coordinate_dtype,
    digits,
    images_of,
    over_rest,
    scaled,
    scan_boxes,
    take_rows,
)
from jaxpool._engine.forward_mode import in_both_modes
from jaxpool._engine.passes import fence
from jaxpool._engine.staging import staged, staged_linear, varying_together
from jaxpool._engine.winners import at_least
from jaxpool._geometry import Shape, ceil_div
from jaxpool._kernels.arrays import select
from jaxpool._kernels.indexing import scatter_along
from jaxpool._kernels.table import bin_edges
from jaxpool._planning.targets import Target
from jaxpool._types import PyTree

FARTHEST = 2**29  # so that a side fits an int32
CELLS_PER_STEP = 4


class _Bins(NamedTuple):
    """`starts` and `widths` hold a `(boxes, bins)` array for each pooled axis."""

    images: jax.Array
    starts: list[jax.Array]
    widths: list[jax.Array]


class _Search(NamedTuple):
    frame: Frame
    lengths: Shape
    rows: int
    target: Target | None


def roi_max(
    frame: Frame,
    target: Target | None,
    x: jax.Array,
    boxes: jax.Array,
    batch_indices: jax.Array | None,
    scale: tuple[ArrayLike, ...],
) -> jax.Array:
    rows, count, real = frame.rows(x), boxes.shape[0], coordinate_dtype(boxes)
    if count == 0 or rows.size == 0:
        return frame.restored(jnp.zeros((count, *frame.sizes, *rows.shape[1:]), x.dtype))
    factors = jnp.stack([jnp.asarray(s).astype(real) for s in scale])[None]
    corners, finite = scaled(*lax.stop_gradient((boxes.astype(real), factors)))
    corners = jnp.clip(lax.round(corners), -FARTHEST, FARTHEST).astype(np.int32)
    images, found = images_of(batch_indices, x, frame, count)

    lengths, bins = tuple(x.shape[axis] for axis in frame.axes), _Bins(images, [], [])
    for number, (length, size) in enumerate(zip(lengths, frame.sizes, strict=True)):
        first, last = corners[:, number], corners[:, len(lengths) + number]
        edges = bin_edges(jnp.maximum(last - first + 1, 1), size)
        starts, stops = (jnp.clip(edge + first[:, None], 0, length) for edge in edges)
        bins.starts.append(starts)
        bins.widths.append(jnp.where((finite & found)[:, None], stops - starts, 0))
    search = _Search(frame, lengths, rows.shape[0], target)
    return frame.restored(in_both_modes(_roi_max, search, *varying_together((rows, bins))))


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _roi_max(search: _Search, rows: jax.Array, bins: _Bins) -> jax.Array:
    return _find(search, rows, bins, with_rows=False)[0]


def _find(search: _Search, rows: jax.Array, bins: _Bins, with_rows: bool = True) -> PyTree:
    """The greatest values, and the rows that they come from, or one past the last."""
    frame = search.frame

    def some(rows: jax.Array, bins: _Bins) -> PyTree:
        shape = (bins.images.shape[0], *frame.sizes, *rows.shape[1:])

        def read(offsets: list[PyTree]) -> tuple[jax.Array, jax.Array | None]:
            # Past the end of a bin it reads the last cell again, which then can't win.
            along = zip(bins.starts, bins.widths, offsets, strict=True)
            cells = [
                start + jnp.clip(offset, max=jnp.maximum(width - 1, 0))
                for start, width, offset in along
            ]
            at = frame.flat(bins.images, search.lengths, cells)
            return widen(take_rows(rows, at)), jnp.broadcast_to(
                over_rest(at, rows), shape
            ) if with_rows else None

        steps = [width.max() for width in bins.widths]
        steps[-1] = ceil_div(steps[-1], CELLS_PER_STEP)  # type: ignore

        def step(number: jax.Array, best: tuple[jax.Array, jax.Array | None]) -> PyTree:
            *outer, last = digits(number, steps)
            for offset in range(CELLS_PER_STEP):
                cell = read([*outer, last * CELLS_PER_STEP + offset])
                best = jax.tree.map(
                    partial(lax.select, at_least(best[0], cell[0], True)), best, cell
                )
            return best

        values, at = lax.fori_loop(np.int32(0), math.prod(steps), step, read([0] * len(steps)))
        filled = over_rest(
            functools.reduce(
                jnp.logical_and, (frame.along(n, w > 0) for n, w in enumerate(bins.widths))
            ),
            rows,
        )  # type: ignore
        return select(filled, values.astype(rows.dtype), 0), None if at is None else select(
            filled, at, jnp.asarray(search.rows, at.dtype)
        )

    def find(target: Target, bins: _Bins, rows: jax.Array) -> PyTree:
        rows = fence(target, rows)
        return scan_boxes(target, lambda _, bins: (None, some(rows, bins)), None, bins)[1]

    shape = (bins.images.shape[0], *frame.sizes, *rows.shape[1:])
    at = jax.ShapeDtypeStruct(shape, bins.images.dtype) if with_rows else None
    return staged(
        "roi_max", find, search.target, (jax.ShapeDtypeStruct(shape, rows.dtype), at), bins, rows
    )


def _route_to_winners(
    search: _Search, at: jax.Array, cotangent: jax.Array
) -> tuple[jax.Array, None]:
    leading = 1 + len(search.frame.axes)
    x = jax.ShapeDtypeStruct((search.rows, *cotangent.shape[leading:]), cotangent.dtype)

    def route(target: Target, at: jax.Array, cotangent: jax.Array) -> jax.Array:
        at, shares = (
            y.reshape(math.prod(y.shape[:leading]), *x.shape[1:]) for y in (at, widen(cotangent))
        )
        zeros = jnp.zeros_like(shares, shape=x.shape)
        return scatter_along(lax.scatter_add, zeros, at, shares, 0, flat=target.one_device).astype(
            x.dtype
        )

    return staged_linear("route", route, None, search.target, x, at, cotangent), None


_roi_max.defvjp(_find, _route_to_winners)
