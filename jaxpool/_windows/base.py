"""The contract that every kind of window keeps."""

import abc
from collections.abc import Callable, Sequence
from typing import ClassVar, Self

import jax
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import resized
from jaxpool._geometry import Dimension, Shape
from jaxpool._planning.plan import Algebra, Plan
from jaxpool._planning.target import Target
from jaxpool._ranking.base import Ranking
from jaxpool._types import Count, PyTree


class Windows(abc.ABC):
    """The windows of one call: a frozen pytree, whose leaves are its ids, lengths or ends.

    A kind must give a `plan` and a `ranking`. The plan's kernels fold a pytree over each window,
    and spread one back. Sums, counts, winners and merged statistics all follow from that.
    """

    exchanges_halos: ClassVar[bool] = False  # whether a sharded pooled axis is never gathered

    @property
    @abc.abstractmethod
    def dimensions(self) -> Sequence[Dimension]:
        """The pooled axes, in scan order."""

    @property
    @abc.abstractmethod
    def most_cells(self) -> int:
        """The most cells that a window can hold."""

    @abc.abstractmethod
    def plan(self, shape: Shape, algebra: Algebra, target: Target) -> Plan:
        """The passes for an input of this shape."""

    @abc.abstractmethod
    def ranking(self, target: Target) -> Ranking:
        """The way to pick cells by rank."""

    @property
    def may_be_empty(self) -> bool:
        """Whether a window may hold no real cell."""
        return True

    @property
    def fills_every_tap(self) -> bool:
        """Whether `prepare` fills borders, and so leaves no tap without a cell."""
        return False

    def prepare(
        self, target: Target, values: PyTree, factors: PyTree
    ) -> tuple[Self, PyTree, PyTree]:
        """The windows and the arrays of cells, in the form that the other methods work on.

        The `factors` are a mask and weights. Where a new cell's values are 0, those are 1.
        """
        return self, values, factors

    def input_indices(self, indices: jax.Array) -> jax.Array:
        """Turns flat indices into the prepared cells into indices into the caller's."""
        return indices

    def count(self, ndim: int, dtype: np.dtype, target: Target) -> Count | None:
        """How many real cells each window holds, if that is known without adding them up."""
        return None

    def count_with_padding(
        self,
        ndim: int,
        dtype: np.dtype,
        target: Target,
        present: Count | None,
        count: Callable[["Windows", np.dtype], Count],
    ) -> Count:
        """The present cells and the padding. `count` counts the real cells of any windows."""
        return count(self, dtype) if present is None else present

    def first_cells(self, ndim: int, size: int, target: Target) -> jax.Array:
        """The flat positions of each window's first `size` cells, along a new last axis.

        The pooled axes are merged into the lowest. A window with fewer cells ends in positions past
        the last cell. Sliding windows don't need this, since slices read theirs.
        """
        raise NotImplementedError

    def ties_by_index(self, ndim: int) -> bool:
        """Whether to break ties by index, which frees the passes from running in scan order."""
        return False

    @property
    def axes(self) -> Shape:
        return tuple(dimension.axis for dimension in self.dimensions)

    @property
    def dropped_axes(self) -> Shape:
        """The pooled axes that leave the result. Until then, they have length 1."""
        return ()

    def batch_shape(self, ndim: int) -> Shape:
        """A shape that is 1 along each unpooled axis whose rows all have the same windows."""
        return (1,) * ndim

    def cell_shape(self, shape: Shape) -> Shape:
        """The least shape that has a value for each cell, and that `shape` broadcasts to."""
        batch = self.input_shape(self.batch_shape(len(shape)))
        return lax.broadcast_shapes(batch, self.input_shape(shape))

    def input_shape(self, shape: Sequence[int]) -> Shape:
        """`shape`, with the input's lengths on the pooled axes."""
        return resized(shape, {dimension.axis: dimension.length for dimension in self.dimensions})

    def output_shape(self, shape: Sequence[int]) -> Shape:
        """`shape`, with the output's lengths on the pooled axes."""
        return resized(shape, {dimension.axis: dimension.count for dimension in self.dimensions})
