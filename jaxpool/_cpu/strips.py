"""Pools a large array strip by strip, to keep its scratch small.

glibc maps a large scratch afresh for each call, and the page faults cost more than the strips do.
This applies to sliding windows that overlap, if the scratch would be `large_bytes` or more. A
derivative in weights or a parameter takes dozens of times the input, and so gets smaller strips.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.pinning import written_out
from jaxpool._arrays.slicing import positions, replaced, section, select
from jaxpool._cpu.thresholds import CpuThresholds
from jaxpool._dtypes import widened
from jaxpool._geometry import Sweep, ceil_div
from jaxpool._planning.plan import Plan
from jaxpool._planning.target import Target
from jaxpool._types import PyTree
from jaxpool._windows.borders import sources
from jaxpool._windows.problem import Problem
from jaxpool._windows.sliding import SlidingWindows

Solve: TypeAlias = Callable[[Problem], PyTree]
StripAt: TypeAlias = Callable[[jax.Array], Problem]  # from the number of its first window


def in_strips(target: Target, limits: CpuThresholds, solve: Solve, problem: Problem) -> PyTree:
    """Rewrites a problem as a loop over strips of its first long axis."""
    assert isinstance(problem.windows, SlidingWindows)
    windows, x = problem.windows.trimmed(), problem.input
    if x.size == 1 or not _is_large(target, limits, problem, windows):
        return solve(problem)
    axis = next(axis for axis, length in enumerate(x.shape) if length > 1)
    unpooled = Sweep(axis, x.shape[axis], x.shape[axis], 1, 1, 1, 0)
    along = next((sweep for sweep in windows.sweeps if sweep.axis == axis), unpooled)
    budget = limits.derivative_strip_bytes if problem.derivative_in else limits.strip_bytes
    count = max(  # of windows in a strip, which is long beside what it shares with the next
        ceil_div(along.count * budget, x.size * x.dtype.itemsize),
        2 * ((along.extent - 1) // along.stride),
    )
    if 2 * count > along.count:
        return solve(problem)
    if problem.derivative_in:  # a strip may be cut again, along the next axis
        solve = partial(in_strips, target, limits, solve)
    strip_at = partial(_strip, dataclasses.replace(problem, windows=windows), along, count)
    # The last strip ends where the axis does, and so may repeat some windows.
    fresh = np.arange(0, along.count, count, dtype=np.int32)
    firsts = np.minimum(fresh, along.count - count)
    if problem.cotangent is not None:
        return _add_up_gradients(solve, strip_at, along, firsts, fresh, problem.cells)
    results = _join_results(solve, strip_at, along, firsts)
    return jax.tree.map(lambda y: y.reshape(windows.output_shape(x.shape)), results)


def _join_results(solve: Solve, strip_at: StripAt, along: Sweep, firsts: np.ndarray) -> PyTree:
    """The strips' results end to end, with the axes after the cut one merged into rows."""

    @jax.jit(inline=True)  # so that it is traced once
    def rows_from(first: jax.Array) -> PyTree:
        results = solve(strip_at(first))
        return jax.tree.map(lambda y: y.reshape(*y.shape[: along.axis + 1], -1), results)

    def step(results: PyTree, first: jax.Array) -> tuple[PyTree, None]:
        return jax.tree.map(partial(_put, along.axis, first), results, rows_from(first)), None

    start = jax.tree.map(
        lambda y: jnp.zeros(replaced(y.shape, along.axis, along.count), y.dtype),
        jax.eval_shape(rows_from, firsts[0]),
    )
    return lax.scan(step, start, jnp.asarray(firsts))[0]


