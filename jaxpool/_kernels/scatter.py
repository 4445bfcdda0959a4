"""Segments, where each cell names its window."""

import math
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._arrays.scatter_sum import ById, scatter_into
from jaxpool._arrays.slicing import merge_axes, positions, select, split_axis
from jaxpool._geometry import Dimension, Shape
from jaxpool._kernels.base import Combine, Kernel, Term, or_filler
from jaxpool._types import PyTree

T = TypeVar("T")


@dataclass(frozen=True)
class Scatter(Kernel):
    """Segments. A cell's tap number is its flat position over the pooled axes.

    Attributes:
        pooled: The pooled axes. The lowest gets the segments, and the others length 1.
        ids: Each cell's segment, with the pooled axes merged. A cell in none has their count.
        by_id: The scatter for sums, and the gather.
    """

    pooled: tuple[Dimension, ...]
    ids: jax.Array
    by_id: ById

    standard_monoids_only = True

    @property
    def dimensions(self) -> tuple[Dimension, ...]:
        return self.pooled

    @property
    def tap_count(self) -> int:
        return math.prod(dimension.length for dimension in self.pooled)

    @property
    def reduction(self) -> str | None:
        return "scatter"

    def fold(
        self,
        term: Term[T],
        combine: Combine[T],
        identity: PyTree,
        cells: PyTree,
        per_window: PyTree = None,
        filler: PyTree = None,
    ) -> T:
        counts = [dimension.count for dimension in self.pooled]
        place = (self.ids, min(self._axes), math.prod(counts))

        def combined(terms: jax.Array, identity: PyTree) -> jax.Array:
            if combine is lax.add:
                return split_axis(self.by_id.add_up(terms, *place), self._axes, counts)
            scatter = lax.scatter_max if combine is lax.max else lax.scatter_min
            return split_axis(scatter_into(scatter, identity, terms, *place), self._axes, counts)

        return jax.tree.map(combined, self._terms(term, cells, per_window, filler), identity)

    def spread(
        self, term: Term[T], per_window: PyTree, cells: PyTree = None, filler: PyTree = None
    ) -> T:
        lengths = [dimension.length for dimension in self.pooled]
        terms = self._terms(term, cells, per_window, filler)
        terms = jax.tree.map(lambda x: select(self._kept, x, 0), terms)
        return jax.tree.map(lambda x: split_axis(x, self._axes, lengths), terms)

    @property
    def _axes(self) -> Shape:
        return tuple(dimension.axis for dimension in self.pooled)

    @property
    def _kept(self) -> jax.Array:
        count = math.prod(dimension.count for dimension in self.pooled)
        return self.ids < jnp.asarray(count).astype(self.ids.dtype)

    def _terms(self, term: Term[T], cells: PyTree, per_window: PyTree, filler: PyTree) -> T:
        """Each cell's term. That of a cell in no segment means nothing."""
        axis = min(self._axes)
        cells, per_window = jax.tree.map(lambda x: merge_axes(x, self._axes), (cells, per_window))
        taps = positions(self.ids.ndim, axis, self.tap_count, self.tap_dtype)
        per_window = jax.tree.map(lambda x: self.by_id.take(x, self.ids, axis), per_window)
        return term(taps, or_filler(self._kept, cells, filler), per_window)
