"""Pools a large array strip by strip, to keep its scratch small.

glibc maps a large scratch afresh for each call, and the page faults cost more than the strips do.
This applies to sliding windows that overlap, if the call allocates `large_bytes` or more.
"""

import dataclasses
import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import positions, replaced, select
from jaxpool._cpu.fences import written_out
from jaxpool._cpu.thresholds import CpuThresholds
from jaxpool._dtypes import widened
from jaxpool._geometry import Sweep, ceil_div
from jaxpool._planning.plan import Plan
from jaxpool._planning.target import Target
from jaxpool._types import PyTree
from jaxpool._windows.borders import sources
from jaxpool._windows.problem import Problem
from jaxpool._windows.sliding import SlidingWindows


def in_strips(
    target: Target, limits: CpuThresholds, solve: Callable[[Problem], PyTree], problem: Problem
) -> PyTree:
    """Rewrites a problem as a loop over strips of its first long axis."""
    windows, x = problem.windows, problem.input
    assert isinstance(windows, SlidingWindows)
    windows = windows.trimmed()
    overlap = math.prod(sweep.window / sweep.stride for sweep in windows.sweeps)
    if x.size == 1 or overlap <= limits.repeats or not _is_large(target, limits, problem, windows):
        return solve(problem)
    axis = next(axis for axis, length in enumerate(x.shape) if length > 1)
    unpooled = Sweep(axis, x.shape[axis], x.shape[axis], 1, 1, 1, 0)
    along = next((sweep for sweep in windows.sweeps if sweep.axis == axis), unpooled)
    count = max(  # of windows in a strip, which is long beside what it shares with the next
        ceil_div(along.count * limits.strip_bytes, x.size * x.dtype.itemsize),
        2 * ((along.extent - 1) // along.stride),
    )
    if 2 * count > along.count:
        return solve(problem)
    strip_at = partial(_strip, dataclasses.replace(problem, windows=windows), along, count)

    @jax.jit(inline=True)  # so that it is traced once
    def rows_from(first: jax.Array) -> PyTree:
        return jax.tree.map(lambda y: y.reshape(*y.shape[: axis + 1], -1), solve(strip_at(first)))

    def step(results: PyTree, first: jax.Array) -> tuple[PyTree, None]:
        def put(y: jax.Array, rows: jax.Array) -> jax.Array:
            return lax.dynamic_update_slice_in_dim(
                y, rows, first, axis, allow_negative_indices=False
            )

        return jax.tree.map(put, results, rows_from(first)), None

    firsts = np.minimum(np.arange(0, along.count, count), along.count - count).astype(np.int32)
    start = jax.tree.map(
        lambda y: jnp.zeros(replaced(y.shape, axis, along.count), y.dtype),
        jax.eval_shape(rows_from, firsts[0]),
    )
    results, _ = lax.scan(step, start, jnp.asarray(firsts))
    return jax.tree.map(lambda y: y.reshape(windows.output_shape(x.shape)), results)


def _is_large(
    target: Target, limits: CpuThresholds, problem: Problem, windows: SlidingWindows
) -> bool:
    x = problem.input
    if windows.borders:  # a filled copy, and a pass
        return 2 * x.size * widened(x.dtype).itemsize >= limits.large_bytes
    scratch = _most_held(problem.plan(target)) * problem.algebra.arrays * x.dtype.itemsize
    result = math.prod(windows.output_shape(x.shape)) * x.dtype.itemsize
    return scratch > 0 and scratch + min(scratch, result) >= limits.large_bytes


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

    def cut(start: jax.Array, size: int, x: jax.Array) -> jax.Array:
        if x.ndim == 0 or x.shape[axis] == 1:
            return x
        return lax.dynamic_slice_in_dim(x, start, size, axis, allow_negative_indices=False)

    def read(fill: PyTree, x: jax.Array) -> jax.Array:
        if along.inside:
            return cut(start, strip.length, x)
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
    return dataclasses.replace(
        problem,
        windows=windows,
        cells=jax.tree.map(partial(read, fill), problem.cells),
        mask=jax.tree.map(partial(read, False), mask),
        per_window=jax.tree.map(partial(cut, first, count), problem.per_window),
        parameters=jax.tree.map(partial(cut, first, count), problem.parameters),
    )
