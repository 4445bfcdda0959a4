"""Sums over windows, their transposes, and their weights.

Every sum is a tree of short sums over the window's own cells. No running total is ever subtracted,
so accuracy doesn't fall with the array's length, and NaN stays in its own windows.

The products and the quotients of weighted means have derivative rules of their own. Plain autodiff
would multiply a cell's NaN by the zero cotangent of a window that passes no gradient, and it would
square the total weight, which may overflow.
"""

import functools
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxpool._engine import passes
from jaxpool._engine.contracts import Problem, Target, Windows
from jaxpool._engine.plan import INPUT, SUM, Pass, Plan, Spread, Tap, Visit
from jaxpool._engine.rounding import divide, per_part
from jaxpool._engine.staging import checked_for_nan, staged, staged_linear, varying_together
from jaxpool._engine.types import Count, PyTree, Shape, widened

_Constants: TypeAlias = tuple[Windows, jax.Array | None]  # the windows, and their divisors


def window_sum(
    x: jax.Array, windows: Windows, target: Target, dtype: np.dtype, divisor: Count = 1
) -> jax.Array:
    """Each window's sum over a divisor that has no derivative, rounded once to `dtype`."""
    fixed, varied = (divisor, None) if isinstance(divisor, int) else (1, divisor)
    total, name = _Sum(x.shape, x.dtype, dtype, fixed), f"sum({windows})"
    y = jax.ShapeDtypeStruct(windows.output_shape(x.shape), dtype)
    y = staged_linear(name, total.forward, total.backward, target, y, (windows, varied), x)
    return checked_for_nan(y, target)


def window_spread(values: jax.Array, windows: Windows, target: Target, shape: Shape) -> jax.Array:
    """The transpose of `window_sum`, for cells of this shape."""
    total = _Sum(shape, values.dtype, values.dtype, 1)
    cells = jax.ShapeDtypeStruct(shape, values.dtype)
    pair = total.backward, total.forward
    return staged_linear(f"spread({windows})", *pair, target, cells, (windows, None), values)


def read_by(live: jax.Array, windows: Windows, target: Target) -> jax.Array:
    """Which cells lie in a `live` window. `live` has the output's lengths on the pooled axes."""
    shape = windows.input_shape(live.shape)

    def cells(target: Target, windows: Windows, live: jax.Array) -> jax.Array:
        return reached_from(live, windows.plan(shape, SUM, target), target)[INPUT]

    return staged("read_by", cells, target, jax.ShapeDtypeStruct(shape, bool), windows, live)


def reached_from(live: jax.Array, plan: Plan, target: Target) -> dict[int, jax.Array]:
    """For each array of a plan, which of its elements a `live` window is made from."""

    def spread(visit: Visit, readers: jax.Array) -> jax.Array:
        return visit.kernel.spread(Spread(lambda tap, _, readers: readers, readers.clip(max=1)))

    counts = passes.backward(plan, target, live.astype(np.int32), spread, np.dtype(np.int32))
    return {array: count > 0 for array, count in counts.items()}


def quotient(x: jax.Array, divisor: Count, target: Target) -> jax.Array:
    """`x / divisor`, correctly rounded, within a staged operation."""
    return divide(x, divisor, linear=target.portable, correct=target.divides_roughly)


