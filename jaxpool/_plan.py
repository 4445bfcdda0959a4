"""Breaks a geometry into passes, and picks the kernel for each."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, TypeAlias

from jax.export import is_symbolic_dim

from jaxpool._geometry import Bins, Geometry, Sweep, ceil_div
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.blocks import Blocks
from jaxpool._kernels.table import Table
from jaxpool._kernels.taps import Taps
from jaxpool._kernels.whole import Whole

MOST_TAPS = 9
MOST_BLOCKS = 4
RADIX = 6
FEWEST_CHANNELS = 8

INPUT, OUTPUT = 0, -1


@dataclass(frozen=True)
class Pass:
    """A kernel's run from one numbered array to another. Runs into the same array add up."""

    kernel: Kernel
    source: int
    target: int


Plan: TypeAlias = tuple[Pass, ...]


def plan(geometry: Geometry, shape: tuple[int, ...], *, sums: bool, ordered: bool) -> Plan:
    """Picks the formulation, from static geometry alone and alike for every platform.

    Taps that never reach a real cell are dropped first. Then:

    1. One window that covers all its axes is one `Whole` reduction.
    2. Neighbouring axes share one `Taps` pass if they have `MOST_TAPS` taps or fewer together, and
       all are strided. With fewer than `FEWEST_CHANNELS` elements after the last pooled axis there
       is nothing to vectorise over, so they must also be unpadded and not overlap.
    3. Every other axis gets passes of its own:
        - uneven adaptive bins, a `Table`;
        - up to `MOST_TAPS` taps, `Taps`, or `Blocks` if the length is symbolic;
        - a longer window that is the whole axis, `Whole`;
        - overlapping windows made of whole tiles longer than `MOST_TAPS` are split into those tiles
          and a window over them, so that each cell is read once;
        - a longer window that spans up to `MOST_BLOCKS` strides, `Blocks`;
        - any other is split into about `RADIX` shorter windows and a window over those. So the
          cost grows with the logarithm of the window.

    Step 3 applies again to both halves of a split.

    Args:
        geometry: The windows.
        shape: The input's shape.
        sums: Whether each cell must be read exactly once. A maximum may read one twice.
        ordered: Whether the first maximum must stay first. If so, the last axis of the scan goes
            first; if not, the outermost axis does, which shrinks the array most cheaply.
    """
    windows = [w.trimmed() if isinstance(w, Sweep) and not w.whole else w for w in geometry.windows]
    if all(isinstance(w, Sweep) and w.whole for w in windows):
        return (Pass(Whole(geometry.axes, tuple(w.length for w in windows)), INPUT, OUTPUT),)
    channels = math.prod(shape[max(geometry.axes) + 1 :])
    channels_last = is_symbolic_dim(channels) or channels >= FEWEST_CHANNELS

    groups: list[list[Any]] = []
    for along in reversed(windows) if ordered else sorted(windows, key=lambda w: w.axis):
        if groups and _share_a_pass([along, *groups[-1]], channels_last):
            groups[-1].insert(0, along)
        else:
            groups.append([along])

    numbers = itertools.count(1)
    arrays = [INPUT, *(next(numbers) for _ in groups[1:]), OUTPUT]
    passes = []
    for group, (source, target) in zip(groups, itertools.pairwise(arrays), strict=True):
        if len(group) > 1:
            passes.append(Pass(Taps(tuple(group)), source, target))
        else:
            passes += _passes_along(group[0], source, target, numbers, sums)
    return tuple(passes)


def _share_a_pass(group: list[Any], channels_last: bool) -> bool:
    return (
        all(isinstance(along, Sweep) and not along.symbolic for along in group)
        and math.prod(sweep.window for sweep in group) <= MOST_TAPS
        and all(sweep.stride > 1 or sweep.window == 1 for sweep in group)
        and (channels_last or all(s.inside and s.extent <= s.stride for s in group))
    )


def _passes_along(
    along: Sweep | Bins, source: int, target: int, numbers: Iterator[int], sums: bool
) -> list[Pass]:
    kernel = _single_kernel(along)
    if kernel is not None:
        return [Pass(kernel, source, target)]
    assert isinstance(along, Sweep)
    inner, outer, rest = _split(along, sums)
    middle = next(numbers)
    parts = [(inner, source, middle), (outer, middle, target), (rest, source, target)]
    return [
        step
        for sweep, start, end in parts
        if sweep.window
        for step in _passes_along(sweep.trimmed(), start, end, numbers, sums)
    ]


def _single_kernel(along: Sweep | Bins) -> Kernel | None:
    """The kernel that takes these windows in one pass, if there is one."""
    if isinstance(along, Bins):
        return Table(along)
    if along.whole and (along.symbolic or along.window > MOST_TAPS):
        return Whole((along.axis,), (along.length,))
    if along.window <= MOST_TAPS:
        return Blocks(along) if along.symbolic else Taps((along,))
    few_blocks = along.extent <= MOST_BLOCKS * along.stride
    return Blocks(along) if few_blocks and not _tile(along) else None


def _tile(sweep: Sweep) -> int | None:
    """The length of the long tiles that overlapping windows are made of, if there are such."""
    tile = math.gcd(sweep.window, sweep.stride)
    overlap = sweep.dilation == 1 and sweep.stride < sweep.window
    return tile if overlap and tile > MOST_TAPS else None


def _split(sweep: Sweep, sums: bool) -> tuple[Sweep, Sweep, Sweep]:
    """Splits long windows into a few shorter ones each.

    Returns:
        The short windows; the windows over those; and for sums, the taps that they leave out. For
        a maximum the short windows overlap, and leave none.
    """
    levels = math.ceil(math.log(sweep.window, RADIX) - 1e-9)
    pieces = max(2, round(sweep.window ** (1 / levels)))
    # Pieces that start a whole number of strides apart are shared by neighbouring windows.
    unit = sweep.stride // math.gcd(sweep.stride, sweep.dilation)
    if tile := _tile(sweep):
        pieces, apart = sweep.window // tile, tile
    elif sweep.window >= 2 * unit:
        pieces = min(pieces, sweep.window // unit)
        apart = sweep.window // pieces // unit * unit
    else:
        apart = sweep.window // pieces
    left_out = sweep.window - pieces * apart if sums else 0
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
    rest = dataclasses.replace(sweep, window=left_out, start=sweep.start + pieces * gap)
    return inner, outer, rest


def execute(passes: Plan, x: Any, step: Callable[[list[Kernel], list[Any], bool], Any]) -> Any:
    """Computes each array as `step(kernels into it, their sources, whether it is the output)`."""

    @functools.cache
    def array(number: int) -> Any:
        if number == INPUT:
            return x
        into = [p for p in passes if p.target == number]
        return step([p.kernel for p in into], [array(p.source) for p in into], number == OUTPUT)

    return array(OUTPUT)


def backwards(passes: Plan) -> Plan:
    """The plan that leads from the output to the input."""
    swapped = {INPUT: OUTPUT, OUTPUT: INPUT}
    return tuple(
        Pass(p.kernel, swapped.get(p.target, p.target), swapped.get(p.source, p.source))
        for p in reversed(passes)
    )
