"""Kernels that give what their base classes give, in loops that XLA:CPU can vectorise."""

import dataclasses
import functools
import math
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.pinning import written_out
from jaxpool._arrays.slicing import Spans, is_real, ndim_of, real_windows, sections, select, sliced
from jaxpool._cpu.reductions import AccurateBlocks, combine_nan_apart
from jaxpool._cpu.thresholds import CpuThresholds
from jaxpool._dtypes import is_float
from jaxpool._geometry import Shape, spans_of
from jaxpool._kernels.base import Combine, Kernel, Monoid, Tap, Term, or_filler
from jaxpool._kernels.slices import Copy, Slices
from jaxpool._kernels.sliding import Sliding
from jaxpool._types import PyTree, T


@dataclass(frozen=True)
class _TunedSpread(Sliding):
    """Places fences within the backward pass. `rounded` is the dtype that it may round to."""

    limits: CpuThresholds = field(kw_only=True)
    rounded: np.dtype | None = None

    def rounding_to(self, dtype: np.dtype) -> Kernel:
        return dataclasses.replace(self, rounded=dtype)

    def _moved(
        self, per_window: list[jax.Array], window_shape: Shape, moves: list[Spans], with_cells: bool
    ) -> list[list[jax.Array]]:
        # XLA:CPU reads through a pad by masked loads, one element at a time if those are narrow or
        # the rows short. And it writes out a pad that a term uses twice.
        if any(sweep.symbolic for sweep in self.sweeps):
            return super()._moved(per_window, window_shape, moves, with_cells)
        slow = (
            with_cells
            or self._short_rows(window_shape, moves)
            or self._pads_slowly(per_window, moves)
        )
        return [
            _padded_once(x, moves)
            if slow or x.dtype.itemsize < 4
            else [sections(x, m, 0) for m in moves]
            for x in per_window
        ]

    def _summed_blocks(self, x: jax.Array, window_shape: Shape, moves: list[Spans]) -> jax.Array:
        # With the next reshape fused, XLA:CPU would find each element's phase by a division.
        return written_out(self._rounded(x)) if self._short_rows(window_shape, moves) else x

    def _rounded(self, x: jax.Array) -> jax.Array:
        """Phase by phase, if there are few: XLA:CPU then vectorises the rounding."""
        axis = max(self._phase_axes)
        many = 2 * x.shape[axis] > self.limits.vector
        if many or self.rounded is None or self.rounded == x.dtype:
            return x.astype(self.rounded or x.dtype)
        phases = (sliced(x, {axis: (j, j + 1, 1)}) for j in range(x.shape[axis]))
        return jnp.concatenate([phase.astype(self.rounded) for phase in phases], axis)

    def _pads_slowly(self, per_window: list[jax.Array], moves: list[Spans]) -> bool:
        """Whether the backward pass would not vectorise, if each move read through a pad."""
        limits, row = self.limits, per_window[0].shape[-1]
        compares = any(x.dtype.itemsize < 4 for x in per_window)  # tap numbers
        if compares and isinstance(row, int) and 1 < row <= limits.few_channels:
            return True
        if len(moves) > 2 and self._phase_axes:
            before = any(start < 0 for move in moves for start, _ in move.values())
            return before or len(moves) > limits.padded_reads
        # One of the moves is usually no move at all, and needs no pad.
        return len(moves) > (limits.padded_comparisons + 1 if compares else limits.padded_reads)

    def _short_rows(self, shape: Shape, moves: list[Spans]) -> bool:
        """Whether a strided axis has less than a vector of elements after it."""
        if len(moves) == 1 and any(s.length % s.stride != 0 for s in self.sweeps):
            return False  # a crop would copy the result, which costs more than one term
        rows = [math.prod(shape[s.axis + 1 :]) for s in self.sweeps if s.stride > 1]
        return any(isinstance(row, int) and row < self.limits.vector for row in rows)


def _padded_once(x: jax.Array, moves: list[Spans]) -> list[jax.Array]:
    """x after each move, as slices of one array that is padded with zeros and written out."""
    firsts = {axis: min(move[axis][0] for move in moves) for axis in moves[0]}
    stops = {axis: max(sum(move[axis]) for move in moves) for axis in moves[0]}
    inside = all(firsts[axis] >= 0 and stops[axis] <= x.shape[axis] for axis in firsts)
    if len(moves) > 1 and not inside:
        x = written_out(
            sections(x, {a: (first, stops[a] - first) for a, first in firsts.items()}, 0)
        )
        moves = [{a: (at - firsts[a], size) for a, (at, size) in move.items()} for move in moves]
    return [sections(x, move, 0) for move in moves]


@dataclass(frozen=True)
class CpuBlocks(_TunedSpread, AccurateBlocks):
    pass


@dataclass(frozen=True)
class CpuSlices(_TunedSpread, Slices):
    def _combine_all(self, combine: Combine[T], terms: Iterable[T]) -> T:
        unpadded = all(sweep.inside for sweep in self.sweeps)
        return (combine_nan_apart if unpadded else functools.reduce)(combine, terms)


@dataclass(frozen=True)
class PaddedSlices(CpuSlices):
    """Slices of a padded copy of the cells, so that the loop has no branch."""

    def fold(
        self,
        term: Term[T],
        combine: Combine[T],
        identity: PyTree,
        cells: PyTree,
        per_window: PyTree = None,
        filler: PyTree = None,
    ) -> T:
        padded = jax.tree.map(lambda x: written_out(sections(x, spans_of(self.sweeps), 0)), cells)
        taps = list(self.each_tap())

        def where_real(number: Tap, cells: PyTree, per_window: PyTree) -> T:
            tap = taps[int(number)]
            if all(s.inside for s in tap):
                return term(number, cells, per_window)
            real = is_real(ndim_of(cells), tap)
            found = term(number, or_filler(real, cells, filler), per_window)
            return jax.tree.map(partial(select, real), found, identity)

        inside = Slices(tuple(sweep.padded() for sweep in self.sweeps))
        return inside.fold(where_real, combine, identity, padded, per_window)


def least_finite(kernel: Kernel, x: jax.Array) -> jax.Array:
    """The least finite value in each window, so that one window's NaN doesn't reach the others."""
    greatest = np.array(jnp.finfo(x.dtype).max, x.dtype)

    def finite(tap: Tap, x: jax.Array, _: None) -> jax.Array:
        return select(x < greatest, x, greatest)

    return kernel.fold(finite, lax.min, greatest, lax.stop_gradient(x))


@dataclass(frozen=True)
class CpuCopy(CpuSlices, Copy):
    """XLA:CPU pads narrow elements one at a time, but copies whole rows into an array."""

    def reduce(self, x: jax.Array, monoid: Monoid, identity: np.ndarray) -> jax.Array:
        row = math.prod(x.shape[max(s.axis for s in self.sweeps) :])
        integers = x.dtype.itemsize < 4 and not is_float(x.dtype)
        if not (integers and isinstance(row, int) and row >= self.limits.copied_row):
            return super().reduce(x, monoid, identity)
        shape, at, kept = list(x.shape), [0] * x.ndim, {}
        for s in self.sweeps:
            first, stop = real_windows(s)
            shape[s.axis], at[s.axis] = s.count, first
            kept[s.axis] = (s.start + first, stop - first)
        filled, real = written_out(jnp.full(shape, identity)), written_out(sections(x, kept, 0))
        return lax.dynamic_update_slice(filled, real, at)
