"""Walks a plan's passes, forward and backward."""

import collections
import functools
import itertools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import replaced, section, sections
from jaxpool._geometry import Dimension
from jaxpool._kernels.base import Kernel
from jaxpool._planning.plan import INPUT, Pass, Plan, Visit
from jaxpool._planning.target import Target
from jaxpool._types import PyTree, T


def forward(
    plan: Plan,
    target: Target,
    x: T,
    run: Callable[[int, Pass, list[tuple[Visit, T]]], T],
    takes_notes: bool = False,
) -> list[T]:
    """Makes every array from the input on, as `run(its number, its pass, visits and sources)`.

    If `run` keeps arrays that it doesn't return, it `takes_notes`, and no pass ends in a loop.
    """
    arrays = [target.fence_at("input", plan, x)]
    for number, step in enumerate(plan.passes, 1):

        def turn(*own: T, number: int = number, step: Pass = step) -> T:
            so_far = [*arrays, *own]
            return run(number, step, [(v, source_of(v, so_far)) for v in plan.visits(number)])

        if step.turns == 1:
            made = turn()
        else:
            (along,) = step.reads[0].kernel.dimensions
            start = jax.tree.map(functools.partial(_zeros_for, along), arrays[-1])
            made = _repeated(turn, start, step.turns - takes_notes)
            made = turn(made) if takes_notes else made
        last = number == len(plan.passes)
        arrays.append(made if last else target.fence_between(plan, number, made))
    return arrays


def _zeros_for(along: Dimension, x: jax.Array) -> jax.Array:
    return jnp.zeros_like(x, shape=replaced(x.shape, along.axis, along.count))


def _repeated(turn: Callable[[T], T], start: T, times: int) -> T:
    return lax.scan(lambda state, _: (turn(state), None), start, length=times)[0]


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
            if plan.passes[result - 1].turns > 1:
                cotangents[result], found = _down_a_tree(plan, visit, spread, cotangents[result])
                pending[result - 1].append(found)
                continue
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


def _down_a_tree(
    plan: Plan, visit: Visit, spread: Callable[[Visit, PyTree], PyTree], direct: PyTree
) -> tuple[PyTree, PyTree]:
    """The whole cotangent of a pass with turns, and that which it gives the array before it."""

    def turn(state: PyTree) -> PyTree:
        below, own = _pieces(plan, visit, spread(visit, state[0]))
        return jax.tree.map(lax.add, direct, own), below

    axis = visit.kernel.dimensions[0].axis
    below = Dimension(axis, 0, plan.passes[visit.result - 2].shape[axis])
    start = direct, jax.tree.map(functools.partial(_zeros_for, below), direct)
    return _repeated(turn, start, plan.passes[visit.result - 1].turns)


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
