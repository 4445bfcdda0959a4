"""Finds one tap in each window, and sends the window's cotangent back to that tap's cell."""

import functools
from collections.abc import Callable
from functools import partial

import jax
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import select
from jaxpool._dtypes import widen, widened
from jaxpool._kernels.base import Tap
from jaxpool._passes import walk
from jaxpool._planning.plan import INPUT, Pass, Plan, Visit
from jaxpool._planning.target import Target
from jaxpool._types import PyTree

Matches = Callable[[PyTree, jax.Array], jax.Array]  # (a cell, what its window seeks) -> bool


def no_winner(dtype: np.dtype) -> np.ndarray:
    """The tap number or index of a window without a winner. It comes after every real one."""
    return np.array(np.iinfo(dtype).max, dtype)


def numbered(step: Pass, visit: Visit, tap: Tap) -> Tap:
    """A kernel's tap number, counted through the whole pass."""
    tap = tap.astype(step.tap_dtype)
    return tap + np.array(visit.first_tap, step.tap_dtype) if visit.first_tap else tap


def least_label(
    sources: list[tuple[Visit, PyTree]],
    matches: Matches,
    sought: jax.Array,
    label: Callable[[Visit, Tap, PyTree], Tap],
    dtype: np.dtype,
) -> jax.Array:
    """The least `label(visit, tap, cell)` among the cells of each window that match."""
    none = no_winner(dtype)

    def claim(visit: Visit, tap: Tap, cell: PyTree, sought: jax.Array) -> jax.Array:
        return select(matches(cell, sought), label(visit, tap, cell), none)

    folds = (v.kernel.fold(partial(claim, v), lax.min, none, cells, sought) for v, cells in sources)
    return functools.reduce(lax.min, folds)


def first_tap(
    step: Pass, sources: list[tuple[Visit, PyTree]], matches: Matches, sought: jax.Array
) -> jax.Array:
    """The number of each window's first tap whose cell matches."""
    return least_label(
        sources, matches, sought, lambda visit, tap, _: numbered(step, visit, tap), step.tap_dtype
    )


def route(plan: Plan, target: Target, taps: list[jax.Array], cotangent: jax.Array) -> jax.Array:
    """Sends each window's cotangent to the cell that the tap numbers of each pass lead to.

    It selects and never multiplies, so NaN reaches no other cell.
    """

    def spread(visit: Visit, cotangent: jax.Array) -> jax.Array:
        step = plan.passes[visit.result - 1]

        def if_chosen(tap: Tap, _: None, per_window: tuple[jax.Array, jax.Array]) -> jax.Array:
            return select(per_window[1] == numbered(step, visit, tap), per_window[0], 0)

        return visit.kernel.spread(if_chosen, (widen(cotangent), taps[visit.result - 1]))

    taps = target.fence(taps)
    fenced = target.fence_at("cotangent", plan, cotangent)
    return walk.backward(plan, target, fenced, spread, cotangent.dtype)[INPUT]


def take(plan: Plan, target: Target, taps: list[jax.Array], x: jax.Array) -> jax.Array:
    """The cell that each window's tap numbers lead to, or 0: the transpose of `route`."""
    zero, taps = np.zeros((), widened(x.dtype)), target.fence(taps)

    def run(number: int, step: Pass, sources: list[tuple[Visit, jax.Array]]) -> jax.Array:
        def if_chosen(visit: Visit, tap: Tap, cell: jax.Array, chosen: jax.Array) -> jax.Array:
            return select(chosen == numbered(step, visit, tap), widen(cell), 0)

        chosen = taps[number - 1]
        each = (v.kernel.fold(partial(if_chosen, v), lax.add, zero, x, chosen) for v, x in sources)
        return functools.reduce(lax.add, each)

    return target.fence_at("result", plan, walk.forward(plan, target, x, run)[-1].astype(x.dtype))
