"""Lays out a large array with overlapping windows, such as an image, as a CPU pools it fastest."""

import dataclasses
import math
from functools import partial

import jax
import jax.numpy as jnp

from jaxpool._engine import strips
from jaxpool._engine.passes import MOST_REPEATS, fence
from jaxpool._engine.strips import Pool
from jaxpool._geometry import Geometry, Sweep
from jaxpool._kernels.arrays import VECTOR
from jaxpool._planning.passes import SUM
from jaxpool._planning.plan import plan
from jaxpool._planning.targets import Target
from jaxpool._types import PyTree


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
    shape = jax.tree.leaves(cells)[0].shape
    static = all(isinstance(length, int) for length in shape)
    if not (target.one_cpu and static and geometry.sliding):
        return pool(geometry, cells, windows)
    if overlaps(geometry):
        pool = partial(_in_strips_if_large, pool, target, absent, arrays)
    return _in_long_rows(pool, target, geometry.trimmed(), cells, windows)


def overlaps(geometry: Geometry) -> bool:
    return math.prod(s.window / s.stride for s in geometry.trimmed().sweeps) > MOST_REPEATS


def _in_strips_if_large(
    pool: Pool,
    target: Target,
    absent: PyTree,
    arrays: int,
    geometry: Geometry,
    cells: PyTree,
    windows: PyTree,
) -> jax.Array:
    x = jax.tree.leaves(cells)[0]
    between = plan(geometry, x.shape, SUM.on(x.dtype), target)[:-1]
    held = sum(sorted(math.prod(step.shape) for step in between)[-2:])
    if strips.pay_for(held * x.dtype.itemsize * arrays):
        return strips.in_strips(pool, absent, geometry, cells, windows)
    return pool(geometry, cells, windows)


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
