"""The first-max rule, which every maximum, minimum and index goes through.

A window's winner is its first best cell in scan order. NaN beats every number, and absent cells
never win. The backward pass needs only each winner's tap number, in each pass of the plan.
"""

import collections
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._dtypes import index_dtype, limits
from jaxpool._engine import passes, winners
from jaxpool._engine.forward_mode import in_both_modes
from jaxpool._engine.images import LongRows, rearranged
from jaxpool._engine.staging import staged, staged_linear
from jaxpool._engine.winners import Cells, no_winner
from jaxpool._geometry import Bins, Geometry, Shape
from jaxpool._kernels.arrays import flat_positions, select
from jaxpool._kernels.taps import Taps
from jaxpool._planning.passes import ANY_ORDER, EXTREME, FIRST, Pass, Plan
from jaxpool._planning.plan import plan
from jaxpool._planning.rule import grows
from jaxpool._planning.targets import Target, candidates
from jaxpool._types import PyTree

_Saved: TypeAlias = tuple[dict[str, jax.Array], Geometry]  # each pass's tap numbers, by slot


class Best(NamedTuple):
    """With no cell, the value is the dtype's other limit and the index is -1."""

    values: jax.Array
    indices: jax.Array | None


@dataclass(frozen=True)
class _Search:
    """What is sought in an array of this shape."""

    greatest: bool
    with_indices: bool
    shape: Shape
    dtype: np.dtype
    target: Target | None

    def by_index(self, geometry: Geometry) -> bool:
        """Whether indices break ties. That frees the passes from running in scan order.

        It pays if that order would grow an axis before it shrinks another, or begin by gathering
        single elements.
        """
        growing = [grows(along) for along in reversed(geometry.windows)]
        *others, last = geometry.windows
        gathers = bool(others) and isinstance(last, Bins) and last.axis == len(self.shape) - 1
        return gathers or growing != sorted(growing)

    def plan(self, geometry: Geometry, target: Target) -> Plan:
        algebra = ANY_ORDER if self.by_index(geometry) else FIRST
        return plan(geometry, self.shape, algebra.on(self.dtype), target)

    def long_rows(self, geometry: Geometry, target: Target) -> LongRows | None:
        """How to merge the channels, if that pays and leaves the tap numbers as they are."""
        if self.with_indices or self.by_index(geometry):
            return None
        visits = passes.visits(self.plan(geometry, target))
        unrolled = all(isinstance(visit.kernel, Taps) for visit in visits)
        return LongRows.of(geometry, self.shape, target) if unrolled else None

    def slots(self, geometry: Geometry, target: Target) -> dict[str, jax.ShapeDtypeStruct]:
        """Names each pass's tap numbers by their type, so that targets share what they can."""
        seen: collections.Counter[str] = collections.Counter()
        slots = {}
        for step in self.plan(geometry, target):
            kind = f"{step.tap_dtype}{list(step.shape)}"
            seen[kind] += 1
            slots[f"{kind} {seen[kind]}"] = jax.ShapeDtypeStruct(step.shape, step.tap_dtype)
        return slots


def first_max(
    x: jax.Array,
    mask: jax.Array | None,
    geometry: Geometry,
    target: Target | None,
    *,
    greatest: bool,
    with_indices: bool,
) -> Best:
    """Each window's first greatest or least value, and its flat index over the pooled axes."""
    search = _Search(greatest, with_indices, x.shape, x.dtype, target)
    return in_both_modes(_first_max, search, x, mask, geometry)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _first_max(search: _Search, x: jax.Array, mask: jax.Array | None, geometry: Geometry) -> Best:
    if search.with_indices:
        return _find_winners(search, x, mask, geometry)[0]

    def values(target: Target, mask: jax.Array | None, geometry: Geometry, x: jax.Array) -> PyTree:
        def run(step: Pass, sources: list[tuple[passes.Visit, Cells]]) -> Cells:
            return Cells(winners.best_values(sources, search.greatest, target))

        def best(geometry: Geometry, cells: Cells, _: None) -> jax.Array:
            steps = plan(geometry, cells.values.shape, EXTREME.on(x.dtype), target)
            cells = passes.fence_input(steps, target, cells)
            return passes.fence_result(
                steps, target, passes.forward(steps, target, cells, run)[-1].values
            )

        worst = np.array(limits(x.dtype)[not search.greatest], x.dtype)
        absent = Cells._make([worst, None if mask is None else np.False_, None])
        return rearranged(best, target, geometry, Cells(x, mask), absent)

    y = jax.ShapeDtypeStruct(geometry.output_shape(x.shape), x.dtype)
    name = "max" if search.greatest else "min"
    return Best(staged(name, values, search.target, y, mask, geometry, x), None)


