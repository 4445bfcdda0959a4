"""Lays out a large array with overlapping windows, such as an image, as a CPU pools it fastest."""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxpool._engine.passes import MOST_REPEATS, fence
from jaxpool._geometry import Geometry, Sweep, ceil_div
from jaxpool._kernels.arrays import VECTOR, positions, select
from jaxpool._planning.passes import SUM
from jaxpool._planning.plan import plan
from jaxpool._planning.targets import Target
from jaxpool._types import PyTree

Pool: TypeAlias = Callable[
    [Geometry, PyTree, PyTree], jax.Array
]  # of the cells and of per-window arrays

LARGE_BYTES = 23 * 2**20  # of scratch
STRIP_BYTES = 2**20


def rearranged(
    pool: Pool,
    target: Target,
    geometry: Geometry,
    cells: PyTree,
    absent: PyTree,
    windows: PyTree = None,
    arrays: int = 1,
) -> jax.Array:
    """Runs `pool(geometry, cells, windows)`. `absent` holds what stands for no cell.

    `arrays` is how many each pass writes.
    """
    shape, sweeps = jax.tree.leaves(cells)[0].shape, geometry.trimmed().sweeps
    static = all(isinstance(length, int) for length in shape)
    if not (target.one_cpu and static and geometry.sliding):
        return pool(geometry, cells, windows)
    if math.prod(s.window / s.stride for s in sweeps) > MOST_REPEATS:
        pool = partial(_in_strips, pool, target, absent, arrays)
    return _in_long_rows(pool, target, geometry.trimmed(), cells, windows)


def _in_strips(
    pool: Pool,
    target: Target,
    absent: PyTree,
    arrays: int,
    geometry: Geometry,
    cells: PyTree,
    windows: PyTree,
) -> jax.Array:
    """Loops over strips of the first long axis, so that what passes write stays in the cache.

    It also keeps the scratch small: glibc maps a large one afresh for each call.
    """
    x = jax.tree.leaves(cells)[0]
    size = x.size * x.dtype.itemsize
    between = sorted(
        math.prod(step.shape) for step in plan(geometry, x.shape, SUM.on(x.dtype), target)[:-1]
    )
    if sum(between[-2:]) * x.dtype.itemsize * arrays < LARGE_BYTES:
        return pool(geometry, cells, windows)
    axis = next(axis for axis, length in enumerate(x.shape) if length > 1)
    unpooled = Sweep(axis, x.shape[axis], x.shape[axis], 1, 1, 1, 0)
    along = next((s for s in geometry.sweeps if s.axis == axis), unpooled)
    count = max(
        ceil_div(along.count * STRIP_BYTES, size),
        2 * ((along.extent - 1) // along.stride),
    )
    if 2 * count > along.count:
        return pool(geometry, cells, windows)
    strip = dataclasses.replace(along, count=count, start=0)
    strip = dataclasses.replace(strip, length=strip.span)
    inner = dataclasses.replace(
        geometry, windows=tuple(strip if s is along else s for s in geometry.windows)
    )

    def pool_strip(first: jax.Array) -> jax.Array:
        start = first * along.stride + along.start

        def cut(x: jax.Array, start: jax.Array, size: int) -> jax.Array:
            return (
                x
                if x.ndim == 0 or x.shape[axis] == 1
                else lax.dynamic_slice_in_dim(x, start, size, axis)
            )

        def read(x: jax.Array, fill: ArrayLike) -> jax.Array:
            if along.inside:
                return cut(x, start, strip.length)
            at = positions(x.ndim, axis, strip.length) + start
            return select(
                (at >= 0) & (at < along.length), jnp.take(x, at.ravel(), axis, mode="clip"), fill
            )

        return pool(
            inner,
            jax.tree.map(read, cells, absent),
            jax.tree.map(lambda x: cut(x, first, count), windows),
        )

    def step(y: jax.Array, first: jax.Array) -> tuple[jax.Array, None]:
        return lax.dynamic_update_slice_in_dim(y, pool_strip(first), first, axis), None

    firsts = np.minimum(np.arange(0, along.count, count), along.count - count).astype(np.int32)
    pool_strip = jax.jit(pool_strip, inline=True)  # so that it is traced once
    y = jnp.zeros(geometry.output_shape(x.shape), jax.eval_shape(pool_strip, firsts[0]).dtype)
    return lax.scan(step, y, jnp.asarray(firsts))[0]


def _in_long_rows(
    pool: Pool, target: Target, geometry: Geometry, cells: PyTree, windows: PyTree
) -> jax.Array:
    """Merges a few channels into the last pooled axis, so that a tap shifts one long row."""
    last = max(geometry.sweeps, key=lambda sweep: sweep.axis)
    axis, channels = last.axis, jax.tree.leaves(cells)[0].shape[last.axis + 1 :]
    width = math.prod(channels)
    if not (1 < width < 2 * VECTOR and last.stride == 1 < last.count):
        return pool(geometry, cells, windows)

    def merged(arrays: PyTree, length: int) -> PyTree:
        def merge(x: jax.Array) -> jax.Array:
            leading = x.shape[:axis]
            if x.size == 1:
                return x.reshape(*leading, 1)
            return jnp.broadcast_to(x, (*leading, length, *channels)).reshape(
                *leading, length * width
            )

        return jax.tree.map(lambda x: merge(x) if x.ndim else x, arrays)

    sizes = (last.length, last.count, last.dilation, last.start)
    length, count, dilation, start = (size * width for size in sizes)
    row = Sweep(axis, length, count, last.window, 1, dilation, start)
    along_rows = tuple(row if along is last else along for along in geometry.windows)
    arrays = merged(cells, last.length), merged(windows, last.count)
    y = fence(target, pool(dataclasses.replace(geometry, windows=along_rows), *arrays))
    return y.reshape(*y.shape[:axis], last.count, *channels)
