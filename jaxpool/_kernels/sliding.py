"""What the kernels for sliding windows share: `reduce_window`, and the backward pass."""

import functools
import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxpool._arrays.slicing import Spans, ndim_of, positions, section, sections, select, sliced
from jaxpool._geometry import Shape, Sweep, ceil_div, count_taps
from jaxpool._kernels.base import Kernel, Monoid, Tap, Term, or_filler
from jaxpool._types import PyTree, T


class Block(NamedTuple):
    """One block of every window. It is one stride long, and a cell's *phase* is its place there.

    Attributes:
        starts: Where the first window has this block, along each pooled axis.
        tap_numbers: The tap number of each phase.
        is_tap: Which phases are taps, unless all are.
    """

    starts: tuple[int, ...]
    tap_numbers: Tap
    is_tap: jax.Array | None


@dataclass(frozen=True)
class Sliding(Kernel):
    """Windows over one or more axes.

    Attributes:
        sweeps: The windows, in scan order.
        native: Whether `reduce` is one `lax.reduce_window`.
    """

    sweeps: tuple[Sweep, ...]
    native: bool = False

    @property
    def dimensions(self) -> tuple[Sweep, ...]:
        return self.sweeps

    @property
    def tap_count(self) -> int:
        return count_taps(self.sweeps)

    @property
    def may_be_empty(self) -> bool:
        return any(sweep.may_be_empty for sweep in self.sweeps)

    @property
    def overlap(self) -> float:
        return math.prod(sweep.window / sweep.stride for sweep in self.sweeps)

    @property
    def spreads_by_blocks(self) -> bool:
        return bool(self._phase_axes)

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
            monoid = lax.bitwise_and if monoid is lax.min else lax.bitwise_or
        y = lax.reduce_window(x, identity, monoid, window, stride, padding, None, dilation)
        return sliced(y, {s.axis: (0, s.count, 1) for s in self.sweeps})

    def spread(
        self, term: Term[T], per_window: PyTree, cells: PyTree = None, filler: PyTree = None
    ) -> T:
        # A window's value is broadcast over the phases of each of its blocks, so no scatter is
        # needed. Blocks start at multiples of the stride, unless the padding is symbolic.
        origins = [s.start if s.symbolic else 0 for s in self.sweeps]
        blocks = list(self._blocks(ndim_of(per_window), origins))
        moves = [self._moves(block, origins) for block in blocks]
        leaves, structure = jax.tree.flatten(per_window)
        window_shape = leaves[0].shape
        leaves = list(map(self._with_phase_axes, leaves))
        plane = [n if axis in moves[0] else 1 for axis, n in enumerate(leaves[0].shape)]
        counts = [count for _, count in moves[0].values()]
        view = jax.tree.map(lambda x, fill: self._blocked(x, origins, counts, fill), cells, filler)

        def shares(block: Block, move: Spans, per_window: tuple[jax.Array, ...]) -> T:
            own, arrays = view, structure.unflatten(per_window)
            if cells is not None:
                real = sections(jnp.ones(plane, bool), move, False)
                real = real if block.is_tap is None else real & block.is_tap
                own = or_filler(real, view, filler)
                arrays = self._over_axes(arrays, self._phase_axes)  # for accurate forward mode
            found = term(block.tap_numbers, own, arrays)
            if block.is_tap is not None:
                found = jax.tree.map(partial(select, block.is_tap, fill=0), found)
            return jax.tree.map(self._over_phases, found)

        def merge_phases(x: jax.Array) -> jax.Array:
            shape = list(x.shape)
            for axis in sorted(self._phase_axes, reverse=True):
                shape[axis - 1 : axis + 1] = [shape[axis - 1] * shape[axis]]
            x = self._summed_blocks(x, window_shape, moves)
            spans = {s.axis: (-o, s.length) for s, o in zip(self.sweeps, origins, strict=True)}
            return sections(x.reshape(shape), spans, 0)

        moved = self._moved(leaves, window_shape, moves, with_cells=cells is not None)
        each = map(shares, blocks, moves, zip(*moved, strict=True))
        return jax.tree.map(merge_phases, functools.reduce(partial(jax.tree.map, lax.add), each))

    def _moved(
        self, per_window: list[jax.Array], window_shape: Shape, moves: list[Spans], with_cells: bool
    ) -> list[list[jax.Array]]:
        """Each window array after each move, with zeros where there is no window."""
        return [[sections(x, move, 0) for move in moves] for x in per_window]

    def _summed_blocks(self, x: jax.Array, window_shape: Shape, moves: list[Spans]) -> jax.Array:
        """The result of `spread`, while it still has its phase axes."""
        return x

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

    def _blocks(self, ndim: int, origins: list[int]) -> Iterator[Block]:
        """The blocks that hold taps, if blocks start a whole number of strides from `origins`."""
        ndim += len(self._phase_axes)

        def along(sweep: Sweep, origin: int) -> Iterator[tuple[int, Tap, jax.Array | None]]:
            stride, dilation, tap = sweep.stride, sweep.dilation, 0
            while tap < sweep.window:
                phase = (int(sweep.start - origin) + tap * dilation) % stride
                here = min(sweep.window - tap, ceil_div(stride - phase, dilation))
                start = sweep.start + tap * dilation - phase
                numbers, is_tap = np.array(tap, self.tap_dtype), None
                if stride > 1:
                    past = positions(ndim, self._axis(sweep) + 1, stride) - phase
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