def _find_winners(
    search: _Search, x: jax.Array, mask: jax.Array | None, geometry: Geometry
) -> tuple[Best, _Saved]:
    """The forward pass: the results, and each winner's tap number in each pass."""
    shape = geometry.output_shape(x.shape)
    by_index = search.by_index(geometry)
    indexed = search.with_indices or by_index
    dtype = index_dtype([along.length for along in geometry.windows]) if indexed else None
    # The platform is not known yet, so there is room for what any target saves.
    slots: dict[str, jax.ShapeDtypeStruct] = {}
    for target in candidates(search.target):
        slots |= search.slots(geometry, target)

    def find(target: Target, mask: jax.Array | None, geometry: Geometry, x: jax.Array) -> PyTree:
        steps, taps = search.plan(geometry, target), []

        def run(step: Pass, sources: list[tuple[passes.Visit, Cells]]) -> Cells:
            cells, found = winners.first_best(step, sources, search.greatest, by_index, target)
            taps.append(found)
            return cells

        cells = Cells(x, mask)
        if rows := search.long_rows(geometry, target):
            steps, cells = rows.passes(steps), rows.merge(cells, x.shape[rows.axis])
        cells = passes.fence_ends(steps, target, cells)
        if dtype is not None:
            cells = cells._replace(indices=flat_positions(x.shape, geometry.axes, dtype))
        values, _, indices = passes.forward(steps, target, cells, run)[-1]
        if rows:
            values, taps = rows.split((values, taps))
        if search.with_indices:
            assert indices is not None
            indices = select(indices != no_winner(indices.dtype), indices, -1)
        unused = {name: jnp.zeros_like(x, slot.dtype, slot.shape) for name, slot in slots.items()}
        saved = unused | dict(zip(search.slots(geometry, target), taps, strict=True))
        return Best(values, indices if search.with_indices else None), saved

    indices = jax.ShapeDtypeStruct(shape, dtype) if search.with_indices else None
    results = (Best(jax.ShapeDtypeStruct(shape, x.dtype), indices), slots)  # type: ignore
    best, taps = staged("find_winners", find, search.target, results, mask, geometry, x)
    return best, (taps, geometry)


def _route_to_winners(
    search: _Search, saved: _Saved, cotangent: Best
) -> tuple[jax.Array, None, None]:
    """The backward pass. It selects and never multiplies, so NaN reaches no other cell."""

    def route(target: Target, saved: _Saved, cotangent: jax.Array) -> jax.Array:
        by_slot, geometry = saved
        steps = search.plan(geometry, target)
        taps = [by_slot[name] for name in search.slots(geometry, target)]
        if rows := search.long_rows(geometry, target):
            taps, cotangent = rows.merge((taps, cotangent))
            return rows.split(winners.route(rows.passes(steps), target, taps, cotangent))
        return winners.route(steps, target, taps, cotangent)

    x = jax.ShapeDtypeStruct(search.shape, cotangent.values.dtype)
    gradient = staged_linear("route", route, None, search.target, x, saved, cotangent.values)
    return gradient, None, None


_first_max.defvjp(_find_winners, _route_to_winners)
