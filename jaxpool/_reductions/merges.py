"""Runs a `Mergeable` statistic: its passes, and their derivatives."""

import dataclasses
import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Literal, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxpool._arrays.slicing import select, stretched
from jaxpool._kernels.base import Kernel, Monoid, Tap
from jaxpool._planning import walk
from jaxpool._planning.plan import INPUT, Algebra, Pass, Plan, Visit
from jaxpool._planning.target import Target
from jaxpool._reductions.mergeable import Cells, Cotangents, Mergeable, Parts
from jaxpool._reductions.sums import reached_from
from jaxpool._staging.manual_axes import varying_together
from jaxpool._staging.staged import checked_for_nan, staged, staged_linear
from jaxpool._types import PyTree
from jaxpool._windows.base import Windows
from jaxpool._windows.problem import Problem


class Merged(NamedTuple):
    """Each window's value, and whether it has one, unless all with a cell do."""

    values: jax.Array
    defined: jax.Array | None


class Operands(NamedTuple):
    """`live` says which windows pass a gradient, unless all that are defined do."""

    windows: Windows
    mask: jax.Array | None
    live: jax.Array | None
    parameter: jax.Array | None
    cells: Cells


def merge(statistic: Mergeable[PyTree], target: Target, operands: Operands) -> Merged:
    """Each window's statistic, differentiable in the cells and in the parameter."""
    y, defined = _merge(statistic, target, "alone", varying_together(operands))
    return Merged(checked_for_nan(y, target), defined)


# What goes with the value: nothing, the gradient in x or y, or that in weights or a parameter too.
_Purpose: TypeAlias = Literal["alone", "gradient", "heavy gradient"]


def _solve(
    statistic: Mergeable[PyTree],
    target: Target,
    purpose: _Purpose,
    operands: Operands,
    method: Callable[..., PyTree],
    cotangent: jax.Array | None = None,
) -> PyTree:
    """Runs `method(a _Merge, [cotangent,] live)`.

    A plain gradient and its value are not rewritten. They then make the same summaries, which XLA
    shares.
    """
    windows, mask, live, parameter, cells = operands
    backward, heavy = cotangent is not None, purpose == "heavy gradient"
    per_window = (cotangent, live) if backward else (live,)
    problem = Problem(
        windows, _algebra(statistic), cells, mask, None, per_window, parameter, heavy, backward
    )

    def solve(problem: Problem) -> PyTree:
        # JAX differentiates plain operations itself. Higher derivatives always go through those.
        return method(_Merge(statistic, target, problem, target.portable), *problem.per_window)

    return solve(problem) if purpose == "gradient" else target.rewrite(problem, solve)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _merge(
    statistic: Mergeable[PyTree], target: Target, purpose: _Purpose, operands: Operands
) -> Merged:
    def value(target: Target, operands: Operands) -> Merged:
        return _solve(statistic, target, purpose, operands, lambda merge, _: merge.result())

    x, name = operands.cells.x, f"{type(statistic).__name__}({operands.windows})"
    shape = operands.windows.output_shape(x.shape)
    defined = jax.ShapeDtypeStruct(shape, bool) if statistic.may_be_undefined else None
    return staged(name, value, target, (jax.ShapeDtypeStruct(shape, x.dtype), defined), operands)


