"""One pass of the first-max rule: the best values, the taps that hold them, and the way back.

Masks here have x's lengths on the pooled axes, and broadcast on the others.
"""

import functools
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._dtypes import is_float, limits, widen, widened
from jaxpool._engine import passes
from jaxpool._engine.passes import Visit, fence
from jaxpool._kernels.arrays import select
from jaxpool._kernels.base import Tap
from jaxpool._kernels.table import Table
from jaxpool._planning.passes import Pass, Plan
from jaxpool._planning.targets import Target
from jaxpool._types import PyTree


class Cells(NamedTuple):
    values: jax.Array
    present: jax.Array | None = None  # None if all are
    indices: jax.Array | None = None  # None if not asked for


_Triple: TypeAlias = tuple[jax.Array, jax.Array, jax.Array | None]  # value, tap, index
Sources: TypeAlias = list[tuple[Visit, Cells]]


def no_winner(dtype: np.dtype) -> np.ndarray:
    """The tap number or index of a window without a winner. It comes after every real one."""
    return np.array(np.iinfo(dtype).max, dtype)


def worst(dtype: np.dtype, greatest: bool) -> np.ndarray:
    return np.array(limits(dtype)[0 if greatest else 1], widened(dtype))


def at_least(a: jax.Array, b: jax.Array, greatest: bool) -> jax.Array:
    """Whether `a` is at least as good as `b`."""
    holds = lax.ge(a, b) if greatest else lax.le(a, b)
    return holds | lax.ne(a, a) if is_float(a.dtype) else holds


def best_values(sources: Sources, greatest: bool, target: Target) -> jax.Array:
    monoid, dtype = lax.max if greatest else lax.min, sources[0][1].values.dtype

    def reduce(visit: Visit, cells: Cells) -> jax.Array:
        kernel, absent = visit.kernel, worst(dtype, greatest)
        values = widen(cells.values)
        values = values if cells.present is None else select(cells.present, values, absent)
        best = kernel.reduce(values, monoid, absent)
        if kernel.reduction in target.drops_nan and is_float(dtype):
            # A sum of squares is NaN just when a term is, and is quicker than a maximum of our own.
            squares = kernel.reduce(values * values, lax.add, np.zeros((), values.dtype))
            best = select(lax.eq(squares, squares), best, np.nan)
        return best

    return functools.reduce(monoid, (reduce(*source) for source in sources)).astype(dtype)


def first_best(
    step: Pass, sources: Sources, greatest: bool, by_index: bool, target: Target
) -> tuple[Cells, jax.Array]:
    """The winners and their tap numbers. Ties go to the lowest index, or else the lowest tap."""
    together = target.one_reading and sources[0][0].kernel.reduction != "scatter"
    find = _in_one_reading if together else partial(_in_two_readings, target)
    values, taps, indices = find(step, sources, greatest, by_index)
    some_empty = step.may_be_empty or any(cells.present is not None for _, cells in sources)
    return Cells(values, taps != no_winner(taps.dtype) if some_empty else None, indices), taps


def _numbered(step: Pass, visit: Visit, tap: Tap) -> Tap:
    """A kernel's tap number, counted through the whole pass."""
    tap = tap.astype(step.tap_dtype)
    return tap + np.array(visit.first_tap, step.tap_dtype) if visit.first_tap else tap


def _in_one_reading(step: Pass, sources: Sources, greatest: bool, by_index: bool) -> PyTree:
    """Takes the best of (value, tap, index) triples."""
    values, _, indices = sources[0][1]
    no_index = None if indices is None else no_winner(indices.dtype)
    absent = (worst(values.dtype, greatest), no_winner(step.tap_dtype), no_index)

    def triple(visit: Visit, tap: Tap, cell: Cells, _: None) -> PyTree:
        found = (widen(cell.values), _numbered(step, visit, tap), cell.indices)
        found = jax.tree.map(lambda x: jnp.broadcast_to(x, cell.values.shape), found)
        if cell.present is None:
            return found
        return jax.tree.map(partial(select, cell.present), found, absent)

    def better(a: _Triple, b: _Triple) -> PyTree:
        first = a[1] < b[1] if not by_index or a[2] is None or b[2] is None else a[2] < b[2]
        a_holds, b_holds = at_least(a[0], b[0], greatest), at_least(b[0], a[0], greatest)
        return jax.tree.map(partial(lax.select, a_holds & (~b_holds | first)), a, b)

    folds = (v.kernel.fold(partial(triple, v), better, absent, cells) for v, cells in sources)
    best, taps, indices = functools.reduce(better, folds)
    return best.astype(values.dtype), taps, indices


def _in_two_readings(
    target: Target, step: Pass, sources: Sources, greatest: bool, by_index: bool
) -> PyTree:
    """Finds the best values, and then the first cell that holds each.

    XLA:CPU gives a loop one result, so one reading would repeat its comparisons for each of three.
    """
    best = fence(target, best_values(sources, greatest, target))

    if isinstance(sources[0][0].kernel, Table):  # XLA would write out a gather that both share
        sources = [(visit, fence(target, cells)) for visit, cells in sources]

    def holds(cell: Cells, best: jax.Array) -> jax.Array:
        return at_least(widen(cell.values), widen(best), greatest)

    indices = sources[0][1].indices
    if indices is not None:
        indices = _least(sources, holds, best, lambda visit, tap, cell: cell.indices, indices.dtype)
    if by_index and indices is not None:
        return best, first_tap(step, sources, lambda cell, at: cell.indices == at, indices), indices
    return best, first_tap(step, sources, holds, best), indices


def first_tap(
    step: Pass, sources: Sources, holds: Callable[[Cells, PyTree], jax.Array], sought: jax.Array
) -> jax.Array:
    """The first present tap of each window for which `holds(its cell, the window's sought)`."""

    def number(visit: Visit, tap: Tap, cell: Cells) -> Tap:
        return _numbered(step, visit, tap)

    return _least(sources, holds, sought, number, step.tap_dtype)


def _least(
    sources: Sources,
    holds: Callable[..., PyTree],
    sought: jax.Array,
    label: Callable[..., PyTree],
    dtype: np.dtype,
) -> jax.Array:
    def claim(visit: Visit, tap: Tap, cell: Cells, sought: jax.Array) -> jax.Array:
        wins = holds(cell, sought) if cell.present is None else holds(cell, sought) & cell.present
        return select(wins, label(visit, tap, cell), no_winner(dtype))

    none = no_winner(dtype)
    folds = (v.kernel.fold(partial(claim, v), lax.min, none, cells, sought) for v, cells in sources)
    return functools.reduce(lax.min, folds)


def route(plan: Plan, target: Target, taps: list[jax.Array], cotangent: jax.Array) -> jax.Array:
    """Sends each window's cotangent to the cell that the tap numbers of each pass lead to."""

    def spread(visit: Visit, cotangent: jax.Array) -> jax.Array:
        step = plan[visit.result - 1]

        def share(tap: Tap, _: None, windows: tuple[jax.Array, jax.Array]) -> jax.Array:
            return select(windows[1] == _numbered(step, visit, tap), windows[0], 0)

        return visit.kernel.spread(share, (widen(cotangent), taps[visit.result - 1]))

    taps = fence(target, taps)
    fenced = passes.fence_cotangent(plan, target, cotangent)
    return passes.backward(plan, target, fenced, spread, cotangent.dtype)
