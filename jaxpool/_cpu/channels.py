"""Merges a few channels into the last pooled axis, so that a tap shifts one long row.

XLA:CPU vectorises only the innermost axis. This applies at stride 1 along the last pooled axis.
"""

import dataclasses
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxpool._arrays.pinning import written_out
from jaxpool._cpu.thresholds import CpuThresholds
from jaxpool._geometry import Shape, Sweep
from jaxpool._kernels.slices import Slices
from jaxpool._planning.plan import Pass, Plan, Read
from jaxpool._types import PyTree
from jaxpool._windows.problem import Problem
from jaxpool._windows.sliding import SlidingWindows


def with_merged_channels(
    limits: CpuThresholds, solve: Callable[[Problem], PyTree], problem: Problem
) -> PyTree:
    """Rewrites a problem, unless its borders or its parameter need the channels."""
    windows = problem.windows
    assert isinstance(windows, SlidingWindows)
    if windows.borders or any(x.size > 1 for x in jax.tree.leaves(problem.parameter)):
        return solve(problem)
    windows = windows.trimmed()
    if (rows := _LongRows.of(windows.sweeps, problem.shape, limits)) is None:
        return solve(problem)
    merged = dataclasses.replace(
        problem,
        windows=dataclasses.replace(windows, sweeps=rows.sweeps(windows.sweeps)),
        cells=rows.merge(problem.cells),
        mask=rows.merge(problem.mask),
        per_window=rows.merge(problem.per_window, windows.output_shape(problem.shape)[rows.axis]),
        parameter=jax.tree.map(lambda x: x.reshape((1,) * (rows.axis + 1)), problem.parameter),
    )
    return rows.split(solve(merged))


def passes_with_merged_channels(
    limits: CpuThresholds, plan: Plan, arrays: PyTree, run: Callable[[Plan, PyTree], PyTree]
) -> PyTree:
    """Rewrites a plan that is all slices. Its tap numbers stay as they are."""
    kernels: list[PyTree] = [read.kernel for step in plan.passes for read in step.reads]
    plain = all(isinstance(k, Slices) for k in kernels)
    sweeps = [sweep for kernel in kernels for sweep in kernel.sweeps] if plain else []
    if not sweeps or (rows := _LongRows.of(sweeps, plan.shape, limits)) is None:
        return run(plan, arrays)

    def read(kernel: PyTree, source: int, joined: int) -> Read:
        return Read(dataclasses.replace(kernel, sweeps=rows.sweeps(kernel.sweeps)), source)

    passes = (Pass(tuple(read(*r) for r in p.reads), rows.shape(p.shape)) for p in plan.passes)
    return rows.split(
        run(Plan(rows.shape(plan.shape), plan.algebra, tuple(passes)), rows.merge(arrays))
    )


@dataclass(frozen=True)
class _LongRows:
    axis: int
    channels: Shape

    @staticmethod
    def of(sweeps: Sequence[Sweep], shape: Shape, limits: CpuThresholds) -> "_LongRows | None":
        axis = max(sweep.axis for sweep in sweeps)
        if not all(isinstance(n, int) for n in shape):
            return None
        slides = all(s.stride == 1 < s.count for s in sweeps if s.axis == axis)
        few = 1 < math.prod(shape[axis + 1 :]) < limits.few_channels
        return _LongRows(axis, shape[axis + 1 :]) if slides and few else None

    def sweeps(self, sweeps: tuple[Sweep, ...]) -> tuple[Sweep, ...]:
        def merged(s: Sweep) -> Sweep:
            sizes = (s.length, s.count, s.dilation, s.start)
            length, count, dilation, start = (size * math.prod(self.channels) for size in sizes)
            return Sweep(s.axis, length, count, s.window, 1, dilation, start)

        return tuple(merged(s) if s.axis == self.axis else s for s in sweeps)

    def shape(self, shape: Shape) -> Shape:
        return (*shape[: self.axis], math.prod(shape[self.axis :]))

    def merge(self, arrays: PyTree, length: int | None = None) -> PyTree:
        """Merges arrays whose pooled axis broadcasts to `length`, by default their own."""

        def merged(x: jax.Array) -> jax.Array:
            shape = (*x.shape[: self.axis], length or x.shape[self.axis], *self.channels)
            return jnp.broadcast_to(x, shape).reshape(self.shape(shape))

        return jax.tree.map(lambda x: merged(x) if x.ndim else x, arrays)

    def split(self, arrays: PyTree) -> PyTree:
        """Writes each array out first, or XLA would find its elements' channels by division."""
        return jax.tree.map(
            lambda x: written_out(x).reshape(*x.shape[: self.axis], -1, *self.channels), arrays
        )
