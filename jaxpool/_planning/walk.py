"""Walks a plan's passes, forward and backward."""

import collections
import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import replaced, section, sections
from jaxpool._kernels.base import Kernel
from jaxpool._planning.plan import INPUT, Pass, Plan, Visit
from jaxpool._planning.target import Target
from jaxpool._types import PyTree

T = TypeVar("T")


def forward(
    plan: Plan, target: Target, x: T, run: Callable[[int, Pass, list[tuple[Visit, T]]], T]
) -> list[T]:
    """Makes every array from the input on, as `run(its number, its pass, visits and sources)`."""
    arrays = [target.fence_at("input", plan, x)]
    for number, step in enumerate(plan.passes, 1):
        made = run(number, step, [(v, source_of(v, arrays)) for v in plan.visits(number)])
        arrays.append(made if number == len(plan.passes) else target.fence(made))
    return arrays


def source_of(visit: Visit, arrays: Sequence[T]) -> T:
    """What a visit reads."""
    if len(visit.sources) == 1:
        return arrays[visit.sources[0]]
    axis = visit.kernel.dimensions[0].axis

    def joined(*pieces: jax.Array) -> jax.Array:
        row = lax.broadcast_shapes(*(replaced(x.shape, axis, 1) for x in pieces))
        full = [jnp.broadcast_to(x, replaced(row, axis, x.shape[axis])) for x in pieces]
        return jnp.concatenate(full, axis)

    return jax.tree.map(joined, *(arrays[source] for source in visit.sources))


def backward(
    plan: Plan,
    target: Target,
    cotangent: PyTree,
    spread: Callable[[Visit, PyTree], PyTree],
    dtype: np.dtype,
) -> dict[int, PyTree]:
    """Every array's cotangent, where `spread(visit, its result's)` is one visit's contribution.

    The input's is rounded to `dtype`.
    """
    cotangents, pending = {len(plan.passes): cotangent}, collections.defaultdict(list)
    for result in range(len(plan.passes), INPUT, -1):
        for visit in plan.visits(result):
            if INPUT in visit.sources and len(plan.readers(INPUT)) == 1:
                visit = visit._replace(kernel=visit.kernel.rounding_to(dtype))
            found = spread(visit, cotangents[result])
            if target.sharding == "automatic":
                like_windows = functools.partial(_sharded_like, visit.kernel, cotangents[result])
                found = jax.tree.map(like_windows, found)
            for source, piece in zip(visit.sources, _pieces(plan, visit, found), strict=True):
                pending[source].append(piece)
        # Only later passes read an array, so the one before this result now has all its terms.
        total = functools.reduce(functools.partial(jax.tree.map, lax.add), pending[result - 1])
        cotangents[result - 1] = total if result - 1 == INPUT else target.fence(total)
    gradient = jax.tree.map(lambda x: x.astype(dtype), cotangents[INPUT])
    return cotangents | {INPUT: target.fence_at("gradient", plan, gradient)}


def _pieces(plan: Plan, visit: Visit, joined: PyTree) -> list[PyTree]:
    """Undoes `source_of`."""
    if len(visit.sources) == 1:
        return [joined]
    axis = visit.kernel.dimensions[0].axis
    sizes = [plan.passes[source - 1].shape[axis] for source in visit.sources]
    return [
        jax.tree.map(functools.partial(section, axis=axis, start=start, size=size, fill=0), joined)
        for start, size in zip(itertools.accumulate(sizes, initial=0), sizes, strict=False)
    ]


def _sharded_like(kernel: Kernel, windows: PyTree, cells: jax.Array) -> jax.Array:
    """Tells the partitioner to shard a strided pass's cells as its windows are.

    The backward pass ends in a reshape. Sharding doesn't propagate through one whose blocks can't
    be dealt evenly, and XLA then gathers the gradient. It does through this pad and select, which
    XLA then removes.
    """
    if not kernel.spreads_by_blocks:
        return cells
    spans = {s.axis: (0, s.length) for s in kernel.dimensions}
    padded = sections(jax.tree.leaves(windows)[0], spans, 0)
    if padded.shape != cells.shape:
        return cells
    always = lax.broadcasted_iota(np.int32, cells.shape, 0) >= 0  # a constant would fold too early
    return lax.select(always, cells, padded.astype(cells.dtype))
