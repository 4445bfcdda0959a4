"""The p-norm of each window, as a norm of the norms of its parts."""

import functools
import math
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool import _platform
from jaxpool._first_max import extreme
from jaxpool._geometry import Geometry
from jaxpool._kernels.base import Kernel
from jaxpool._plan import execute, plan


def window_norm(x: jax.Array, geometry: Geometry, p: float | jax.Array) -> jax.Array:
    """Each window's p-norm, for a floating `x`. A zero gets no gradient."""
    magnitudes = jnp.where(x == 0, 0, jnp.abs(x))
    if isinstance(p, float) and math.isinf(p):
        greatest = extreme(magnitudes, None, geometry, greatest=True)
        return jnp.where(greatest < 0, 0, greatest)

    fixed, traced = (p, None) if isinstance(p, float) else (None, p)
    passes = plan(geometry, x.shape, sums=True, ordered=False)
    return execute(passes, magnitudes, lambda kernels, xs, _: _norm(kernels, fixed, xs, traced))


@partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _norm(kernels: list[Kernel], fixed: float | None, xs: list[jax.Array], traced: Any) -> Any:
    """One pass, whose order is either `fixed` or `traced`."""
    return _run(_value, kernels, fixed, traced, xs)


@_norm.defjvp
def _norm_jvp(kernels: list[Kernel], fixed: float | None, primals: Any, tangents: Any) -> Any:
    # JAX's own derivative would multiply by the scale before it divides by it, and could overflow.
    (xs, traced), (dxs, dp) = primals, tangents
    y = _norm(kernels, fixed, xs, traced)
    dy = _run(_tangent, kernels, fixed, traced, xs, dxs, y)
    if traced is not None:
        dy += jax.jvp(lambda p: _run(_value, kernels, None, p, xs), (traced,), (dp,))[1]
    return y, dy


def _run(
    body: Callable[..., Any], kernels: list[Kernel], fixed: Any, traced: Any, *arrays: Any
) -> Any:
    # The checkpoint keeps the backward pass from saving an array for every tap.
    @partial(jax.checkpoint, prevent_cse=False)
    def run(traced: Any, *arrays: Any) -> jax.Array:
        return body(kernels, fixed or traced, *arrays)

    return _platform.run_pass(run, run, traced, *arrays)


def _value(kernels: list[Kernel], p: Any, xs: list[jax.Array]) -> jax.Array:
    parts, zero = list(zip(kernels, xs, strict=True)), np.zeros((), xs[0].dtype)
    peaks = (kernel.fold(lambda tap, x, _: x, lax.max, zero, x) for kernel, x in parts)
    scale = _scale(functools.reduce(lax.max, peaks), p)

    def power(tap: Any, x: jax.Array, scale: jax.Array) -> jax.Array:
        return _power(x, scale, p)

    total = sum(kernel.fold(power, lax.add, zero, x, scale) for kernel, x in parts)
    return scale * _power(total, 1, 1 / p)


def _tangent(
    kernels: list[Kernel], p: Any, xs: list[jax.Array], dxs: list[jax.Array], y: jax.Array
) -> jax.Array:
    """The sum of `(x / y) ** (p - 1) * dx` over each window."""
    scale, zero = _scale(y, p), np.zeros((), y.dtype)

    def share(tap: Any, cell: tuple[jax.Array, jax.Array], scale: jax.Array) -> jax.Array:
        return _power(cell[0], scale, p - 1) * cell[1]

    cells = zip(kernels, zip(xs, dxs, strict=True), strict=True)
    total = sum(kernel.fold(share, lax.add, zero, cell, scale) for kernel, cell in cells)
    return _power(y, scale, 1 - p) * total


def _scale(greatest: jax.Array, p: Any) -> jax.Array:
    """What to divide a window by, to keep its powers in range. Powers up to 1 stay in range.

    The results are the same for any scale, so it needs no derivative.
    """
    return lax.stop_gradient(jnp.where((greatest > 0) & (greatest < np.inf) & (p > 1), greatest, 1))


def _power(x: Any, scale: Any, exponent: Any) -> jax.Array:
    """`(x / scale) ** exponent`, which at a zero `x` is 0, with derivatives of 0."""
    # XLA may multiply by the reciprocal, which for the largest floats would flush to zero.
    shrink = jnp.where(scale > 1, 0.25, 1)
    ratio = (x * shrink) / (scale * shrink)
    return jnp.where(ratio == 0, 0, jnp.where(ratio == 0, 1, ratio) ** exponent)
