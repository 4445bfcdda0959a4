"""The value of a `Mergeable` statistic: each pass combines the summaries that earlier ones made."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import select, stretched
from jaxpool._kernels.base import Monoid, Tap
from jaxpool._passes import walk
from jaxpool._planning.plan import Pass, Plan, Visit
from jaxpool._planning.target import Target
from jaxpool._reductions.mergeable import Mergeable, Parts, PartsTerm
from jaxpool._types import PyTree
from jaxpool._windows.problem import Problem

# For each array of a plan, which elements go into a window that passes a gradient. None means all.
Live: TypeAlias = Mapping[int, jax.Array] | None


class Merged(NamedTuple):
    """Each window's value. `defined` is None if every window with a cell has one."""

    values: jax.Array
    defined: jax.Array | None


@dataclass(frozen=True)
class Summaries:
    """One statistic of one problem.

    `differentiated` says that JAX may run this in reverse mode, which multiplies what a window
    doesn't use by 0. That would pass a NaN on, so those summaries are first replaced by empty ones.
    """

    statistic: Mergeable[PyTree]
    target: Target
    problem: Problem
    differentiated: bool

    @functools.cached_property
    def plan(self) -> Plan:
        return self.problem.plan(self.target)

    def with_inputs(self, **inputs: PyTree) -> "Summaries":
        return replace(self, problem=replace(self.problem, **inputs))

    def result(self, live: Live = None) -> PyTree:
        """The fields of `Merged`."""
        statistic, whole, shape = self.statistic, self.every(live)[-1], self.plan.passes[-1].shape
        y = statistic.finish(whole, self.problem.parameter)
        defined = statistic.is_defined(whole) if statistic.may_be_undefined else None
        y = self.target.fence_at("result", self.plan, jnp.broadcast_to(y, shape))
        return y, None if defined is None else jnp.broadcast_to(defined, shape)

    def every(self, live: Live = None) -> list[PyTree]:
        """Every array of summaries that the plan makes, from the cells' to the windows'."""

        def run(number: int, step: Pass, sources: list[tuple[Visit, PyTree]]) -> PyTree:
            if step.copies:
                ((visit, summary),) = sources
                empty = self.empty_like(summary)
                return jax.tree.map(lambda x, e: visit.kernel.reduce(x, lax.add, e), summary, empty)
            parts = _PartsOfPass(self, step, sources, None if live is None else live[number])
            return self.statistic.combine(parts, self.problem.parameter)

        return walk.forward(self.plan, self.target, self.of_cells(), run)

    def of_cells(self) -> PyTree:
        cells = self.problem.cells
        if cells.weights is None:
            shape = self.problem.windows.input_shape((1,) * cells.x.ndim)
            cells = cells._replace(weights=jnp.ones_like(cells.x, shape=shape))
        return self.or_empty(self.problem.mask, self.statistic.summarize(cells))

    def or_empty(self, kept: jax.Array | None, summary: PyTree) -> PyTree:
        """The summary where it is kept, and that of no cell elsewhere."""
        if kept is None:
            return summary
        return jax.tree.map(partial(select, kept), summary, self.empty_like(summary))

    def empty_like(self, summary: PyTree) -> PyTree:
        """The summary of no cell, with the arrays that this one has."""
        dtype = self.problem.input.dtype
        pairs = zip(self.statistic.empty_summary(dtype), summary, strict=True)
        return type(summary)(*(jax.tree.broadcast(np.array(n, dtype), like) for n, like in pairs))

    def over_windows(self, step: Pass, arrays: PyTree) -> PyTree:
        """Broadcasts arrays over a pass's windows, unless its kernel takes them as they are."""
        axes = () if step.reads[0].kernel.broadcasts_windows else self.problem.windows.axes
        return stretched(arrays, {axis: step.shape[axis] for axis in axes})


@dataclass(frozen=True)
class _PartsOfPass(Parts[PyTree]):
    """The summaries that one pass reads. Its windows that aren't `live` see only empty ones."""

    summaries: Summaries
    step: Pass
    sources: list[tuple[Visit, PyTree]]
    live: jax.Array | None

    @property
    def are_cells(self) -> bool:
        return all(self.summaries.plan.reads_cells(visit) for visit, _ in self.sources)

    def greatest(self, term: PartsTerm[PyTree], per_window: PyTree = None) -> jax.Array:
        lowest = np.array(-np.inf, self.summaries.problem.input.dtype)
        return self._fold(term, lax.max, lowest, lax.stop_gradient(per_window), lax.stop_gradient)

    def largest(self, value_of: Callable[[PyTree], jax.Array]) -> jax.Array:
        dtype = self.summaries.problem.input.dtype
        if not self.summaries.target.portable:  # one maximum, of the bits with the sign moved last
            bits = np.dtype(f"uint{8 * dtype.itemsize}")
            last = 8 * dtype.itemsize - 1

            def key(part: PyTree, _: None) -> jax.Array:
                x = lax.bitcast_convert_type(value_of(part), bits)
                return x << 1 | x >> last

            best = self._fold(key, lax.max, np.zeros((), bits), None, lax.stop_gradient)
            return lax.bitcast_convert_type(best >> 1 | best << last, dtype)
        above = self.greatest(lambda part, _: value_of(part)).clip(0)
        below = self.greatest(lambda part, _: -value_of(part))
        return select(above >= below, above, -below)

    def total(self, term: PartsTerm[PyTree], per_window: PyTree = None) -> jax.Array:
        zero = np.zeros((), self.summaries.problem.input.dtype)
        return self._fold(term, lax.add, zero, per_window)

    def count(self, cells_in: Callable[[PyTree], jax.Array]) -> jax.Array:
        if not self.are_cells or self.step.reads[0].kernel.reduction is None:
            return self.total(lambda part, _: cells_in(part))
        zero = np.zeros((), np.int32)
        count = self._fold(lambda part, _: cells_in(part).astype(np.int32), lax.add, zero, None)
        return count.astype(self.summaries.problem.input.dtype)

    def _fold(
        self,
        term: PartsTerm[PyTree],
        monoid: Monoid,
        identity: np.ndarray,
        per_window: PyTree,
        read: Callable[[PyTree], PyTree] = lambda parts: parts,
    ) -> jax.Array:
        summaries = self.summaries

        def of_tap(tap: Tap, part: PyTree, arrays: PyTree) -> jax.Array:
            live, per_window = arrays
            return term(summaries.or_empty(live, part), per_window)

        def fold(visit: Visit, parts: PyTree) -> jax.Array:
            filler = summaries.empty_like(parts) if summaries.differentiated else None
            return visit.kernel.fold(of_tap, monoid, identity, read(parts), arrays, filler)

        arrays = self.live, summaries.over_windows(self.step, per_window)
        return functools.reduce(monoid, (fold(*source) for source in self.sources))
