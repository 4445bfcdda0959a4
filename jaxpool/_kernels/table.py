"""Adaptive bins, whose uneven edges are looked up in a table."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._geometry import Bins, ceil_div
from jaxpool._kernels.arrays import rank_of, replaced, select
from jaxpool._kernels.base import Combine, Kernel, Term
from jaxpool._kernels.indexing import take
from jaxpool._types import PyTree

T = TypeVar("T")
Integers: TypeAlias = jax.Array | np.ndarray

MOST_UNROLLED = 16


def bin_edges(length: int | jax.Array, count: int) -> tuple[Integers, Integers]:
    """Where each of `count` bins over `length` cells starts and stops, along a new last axis."""
    if isinstance(length, int):
        scaled = np.arange(count + 1, dtype=np.int64) * length
        return (scaled[:-1] // count).astype(np.int32), (-(-scaled[1:] // count)).astype(np.int32)
    # i * length may overflow, but its distance from a rough quotient's multiple wraps back.
    i = lax.broadcasted_iota(np.int32, (*length.shape, count + 1), length.ndim)
    length = length[..., None]
    rough = (i.astype(np.float32) / count * length.astype(np.float32)).astype(np.int32)
    rest = i * length - rough * count
    return (rough + rest // count)[..., :-1], (rough - (-rest // count))[..., 1:]


@dataclass(frozen=True)
class Table(Kernel):
    """Bins over one axis. `lengths` holds the true length of each row of axis 0, if they differ.

    `flat` is as in `indexing`.
    """

    bins: Bins
    lengths: jax.Array | None = None
    flat: bool = False

    @property
    def windows(self) -> tuple[Bins]:
        return (self.bins,)

    @property
    def taps(self) -> int:
        if self.lengths is not None:
            return min(self.bins.length, ceil_div(self.bins.length, self.bins.count) + 1)
        starts, stops = bin_edges(self.bins.length, self.bins.count)
        return int(np.max(stops - starts))

    @property
    def overlap(self) -> float:
        return self.taps * self.bins.count / self.bins.length

    @property
    def reduction(self) -> str | None:
        return "reduce" if self.taps > MOST_UNROLLED else None

    def edges(self, rank: int) -> tuple[Integers, Integers]:
        """Where each bin starts and stops, ready to broadcast over the output."""
        length = self.bins.length if self.lengths is None else self.lengths
        rows = () if self.lengths is None else self.lengths.shape
        shape = replaced((*rows, *(1,) * (rank - len(rows))), self.bins.axis, self.bins.count)
        starts, stops = bin_edges(length, self.bins.count)
        return starts.reshape(shape), stops.reshape(shape)

    def fold(
        self,
        term: Term[T],
        combine: Combine[T],
        identity: PyTree,
        cells: PyTree,
        windows: PyTree = None,
    ) -> T:
        return self._fold(
            lambda tap, at, *arrays: term(tap, *arrays), combine, identity, cells, windows
        )

    def spread(
        self, term: Term[T], windows: PyTree, cells: PyTree = None, filler: PyTree = None
    ) -> T:
        axis, length, count = self.bins.axis, self.bins.length, self.bins.count
        first = jax.tree.leaves(windows)[0]
        if self.lengths is not None:  # any number of bins may hold one cell, so this scatters
            taps, at, keep = self._all_taps(first.ndim)
            shares: Any = select(keep, term(taps, None, self._per_tap(windows)), 0)  # type: ignore
            x = jnp.zeros_like(shares, shape=replaced(first.shape, axis, length))
            return jax.linear_transpose(lambda x: self._read(x, at), x)(shares)[0]

        # The bins that hold a cell are that cell's own bin, with the two lengths swapped.
        def terms(step: Integers, at: Integers, windows: PyTree, cells: PyTree) -> T:
            cell = np.arange(length).reshape(replaced((1,) * at.ndim, axis, length))
            tap = cell - np.take(bin_edges(length, count)[0], at)
            return term(tap.astype(self.tap_dtype), cells, windows)

        holders = Table(Bins(axis, count, length), flat=self.flat)
        return holders._fold(terms, lax.add, np.zeros((), first.dtype), windows, cells)

    def _fold(
        self,
        term: Callable[..., PyTree],
        combine: Combine[PyTree],
        identity: PyTree,
        cells: PyTree,
        windows: PyTree,
    ) -> PyTree:
        """As `fold`, for a term that also takes each tap's position."""
        rank = rank_of(cells)

        def terms(located: tuple[Integers, ...], windows: PyTree) -> PyTree:
            tap, at, keep = located
            found = term(tap, at, jax.tree.map(lambda x: self._read(x, at), cells), windows)
            if isinstance(keep, np.ndarray) and keep.all():
                return found
            return jax.tree.map(functools.partial(select, keep), found, identity)

        if self.taps > MOST_UNROLLED:
            found = terms(self._all_taps(rank), self._per_tap(windows))
            return lax.reduce(found, identity, combine, (self.bins.axis + 1,))
        edges = self.edges(rank)
        each = (self._locate(np.array(tap), *edges) for tap in range(self.taps))
        return functools.reduce(combine, (terms(tap, windows) for tap in each))

    def _locate(self, tap: np.ndarray, starts: Integers, stops: Integers) -> tuple[Integers, ...]:
        """A tap's number, a position that is safe to read for it, and whether its bin has it."""
        at = starts + tap.astype(np.int32)
        keep = at < stops
        return tap.astype(self.tap_dtype), at.clip(max=(stops - 1).clip(min=0)), keep

    def _all_taps(self, rank: int) -> tuple[Integers, ...]:
        """As `_locate` for all taps, along a new axis after the pooled one."""
        shape = replaced((1,) * (rank + 1), self.bins.axis + 1, self.taps)
        return self._locate(np.arange(self.taps).reshape(shape), *self._per_tap(self.edges(rank)))

    def _per_tap(self, windows: PyTree) -> PyTree:
        axis = self.bins.axis
        return jax.tree.map(lambda x: x.reshape(replaced(x.shape, axis, x.shape[axis], 1)), windows)

    def _read(self, x: jax.Array, at: Integers) -> jax.Array:
        axis = self.bins.axis
        if at.ndim == x.ndim:
            return take(x, at, axis, flat=self.flat)
        x = take(
            x,
            at.reshape(*at.shape[:axis], self.bins.count * self.taps, *at.shape[axis + 2 :]),
            axis,
            flat=self.flat,
        )
        return x.reshape(replaced(x.shape, axis, self.bins.count, self.taps))
