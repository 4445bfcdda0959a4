"""Ranges: along one axis, each window has its own ends."""

import dataclasses
import itertools
from dataclasses import dataclass, field
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._arrays.integers import clipped
from jaxpool._arrays.slicing import ndim_of, positions, replaced, select, stretched
from jaxpool._geometry import Dimension, Shape, Sweep
from jaxpool._kernels.slices import Slices
from jaxpool._kernels.tree import BRANCHES, Tree, UpperLevels
from jaxpool._planning.choices import nodes_at_once, unrolled_levels
from jaxpool._planning.plan import INPUT, Algebra, Builder, Plan, Read
from jaxpool._planning.target import Target
from jaxpool._ranking.base import Ranking
from jaxpool._ranking.wavelet import Wavelet
from jaxpool._staging.by_id import by_id
from jaxpool._types import Count, PyTree
from jaxpool._windows.base import Windows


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
        unrolled = unrolled_levels(target, len(levels))
        # The lowest level is a pass too, so that all levels hold the same kind of summary.
        first = last = builder.add(Read(Slices((Sweep(axis, length, length, 1, 1, 1, 0),)), INPUT))
        for children, parents in itertools.pairwise(levels[:unrolled]):
            sweep = Sweep(axis, children, parents, BRANCHES, BRANCHES, 1, 0)
            last = builder.add(Read(Slices((sweep,)), last))
        if len(upper := tuple(levels[unrolled - 1 :])) > 1:
            kernel = UpperLevels(Dimension(axis, sum(upper), sum(upper[1:])), upper)
            last = builder.add(Read(kernel, last, joined=2), turns=len(upper) - 1)
        nodes = Dimension(axis, sum(levels), self.dimension.count)
        at_once = nodes_at_once(target, self.dimension.count, length, len(levels))
        tree = Tree(nodes, tuple(levels), self.starts, self.stops, by_id(target), at_once)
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
