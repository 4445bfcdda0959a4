"""Splits a long window into short windows, and a window over those."""

import dataclasses
import math
from typing import NamedTuple

from jaxpool._geometry import Sweep, ceil_div


class Split(NamedTuple):
    """`outer` reads the results of `inner`. `rest`, which may have no taps, reads the input."""

    inner: Sweep
    outer: Sweep
    rest: Sweep


def tile(sweep: Sweep) -> int:
    """The length of the tiles that overlapping windows are made of."""
    overlap = sweep.dilation == 1 and sweep.stride < sweep.window
    return math.gcd(sweep.window, sweep.stride) if overlap else 1


def split(sweep: Sweep, pieces: int, *, idempotent: bool) -> Split:
    """Splits each window into about this many pieces.

    If a cell may be read twice the pieces overlap, and leave no `rest`.
    """
    # Pieces that start a whole number of strides apart are shared by neighbouring windows.
    unit = sweep.stride // math.gcd(sweep.stride, sweep.dilation)
    if sweep.window >= 2 * unit:
        pieces = min(pieces, sweep.window // unit)
        apart = sweep.window // pieces // unit * unit
    else:
        apart = sweep.window // pieces
    left_out = 0 if idempotent else sweep.window - pieces * apart
    return _split(sweep, pieces, apart, left_out)


def split_into_tiles(sweep: Sweep, length: int) -> Split:
    """Splits each window into pieces of this length, which divides both it and the stride."""
    return _split(sweep, sweep.window // length, length, 0)


def _split(sweep: Sweep, pieces: int, apart: int, left_out: int) -> Split:
    gap = apart * sweep.dilation
    stride = math.gcd(sweep.stride, gap)
    inner = dataclasses.replace(
        sweep,
        window=sweep.window - (pieces - 1) * apart - left_out,
        stride=stride,
        count=(sweep.count - 1) * (sweep.stride // stride) + (pieces - 1) * (gap // stride) + 1,
    )
    first = 0
    if not sweep.symbolic:  # leave out short windows that lie wholly in the padding
        first = min(max(0, ceil_div(1 - inner.extent - inner.start, stride)), inner.count - 1)
        stop = min(inner.count, ceil_div(sweep.length - inner.start, stride))
        inner = dataclasses.replace(
            inner, start=inner.start + first * stride, count=max(1, stop - first)
        )
    outer = Sweep(
        sweep.axis, inner.count, sweep.count, pieces, sweep.stride // stride, gap // stride, -first
    )
    return Split(inner, outer, sweep.cut(pieces * apart, left_out))