@partial(_merge.defjvp, symbolic_zeros=True)
def _merge_jvp(
    statistic: Mergeable[PyTree], target: Target, _: _Purpose, primals: PyTree, tangents: PyTree
) -> PyTree:
    (operands,), (moved,) = primals, tangents
    given = (moved.cells._asdict() | {"parameter": moved.parameter}).items()
    changes = {name: t for name, t in given if not isinstance(t, SymbolicZero | None)}
    purpose = "heavy gradient" if changes.keys() & {"weights", "parameter"} else "gradient"
    (y, defined), terms = _merge(statistic, target, purpose, operands), []

    def slope(target: Target, operands: Operands) -> jax.Array:
        return _solve(statistic, target, purpose, operands, _Merge.slope)

    def pull(target: Target, operands: Operands, cotangent: jax.Array) -> Cotangents:
        gradients = partial(_Merge.gradients, names=tuple(changes))
        return _solve(statistic, target, purpose, operands, gradients, cotangent)

    if (change := changes.pop("parameter", None)) is not None:
        # Each window has one parameter, so one slope for each says it all.
        terms.append(staged("slope", slope, target, y, operands) * change)
    if changes:
        terms.append(
            staged_linear("merge_jvp", None, pull, target, y, operands, changes, smooth=True)
        )
    tangent = functools.reduce(lax.add, terms) if terms else jnp.zeros_like(y)
    return (y, defined), (tangent, zero_from_primal(defined, symbolic_zeros=True))


def _algebra(statistic: Mergeable[PyTree]) -> Algebra:
    return Algebra(arrays=max(2, len(jax.tree.leaves(statistic.empty_summary(np.float32)))))


@dataclass(frozen=True)
class _PartsOfPass(Parts[PyTree]):
    """The parts that one pass reads.

    If it is to be `differentiated`, a window sees an empty part in place of each that it doesn't
    hold, and of all if it is not `live`. Reverse mode would otherwise multiply their NaN by 0.
    """

    sources: list[tuple[Visit, PyTree]]
    of_cells: bool
    counts: Mapping[int, int]
    empty_like: Callable[[PyTree], PyTree]
    differentiated: bool
    live: jax.Array | None
    dtype: np.dtype

    @property
    def are_cells(self) -> bool:
        return self.of_cells

    def greatest(
        self, term: Callable[[PyTree, PyTree], jax.Array], per_window: PyTree = None
    ) -> jax.Array:
        lowest = np.array(-np.inf, self.dtype)
        return self._fold(term, lax.max, lowest, lax.stop_gradient(per_window), lax.stop_gradient)

    def total(
        self, term: Callable[[PyTree, PyTree], jax.Array], per_window: PyTree = None
    ) -> jax.Array:
        return self._fold(term, lax.add, np.zeros((), self.dtype), per_window)

    def count(self, cells_in: Callable[[PyTree], jax.Array]) -> jax.Array:
        if not self.of_cells or self.sources[0][0].kernel.reduction is None:
            return self.total(lambda part, _: cells_in(part))
        zero = np.zeros((), np.int32)
        count = self._fold(lambda part, _: cells_in(part).astype(np.int32), lax.add, zero, None)
        return count.astype(self.dtype)

    def _fold(
        self,
        term: Callable[[PyTree, PyTree], jax.Array],
        monoid: Monoid,
        identity: np.ndarray,
        per_window: PyTree,
        read: Callable[[PyTree], PyTree] = lambda parts: parts,
    ) -> jax.Array:
        def of_tap(tap: Tap, part: PyTree, arrays: PyTree) -> jax.Array:
            live, per_window = arrays
            if live is not None:
                part = jax.tree.map(partial(select, live), part, self.empty_like(part))
            return term(part, per_window)

        def fold(visit: Visit, parts: PyTree) -> jax.Array:
            filler = self.empty_like(parts) if self.differentiated else None
            return visit.kernel.fold(of_tap, monoid, identity, read(parts), arrays, filler)

        arrays = (self.live, stretched(per_window, self.counts))
        return functools.reduce(monoid, (fold(*source) for source in self.sources))


