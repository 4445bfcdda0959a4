"""One window that is all of its axes, as a plain reduction."""

import math
from dataclasses import dataclass
from functools import partial
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._geometry import Sweep, ceil_div
from jaxpool._kernels.arrays import combine_on_cpu, flat_positions, rank_of, sliced
from jaxpool._kernels.base import Combine, Kernel, Term
from jaxpool._kernels.fence import written_out
from jaxpool._types import PyTree

T = TypeVar("T")

MOST_CHUNKS = 16


@dataclass(frozen=True)
class Whole(Kernel):
    """The one window of `sweeps`, whose lengths may be symbolic.

    If `chunked`, it combines chunks of each axis elementwise, and may read a cell twice. On a CPU
    that is faster than a reduction for all but sums, and it keeps NaN.
    """

    sweeps: tuple[Sweep, ...]
    chunked: bool = False

    @property
    def reduction(self) -> str | None:
        return None if self.chunked else "reduce"

    @property
    def windows(self) -> tuple[Sweep, ...]:
        return self.sweeps

    @property
    def taps(self) -> int:
        return math.prod(sweep.length for sweep in self.sweeps)

    def _tap_numbers(self, rank: int) -> jax.Array:
        lengths = {sweep.axis: sweep.length for sweep in self.sweeps}
        shape = [lengths.get(axis, 1) for axis in range(rank)]
        return flat_positions(shape, list(lengths), self.tap_dtype)

    def fold(
        self,
        term: Term[T],
        combine: Combine[T],
        identity: PyTree,
        cells: PyTree,
        windows: PyTree = None,
    ) -> T:
        axes = sorted(sweep.axis for sweep in self.sweeps)
        if self.chunked:
            return self._fold_chunks(term, combine, cells, windows)
        terms = term(self._tap_numbers(rank_of(cells)), cells, windows)
        reduced = lax.reduce(terms, identity, combine, axes)
        return jax.tree.map(lambda x: lax.expand_dims(x, axes), reduced)

    def _fold_chunks(self, term: Term[T], combine: Combine[T], cells: PyTree, windows: PyTree) -> T:
        def first_terms(arrays: PyTree) -> T:
            return term(arrays[0], arrays[1], windows)

        arrays, read = (self._tap_numbers(rank_of(cells)), cells), first_terms
        for sweep in sorted(self.sweeps, key=lambda sweep: sweep.axis):
            length = sweep.length
            while length > 1:
                size = ceil_div(length, MOST_CHUNKS)
                starts = (min(start, length - size) for start in range(0, length, size))
                cuts = (partial(sliced, ranges={sweep.axis: (s, s + size, 1)}) for s in starts)
                chunks = (read(jax.tree.map(cut, arrays)) for cut in cuts)
                arrays = jax.tree.map(written_out, combine_on_cpu(combine, chunks))
                length, read = size, lambda terms: terms
        return read(arrays)  # type: ignore

    def spread(
        self, term: Term[T], windows: PyTree, cells: PyTree = None, filler: PyTree = None
    ) -> T:
        taps = self._tap_numbers(rank_of(windows))
        return jax.tree.map(lambda x: jnp.broadcast_arrays(x, taps)[0], term(taps, cells, windows))
