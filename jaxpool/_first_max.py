"""The first-max rule, which every maximum, minimum and index goes through.

A window's winner is its first best cell in scan order. NaN beats every number, and absent cells
never win. The backward pass needs only each winner's tap number, in each pass of the plan.

Masks here have x's lengths on the pooled axes, and broadcast on the others.
"""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool import _platform
from jaxpool._arguments import index_dtype
from jaxpool._autodiff import attach, differentiable
from jaxpool._dtypes import limits, widen, widened
from jaxpool._geometry import Geometry
from jaxpool._kernels.base import Kernel, flat_positions
from jaxpool._plan import Plan, plan


class _Cells(NamedTuple):
    values: jax.Array
    present: jax.Array | None  # None if all are
    indices: jax.Array | None  # None if not asked for


def extreme(x: jax.Array, mask: jax.Array | None, geometry: Geometry, greatest: bool) -> jax.Array:
    """Each window's greatest or least value. With no cell, it is the dtype's other limit."""
    passes = plan(geometry, x.shape, sums=False, ordered=True)

    def value(x: jax.Array, mask: jax.Array | None) -> jax.Array:
        for step in plan(geometry, x.shape, sums=False, ordered=False):
            best = (partial(form, step.kernel, greatest) for form in (_best_on_cpu, _best))
            x, mask = _platform.run_pass(*best, x, mask), None
        return x

    def forward(x: jax.Array, mask: jax.Array | None) -> tuple[jax.Array, list[jax.Array]]:
        winners, taps = _search(passes, greatest, _Cells(x, mask, None))
        return winners.values, taps

    return differentiable(value, forward, partial(_route, passes))(x, mask)


def greatest_with_indices(
    x: jax.Array, mask: jax.Array | None, geometry: Geometry
) -> tuple[jax.Array, jax.Array]:
    """Each window's greatest value, and its flat index over the pooled axes, or -1."""
    passes = plan(geometry, x.shape, sums=False, ordered=True)
    dtype = index_dtype([along.length for along in geometry.windows])
    cells = _Cells(lax.stop_gradient(x), mask, flat_positions(x.shape, geometry.axes, dtype))
    (values, _, indices), taps = _search(passes, True, cells)
    assert indices is not None
    values = attach(partial(_route, passes), x, values, taps)
    return values, jnp.where(indices == _nobody(dtype), -1, indices)


def _nobody(dtype: np.dtype) -> np.ndarray:
    """The tap number or index of a window without a winner. It comes after every real one."""
    return np.array(np.iinfo(dtype).max, dtype)


def _worst(dtype: np.dtype, greatest: bool) -> np.ndarray:
    return np.array(limits(dtype)[0 if greatest else 1], widened(dtype))


def _contenders(x: jax.Array, present: jax.Array | None, greatest: bool) -> jax.Array:
    return widen(x) if present is None else jnp.where(present, widen(x), _worst(x.dtype, greatest))


def _best(kernel: Kernel, greatest: bool, x: jax.Array, present: jax.Array | None) -> jax.Array:
    """The best values. Spelled as a selection, they keep NaN whatever a backend's max does."""

    def better(a: jax.Array, b: jax.Array) -> jax.Array:
        return lax.select(_holds(a, b, greatest), a, b)

    values = _contenders(x, present, greatest)
    return kernel.reduce(values, better, _worst(x.dtype, greatest)).astype(x.dtype)


def _best_on_cpu(
    kernel: Kernel, greatest: bool, x: jax.Array, present: jax.Array | None
) -> jax.Array:
    combine, worst = lax.max if greatest else lax.min, _worst(x.dtype, greatest)
    values = _contenders(x, present, greatest)
    best = kernel.reduce_on_cpu(values, combine, worst)
    if not kernel.unrolled and jnp.issubdtype(x.dtype, jnp.floating):
        # On jax 0.10, XLA:CPU hands large reductions to a library whose max and min drop NaN. A sum
        # of squares is NaN just when a term is, and is far quicker than a reduction of our own.
        # This can go when the oldest supported jax keeps NaN, as 0.12 does.
        squares = kernel.reduce_on_cpu(values * values, lax.add, np.zeros((), values.dtype))
        best = jnp.where(jnp.isnan(squares), squares, best)
    return best.astype(x.dtype)


