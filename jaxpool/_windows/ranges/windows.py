"""Where ranges lie, and their plan and ranking."""

import dataclasses
import itertools
from dataclasses import dataclass, field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._engine.arrays import clipped, ndim_of, positions, replaced, select, stretched
from jaxpool._engine.by_id import ById
from jaxpool._engine.contracts import Ranking, Target, Windows
from jaxpool._engine.geometry import Dimension, Sweep, at_most
from jaxpool._engine.plan import INPUT, Algebra, Builder, Plan, Read
from jaxpool._engine.types import Count, PyTree, Shape
from jaxpool._windows.kernels import Slices
from jaxpool._windows.ranges.tree import BRANCHES, NODES_PER_LEVEL, Tree, UpperLevels
from jaxpool._windows.ranking import Wavelet


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class RangeWindows(Windows):
    """Window `i` is the cells from `starts[i]` up to `stops[i]`.

    Once prepared, both have x's axes and one shape, and `0 <= starts <= stops <= length`.
    """

    dimension: Dimension = field(metadata={"static": True})
    starts: jax.Array
    stops: jax.Array

    def __repr__(self) -> str:
        return f"ranges={self.dimension.count}, axes={self.axes}"

    @property
    def dimensions(self) -> tuple[Dimension]:
        return (self.dimension,)

    @property
    def most_cells(self) -> int:
        return self.dimension.length

    def prepare(
        self, target: Target, values: PyTree, factors: PyTree
    ) -> tuple[Self, PyTree, PyTree]:
        ndim, (axis,), count = ndim_of(values), self.axes, self.dimension.count

        def within_axis(ends: jax.Array) -> jax.Array:
            if ends.ndim < ndim:
                ends = ends.reshape(replaced((1,) * ndim, axis, ends.size))
            return stretched(
                clipped(ends, 0, self.dimension.length, np.dtype(np.int32)), {axis: count}
            )

        starts, stops = jnp.broadcast_arrays(within_axis(self.starts), within_axis(self.stops))
        windows = dataclasses.replace(
            self, starts=starts, stops=jnp.where(stops < starts, starts, stops)
        )
        return windows, values, factors

    def plan(self, shape: Shape, algebra: Algebra, target: Target) -> Plan:
        """Builds the levels of a tree over the cells, and then reads every range from those."""
        builder, (axis,), length = Builder(shape, algebra), self.axes, self.dimension.length
        levels = [length]
        while levels[-1] >= BRANCHES:
            levels.append(levels[-1] // BRANCHES)
        most = target.thresholds.unrolled_levels  # a loop over fewer than two more gains nothing
        unrolled = len(levels) if most is None or len(levels) < most + 2 else most
        # The lowest level is a pass too, so that all levels hold the same kind of summary.
        first = last = builder.add(Read(Slices((Sweep(axis, length, length, 1, 1, 1, 0),)), INPUT))
        for children, parents in itertools.pairwise(levels[:unrolled]):
            sweep = Sweep(axis, children, parents, BRANCHES, BRANCHES, 1, 0)
            last = builder.add(Read(Slices((sweep,)), last))
        if len(upper := tuple(levels[unrolled - 1 :])) > 1:
            kernel = UpperLevels(Dimension(axis, sum(upper), sum(upper[1:])), upper)
            last = builder.add(Read(kernel, last, joined=2), turns=len(upper) - 1)
        nodes = Dimension(axis, sum(levels), self.dimension.count)
        # Each scatter fills an array of all the nodes, so it should take about as many terms.
        choices = len(levels) * NODES_PER_LEVEL, NODES_PER_LEVEL
        fitting = (n for n in choices if at_most(n * nodes.count, length))
        at_once = next(fitting, target.thresholds.nodes_at_once)
        tree = Tree(nodes, tuple(levels), self.starts, self.stops, target.tuned(ById), at_once)
        builder.add(Read(tree, first, joined=last - first + 1))
        return builder.plan()

    def ranking(self, target: Target) -> Ranking:
        return Wavelet(target, self.dimension.axis, self.starts, self.stops)

    def count(self, ndim: int, dtype: np.dtype, target: Target) -> Count | None:
        return (self.stops - self.starts).astype(dtype)

    def first_cells(self, ndim: int, size: int, target: Target) -> jax.Array:
        at = self.starts[..., None] + positions(ndim + 1, ndim, size)
        return select(at < self.stops[..., None], at, self.dimension.length)

    def batch_shape(self, ndim: int) -> Shape:
        return self.starts.shape
