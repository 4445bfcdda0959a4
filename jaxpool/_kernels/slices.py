"""Small windows, written out as one strided slice per tap."""

import functools
import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._arrays.slicing import ndim_of, pad, read_tap, real_windows, select, sliced
from jaxpool._geometry import Sweep
from jaxpool._kernels.base import Combine, Term, or_filler
from jaxpool._kernels.sliding import Sliding
from jaxpool._types import PyTree, T


@dataclass(frozen=True)
class Slices(Sliding):
    """Sliding windows, whose program grows with the number of taps.

    Each tap's term is computed first and padded afterwards. A pad with one consumer fuses, where
    one with several is written out to memory; and padding never has to lose a comparison.
    """

    @property
    def reduction(self) -> str | None:
        return "reduce_window" if self.native else None

    def each_tap(self) -> Iterator[tuple[Sweep, ...]]:
        """The windows of one tap each, in scan order."""
        return itertools.product(*([s.cut(j, 1) for j in range(s.window)] for s in self.sweeps))

    def fold(
        self,
        term: Term[T],
        combine: Combine[T],
        identity: PyTree,
        cells: PyTree,
        per_window: PyTree = None,
        filler: PyTree = None,
    ) -> T:
        def terms(number: int, tap: tuple[Sweep, ...]) -> T:
            real, readers, missing = [], {}, {}
            for s in tap:
                if not s.symbolic:
                    first, stop = real_windows(s)
                    readers[s.axis], missing[s.axis] = (first, stop, 1), (first, s.count - stop)
                    s = Sweep(
                        s.axis, s.length, stop - first, 1, s.stride, 1, s.start + first * s.stride
                    )
                real.append(s)
            held, inside = jax.tree.map(lambda x: read_tap(x, real, 0), cells), None
            if symbolic := [s for s in tap if s.symbolic]:
                lengths = {s.axis: s.length for s in symbolic}
                plane = jnp.ones([lengths.get(axis, 1) for axis in range(ndim_of(cells))], bool)
                inside = read_tap(plane, symbolic, False)
                held = or_filler(inside, held, filler)
            arrays = jax.tree.map(lambda x: sliced(x, readers), per_window)
            found = term(np.array(number, self.tap_dtype), held, arrays)
            if inside is not None:
                found = jax.tree.map(functools.partial(select, inside), found, identity)
            return jax.tree.map(lambda x, fill: pad(x, fill, missing), found, identity)

        return self._combine_all(combine, itertools.starmap(terms, enumerate(self.each_tap())))

    def _combine_all(self, combine: Combine[T], terms: Iterable[T]) -> T:
        """Pair by pair. XLA may compute an operand again for each use that `combine` makes of it,
        which in a chain takes exponential time."""
        every = list(terms)
        while len(every) > 1:
            every = [functools.reduce(combine, every[i : i + 2]) for i in range(0, len(every), 2)]
        return every[0]


@dataclass(frozen=True)
class Copy(Slices):
    """Windows of one tap at stride 1. They pad or crop the cells, and combine nothing."""
