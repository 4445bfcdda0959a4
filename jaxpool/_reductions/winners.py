"""One pass of the first-max rule: the best values, and the taps that hold them.

Masks here have x's lengths on the pooled axes, and broadcast on the others.
"""

import functools
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import select
from jaxpool._dtypes import is_float, limits, widen, widened
from jaxpool._kernels.base import Tap
from jaxpool._passes.routing import first_tap, least_label, no_winner, numbered
from jaxpool._planning.plan import Pass, Visit
from jaxpool._planning.target import Target
from jaxpool._types import PyTree


class Candidates(NamedTuple):
    values: jax.Array
    present: jax.Array | None = None  # None if all are
    indices: jax.Array | None = None  # None if not asked for


_Triple: TypeAlias = tuple[jax.Array, jax.Array, jax.Array | None]  # value, tap, index
Sources: TypeAlias = list[tuple[Visit, Candidates]]


def worst(dtype: np.dtype, greatest: bool) -> np.ndarray:
    return np.array(limits(dtype)[0 if greatest else 1], widened(dtype))


def at_least(a: jax.Array, b: jax.Array, greatest: bool) -> jax.Array:
    """Whether `a` is at least as good as `b`."""
    holds = lax.ge(a, b) if greatest else lax.le(a, b)
    return holds | lax.ne(a, a) if is_float(a.dtype) else holds


def best_values(sources: Sources, greatest: bool, target: Target) -> jax.Array:
    monoid, dtype = lax.max if greatest else lax.min, sources[0][1].values.dtype

    def reduce(visit: Visit, cells: Candidates) -> jax.Array:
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


def takes_one_reduction(step: Pass, target: Target) -> bool:
    """Whether `first_best` reads each cell once. If not, the cells must be pinned."""
    return target.variadic_argmax and not step.reads[0].kernel.standard_monoids_only


def first_best(
    step: Pass, sources: Sources, greatest: bool, by_index: bool, target: Target
) -> tuple[Candidates, jax.Array]:
    """The winners and their tap numbers. Ties go to the lowest index, or else the lowest tap."""
    together = takes_one_reduction(step, target)
    find = _by_one_reduction if together else partial(_by_two_reductions, target)
    values, taps, indices = find(step, sources, greatest, by_index)
    some_empty = step.may_be_empty or any(cells.present is not None for _, cells in sources)
    return Candidates(values, taps != no_winner(taps.dtype) if some_empty else None, indices), taps


def _by_one_reduction(step: Pass, sources: Sources, greatest: bool, by_index: bool) -> PyTree:
    """Takes the best of (value, tap, index) triples."""
    values, _, indices = sources[0][1]
    no_index = None if indices is None else no_winner(indices.dtype)
    absent = (worst(values.dtype, greatest), no_winner(step.tap_dtype), no_index)

    def triple(visit: Visit, tap: Tap, cell: Candidates, _: None) -> PyTree:
        found = (widen(cell.values), numbered(step, visit, tap), cell.indices)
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


def _by_two_reductions(
    target: Target, step: Pass, sources: Sources, greatest: bool, by_index: bool
) -> PyTree:
    """Finds the best values, and then the first cell that holds each.

    XLA:CPU gives a loop one result, so one reduction would repeat its comparisons three times.
    """
    best = target.fence(best_values(sources, greatest, target))
    if sources[0][0].kernel.gathers:  # XLA would write out a gather that both reductions share
        sources = [(visit, target.fence(cells)) for visit, cells in sources]

    def if_present(matches: jax.Array, cell: Candidates) -> jax.Array:
        return matches if cell.present is None else matches & cell.present

    def holds(cell: Candidates, best: jax.Array) -> jax.Array:
        return if_present(at_least(widen(cell.values), widen(best), greatest), cell)

    def has_index(cell: Candidates, index: jax.Array) -> jax.Array:
        return if_present(cell.indices == index, cell)

    if (indices := sources[0][1].indices) is not None:
        indices = least_label(
            sources, holds, best, lambda _, tap, cell: cell.indices, indices.dtype
        )
        if by_index:
            return best, first_tap(step, sources, has_index, indices), indices
    return best, first_tap(step, sources, holds, best), indices
