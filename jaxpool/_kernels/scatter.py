"""Segments, where each cell names its window."""

import math
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._arrays.indexing import take_along
from jaxpool._arrays.scatter_sum import ScatterSum, scatter_into
from jaxpool._arrays.slicing import merge_axes, positions, select, split_axis
from jaxpool._geometry import Dimension, Shape
from jaxpool._kernels.base import Combine, Kernel, Tap, Term, or_filler
from jaxpool._types import PyTree

T = TypeVar("T")


@dataclass(frozen=True)
class Scatter(Kernel):
    """Segments. A cell's tap number is its flat position over the pooled axes.

    Attributes:
        pooled: The pooled axes. The lowest gets the segments, and the others length 1.
        ids: Each cell's segment, with the pooled axes merged. A cell in none has their count.
        add_up: The scatter for sums.
    """

    pooled: tuple[Dimension, ...]
    ids: jax.Array
    add_up: ScatterSum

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
    ) -> T:
        counts = [dimension.count for dimension in self.pooled]
        place = (self.ids, min(self._axes), math.prod(counts))

        def combined(terms: jax.Array, identity: PyTree) -> jax.Array:
            if combine is lax.add:
                return split_axis(self.add_up(terms, *place), self._axes, counts)
            scatter = lax.scatter_max if combine is lax.max else lax.scatter_min
            return split_axis(scatter_into(scatter, identity, terms, *place), self._axes, counts)

        return jax.tree.map(combined, self._terms(term, cells, per_window), identity)

    def spread(
        self, term: Term[T], per_window: PyTree, cells: PyTree = None, filler: PyTree = None
    ) -> T:
        count = math.prod(dimension.count for dimension in self.pooled)
        kept = self.ids < jnp.asarray(count).astype(self.ids.dtype)
        lengths = [dimension.length for dimension in self.pooled]

        def if_kept(tap: Tap, cells: PyTree, per_window: PyTree) -> T:
            terms = term(tap, or_filler(kept, cells, filler), per_window)
            return jax.tree.map(lambda x: select(kept, x, 0), terms)

        terms = self._terms(if_kept, cells, per_window)
        return jax.tree.map(lambda x: split_axis(x, self._axes, lengths), terms)

    @property
    def _axes(self) -> Shape:
        return tuple(dimension.axis for dimension in self.pooled)

    def _terms(self, term: Term[T], cells: PyTree, per_window: PyTree) -> T:
        """Each cell's term. That of a cell in no segment means nothing."""
        axis = min(self._axes)
        cells, per_window = jax.tree.map(lambda x: merge_axes(x, self._axes), (cells, per_window))
        taps = positions(self.ids.ndim, axis, self.tap_count, self.tap_dtype)
        return term(taps, cells, jax.tree.map(lambda x: take_along(x, self.ids, axis), per_window))
