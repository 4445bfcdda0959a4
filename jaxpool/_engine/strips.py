"""Pools a large array strip by strip, to keep its scratch small.

glibc maps a large scratch afresh for each call, and the page faults cost more than the strips do.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxpool._engine.borders import sources
from jaxpool._geometry import Geometry, Sweep, ceil_div
from jaxpool._kernels.arrays import positions, replaced, select
from jaxpool._kernels.fence import written_out
from jaxpool._planning.targets import Target
from jaxpool._types import PyTree

# Of a geometry, the cells and the per-window arrays.
Pool: TypeAlias = Callable[[Geometry, PyTree, PyTree], jax.Array]


def pay_for(target: Target, scratch: int, result: int) -> bool:
    """Whether a call with these sizes in bytes would pay page faults. If not, strips are slower.

    glibc also gives back smaller blocks, when a call frees two that are about as large.
    """
    return scratch >= target.large_bytes or 3 * min(scratch, result) >= 2 * target.large_bytes


def in_strips(
    target: Target,
    pool: Pool,
    absent: PyTree,
    geometry: Geometry,
    cells: PyTree,
    windows: PyTree,
    pad_modes: Sequence[str] = (),
) -> jax.Array:
    """Loops `pool` over strips of the first long axis, which each have that axis's padding in them.

    The padding holds `absent`, unless the axis's `pad_mode` copies cells.
    """
    x = jax.tree.leaves(cells)[0]
    axis = next(axis for axis, length in enumerate(x.shape) if length > 1)
    unpooled = Sweep(axis, x.shape[axis], x.shape[axis], 1, 1, 1, 0)
    along = next((s for s in geometry.sweeps if s.axis == axis), unpooled)
    count = max(
        ceil_div(along.count * target.strip_bytes, x.size * x.dtype.itemsize),
        2 * ((along.extent - 1) // along.stride),
    )
    if 2 * count > along.count:
        return pool(geometry, cells, windows)
    strip = dataclasses.replace(along, count=count, start=0)
    strip = dataclasses.replace(strip, length=strip.span)
    inner, mode = geometry, "ignore"
    if along is not unpooled:
        number = geometry.axes.index(axis)
        mode = pad_modes[number] if pad_modes else mode
        inner = dataclasses.replace(
            geometry,
            windows=replaced(geometry.windows, number, strip),
            padding=replaced(geometry.padding, number, (0, 0)),
        )

    def cut(x: jax.Array, start: jax.Array, size: int) -> jax.Array:
        if x.ndim == 0 or x.shape[axis] == 1:
            return x
        return lax.dynamic_slice_in_dim(x, start, size, axis, allow_negative_indices=False)

    def read(start: jax.Array, x: jax.Array, fill: ArrayLike) -> jax.Array:
        if along.inside:
            return cut(x, start, strip.length)
        at = positions(x.ndim, axis, strip.length) + start
        copies = mode not in ("ignore", "zeros")
        rows = sources(at, along.length, mode) if copies else at
        rows = jnp.take(x, rows.ravel(), axis, mode="clip")
        return written_out(rows if copies else select((at >= 0) & (at < along.length), rows, fill))

    @jax.jit(inline=True)  # so that it is traced once
    def pool_strip(first: jax.Array) -> jax.Array:
        start = first * along.stride + along.start
        y = pool(
            inner,
            jax.tree.map(lambda x, fill: read(start, x, fill), cells, absent),
            jax.tree.map(lambda x: cut(x, first, count), windows),
        )
        return y.reshape(*y.shape[: axis + 1], -1)

    def step(y: jax.Array, first: jax.Array) -> tuple[jax.Array, None]:
        update = pool_strip(first)
        return lax.dynamic_update_slice_in_dim(
            y, update, first, axis, allow_negative_indices=False
        ), None

    firsts = np.minimum(np.arange(0, along.count, count), along.count - count).astype(np.int32)
    shape, dtype = geometry.output_shape(x.shape), jax.eval_shape(pool_strip, firsts[0]).dtype
    y = jnp.zeros((*shape[: axis + 1], math.prod(shape[axis + 1 :])), dtype)
    return lax.scan(step, y, jnp.asarray(firsts))[0].reshape(shape)
