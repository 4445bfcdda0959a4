"""Sums over windows, and their transposes.

Every sum is a tree of short sums over the window's own cells. No running total is ever subtracted,
so accuracy doesn't fall with the array's length, and NaN stays in its own windows.
"""

import functools
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.division import divide, per_part
from jaxpool._dtypes import widened
from jaxpool._geometry import Shape
from jaxpool._kernels.base import Tap
from jaxpool._passes import walk
from jaxpool._planning.plan import INPUT, SUM, Pass, Plan, Visit
from jaxpool._planning.target import Target
from jaxpool._staging.staged import checked_for_nan, staged, staged_linear
from jaxpool._types import Count, PyTree
from jaxpool._windows.base import Windows
from jaxpool._windows.problem import Problem

_Constants: TypeAlias = tuple[Windows, jax.Array | None]  # and each window's divisor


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
    """Which cells lie in a window that is `live`. That has the windows' own lengths, at least."""
    shape = windows.input_shape(live.shape)

    def cells(target: Target, windows: Windows, live: jax.Array) -> jax.Array:
        return reached_from(live, windows.plan(shape, SUM, target), target)[INPUT]

    return staged("read_by", cells, target, jax.ShapeDtypeStruct(shape, bool), windows, live)


def reached_from(live: jax.Array, plan: Plan, target: Target) -> dict[int, jax.Array]:
    """For each array of a plan, which of its elements a `live` window is made from."""

    def spread(visit: Visit, readers: jax.Array) -> jax.Array:
        return visit.kernel.spread(lambda tap, _, readers: readers, readers.clip(max=1))

    counts = walk.backward(plan, target, live.astype(np.int32), spread, np.dtype(np.int32))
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

        def add_up(number: int, step: Pass, sources: list[tuple[Visit, jax.Array]]) -> jax.Array:
            each = (v.kernel.reduce(x.astype(zero.dtype), lax.add, zero) for v, x in sources)
            return functools.reduce(lax.add, each)

        def solve(problem: Problem) -> jax.Array:
            plan, divisors = problem.plan(target), problem.per_window
            y = walk.forward(plan, target, problem.cells, add_up)[-1]
            y = quotient(y, self.divisor if divisors is None else divisors, target)
            return target.fence_at("result", plan, y.astype(self.dtype))

        if target.portable:  # so that JAX's own transpose adds up in float32 too
            x = x.astype(zero.dtype)
        algebra = SUM.on(x.dtype)
        problem = Problem(windows=windows, algebra=algebra, cells=x, neutral=0, per_window=divisors)
        return target.rewrite(problem, solve)

    def backward(self, target: Target, constants: _Constants, cotangent: jax.Array) -> jax.Array:
        windows, divisors = constants
        plan = windows.plan(self.shape, SUM.on(self.source_dtype), target)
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

            return visit.kernel.spread(term, arrays)

        if (readers := target.transposed_windows(windows, plan)) is not None:
            back = _Sum(cotangent.shape, wide, self.source_dtype, 1)
            return back.forward(target, (readers, None), scaled(cotangent.astype(wide), reciprocal))
        arrays = target.fence_at("cotangent", plan, cotangent).astype(wide), reciprocal
        # Each tap scales, since a GPU would write out a product that many taps share. Segments
        # scale first, or they would gather both the cotangent and the reciprocal.
        first = scaled(*arrays) if plan.passes[-1].reads[0].kernel.broadcasts_windows else arrays
        return walk.backward(plan, target, first, spread, self.source_dtype)[INPUT]