def _search(passes: Plan, greatest: bool, cells: _Cells) -> tuple[_Cells, list[jax.Array]]:
    """The winners, and their tap numbers in each pass."""
    all_taps = []
    for step in passes:
        forms = (partial(form, step.kernel, greatest) for form in (_winners_on_cpu, _winners))
        values, taps, indices = _platform.run_pass(*forms, cells)
        some_empty = cells.present is not None or step.kernel.hollow
        cells = _Cells(values, taps != _nobody(taps.dtype) if some_empty else None, indices)
        all_taps.append(taps)
    return cells, all_taps


def _winners(kernel: Kernel, greatest: bool, cells: _Cells) -> tuple[jax.Array, jax.Array, Any]:
    """Finds the winners in one reading, as the best of (value, tap, index) triples.

    It never compares a value with a second reading of itself: an accelerator may compute the input
    afresh for each reader, and round it differently.
    """
    dtype = cells.values.dtype
    no_index = None if cells.indices is None else _nobody(cells.indices.dtype)
    absent = (_worst(dtype, greatest), _nobody(kernel.tap_dtype), no_index)

    def entrant(tap: Any, cell: _Cells, _: None) -> Any:
        present = True if cell.present is None else cell.present
        present = jnp.broadcast_to(present, cell.values.shape)
        triple = (widen(cell.values), tap, cell.indices)
        return jax.tree.map(partial(jnp.where, present), triple, absent)

    def better(a: Any, b: Any) -> Any:
        a_holds, b_holds = _holds(a[0], b[0], greatest), _holds(b[0], a[0], greatest)
        return jax.tree.map(partial(lax.select, a_holds & (~b_holds | (a[1] < b[1]))), a, b)

    values, taps, indices = kernel.fold(entrant, better, absent, cells)
    return values.astype(dtype), taps, indices


def _holds(a: jax.Array, b: jax.Array, greatest: bool) -> jax.Array:
    """Whether `a` is at least as good as `b`."""
    return (a >= b if greatest else a <= b) | (a != a)


def _winners_on_cpu(
    kernel: Kernel, greatest: bool, cells: _Cells
) -> tuple[jax.Array, jax.Array, Any]:
    """Finds the best values, and then the first cell that holds each.

    XLA:CPU gives a loop one result, so `_winners` would repeat all its comparisons for each of its
    three. Indices rise in scan order, as tap numbers do, so the first of either is the least.
    """
    best = _platform.fenced(partial(_best_on_cpu, kernel, greatest))(cells.values, cells.present)

    def first(label: Any, dtype: np.dtype) -> jax.Array:
        def claim(tap: Any, cell: _Cells, best: jax.Array) -> jax.Array:
            wins = _holds(widen(cell.values), widen(best), greatest)
            wins = wins if cell.present is None else wins & cell.present
            return jnp.where(wins, label(tap, cell), _nobody(dtype))

        return kernel.fold(claim, lax.min, _nobody(dtype), cells, best)

    taps = first(lambda tap, cell: tap, kernel.tap_dtype)
    if cells.indices is None:
        return best, taps, None
    return best, taps, first(lambda tap, cell: cell.indices, cells.indices.dtype)


def _route(passes: Plan, all_taps: list[jax.Array], cotangent: jax.Array) -> jax.Array:
    """Sends each window's cotangent to its winner, by selection, so that NaN goes nowhere else."""
    dtype = cotangent.dtype

    def back(kernel: Kernel, last: bool, cotangent: jax.Array, taps: jax.Array) -> jax.Array:
        def share(tap: Any, windows: tuple[jax.Array, jax.Array]) -> jax.Array:
            return jnp.where(windows[1] == tap, windows[0], 0)

        total = kernel.spread(share, (widen(cotangent), taps))
        return total.astype(dtype) if last else total

    for step, taps in zip(reversed(passes), reversed(all_taps), strict=True):
        run = partial(back, step.kernel, step is passes[0])
        cotangent = _platform.run_linear_pass(run, cotangent, taps)
    return cotangent
