"""Lays out a large array with overlapping windows, such as an image, as a CPU pools it fastest."""

import dataclasses
import math
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp

from jaxpool._engine import strips
from jaxpool._engine.passes import MOST_REPEATS, visits
from jaxpool._engine.strips import Pool
from jaxpool._geometry import Geometry, Shape, Sweep
from jaxpool._kernels.arrays import VECTOR
from jaxpool._kernels.fence import written_out
from jaxpool._planning.passes import SUM, Pass, Plan, Read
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
    if not _may_rearrange(geometry, shape, target):
        return pool(geometry, cells, windows)
    geometry = geometry.trimmed()
    if overlaps(geometry):
        pool = partial(_in_strips_if_large, pool, target, absent, arrays)
    if (rows := LongRows.of(geometry, shape, target)) is None:
        return pool(geometry, cells, windows)
    count = geometry.output_shape(shape)[rows.axis]
    merged = dataclasses.replace(geometry, windows=rows.sweeps(geometry.sweeps))
    return rows.split(pool(merged, rows.merge(cells, shape[rows.axis]), rows.merge(windows, count)))


def _may_rearrange(geometry: Geometry, shape: Shape, target: Target) -> bool:
    return target.one_cpu and geometry.sliding and all(isinstance(n, int) for n in shape)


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
    steps, width = plan(geometry, x.shape, SUM.on(x.dtype), target), x.dtype.itemsize
    if strips.pay_for(
        target, _most_held(steps) * width * arrays, math.prod(steps[-1].shape) * width
    ):
        return strips.in_strips(target, pool, absent, geometry, cells, windows)
    return pool(geometry, cells, windows)


def _most_held(steps: Plan) -> int:
    """The most elements that the arrays between the passes hold at one time."""
    last_read = {visit.source: visit.result for visit in visits(steps)}
    sizes = {made: math.prod(step.shape) for made, step in enumerate(steps[:-1], 1)}
    return max(
        sum(size for made, size in sizes.items() if made <= now <= last_read[made])
        for now in range(len(steps))
    )


@dataclass(frozen=True)
class LongRows:
    """Merges a few channels into the last pooled axis, so that a tap shifts one long row."""

    axis: int
    channels: Shape

    @staticmethod
    def of(geometry: Geometry, shape: Shape, target: Target) -> "LongRows | None":
        """The merger, if it pays."""
        if not _may_rearrange(geometry, shape, target):
            return None
        last = max(geometry.trimmed().sweeps, key=lambda sweep: sweep.axis)
        channels = shape[last.axis + 1 :]
        pays = 1 < math.prod(channels) < 2 * VECTOR and last.stride == 1 < last.count
        return LongRows(last.axis, channels) if pays else None

    def sweeps(self, sweeps: tuple[Sweep, ...]) -> tuple[Sweep, ...]:
        def merged(s: Sweep) -> Sweep:
            sizes = (s.length, s.count, s.dilation, s.start)
            length, count, dilation, start = (size * math.prod(self.channels) for size in sizes)
            return Sweep(s.axis, length, count, s.window, 1, dilation, start)

        return tuple(merged(s) if s.axis == self.axis else s for s in sweeps)

    def passes(self, steps: Plan) -> Plan:
        """The same passes with the same tap numbers, for a plan whose kernels are all `Taps`."""

        def read(kernel: PyTree, source: int) -> Read:
            return Read(dataclasses.replace(kernel, sweeps=self.sweeps(kernel.sweeps)), source)

        return tuple(
            Pass(tuple(read(*r) for r in step.reads), self._shape(step.shape)) for step in steps
        )

    def merge(self, arrays: PyTree, length: int | None = None) -> PyTree:
        """Merges arrays whose pooled axis broadcasts to `length`, by default their own."""

        def merged(x: jax.Array) -> jax.Array:
            leading = x.shape[: self.axis]
            if x.size == 1 and length != 1:  # a scalar, and not a mask of one cell
                return x.reshape(*leading, 1)
            shape = (*leading, length or x.shape[self.axis], *self.channels)
            return jnp.broadcast_to(x, shape).reshape(self._shape(shape))

        return jax.tree.map(lambda x: merged(x) if x.ndim else x, arrays)

    def split(self, arrays: PyTree) -> PyTree:
        """Writes each array out first, or XLA would find its elements' channels by division."""
        return jax.tree.map(
            lambda x: written_out(x).reshape(*x.shape[: self.axis], -1, *self.channels), arrays
        )

    def _shape(self, shape: Shape) -> Shape:
        return (*shape[: self.axis], math.prod(shape[self.axis :]))
