"""The planner's choices outside of plans: when to unroll, and which dtypes and gathers to use."""

import math

import numpy as np

from jaxpool._arrays.scatter_sum import ScatterSum
from jaxpool._dtypes import index_dtype
from jaxpool._geometry import Footprint, Shape, Sweep, ceil_div
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.blocks import Blocks
from jaxpool._kernels.loop import Loop
from jaxpool._kernels.slices import Slices
from jaxpool._kernels.tree import NODES_PER_LEVEL
from jaxpool._kernels.whole import Whole
from jaxpool._planning.footprints import runs
from jaxpool._planning.target import Target
from jaxpool._types import Number


def _at_most(size: Number, limit: int) -> bool:
    """False for a size that is symbolic or traced."""
    return isinstance(size, int) and size <= limit


def single_pass(
    target: Target, sweeps: tuple[Sweep, ...], footprint: Footprint | None
) -> tuple[Kernel, ...]:
    """Kernels that together visit each tap once, for windows that span their axes exactly."""
    loop = Loop(sweeps, footprint)
    if _at_most(loop.tap_count, target.thresholds.unrolled_rank_taps):
        return tuple(map(Slices, [sweeps] if footprint is None else runs(sweeps, footprint)))
    if footprint is None and all(sweep.whole for sweep in sweeps):
        return (Whole(sweeps),)
    apart = all(not sweep.symbolic and sweep.extent <= sweep.stride for sweep in sweeps)
    return (Blocks(sweeps) if footprint is None and apart else loop,)


def sorts_by_network(target: Target, taps: int) -> bool:
    return _at_most(taps, target.thresholds.network_taps)


def ranks_by_tiles(target: Target, sweep: Sweep) -> bool:
    """Tiles rank every window at stride 1, so they pay only if each cell is in many of ours."""
    limits = target.thresholds
    if sweep.symbolic or (
        target.sharding == "automatic" and sweep.window <= limits.unrolled_rank_taps
    ):
        return False  # slices exchange only halos
    return (
        sweep.count * sweep.window > limits.tiled_overlap * sweep.span
        and sweep.window > limits.network_taps
    )


def finds_ranks_by_wavelet(target: Target, window: int) -> bool:
    return window > target.thresholds.searched_taps


def unrolls_fold(target: Target, taps: int) -> bool:
    return _at_most(taps, target.thresholds.unrolled_fold_steps)


def unrolls_slices(target: Target, taps: int) -> bool:
    return _at_most(taps, target.thresholds.unrolled_slices)


def stacks_by_blocks(target: Target, sweep: Sweep) -> bool:
    """Whether to join strided windows from blocks. XLA can't shard the axis that this reshapes."""
    strided = sweep.dilation == 1 and sweep.stride != 1 and target.sharding != "automatic"
    return strided and unrolls_slices(target, ceil_div(sweep.window, sweep.stride))


def unrolls_gathers(target: Target, taps: Number) -> bool:
    return _at_most(taps, target.thresholds.unrolled_gathers)


def counts_are_constants(target: Target, windows: int) -> bool:
    return _at_most(windows, target.thresholds.constant_counts)


def indexes_flat(target: Target, shape: Shape) -> bool:
    """Whether to index an array of this shape as a flat one."""
    size = math.prod(shape)
    return (
        target.sharding == "none" and _at_most(size, target.thresholds.flat_elements) and size > 0
    )


def scatter_sum(target: Target) -> ScatterSum:
    longest = target.thresholds.longest_run
    return ScatterSum(longest, target.shortcut, target.adds_in_float64, target.scatter)


def may_drift(target: Target, terms: Number) -> bool:
    """Whether these are too many floats to add one after another."""
    return not _at_most(terms, target.thresholds.longest_run)


def unrolled_levels(target: Target, levels: int) -> int:
    """How many of a tree's levels get a pass each. A loop over fewer than two gains nothing."""
    most = target.thresholds.unrolled_levels
    return levels if most is None or levels < most + 2 else most


def nodes_at_once(target: Target, ranges: int, cells: int, levels: int) -> int:
    """Each scatter fills an array of all the nodes, so it should take about as many terms."""
    fitting = (
        n for n in (levels * NODES_PER_LEVEL, NODES_PER_LEVEL) if _at_most(n * ranges, cells)
    )
    return next(fitting, target.thresholds.nodes_at_once)


def steps_per_loop(target: Target) -> int:
    """How many terms each of several nested loops may add up."""
    return max(target.thresholds.longest_run // 3, 2)


def crowds_cells(target: Target, boxes: int, points: int, cells: int) -> bool:
    """Whether a box has very many points, or the average cell lies next to many.

    Otherwise few cells get enough terms for their gradient to drift, and float64 would take twice
    as long.
    """
    limit = target.thresholds.longest_run
    if not all(isinstance(n, int) for n in (boxes, cells)):
        return False
    return points > 6 * limit or 4 * boxes * points > limit * cells


def turn_dtype(target: Target, count: int) -> np.dtype:
    """A signed dtype for numbering this many values."""
    short = _at_most(count, target.thresholds.int16_turns - 1)
    return np.dtype(np.int16) if short else index_dtype([count])