@dataclass(frozen=True)
class _Sum:
    """The sum of an array of this shape. `divisor` holds unless each window has its own."""

    shape: Shape
    source_dtype: np.dtype
    dtype: np.dtype
    divisor: int

    def forward(self, target: Target, constants: _Constants, x: jax.Array) -> jax.Array:
        windows, divisors = constants
        zero = np.zeros((), widened(self.dtype))

        def widened_cells(x: jax.Array) -> jax.Array:
            return x.astype(zero.dtype)

        def add_up(number: int, step: Pass, sources: list[tuple[Visit, jax.Array]]) -> jax.Array:
            each = (v.kernel.reduce_terms(widened_cells, x, lax.add, zero) for v, x in sources)
            return functools.reduce(lax.add, each)

        def solve(problem: Problem) -> jax.Array:
            plan, divisors = problem.plan(target), problem.per_window
            y = passes.forward(plan, target, problem.cells, add_up)[-1]
            y = quotient(y, self.divisor if divisors is None else divisors, target)
            return target.fence_at("result", plan, y.astype(self.dtype))

        if target.portable:  # so that JAX's own transpose adds up in float32 too
            x = x.astype(zero.dtype)
        algebra = SUM.on(x.dtype)
        problem = Problem(windows=windows, algebra=algebra, cells=x, neutral=0, per_window=divisors)
        return target.rewrite(problem, solve)

    def backward(self, target: Target, constants: _Constants, cotangent: jax.Array) -> jax.Array:
        problem = Problem(
            windows=constants[0],
            algebra=SUM.on(self.source_dtype),
            cells=jax.ShapeDtypeStruct(self.shape, self.source_dtype),
            per_window=constants[1],
            derivative_in=frozenset({"x"}),
            cotangent=cotangent,
        )
        return target.rewrite(problem, partial(self._gradient, target, cotangent))

    def _gradient(self, target: Target, cotangent: jax.Array, problem: Problem) -> jax.Array:
        windows, divisors, plan = problem.windows, problem.per_window, problem.plan(target)
        wide = widened(self.dtype)
        reciprocal = None
        if divisors is not None or self.divisor != 1:
            divisor = self.divisor if divisors is None else divisors
            reciprocal = jnp.asarray(1 / divisor, jnp.finfo(wide).dtype)
            plane = windows.output_shape(reciprocal.shape or (1,) * len(self.shape))
            reciprocal = jnp.broadcast_to(reciprocal, plane)

        def scaled(x: jax.Array, factor: jax.Array | None = None) -> jax.Array:
            return x if factor is None else per_part(partial(jnp.multiply, factor), x)

        def spread(visit: Visit, arrays: PyTree) -> jax.Array:
            def term(tap: Tap, _: None, arrays: PyTree) -> jax.Array:
                return scaled(*jax.tree.leaves(arrays))

            return visit.kernel.spread(Spread(term, arrays))

        if (readers := target.transposed_windows(windows, plan)) is not None:
            back = _Sum(cotangent.shape, wide, self.source_dtype, 1)
            return back.forward(target, (readers, None), scaled(cotangent.astype(wide), reciprocal))
        arrays = target.fence_at("cotangent", plan, cotangent).astype(wide), reciprocal
        # Each tap multiplies by the reciprocal, since a GPU would write out a product that many
        # taps share. A scatter or a gather by id takes the product as it is.
        first = scaled(*arrays) if plan.passes[-1].reads[0].kernel.spreads_by_id else arrays
        return passes.backward(plan, target, first, spread, self.source_dtype)[INPUT]


def _scaled(factor: jax.Array, x: jax.Array) -> jax.Array:
    return per_part(partial(jnp.multiply, factor), x)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def weighted(
    target: Target, windows: Windows, live: jax.Array, x: jax.Array, weights: jax.Array
) -> jax.Array:
    """`weights * x`. A cell that lies in no `live` window gets no derivative."""
    return _scaled(weights, x)


@partial(weighted.defjvp, symbolic_zeros=True)
def _weighted_jvp(target: Target, primals: PyTree, tangents: PyTree) -> PyTree:
    (windows, live, x, weights), (*_, moved_x, moved_weights) = primals, tangents
    y, terms = weighted(target, *primals), []
    shape = windows.output_shape(windows.cell_shape(live.shape))
    read = read_by(jnp.broadcast_to(live, shape), windows, target)
    if not isinstance(moved_x, SymbolicZero):
        terms.append(_scaled(jnp.where(read, weights, 0), moved_x))
    if not isinstance(moved_weights, SymbolicZero):
        terms.append(_scaled(moved_weights, jnp.where(read, x, 0)))
    return y, functools.reduce(lax.add, terms) if terms else jnp.zeros_like(y)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def over_total(target: Target, live: jax.Array, sums: jax.Array, total: jax.Array) -> jax.Array:
    """`sums / total` in the `live` windows."""

    def divided(target: Target, total: jax.Array, sums: jax.Array) -> jax.Array:
        return quotient(sums, total, target)

    operands = varying_together((jnp.where(live, total, 1), sums))
    return staged_linear("divide", divided, divided, target, sums, *operands, smooth=True)


@partial(over_total.defjvp, symbolic_zeros=True)
def _over_total_jvp(target: Target, primals: PyTree, tangents: PyTree) -> PyTree:
    (live, _, total), (_, moved_sums, moved_total) = primals, tangents
    y = over_total(target, *primals)
    terms = [] if isinstance(moved_sums, SymbolicZero) else [moved_sums]
    if not isinstance(moved_total, SymbolicZero):
        terms.append(_scaled(moved_total, -jnp.where(live, y, 0)))
    if not terms:
        return y, jnp.zeros_like(y)
    return y, per_part(lambda x: x / jnp.where(live, total, 1), functools.reduce(lax.add, terms))
