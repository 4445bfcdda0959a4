"""Small windows, written out as one strided slice per tap."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._dtypes import is_float
from jaxpool._geometry import Sweep
from jaxpool._kernels.arrays import (
    combine_on_cpu,
    is_real,
    pad,
    rank_of,
    read_tap,
    real_windows,
    sections,
    select,
    sliced,
)
from jaxpool._kernels.base import Combine, Monoid, Tap, Term
from jaxpool._kernels.fence import written_out
from jaxpool._kernels.sliding import Sliding
from jaxpool._types import PyTree

T = TypeVar("T")

SHORTEST_COPIED_ROW = 256  # elements; shorter rows are padded faster than they are copied


@dataclass(frozen=True)
class Taps(Sliding):
    """Sliding windows, whose program grows with the number of taps.

    Each tap's term is computed first and padded afterwards. A pad with one consumer fuses, where
    one with several is written out to memory; and padding never has to lose a comparison.
    """

    @property
    def reduction(self) -> str | None:
        return "reduce_window" if self.native else None

    def each_tap(self) -> Iterator[tuple[Sweep, ...]]:
        """The windows of one tap each, in scan order."""
        return itertools.product(*([s.taps(j, 1) for j in range(s.window)] for s in self.sweeps))

    def fold(
        self,
        term: Term[T],
        combine: Combine[T],
        identity: PyTree,
        cells: PyTree,
        windows: PyTree = None,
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
            found = term(
                np.array(number, self.tap_dtype),
                jax.tree.map(lambda x: read_tap(x, real, 0), cells),
                jax.tree.map(lambda x: sliced(x, readers), windows),
            )
            if symbolic := [s for s in tap if s.symbolic]:
                lengths = {s.axis: s.length for s in symbolic}
                plane = jnp.ones([lengths.get(axis, 1) for axis in range(rank_of(cells))], bool)
                inside = read_tap(plane, symbolic, False)
                found = jax.tree.map(functools.partial(select, inside), found, identity)
            return jax.tree.map(lambda x, fill: pad(x, fill, missing), found, identity)

        unpadded = self.fenced and all(s.inside for s in self.sweeps)
        reduce = combine_on_cpu if unpadded else functools.reduce
        return reduce(combine, itertools.starmap(terms, enumerate(self.each_tap())))


@dataclass(frozen=True)
class PaddedTaps(Taps):
    """`Taps` over a padded copy of the cells, so that XLA:CPU's loop has no branch.

    Each read through a pad is one. With too many, LLVM no longer vectorises a loop that compares.
    """

    def fold(
        self,
        term: Term[T],
        combine: Combine[T],
        identity: PyTree,
        cells: PyTree,
        windows: PyTree = None,
    ) -> T:
        spans = {s.axis: (s.start, s.span) for s in self.sweeps}
        padded = jax.tree.map(lambda x: written_out(sections(x, spans, 0)), cells)
        inside = Taps(tuple(dataclasses.replace(s, length=s.span, start=0) for s in self.sweeps))
        taps = list(self.each_tap())

        def where_real(number: Tap, cells: PyTree, windows: PyTree) -> T:
            found, tap = term(number, cells, windows), taps[int(number)]
            if all(s.inside for s in tap):
                return found
            real = is_real(rank_of(cells), tap)
            return jax.tree.map(functools.partial(select, real), found, identity)

        return inside.fold(where_real, combine, identity, padded, windows)


@dataclass(frozen=True)
class Copy(Taps):
    """Windows of one tap at stride 1: a copy of the cells, padded or cropped."""

    def reduce(self, x: jax.Array, monoid: Monoid, identity: np.ndarray) -> jax.Array:
        row = math.prod(x.shape[max(s.axis for s in self.sweeps) :])
        integers = x.dtype.itemsize < 4 and not is_float(x.dtype)
        if not (self.fenced and integers and isinstance(row, int) and row >= SHORTEST_COPIED_ROW):
            return super().reduce(x, monoid, identity)
        # XLA:CPU pads narrow elements one at a time, but copies whole rows into an array.
        shape, at, kept = list(x.shape), [0] * x.ndim, {}
        for s in self.sweeps:
            first, stop = real_windows(s)
            shape[s.axis], at[s.axis] = s.count, first
            kept[s.axis] = (s.start + first, stop - first)
        filled, real = written_out(jnp.full(shape, identity)), written_out(sections(x, kept, 0))
        return lax.dynamic_update_slice(filled, real, at)
