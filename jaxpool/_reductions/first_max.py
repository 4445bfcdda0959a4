"""The first-max rule, which every maximum, minimum and index goes through.

A window's winner is its first best cell in scan order. NaN beats every number, and absent cells
never win. The backward pass needs only each winner's tap number, in each pass of the plan.
"""

import collections
from dataclasses import dataclass, field, replace

import jax
import numpy as np

from jaxpool._arrays.slicing import flat_positions, select
from jaxpool._dtypes import index_dtype, limits
from jaxpool._geometry import Shape
from jaxpool._passes import routing, walk
from jaxpool._planning.plan import ANY_ORDER, EXTREME, FIRST, Pass, Plan
from jaxpool._planning.target import Target
from jaxpool._reductions.picking import Picked, Picker, pick_cells
from jaxpool._reductions.winners import (
    Candidates,
    Sources,
    best_values,
    first_best,
    takes_one_reduction,
)
from jaxpool._types import PyTree
from jaxpool._windows.base import Windows
from jaxpool._windows.problem import Problem


def first_max(
    x: jax.Array,
    mask: jax.Array | None,
    windows: Windows,
    target: Target,
    *,
    greatest: bool,
    with_indices: bool,
) -> Picked:
    """Each window's first greatest or least value, and its flat index over the pooled axes.

    With no cell, the value is the dtype's other limit and the index is -1.
    """
    return pick_cells(_FirstMax(windows, greatest, with_indices, x.shape, x.dtype), target, x, mask)


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class _FirstMax(Picker):
    """What is sought in an array of this shape. The one other operand is the mask."""

    windows: Windows
    greatest: bool = field(metadata={"static": True})
    with_indices: bool = field(metadata={"static": True})
    shape: Shape = field(metadata={"static": True})
    dtype: np.dtype = field(metadata={"static": True})

    def __repr__(self) -> str:
        return f"{'max' if self.greatest else 'min'}({self.windows})"

    def pick(self, target: Target, operands: PyTree, x: jax.Array) -> Picked:
        """The values don't depend on which of equal cells wins, so this is a plain maximum."""
        if self.with_indices:
            return self.find(target, operands, x)[0]

        def run(number: int, step: Pass, sources: Sources) -> Candidates:
            return Candidates(best_values(sources, self.greatest, target))

        def solve(problem: Problem) -> jax.Array:
            plan = problem.plan(target)
            best = walk.forward(plan, target, Candidates(problem.cells, problem.mask), run)[-1]
            return target.fence_at("result", plan, best.values)

        algebra, worst = EXTREME.on(x.dtype), np.array(limits(x.dtype)[not self.greatest], x.dtype)
        problem = Problem(
            windows=self.windows, algebra=algebra, cells=x, mask=operands, neutral=worst
        )
        return Picked(target.rewrite(problem, solve))

    def find(self, target: Target, operands: PyTree, x: jax.Array) -> tuple[Picked, PyTree]:
        by_index = self.windows.ties_by_index(x.ndim)

        def solve(plan: Plan, cells: Candidates) -> PyTree:
            taps = {}

            def run(number: int, step: Pass, sources: Sources) -> Candidates:
                winners, taps[number] = first_best(step, sources, self.greatest, by_index, target)
                return winners

            values, _, indices = walk.forward(plan, target, cells, run, takes_notes=True)[-1]
            return values, indices if self.with_indices else None, list(taps.values())

        plan, has_indices = self._plan(target), self.with_indices or by_index
        # If x is read once, the layer that makes it can fuse with the pool. Then the taps need the
        # pin, since each cell of a window reads them on the way back.
        read_once = not has_indices and all(takes_one_reduction(s, target) for s in plan.passes)
        cells = Candidates(x if read_once else target.pin(x), operands)
        if has_indices:
            cells = cells._replace(
                indices=flat_positions(x.shape, self.windows.axes, self._index_dtype)
            )
        values, indices, taps = target.rewrite_passes(plan, cells, solve)
        taps = list(map(target.pin, taps)) if read_once else taps
        if indices is not None:
            indices = select(indices != routing.no_winner(indices.dtype), indices, -1)
        return Picked(values, indices), dict(zip(_slots(plan), taps, strict=True))

    def route(self, target: Target, record: PyTree, cotangent: PyTree) -> jax.Array:
        plan = self._plan(target)
        arrays = [record[name] for name in _slots(plan)], cotangent
        return target.rewrite_passes(plan, arrays, lambda plan, a: routing.route(plan, target, *a))

    def take(self, target: Target, record: PyTree, x: jax.Array) -> PyTree:
        plan = self._plan(target)
        arrays = [record[name] for name in _slots(plan)], x
        return target.rewrite_passes(plan, arrays, lambda plan, a: routing.take(plan, target, *a))

    def result_type(self, x: jax.Array, operands: PyTree) -> Picked:
        shape = self.windows.output_shape(x.shape)
        indices = jax.ShapeDtypeStruct(shape, self._index_dtype) if self.with_indices else None
        return Picked(jax.ShapeDtypeStruct(shape, x.dtype), indices)

    def record_types(self, target: Target, operands: PyTree) -> dict[str, jax.ShapeDtypeStruct]:
        plans = map(self._plan, target.candidates)
        return {name: slot for plan in plans for name, slot in _slots(plan).items()}

    def record_varies(self, target: Target) -> bool:
        first, *others = (self._plan(each).outline for each in target.candidates)
        return any(outline != first for outline in others)

    @property
    def _index_dtype(self) -> np.dtype:
        return index_dtype([dimension.length for dimension in self.windows.dimensions])

    def _plan(self, target: Target) -> Plan:
        """Forward and backward may be lowered separately, and must number their taps alike."""
        algebra = ANY_ORDER if self.windows.ties_by_index(len(self.shape)) else FIRST
        plan, traced = (
            self.windows.plan(self.shape, algebra.on(self.dtype), each)
            for each in (target, replace(target, sharding="unknown"))
        )
        if plan.outline != traced.outline:
            raise AssertionError(
                f"The forward and backward plans for {self} may disagree: the passes depend on the "
                f"sharding, {target.sharding!r}. This is a bug in jaxpool."
            )
        return plan


def _slots(plan: Plan) -> dict[str, jax.ShapeDtypeStruct]:
    """Names each pass's tap numbers by their type, so that targets share what they can."""
    seen: collections.Counter[str] = collections.Counter()
    slots = {}
    for step in plan.passes:
        kind = f"{step.tap_dtype}{list(step.shape)}"
        seen[kind] += 1
        slots[f"{kind} {seen[kind]}"] = jax.ShapeDtypeStruct(step.shape, step.tap_dtype)
    return slots
