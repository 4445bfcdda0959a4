"""Segments, where each cell names its window."""

from dataclasses import dataclass
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._geometry import Segments
from jaxpool._kernels.arrays import positions, rank_of, replaced
from jaxpool._kernels.base import Combine, Kernel, Term
from jaxpool._types import PyTree

T = TypeVar("T")

_SCATTERS = {lax.add: lax.scatter_add, lax.max: lax.scatter_max, lax.min: lax.scatter_min}


@dataclass(frozen=True)
class Scatter(Kernel):
    """Segments of one axis. It combines only by `lax.add`, `lax.max` or `lax.min`.

    A cell's tap number is its position. `ids` holds the segments' count for a cell that is in none.
    """

    segments: Segments
    ids: jax.Array

    @property
    def windows(self) -> tuple[Segments]:
        return (self.segments,)

    @property
    def taps(self) -> int:
        return self.segments.length

    @property
    def reduction(self) -> str | None:
        return "scatter"

    def fold(
        self,
        term: Term[T],
        combine: Combine[T],
        identity: PyTree,
        cells: PyTree,
        windows: PyTree = None,
    ) -> T:
        axis = self.segments.axis
        terms: Any = self._terms(term, rank_of(cells), cells, windows)
        shape = replaced(terms.shape, axis, self.segments.count)
        others = tuple(a for a in range(terms.ndim) if a != axis)
        numbers = lax.ScatterDimensionNumbers(others, (axis,), (axis,))
        scatter: Any = _SCATTERS[combine]  # type: ignore
        start = jnp.full_like(terms, identity, shape=shape)
        return scatter(start, self.ids[:, None], terms, numbers, mode="drop")

    def spread(
        self, term: Term[T], windows: PyTree, cells: PyTree = None, filler: PyTree = None
    ) -> T:
        return self._terms(term, rank_of(windows), cells, windows)

    def _terms(self, term: Term[T], rank: int, cells: PyTree, windows: PyTree) -> T:
        def of_each_cell(x: jax.Array) -> jax.Array:
            zero = np.zeros((), x.dtype).item()
            return jnp.take(x, self.ids, self.segments.axis, mode="fill", fill_value=zero)

        taps = positions(rank, self.segments.axis, self.taps, self.tap_dtype)
        return term(taps, cells, jax.tree.map(of_each_cell, windows))
