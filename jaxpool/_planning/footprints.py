"""Plans for windows with a footprint, as runs of neighbouring taps along the last scanned axis."""

import itertools
from collections.abc import Iterator

import numpy as np

from jaxpool._geometry import Footprint, Sweep
from jaxpool._kernels.taps import Taps
from jaxpool._planning.passes import Builder, Read

MOST_TAPS = 32  # in one pass
RADIX = 4


def runs(sweeps: tuple[Sweep, ...], footprint: Footprint) -> Iterator[tuple[Sweep, ...]]:
    """The windows of each run, in scan order."""
    *outer, last = sweeps
    for row in np.ndindex(footprint.shape[:-1]):
        edges = np.flatnonzero(np.diff(footprint.array[row], prepend=False, append=False)).tolist()
        for first, stop in zip(edges[::2], edges[1::2], strict=True):
            yield (
                *(s.taps(j, 1) for s, j in zip(outer, row, strict=True)),
                last.taps(first, stop - first),
            )


def add_footprint(
    builder: Builder, source: int, sweeps: tuple[Sweep, ...], footprint: Footprint, idempotent: bool
) -> None:
    """Adds the passes for a footprint.

    A small one is read in one pass. For a larger one, *lines* first pool every stretch of 4, 16,
    64... taps, and each run is a few reads of those. So a convex footprint costs about its height.
    """
    every = list(runs(sweeps, footprint))
    if footprint.array.sum() <= MOST_TAPS:
        builder.add(*(Read(Taps(run), source) for run in every))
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
        return Sweep(
            last.axis,
            last.length,
            stop - first if last.symbolic else max(stop - first, 1),
            1,
            1,
            1,
            first,
        )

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
            lines[length] = builder.add(Read(Taps((sweep,)), line(shorter)))
        return lines[length]

    def reads(run: tuple[Sweep, ...]) -> Iterator[Read]:
        *outer, left = run
        while left.window:
            length = next(RADIX**n for n in itertools.count() if RADIX ** (n + 1) > left.window)
            count, rest = divmod(left.window, length)
            yield Read(Taps((*outer, read_line(length, left, count, length))), line(length))
            if rest and idempotent:
                tail = left.taps(left.window - length, length)
                yield Read(Taps((*outer, read_line(length, tail, 1, 1))), line(length))
                return
            left = left.taps(count * length, rest)

    pending: list[Read] = []
    so_far = Taps(tuple(Sweep(s.axis, s.count, s.count, 1, 1, 1, 0) for s in sweeps))
    for read in [read for run in every for read in reads(run)]:
        if sum(kernel.taps for kernel, _ in pending) >= 2 * MOST_TAPS:
            pending = [Read(so_far, builder.add(*pending))]
        pending.append(read)
    builder.add(*pending)
