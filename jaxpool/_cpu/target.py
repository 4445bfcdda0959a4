"""The CPU's target: where each piece of tuning hooks in, and for which programs."""

import dataclasses
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, cast

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import sequential_vmap

from jaxpool._arrays.indexing import Terms
from jaxpool._arrays.pinning import written_out
from jaxpool._cpu.borders import fill_in_pieces, unfill_in_pieces
from jaxpool._cpu.channels import passes_with_merged_channels, with_merged_channels
from jaxpool._cpu.fences import needs_fence
from jaxpool._cpu.groups import box_by_box, in_groups_of_tiles
from jaxpool._cpu.kernels import PaddedSlices, least_finite
from jaxpool._cpu.max_unpool import by_tiles
from jaxpool._cpu.rule import ForVectors
from jaxpool._cpu.scatter import scatter_in_steps
from jaxpool._cpu.sorted_segments import SortedSegments
from jaxpool._cpu.strips import in_strips
from jaxpool._cpu.thresholds import CpuThresholds
from jaxpool._geometry import Shape
from jaxpool._kernels.slices import Slices
from jaxpool._planning.plan import Plan, Visit
from jaxpool._planning.target import Target
from jaxpool._types import PyTree, T
from jaxpool._windows.sliding import SlidingWindows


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
        if problem.derivative_in and not problem.derivative_in & {"weights", "parameter"}:
            return solve(problem)  # XLA then shares the summaries of a value and its gradient
        if self.sharding == "none":  # strips may cut the batch
            solve = partial(in_strips, self, self.limits, solve)
        if problem.derivative_in:
            return solve(problem)
        return with_merged_channels(self.limits, solve, problem)

    def rewrite_passes(self, plan: Plan, arrays: T, run: Callable[[Plan, T], PyTree]) -> PyTree:
        if not self.one_device:
            return run(plan, arrays)
        return passes_with_merged_channels(self.limits, plan, arrays, run)

    def transposed_windows(self, windows: Any, plan: Plan) -> Any:
        """Gives them at stride 1, where the plan's own transpose would pad for every tap."""
        if not isinstance(windows, SlidingWindows) or windows.footprint is not None:
            return None
        sweeps = windows.trimmed().sweeps
        long = len(plan.passes) > len(sweeps) or plan.passes[0].copies
        if not long or any(sweep.stride > 1 or sweep.symbolic for sweep in sweeps):
            return None
        return dataclasses.replace(windows, sweeps=tuple(sweep.readers() for sweep in sweeps))

    def least_of_readers(self, plan: Plan, visit: Visit) -> Callable[..., jax.Array] | None:
        """Gives it for slices at stride 1, of a pass that nothing else reads."""
        kernel, alone = visit.kernel, len(plan.readers(visit.sources[0])) == 1
        if not (self.one_device and alone and isinstance(kernel, Slices)):
            return None
        if plan.reads_cells(visit) or any(s.stride > 1 or s.symbolic for s in kernel.sweeps):
            return None
        readers = PaddedSlices(tuple(s.readers() for s in kernel.sweeps), limits=self.limits)
        return lambda x: self.fence(least_finite(readers, x))

    def fill_borders(self, borders: Any, x: jax.Array) -> jax.Array:
        if self.one_device and _is_static(x.shape):
            return fill_in_pieces(borders, x)
        return super().fill_borders(borders, x)

    def unfill_borders(self, borders: Any, x: jax.Array, cotangent: jax.Array) -> jax.Array:
        if self.one_device and _is_static(x.shape):
            return unfill_in_pieces(borders, x, cotangent)
        return super().unfill_borders(borders, x, cotangent)

    def scatter(self, *arguments: Any, terms: Terms | None = None) -> jax.Array:
        if self.sharding != "none":
            return super().scatter(*arguments)
        return scatter_in_steps(self.limits.scattered_at_once, *arguments, terms=terms)

    def segment_ranking(self, ranking: Any) -> Any:
        if self.sharding != "none":
            return ranking
        return SortedSegments(self, ranking.kernels, limits=self.limits)

    def search_tiles(
        self, sort: Callable[..., PyTree], search: Callable[..., PyTree], *arrays: PyTree
    ) -> PyTree:
        if self.sharding != "none":
            return super().search_tiles(sort, search, *arrays)
        # Several q share the sort, and take turns in the cache.
        both = partial(super().search_tiles, sort, sequential_vmap(search))
        return in_groups_of_tiles(self.limits.keys_at_once, both)(*arrays)

    def over_boxes(self, step: Callable[..., PyTree], carry: PyTree, boxes: PyTree) -> PyTree:
        count = jax.tree.leaves(boxes)[0].shape[0]
        several = isinstance(count, int) and count > 1
        return box_by_box(step, carry, boxes) if several else step(carry, boxes)

    def joined_levels(self, rows: list[jax.Array]) -> jax.Array | None:
        """Joins them to save gathers, if together they are no larger than the first."""
        if self.sharding == "none" and len(rows) > 2 and sum(map(len, rows[1:])) <= len(rows[0]):
            return self.fence(jnp.concatenate(rows[1:]))
        return None

    def max_unpool(
        self, dimensions: Any, at: jax.Array, x: jax.Array, backward: bool, general: Any
    ) -> Any:
        alone = self.sharding == "none"
        return by_tiles(self.limits, dimensions, at, x, backward, general) if alone else general()

    def shortcut(
        self, applies: Callable[[], jax.Array], quick: Callable[[], T], general: Callable[[], T]
    ) -> T:
        """Branches with `lax.cond`, unless shards would have to agree on the branch."""
        return lax.cond(applies(), quick, general) if self.sharding == "none" else general()

    def fence(self, arrays: T) -> T:
        return jax.tree.map(self.fence_together, arrays)

    def fence_together(self, arrays: T) -> T:
        # XLA gathers an array whose shards are uneven before it passes it to a call.
        return written_out(arrays) if self.one_device else lax.optimization_barrier(arrays)

    def not_before(self, plan: Plan, cotangents: PyTree, arrays: T) -> T:
        """Uses one fence, or XLA would pad the arrays of all passes at once, and hold them."""
        waits = self.one_device and len(plan.passes) > 1
        return self.fence_together((arrays, cotangents))[0] if waits else arrays

    def fence_at(self, end: str, plan: Plan, arrays: T) -> T:
        return self.fence(arrays) if needs_fence(end, plan, self.limits) else arrays


CPU = CpuTarget("cpu", ForVectors, CpuThresholds(), adds_in_float64=True)
