"""Sums over windows, and their transposes.

Every sum is a tree of short sums over the window's own cells. No running total is ever subtracted,
so accuracy doesn't fall with the array's length, and NaN stays in its own windows.
"""

import dataclasses
import functools
import math
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.export import is_symbolic_dim

from jaxpool._dtypes import widened
from jaxpool._engine import passes
from jaxpool._engine.division import divide, per_part
from jaxpool._engine.images import rearranged
from jaxpool._engine.passes import Visit
from jaxpool._engine.staging import staged_linear
from jaxpool._geometry import Geometry, Shape, Sweep
from jaxpool._kernels.base import Kernel, Tap
from jaxpool._planning.passes import SUM, Pass
from jaxpool._planning.plan import plan
from jaxpool._planning.targets import Target
from jaxpool._types import Count, PyTree

_Constants: TypeAlias = tuple[Geometry, jax.Array | None]  # and each window's divisor


def window_sum(
    x: jax.Array,
    geometry: Geometry,
    target: Target | None,
    dtype: np.dtype,
    divisor: Count = 1,
) -> jax.Array:
    """Each window's sum over a divisor that has no derivative, rounded once to `dtype`."""
    fixed, varied = (divisor, None) if isinstance(divisor, int) else (1, divisor)
    total = _Sum(x.shape, x.dtype, dtype, fixed)
    y = jax.ShapeDtypeStruct(geometry.output_shape(x.shape), dtype)
    return staged_linear("sum", total.forward, total.backward, target, y, (geometry, varied), x)


@dataclasses.dataclass(frozen=True)
class _Sum:
    """The sum of an array of this shape. `divisor` holds unless each window has its own."""

    shape: Shape
    source_dtype: np.dtype
    dtype: np.dtype
    divisor: int

    def forward(self, target: Target, constants: _Constants, x: jax.Array) -> jax.Array:
        geometry, divisors = constants
        if target.portable:  # so that JAX's own transpose adds up in float32 too
            x = x.astype(widened(self.dtype))
        return rearranged(partial(self._add_up, target), target, geometry, x, 0, divisors)

    def backward(self, target: Target, constants: _Constants, cotangent: jax.Array) -> jax.Array:
        geometry, divisors = constants
        steps, wide = (
            plan(geometry, self.shape, SUM.on(self.source_dtype), target),
            widened(self.dtype),
        )
        reciprocal = None
        if divisors is not None or self.divisor != 1:
            reciprocal = jnp.asarray(
                1 / (self.divisor if divisors is None else divisors), jnp.finfo(wide).dtype
            )
            plane = geometry.output_shape(reciprocal.shape or (1,) * len(self.shape))
            reciprocal = jnp.broadcast_to(reciprocal, plane)

        def scaled(x: jax.Array, factor: jax.Array | None = None) -> jax.Array:
            return x if factor is None else per_part(partial(jnp.multiply, factor), x)

        def spread(visit: Visit, arrays: PyTree) -> jax.Array:
            def share(tap: Tap, _: None, arrays: PyTree) -> jax.Array:
                return _weighed(geometry, visit.kernel, tap, scaled(*jax.tree.leaves(arrays)))

            return visit.kernel.spread(share, arrays)

        long = len(steps) > len(geometry.windows) or passes.copies_first(steps)
        if target.fences and long and (mirrored := _mirrored(geometry)):
            back = _Sum(cotangent.shape, wide, self.source_dtype, 1)
            return back.forward(
                target, (mirrored, None), scaled(cotangent.astype(wide), reciprocal)
            )
        arrays = passes.fence_cotangent(steps, target, cotangent).astype(wide), reciprocal
        # An accelerator would write out a product that many taps share, so each makes its own.
        first = scaled(*arrays) if target.fences else arrays
        return passes.backward(steps, target, first, spread, self.source_dtype)

    def _add_up(
        self, target: Target, geometry: Geometry, x: jax.Array, divisors: jax.Array | None
    ) -> jax.Array:
        zero = np.zeros((), widened(self.dtype))

        def total(kernel: Kernel, x: jax.Array) -> jax.Array:
            if geometry.binomial:
                return kernel.fold(
                    lambda tap, x, _: _weighed(geometry, kernel, tap, x), lax.add, zero, x
                )
            return kernel.reduce(x, lax.add, zero)

        def run(step: Pass, sources: list[tuple[Visit, jax.Array]]) -> jax.Array:
            return functools.reduce(
                lax.add, (total(v.kernel, x.astype(zero.dtype)) for v, x in sources)
            )

        steps = plan(geometry, x.shape, SUM.on(x.dtype), target)
        y = passes.forward(steps, target, passes.fence_input(steps, target, x), run)[-1]
        y = divide(y, self.divisor if divisors is None else divisors, target)
        return passes.fence_result(steps, target, y.astype(self.dtype))


def _weighed(geometry: Geometry, kernel: Kernel, tap: Tap, x: jax.Array) -> jax.Array:
    return per_part(lambda x: x * _binomial(kernel, tap, x.dtype), x) if geometry.binomial else x


def _mirrored(geometry: Geometry) -> Geometry | None:
    """At stride 1, the sum's transpose is a sum too, and these are its windows.

    That pays for long windows and padded copies, whose plan's own transpose pads for every tap.
    """
    sweeps = geometry.trimmed().sweeps
    if (
        not geometry.sliding
        or geometry.footprint
        or any(s.stride > 1 or s.symbolic for s in sweeps)
    ):
        return None
    mirror = (
        Sweep(s.axis, s.count, s.length, s.window, 1, s.dilation, 1 - s.extent - s.start)
        for s in sweeps
    )
    return dataclasses.replace(geometry, windows=tuple(mirror))


def _binomial(kernel: Kernel, tap: Tap, dtype: np.dtype) -> Tap:
    """A tap's binomial weight. A window's add up to 1."""
    sizes = [along.window for along in kernel.windows if isinstance(along, Sweep)]
    if is_symbolic_dim(sizes[0]):
        n, k = jnp.asarray(sizes[0] - 1).astype(dtype), tap.astype(dtype)
        logarithm = lax.lgamma(n + 1) - lax.lgamma(k + 1) - lax.lgamma(n - k + 1)
        return jnp.exp(logarithm - n * math.log(2))
    table = functools.reduce(np.multiply.outer, map(_binomial_row, sizes)).ravel().astype(dtype)
    return jnp.take(table, tap, mode="clip") if isinstance(tap, jax.Array) else table[tap]


def _binomial_row(size: int) -> np.ndarray:
    """Built outward from the middle, so that it can't overflow."""
    k = np.arange((size - 1) // 2, 0, -1)
    half = np.cumprod([1, *(k / (size - k))])[::-1]
    row = np.concatenate([half, half[: size // 2][::-1]])
    return row / row.sum()
