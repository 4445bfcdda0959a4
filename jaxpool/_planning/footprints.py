"""Plans for windows with a footprint, as runs of neighbouring taps along the last scanned axis."""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxpool._geometry import Footprint, Sweep
from jaxpool._kernels.slices import Slices
from jaxpool._planning.plan import Builder, Read
from jaxpool._planning.target import Target

RADIX = 4


def runs(sweeps: tuple[Sweep, ...], footprint: Footprint) -> Iterator[tuple[Sweep, ...]]:
    """The windows of each run, in scan order."""
    *outer, last = sweeps
    for row in np.ndindex(footprint.shape[:-1]):
        edges = np.flatnonzero(np.diff(footprint.array[row], prepend=False, append=False)).tolist()
        for first, stop in zip(edges[::2], edges[1::2], strict=True):
            yield (
                *(s.cut(j, 1) for s, j in zip(outer, row, strict=True)),
                last.cut(first, stop - first),
            )


def add_footprint(
    builder: Builder, source: int, sweeps: tuple[Sweep, ...], footprint: Footprint, target: Target
) -> None:
    """Adds the passes for a footprint.

    A small one is read in one pass. For a larger one, *lines* first pool every stretch of 4, 16,
    64... taps, and each run is a few reads of those. So a convex footprint costs about its height.
    """
    every, most_taps = list(runs(sweeps, footprint)), target.thresholds.footprint_taps
    if footprint.tap_count <= most_taps:
        builder.add(*(Read(Slices(run), source) for run in every))
        return

    last = sweeps[-1]
    lines = {1: source}

    def stretches(length: int) -> Sweep:
        """The stretches that a line pools: those that a window reads, and that hold a cell."""
        reach = (length - 1) * last.dilation
        if length == 1 or last.symbolic:
            first, stop = -reach, last.length
        else:
            first, stop = max(last.start, -reach), min(last.start + last.span - reach, last.length)
        count = stop - first if last.symbolic else max(stop - first, 1)
        return Sweep(last.axis, last.length, count, 1, 1, 1, first)

    def read_line(length: int, sweep: Sweep, count: int, apart: int) -> Sweep:
        """`count` stretches of a line, `apart` taps from each other, from the sweep's first tap."""
        line, gap = stretches(length), apart * last.dilation
        return Sweep(
            last.axis, line.count, sweep.count, count, sweep.stride, gap, sweep.start - line.start
        )

    def line(length: int) -> int:
        if length not in lines:
            shorter = length // RADIX
            sweep = read_line(shorter, stretches(length), RADIX, shorter)
            lines[length] = builder.add(Read(Slices((sweep,)), line(shorter)))
        return lines[length]

    def reads(run: tuple[Sweep, ...]) -> Iterator[Read]:
        *outer, left = run
        while left.window:
            length = next(RADIX**n for n in itertools.count() if RADIX ** (n + 1) > left.window)
            count, rest = divmod(left.window, length)
            yield Read(Slices((*outer, read_line(length, left, count, length))), line(length))
            if rest and builder.algebra.idempotent:
                tail = left.cut(left.window - length, length)
                yield Read(Slices((*outer, read_line(length, tail, 1, 1))), line(length))
                return
            left = left.cut(count * length, rest)

    def add(reads: list[Read]) -> int:
        """A sum takes its total so far last, so that the small terms meet each other first."""
        return builder.add(*(reads if builder.algebra.idempotent else reversed(reads)))

    pending: list[Read] = []
    so_far = Slices(tuple(Sweep(s.axis, s.count, s.count, 1, 1, 1, 0) for s in sweeps))
    for read in [read for run in every for read in reads(run)]:
        if sum(earlier.kernel.tap_count for earlier in pending) >= 2 * most_taps:
            pending = [Read(so_far, add(pending))]
        pending.append(read)
    add(pending)