@dataclass(frozen=True)
class _Merge:
    """One statistic of one problem. `differentiated` says that JAX may run it in reverse mode."""

    statistic: Mergeable[PyTree]
    target: Target
    problem: Problem
    differentiated: bool

    @functools.cached_property
    def plan(self) -> Plan:
        return self.problem.plan(self.target)

    def result(self, live: Mapping[int, jax.Array] | None = None) -> PyTree:
        statistic, whole = self.statistic, self._summaries(live)[-1]
        y = statistic.finish(whole, self.problem.parameters)
        defined = statistic.is_defined(whole) if statistic.may_be_undefined else None
        shape = self.plan.passes[-1].shape
        y = self.target.fence_at("result", self.plan, jnp.broadcast_to(y, shape))
        return y, None if defined is None else jnp.broadcast_to(defined, shape)

    def slope(self, live: jax.Array | None) -> jax.Array:
        """Each window's derivative in the parameter."""
        parameter, reached = self.problem.parameters, None
        if self.differentiated:
            reached = self._reached(self._summaries()[-1], live)
        # A scatter has a derivative only if it is told that one is needed.
        own = dataclasses.replace(
            self, differentiated=self.differentiated or self.plan.is_one_reduction
        )
        _, slope, defined = jax.jvp(
            lambda p: own._with(parameters=p).result(reached),
            (parameter,),
            (jnp.ones_like(parameter),),
            has_aux=True,
        )
        for flags in (live, defined):
            slope = slope if flags is None else select(flags, slope, 0)
        return slope

    def _reached(self, whole: PyTree, live: jax.Array | None) -> Mapping[int, jax.Array] | None:
        """Which elements of each array go into a window that passes a gradient, unless all do."""
        if self.statistic.may_be_undefined:
            defined = self.statistic.is_defined(whole)
            live = defined if live is None else live & defined
        if live is None and self.plan.may_waste_results:  # whose NaN must not reach their cells
            live = jnp.ones_like(self.problem.input, bool, (1,) * len(self.problem.shape))
        if live is None:
            return None
        live = jnp.broadcast_to(live, self.problem.windows.output_shape(live.shape))
        return reached_from(live, self.plan, self.target)

    def gradients(
        self, cotangent: jax.Array, live: jax.Array | None, names: tuple[str, ...]
    ) -> Cotangents:
        """The gradients of the named arrays of cells."""
        statistic, cells, summaries = self.statistic, self.problem.cells, self._summaries()
        reached = self._reached(summaries[-1], live)

        def moved(arrays: Cotangents) -> _Merge:
            return self._with(cells=cells._replace(**arrays))

        def value(arrays: Cotangents) -> jax.Array:
            return dataclasses.replace(moved(arrays), differentiated=True).result(reached)[0]

        def summarized(arrays: Cotangents) -> Cotangents:
            summary = moved(arrays)._of_cells()._asdict()
            shaped = partial(jax.tree.map, lambda x, like: jnp.broadcast_to(x, like.shape))
            return {name: shaped(summary[name], like) for name, like in of_cells.items()}

        arrays = {name: getattr(cells, name) for name in names}
        if self.target.autodiff_merges or type(statistic).combine_vjp is Mergeable.combine_vjp:
            return jax.vjp(value, arrays)[1](cotangent)[0]
        if self.differentiated and reached is not None:
            summaries = self._summaries(reached)
        of_cells = self._backward(summaries, reached, cotangent)
        return jax.vjp(summarized, arrays)[1](of_cells)[0]

    def _backward(
        self, summaries: list[PyTree], live: Mapping[int, jax.Array] | None, cotangent: jax.Array
    ) -> Cotangents:
        """The cotangents of the cells' summaries, by the statistic's own `combine_vjp`."""
        statistic, target, plan = self.statistic, self.target, self.plan
        parameter = self.problem.parameters

        def of_tap(tap: Tap, part: PyTree, per_window: PyTree) -> Cotangents:
            *arguments, is_live = per_window
            if self.differentiated and is_live is not None:
                part = jax.tree.map(partial(select, is_live), part, self._empty_like(part))
            found = statistic.combine_vjp(part, *arguments)
            return (
                found if is_live is None else jax.tree.map(lambda x: select(is_live, x, 0), found)
            )

        def spread(visit: Visit, cotangents: Cotangents) -> Cotangents:
            step, whole = plan.passes[visit.result - 1], summaries[visit.result]
            if step.copies:
                return visit.kernel.spread(lambda tap, _, same: same, cotangents)
            if target.one_device and len(plan.passes) > 1:
                # Without this, XLA:CPU pads all the summaries at the start, and holds them.
                whole, _ = target.fence_together((whole, cotangents))
            is_live = None if live is None else live[visit.result]
            per_window = stretched((whole, cotangents, parameter, is_live), self._counts(step))
            if not self._reads_cells(visit) and (readers := target.transposed_kernel(plan, visit)):
                source, least = visit.sources[0], partial(self._least, readers)
                summaries[source] = statistic.part_from_wholes(whole, least) or summaries[source]
            parts = walk.source_of(visit, summaries)
            return visit.kernel.spread(of_tap, per_window, parts, self._empty_like(parts))

        if not plan.is_one_reduction:
            summaries[-1] = target.fence(summaries[-1])
        first = target.fence(statistic.finish_vjp(summaries[-1], cotangent, parameter))
        return walk.backward(plan, target, first, spread, cotangent.dtype)[INPUT]

    def _summaries(self, live: Mapping[int, jax.Array] | None = None) -> list[PyTree]:
        """Every array of summaries that the plan makes, from the cells' to the windows'."""

        def run(number: int, step: Pass, sources: list[tuple[Visit, PyTree]]) -> PyTree:
            if step.copies:
                kernel, summary = sources[0][0].kernel, sources[0][1]
                empty = self._empty_like(summary)
                return jax.tree.map(lambda x, fill: kernel.reduce(x, lax.add, fill), summary, empty)
            of_cells = all(self._reads_cells(visit) for visit, _ in sources)
            is_live, dtype = None if live is None else live[number], self.problem.input.dtype
            parts = _PartsOfPass(
                sources,
                of_cells,
                self._counts(step),
                self._empty_like,
                self.differentiated,
                is_live,
                dtype,
            )
            return self.statistic.combine(parts, self.problem.parameters)

        return walk.forward(self.plan, self.target, self._of_cells(), run)

    def _of_cells(self) -> PyTree:
        cells, mask = self.problem.cells, self.problem.mask
        if cells.weights is None:
            shape = self.problem.windows.input_shape((1,) * cells.x.ndim)
            cells = cells._replace(weights=jnp.ones_like(cells.x, shape=shape))
        summary = self.statistic.summarize(cells)
        if mask is None:
            return summary
        return jax.tree.map(partial(select, mask), summary, self._empty_like(summary))

    def _empty_like(self, summary: PyTree) -> PyTree:
        """The summary of no cell, with the arrays that this one has."""
        dtype = self.problem.input.dtype
        pairs = zip(self.statistic.empty_summary(dtype), summary, strict=True)
        return type(summary)(*(jax.tree.broadcast(np.array(n, dtype), like) for n, like in pairs))

    def _reads_cells(self, visit: Visit) -> bool:
        return visit.sources[0] == INPUT or self.plan.passes[visit.sources[0] - 1].copies

    def _counts(self, step: Pass) -> dict[int, int]:
        """The lengths to stretch a pass's window arrays to. A scatter would gather the copies."""
        axes = () if step.reads[0].kernel.broadcasts_windows else self.problem.windows.axes
        return {axis: step.shape[axis] for axis in axes}

    def _with(self, **changes: PyTree) -> "_Merge":
        return dataclasses.replace(self, problem=dataclasses.replace(self.problem, **changes))

    def _least(self, readers: Kernel, x: jax.Array) -> jax.Array:
        greatest = np.array(jnp.finfo(x.dtype).max, x.dtype)

        def finite(tap: Tap, x: jax.Array, _: None) -> jax.Array:
            return select(x < greatest, x, greatest)  # one window's NaN must not reach the others

        return self.target.fence(readers.fold(finite, lax.min, greatest, lax.stop_gradient(x)))
