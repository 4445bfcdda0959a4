"""Walks a plan, forward and backward, and places its fences."""

import functools
import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import numpy as np
from jax import lax

from jaxpool._kernels.arrays import sections
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.fence import written_out
from jaxpool._kernels.sliding import Sliding
from jaxpool._kernels.taps import Copy
from jaxpool._planning.passes import INPUT, Pass, Plan
from jaxpool._planning.targets import Target
from jaxpool._types import PyTree

T = TypeVar("T")

MOST_REPEATS = 2.5  # how often a neighbour of the pool may be computed, in place of being written


class Visit(NamedTuple):
    """One read of a pass, whose taps are numbered from `first_tap` within the pass."""

    kernel: Kernel
    source: int
    result: int
    first_tap: int


def visits(plan: Plan) -> list[Visit]:
    found = []
    for result, step in enumerate(plan, 1):
        first_tap = 0
        for kernel, source in step.reads:
            found.append(Visit(kernel, source, result, first_tap))
            first_tap += kernel.taps
    return found


def fence(target: Target, arrays: T) -> T:
    """Keeps the making of each array from fusing into its readers, on a target that needs that."""
    return jax.tree.map(functools.partial(fence_together, target), arrays)


def fence_together(target: Target, arrays: T) -> T:
    """One fence for all the arrays. To XLA, each then depends on all."""
    if not target.fences:
        return arrays
    # XLA gathers an array whose shards are uneven before it passes it to a call.
    return written_out(arrays) if target.one_device else lax.optimization_barrier(arrays)


def fence_ends(plan: Plan, target: Target, x: T) -> T:
    """Fences the pool's input or its result, in either direction, if it reads each cell many times.

    XLA:CPU would otherwise compute the input for every tap, and the pool for every reader.
    """
    repeats = math.prod(sum(read.kernel.overlap for read in step.reads) for step in plan)
    return fence(target, x) if repeats > MOST_REPEATS else x


def fence_input(plan: Plan, target: Target, x: T) -> T:
    """As `fence_ends`, unless the first pass is a copy, which may as well compute its input."""
    return x if copies_first(plan) else fence_ends(plan, target, x)


def fence_result(plan: Plan, target: Target, y: T) -> T:
    """As `fence_ends`, and always after a pass of elementwise operations.

    A reduction that reads the result, as a normalisation does, would take those operations into its
    own library call. XLA:CPU then writes out every tap.
    """
    elementwise = all(read.kernel.reduction is None for read in plan[-1].reads)
    return fence(target, y) if elementwise else fence_ends(plan, target, y)


def copies_first(plan: Plan) -> bool:
    return isinstance(plan[0].reads[0].kernel, Copy)


def forward(
    plan: Plan, target: Target, x: T, run: Callable[[Pass, list[tuple[Visit, T]]], T]
) -> list[T]:
    """Makes every array, from the input on, as `run(its pass, the visits with their sources)`."""
    arrays, every = [x], visits(plan)
    for result, step in enumerate(plan, 1):
        made = run(step, [(v, arrays[v.source]) for v in every if v.result == result])
        arrays.append(made if result == len(plan) else fence(target, made))
    return arrays


def backward(
    plan: Plan,
    target: Target,
    cotangent: PyTree,
    spread: Callable[[Visit, PyTree], PyTree],
    dtype: np.dtype,
) -> PyTree:
    """The input's cotangent, where `spread(visit, its result's cotangent)` is one visit's share."""

    def share(visit: Visit, cotangent: PyTree) -> PyTree:
        found = spread(visit, cotangent)
        if not target.partitioned:
            return found
        return jax.tree.map(functools.partial(_sharded_like, visit.kernel, cotangent), found)

    cotangents, every = {len(plan): cotangent}, visits(plan)
    for source in reversed(range(len(plan))):
        readers = [visit for visit in every if visit.source == source]
        if source == INPUT and len(readers) == 1:
            readers = [readers[0]._replace(kernel=readers[0].kernel.rounding_to(dtype))]
        shares = (share(visit, cotangents[visit.result]) for visit in readers)
        total = functools.reduce(functools.partial(jax.tree.map, lax.add), shares)
        cotangents[source] = total if source == INPUT else fence(target, total)
    return fence_ends(plan, target, jax.tree.map(lambda x: x.astype(dtype), cotangents[INPUT]))


def _sharded_like(kernel: Kernel, windows: PyTree, cells: jax.Array) -> jax.Array:
    """Tells the partitioner to shard a strided pass's cells as its windows are.

    The backward pass ends in a reshape. Sharding doesn't propagate through one whose blocks can't
    be dealt evenly, and XLA then gathers the gradient. It does through this pad and select, which
    XLA then removes.
    """
    if not isinstance(kernel, Sliding) or all(s.stride == 1 for s in kernel.sweeps):
        return cells
    spans = {s.axis: (0, s.length) for s in kernel.sweeps}
    padded = sections(jax.tree.leaves(windows)[0], spans, 0)
    if padded.shape != cells.shape:
        return cells
    always = lax.broadcasted_iota(np.int32, cells.shape, 0) >= 0  # a constant would fold too early
    return lax.select(always, cells, padded.astype(cells.dtype))


def fence_cotangent(plan: Plan, target: Target, cotangent: T) -> T:
    """Fences the output's cotangent, if the backward pass reads each of its values many times."""
    taps = plan[-1].taps
    many = jax.export.is_symbolic_dim(taps) or taps > MOST_REPEATS
    return fence(target, cotangent) if many else cotangent
