"""Segments, where each cell names its window."""

import itertools
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.indexing import scatter_along, take_along
from jaxpool._arrays.scatter_sum import ScatterSum, scatter_into
from jaxpool._arrays.slicing import merge_axes, positions, replaced, select, split_axis
from jaxpool._dtypes import is_float
from jaxpool._geometry import Dimension, Shape
from jaxpool._kernels.base import Combine, Kernel, Tap, Term, or_filler
from jaxpool._types import PyTree

T = TypeVar("T")

_SCATTERS: dict[Any, Any] = {
    lax.add: lax.scatter_add,
    lax.max: lax.scatter_max,
    lax.min: lax.scatter_min,
}


@dataclass(frozen=True)
class Scatter(Kernel):
    """Segments. A cell's tap number is its flat position over the pooled axes.

    Attributes:
        pooled: The pooled axes. The lowest gets the segments, and the others length 1.
        ids: Each cell's segment, with the pooled axes merged. A cell in none has their count.
        add_up: The scatter for sums.
        terms_at_once: How many terms to compute in one step of a loop, or None for all.
    """

    pooled: tuple[Dimension, ...]
    ids: jax.Array
    add_up: ScatterSum
    terms_at_once: int | None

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
        counts, axis = [dimension.count for dimension in self.pooled], min(self._axes)
        count, arrays = math.prod(counts), self._merged(cells, per_window)
        terms = partial(self._terms, term, *arrays)
        types, structure = jax.tree.flatten(jax.eval_shape(terms))

        def combined(number: int, identity: PyTree) -> jax.Array:
            def leaf(*chunk: PyTree) -> jax.Array:
                return jax.tree.leaves(terms(*chunk))[number]

            # Terms that need no gather cost little to write out.
            shape = lax.broadcast_shapes(types[number].shape, self.ids.shape)
            rows = None if not jax.tree.leaves(per_window) else self._rows_at_once(shape)
            plain = partial(self._scatter, _SCATTERS[combine], identity, leaf, rows)
            if combine is lax.add and is_float(types[number].dtype):
                return self.add_up.unless_crowded(plain, leaf, self.ids, axis, count)
            return plain()

        results = itertools.starmap(combined, enumerate(structure.flatten_up_to(identity)))
        return structure.unflatten(split_axis(y, self._axes, counts) for y in results)

    def spread(
        self, term: Term[T], per_window: PyTree, cells: PyTree = None, filler: PyTree = None
    ) -> T:
        count = math.prod(dimension.count for dimension in self.pooled)
        kept = self.ids < jnp.asarray(count).astype(self.ids.dtype)
        lengths = [dimension.length for dimension in self.pooled]

        def if_kept(tap: Tap, cells: PyTree, per_window: PyTree) -> T:
            terms = term(tap, or_filler(kept, cells, filler), per_window)
            return jax.tree.map(lambda x: select(kept, x, 0), terms)

        terms = self._terms(if_kept, *self._merged(cells, per_window))
        return jax.tree.map(lambda x: split_axis(x, self._axes, lengths), terms)

    @property
    def _axes(self) -> Shape:
        return tuple(dimension.axis for dimension in self.pooled)

    def _merged(self, *arrays: PyTree) -> PyTree:
        return jax.tree.map(lambda x: merge_axes(x, self._axes), arrays)

    def _terms(
        self,
        term: Term[T],
        cells: PyTree,
        per_window: PyTree,
        cut: Callable[[PyTree], PyTree] = lambda x: x,
    ) -> T:
        """The term of each cell that `cut` keeps. That of a cell in no segment means nothing."""
        axis = min(self._axes)
        taps = positions(self.ids.ndim, axis, self.tap_count, self.tap_dtype)
        taps, cells, ids = jax.tree.map(cut, (taps, cells, self.ids))
        return term(taps, cells, jax.tree.map(lambda x: take_along(x, ids, axis), per_window))

    def _rows_at_once(self, shape: Shape) -> int | None:
        size = math.prod(shape)
        if (
            self.terms_at_once is None
            or not isinstance(size, int)
            or size <= 2 * self.terms_at_once
        ):
            return None
        return max(self.terms_at_once * self.tap_count // size, 1)

    def _scatter(
        self, scatter: Any, identity: PyTree, terms: Callable[..., jax.Array], rows: int | None
    ) -> jax.Array:
        """Scatters the terms, this many cells at a time."""
        axis, count = min(self._axes), math.prod(dimension.count for dimension in self.pooled)
        if rows is None:
            return scatter_into(scatter, identity, terms(), self.ids, axis, count)

        def step(totals: jax.Array, fresh: jax.Array) -> tuple[jax.Array, None]:
            # The last step ends where the axis does, and drops the cells before `fresh`.
            first = jnp.minimum(fresh, self.tap_count - rows)
            cut = partial(lax.dynamic_slice_in_dim, start_index=first, slice_size=rows, axis=axis)
            ids = select(positions(totals.ndim, axis, rows) + first >= fresh, cut(self.ids), count)
            values = jnp.broadcast_to(terms(cut), replaced(totals.shape, axis, rows))
            return scatter_along(scatter, totals, ids, values, axis), None

        like = jax.eval_shape(terms)
        shape = replaced(lax.broadcast_shapes(like.shape, self.ids.shape), axis, count)
        starts = jnp.arange(0, self.tap_count, rows, dtype=np.int32)
        return lax.scan(step, jnp.full(shape, identity, like.dtype), starts)[0]
