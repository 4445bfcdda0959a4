"""What the kernels for sliding windows share: `reduce_window`, and the backward pass."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxpool._geometry import Shape, Sweep, ceil_div
from jaxpool._kernels.arrays import (
    VECTOR,
    Spans,
    positions,
    rank_of,
    section,
    sections,
    select,
    sliced,
)
from jaxpool._kernels.base import Kernel, Monoid, Tap, Term
from jaxpool._kernels.fence import written_out
from jaxpool._types import PyTree

T = TypeVar("T")

# Each read through a pad is a branch. With more than these in a loop, LLVM no longer vectorises it.
MOST_PADDED_READS = 5
MOST_PADDED_COMPARISONS = 3


class Block(NamedTuple):
    """One block of every window. It is one stride long, and a cell's *phase* is its place there.

    Attributes:
        starts: Where the first window has this block, along each pooled axis.
        taps: The tap number of each phase.
        is_tap: Which phases are taps, unless all are.
    """

    starts: tuple[int, ...]
    taps: Tap
    is_tap: jax.Array | None


@dataclass(frozen=True)
class Sliding(Kernel):
    """Windows over one or more axes.

    Attributes:
        sweeps: The windows, in scan order.
        native: Whether `reduce` is one `lax.reduce_window`.
        fenced: Whether to place the fences that XLA:CPU needs within a pass.
        rounded: The dtype that `spread` may round to.
    """

    sweeps: tuple[Sweep, ...]
    native: bool = False
    fenced: bool = False
    rounded: np.dtype | None = None

    @property
    def windows(self) -> tuple[Sweep, ...]:
        return self.sweeps

    @property
    def taps(self) -> int:
        return math.prod(sweep.window for sweep in self.sweeps)

    @property
    def overlap(self) -> float:
        return math.prod(sweep.window / sweep.stride for sweep in self.sweeps)

    def rounding_to(self, dtype: np.dtype) -> Kernel:
        return dataclasses.replace(self, rounded=dtype)

    def reduce(self, x: jax.Array, monoid: Monoid, identity: np.ndarray) -> jax.Array:
        if not self.native:
            return super().reduce(x, monoid, identity)
        window, stride, dilation = ([1] * x.ndim for _ in range(3))
        padding = [(0, 0)] * x.ndim
        for s in self.sweeps:
            window[s.axis], stride[s.axis], dilation[s.axis] = s.window, s.stride, s.dilation
            if s.symbolic:
                # One window too many keeps the length provably positive.
                x = section(x, s.axis, s.start, s.span + s.stride, identity)
            else:
                x = sliced(x, {s.axis: (min(max(s.start, 0), s.length), s.length, 1)})
                before = max(-s.start, 0)
                padding[s.axis] = (before, max(s.span - before - x.shape[s.axis], 0))
        if x.dtype == np.bool_:
            monoid = lax.bitwise_or if monoid is lax.max else lax.bitwise_and
        y = lax.reduce_window(x, identity, monoid, window, stride, padding, None, dilation)
        return sliced(y, {s.axis: (0, s.count, 1) for s in self.sweeps})

    def spread(
        self, term: Term[T], windows: PyTree, cells: PyTree = None, filler: PyTree = None
    ) -> T:
        # A window's value is broadcast over the phases of each of its blocks, so no scatter is
        # needed. Blocks start at multiples of the stride, unless the padding is symbolic.
        origins = [s.start if s.symbolic else 0 for s in self.sweeps]
        blocks = list(self._blocks(rank_of(windows), origins))
        moves = [self._moves(block, origins) for block in blocks]
        leaves, structure = jax.tree.flatten(windows)
        short_rows = self.fenced and self._has_short_rows(leaves[0].shape)
        if len(blocks) == 1 and any(s.length % s.stride != 0 for s in self.sweeps):
            short_rows = False  # a crop would copy the result, which costs more than one term
        leaves = list(map(self._with_phase_axes, leaves))
        plane = [n if axis in moves[0] else 1 for axis, n in enumerate(leaves[0].shape)]
        counts = [count for _, count in moves[0].values()]
        view = jax.tree.map(lambda x, fill: self._blocked(x, origins, counts, fill), cells, filler)

        static = self.fenced and not any(s.symbolic for s in self.sweeps)
        slow = static and (short_rows or cells is not None or self._pads_slowly(leaves, moves))

        def moved(x: jax.Array) -> list[jax.Array]:
            # XLA:CPU reads through a pad by masked loads, one element at a time if those are
            # narrow or the rows short. And it writes out a pad that a term uses twice.
            once = slow or (static and x.dtype.itemsize < 4)
            return _padded_once(x, moves) if once else [sections(x, move, 0) for move in moves]

        def shares(block: Block, move: Spans, windows: tuple[jax.Array, ...]) -> T:
            own = view
            if cells is not None:
                real = sections(jnp.ones(plane, bool), move, False)
                real = real if block.is_tap is None else real & block.is_tap
                own = jax.tree.map(partial(select, real), view, filler)
            found = term(block.taps, own, structure.unflatten(windows))
            if block.is_tap is not None:
                found = jax.tree.map(partial(select, block.is_tap, fill=0), found)
            return jax.tree.map(self._over_phases, found)

        def merge_phases(x: jax.Array) -> jax.Array:
            shape = list(x.shape)
            for axis in sorted(self._phase_axes, reverse=True):
                shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
            # With the reshape fused, XLA:CPU would find each element's phase by a division.
            x = written_out(self._rounded(x)) if short_rows else x
            spans = {s.axis: (-o, s.length) for s, o in zip(self.sweeps, origins, strict=True)}
            return sections(x.reshape(shape), spans, 0)

        each = map(shares, blocks, moves, zip(*map(moved, leaves), strict=True))
        return jax.tree.map(merge_phases, functools.reduce(partial(jax.tree.map, lax.add), each))

    def _rounded(self, x: jax.Array) -> jax.Array:
        """Phase by phase, if there are few: XLA:CPU then vectorises the rounding."""
        axis = max(self._phase_axes)
        if self.rounded is None or self.rounded == x.dtype or x.shape[axis] > 4:
            return x.astype(self.rounded or x.dtype)
        phases = (sliced(x, {axis: (j, j + 1, 1)}) for j in range(x.shape[axis]))
        return jnp.concatenate([phase.astype(self.rounded) for phase in phases], axis)

    def _moves(self, block: Block, origins: list[int]) -> Spans:
        """Which windows have this block at each of the axis's blocks."""
        return {
            self._axis(s): (
                int(origin - start) // s.stride,
                s.count + (s.extent - 1) // s.stride
                if s.symbolic
                else ceil_div(s.length, s.stride),
            )
            for s, origin, start in zip(self.sweeps, origins, block.starts, strict=True)
        }

    def _pads_slowly(self, windows: list[jax.Array], moves: list[Spans]) -> bool:
        """Whether the backward pass would not vectorise, if each move read through a pad."""
        compares = any(x.dtype.itemsize < 4 for x in windows)  # tap numbers
        row = windows[0].shape[-1]
        if compares and isinstance(row, int) and 1 < row <= 2 * VECTOR:
            return True
        if len(moves) > 2 and self._phase_axes:
            before = any(start < 0 for move in moves for start, _ in move.values())
            return before or len(moves) > MOST_PADDED_READS
        # One of the moves is usually no move at all, and needs no pad.
        return len(moves) > (MOST_PADDED_COMPARISONS + 1 if compares else MOST_PADDED_READS)

    def _has_short_rows(self, shape: Shape) -> bool:
        """Whether a strided axis has less than a vector of elements after it."""
        rows = [math.prod(shape[s.axis + 1 :]) for s in self.sweeps if s.stride > 1]
        return any(isinstance(row, int) and row < VECTOR for row in rows)

    def _blocks(self, rank: int, origins: list[int]) -> Iterator[Block]:
        """The blocks that hold taps, if blocks start a whole number of strides from `origins`."""
        rank += len(self._phase_axes)

        def along(sweep: Sweep, origin: int) -> Iterator[tuple[int, Tap, jax.Array | None]]:
            stride, dilation, tap = sweep.stride, sweep.dilation, 0
            while tap < sweep.window:
                phase = (int(sweep.start - origin) + tap * dilation) % stride
                here = min(sweep.window - tap, ceil_div(stride - phase, dilation))
                start = sweep.start + tap * dilation - phase
                numbers, is_tap = np.array(tap, self.tap_dtype), None
                if stride > 1:
                    past = positions(rank, self._axis(sweep) + 1, stride) - phase
                    steps = past if dilation == 1 else lax.div(past, np.int32(dilation))
                    numbers = numbers + steps.astype(self.tap_dtype) if here > 1 else numbers
                    if here < stride:
                        is_tap = (past >= 0) & (steps < here) & (steps * dilation == past)
                yield start, numbers, is_tap
                tap += here

        for parts in itertools.product(*(list(b) for b in map(along, self.sweeps, origins))):
            starts, numbers, flags = zip(*parts, strict=True)
            taps = numbers[0]
            for sweep, number in zip(self.sweeps[1:], numbers[1:], strict=True):
                taps = taps * np.array(sweep.window, self.tap_dtype) + number
            flags = [flag for flag in flags if flag is not None]
            yield Block(starts, taps, functools.reduce(lax.bitwise_and, flags) if flags else None)

    def _axis(self, sweep: Sweep) -> int:
        """Where a sweep's axis is, once every strided axis has a phase axis after it."""
        return sweep.axis + sum(s.stride > 1 and s.axis < sweep.axis for s in self.sweeps)

    @property
    def _phase_axes(self) -> dict[int, int]:
        return {self._axis(s) + 1: s.stride for s in self.sweeps if s.stride > 1}

    def _with_phase_axes(self, x: jax.Array) -> jax.Array:
        return lax.expand_dims(x, list(self._phase_axes)) if self._phase_axes else x

    def _over_phases(self, x: jax.Array) -> jax.Array:
        phases = self._phase_axes
        return jnp.broadcast_to(x, [phases.get(axis, n) for axis, n in enumerate(x.shape)])

    def _view(self, block: Block, x: jax.Array, fill: ArrayLike) -> jax.Array:
        """One block of cells for each window, with phase axes."""
        return self._blocked(x, block.starts, [s.count for s in self.sweeps], fill)

    def _blocked(
        self, x: jax.Array, starts: Sequence[int], counts: list[int], fill: ArrayLike
    ) -> jax.Array:
        along = sorted(
            zip(self.sweeps, starts, counts, strict=True), key=lambda item: -item[0].axis
        )
        x = sections(x, {s.axis: (start, count * s.stride) for s, start, count in along}, fill)
        shape = list(x.shape)
        for s, _, count in along:
            shape[s.axis : s.axis + 1] = [count, s.stride] if s.stride > 1 else [count]
        return x.reshape(shape)


def _padded_once(x: jax.Array, moves: list[Spans]) -> list[jax.Array]:
    """x after each move, as slices of one array that is padded with zeros and written out."""
    hull = {
        axis: (
            first := min(move[axis][0] for move in moves),
            max(sum(move[axis]) for move in moves) - first,
        )
        for axis in moves[0]
    }
    inside = all(
        start >= 0 and start + size <= x.shape[axis] for axis, (start, size) in hull.items()
    )
    if len(moves) > 1 and not inside:
        x = written_out(sections(x, hull, 0))
        moves = [
            {a: (start - hull[a][0], size) for a, (start, size) in move.items()} for move in moves
        ]
    return [sections(x, move, 0) for move in moves]
