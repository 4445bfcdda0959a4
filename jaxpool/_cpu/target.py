"""The CPU's target: where each piece of tuning hooks in, and for which programs."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar, cast

import jax
from jax import lax

from jaxpool._cpu.borders import fill_in_pieces, unfill_in_pieces
from jaxpool._cpu.channels import passes_with_merged_channels, with_merged_channels
from jaxpool._cpu.fences import needs_fence, written_out
from jaxpool._cpu.kernels import PaddedSlices
from jaxpool._cpu.rule import ForVectors
from jaxpool._cpu.strips import in_strips
from jaxpool._cpu.thresholds import CpuThresholds
from jaxpool._geometry import Shape
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.slices import Slices
from jaxpool._planning.plan import Plan, Visit
from jaxpool._planning.target import Target
from jaxpool._planning.targets import BOTH_REDUCTIONS
from jaxpool._types import PyTree
from jaxpool._windows.sliding import SlidingWindows

T = TypeVar("T")


def _is_static(shape: Shape) -> bool:
    return all(isinstance(length, int) and length > 0 for length in shape)


@dataclass(frozen=True, repr=False)
class CpuTarget(Target):
    """`Target` says what each hook must return."""

    @property
    def limits(self) -> CpuThresholds:
        return cast(CpuThresholds, self.thresholds)

    def rewrite(self, problem: Any, solve: Callable[[Any], PyTree]) -> PyTree:
        sliding = isinstance(problem.windows, SlidingWindows)
        if not (self.one_device and sliding and _is_static(problem.shape)):
            return solve(problem)
        if self.sharding == "none":  # strips may cut the batch
            solve = partial(in_strips, self, self.limits, solve)
        return with_merged_channels(self.limits, solve, problem)

    def rewrite_passes(self, plan: Plan, arrays: T, run: Callable[[Plan, T], PyTree]) -> PyTree:
        if not self.one_device:
            return run(plan, arrays)
        return passes_with_merged_channels(self.limits, plan, arrays, run)

    def transposed_windows(self, windows: Any, plan: Plan) -> Any:
        """This applies at stride 1, where the plan's own transpose would pad for every tap."""
        if not isinstance(windows, SlidingWindows) or windows.footprint is not None:
            return None
        sweeps = windows.trimmed().sweeps
        long = len(plan.passes) > len(sweeps) or plan.passes[0].copies
        if not long or any(sweep.stride > 1 or sweep.symbolic for sweep in sweeps):
            return None
        return dataclasses.replace(windows, sweeps=tuple(sweep.readers() for sweep in sweeps))

    def transposed_kernel(self, plan: Plan, visit: Visit) -> Kernel | None:
        """This applies to slices at stride 1, of an array that nothing else reads."""
        kernel, alone = visit.kernel, len(plan.readers(visit.sources[0])) == 1
        if not (self.one_device and alone and isinstance(kernel, Slices)):
            return None
        if any(sweep.stride > 1 or sweep.symbolic for sweep in kernel.sweeps):
            return None
        return PaddedSlices(tuple(sweep.readers() for sweep in kernel.sweeps), limits=self.limits)

    def fill_borders(self, borders: Any, x: jax.Array) -> jax.Array:
        if self.one_device and _is_static(x.shape):
            return fill_in_pieces(borders, x)
        return super().fill_borders(borders, x)

    def unfill_borders(self, borders: Any, x: jax.Array, cotangent: jax.Array) -> jax.Array:
        if self.one_device and _is_static(x.shape):
            return unfill_in_pieces(borders, x, cotangent)
        return super().unfill_borders(borders, x, cotangent)

    def shortcut(
        self, applies: Callable[[], jax.Array], quick: Callable[[], T], general: Callable[[], T]
    ) -> T:
        """Shards would have to agree on a branch, and a GPU would have to wait for its host."""
        return lax.cond(applies(), quick, general) if self.sharding == "none" else general()

    def hide_constant(self, x: jax.Array) -> jax.Array:
        """XLA would fold every pass over it, with an interpreter that takes seconds for each."""
        return lax.optimization_barrier(x)

    def fence(self, arrays: T) -> T:
        return jax.tree.map(self.fence_together, arrays)

    def fence_together(self, arrays: T) -> T:
        # XLA gathers an array whose shards are uneven before it passes it to a call.
        return written_out(arrays) if self.one_device else lax.optimization_barrier(arrays)

    def fence_at(self, end: str, plan: Plan, arrays: T) -> T:
        return self.fence(arrays) if needs_fence(end, plan, self.limits) else arrays


CPU = CpuTarget(
    "cpu",
    ForVectors,
    CpuThresholds(),
    scales_each_tap=False,
    adds_in_float64=True,
    drops_nan=BOTH_REDUCTIONS,
)