def _add_up_gradients(
    solve: Solve,
    strip_at: StripAt,
    along: Sweep,
    firsts: np.ndarray,
    fresh: np.ndarray,
    cells: PyTree,
) -> PyTree:
    """The sum of the strips' gradients. Windows before `fresh` belong to the strip before."""
    axis = along.axis

    @jax.jit(inline=True)
    def gradients_from(first: jax.Array, fresh: jax.Array) -> PyTree:
        strip = strip_at(first)
        cotangent: PyTree = strip.cotangent
        own = positions(cotangent.ndim, axis, cotangent.shape[axis]) + first >= fresh
        return solve(dataclasses.replace(strip, cotangent=select(own, cotangent, 0)))

    def step(totals: PyTree, strip: tuple[jax.Array, jax.Array]) -> tuple[PyTree, None]:
        def add(total: jax.Array, gradient: jax.Array) -> jax.Array:
            start = strip[0] * along.stride
            return _put(
                axis, start, total, _cut(axis, start, gradient.shape[axis], total) + gradient
            )

        return jax.tree.map(add, totals, gradients_from(*strip)), None

    # An array that broadcasts along the axis is read whole by every strip.
    types = jax.eval_shape(gradients_from, firsts[0], fresh[0])
    is_cut = {name: getattr(cells, name).shape[axis] == along.length for name in types}
    start = {
        name: jnp.zeros(replaced(x.shape, axis, along.span if is_cut[name] else 1), x.dtype)
        for name, x in types.items()
    }
    totals, _ = lax.scan(step, start, (jnp.asarray(firsts), jnp.asarray(fresh)))
    return {
        name: section(x, axis, -along.start, along.length, 0) if is_cut[name] else x
        for name, x in totals.items()
    }


def _cut(axis: int, start: jax.Array, size: int, x: jax.Array) -> jax.Array:
    if x.ndim == 0 or x.shape[axis] == 1:
        return x
    return lax.dynamic_slice_in_dim(x, start, size, axis, allow_negative_indices=False)


def _put(axis: int, start: jax.Array, x: jax.Array, piece: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice_in_dim(x, piece, start, axis, allow_negative_indices=False)


def _is_large(
    target: Target, limits: CpuThresholds, problem: Problem, windows: SlidingWindows
) -> bool:
    x, overlap = problem.input, math.prod(sweep.window / sweep.stride for sweep in windows.sweeps)
    if problem.derivative_in:
        return overlap > 1 and x.size * x.dtype.itemsize > 2 * limits.derivative_strip_bytes
    if overlap <= limits.repeats:
        return False
    if windows.borders:  # a filled copy, and a pass
        return 2 * x.size * widened(x.dtype).itemsize >= limits.large_bytes
    scratch = _most_held(problem.plan(target)) * problem.algebra.arrays * x.dtype.itemsize
    return scratch >= limits.large_bytes


def _most_held(plan: Plan) -> int:
    """The most elements that the arrays between the passes hold at one time."""
    sizes = {made: math.prod(step.shape) for made, step in enumerate(plan.passes[:-1], 1)}
    last_read = {made: plan.readers(made)[-1].result for made in sizes}
    return max(
        sum(size for made, size in sizes.items() if made <= now <= last_read[made])
        for now in range(len(plan.passes))
    )


def _strip(problem: Problem, along: Sweep, count: int, first: jax.Array) -> Problem:
    """The problem for `count` windows from `first` on. Its cells include the axis's padding."""
    windows, mask, axis, mode = problem.windows, problem.mask, along.axis, "ignore"
    assert isinstance(windows, SlidingWindows)
    strip = dataclasses.replace(along, count=count).padded()
    if axis in windows.axes:
        number = windows.axes.index(axis)
        mode = windows.pad_modes[number]
        windows = dataclasses.replace(
            windows,
            sweeps=replaced(windows.sweeps, number, strip),
            padding=replaced(windows.padding, number, (0, 0)),
            pad_modes=replaced(windows.pad_modes, number, "ignore"),
        )
    start = first * along.stride + along.start

    def read(fill: PyTree, x: jax.Array) -> jax.Array:
        if along.inside:
            return _cut(axis, start, strip.length, x)
        at = positions(x.ndim, axis, strip.length) + start
        if mode not in ("ignore", "zeros"):
            return written_out(
                jnp.take(x, sources(at, along.length, mode).ravel(), axis, mode="clip")
            )
        rows = jnp.take(x, at.ravel(), axis, mode="clip")
        return written_out(select((at >= 0) & (at < along.length), rows, fill))

    # The padding has become cells. If no value can make those absent, a mask must.
    if mask is None and problem.neutral is None and not along.inside:
        mask = jnp.ones(problem.windows.input_shape((1,) * len(problem.shape)), bool)
    fill = 0 if problem.neutral is None else problem.neutral
    cut = partial(jax.tree.map, partial(_cut, axis, first, count))
    return dataclasses.replace(
        problem,
        windows=windows,
        cells=jax.tree.map(partial(read, fill), problem.cells),
        mask=jax.tree.map(partial(read, False), mask),
        per_window=cut(problem.per_window),
        parameter=cut(problem.parameter),
        cotangent=cut(problem.cotangent),
    )
