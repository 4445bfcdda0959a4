"""The p-norm of each window, as a norm of the norms of its parts."""

import functools
import math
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

    def step(kernels: list[Kernel], sources: list[jax.Array], _: bool) -> jax.Array:
        def run(on_cpu: bool, sources: list[jax.Array], p: Any) -> jax.Array:
            return _norm(list(zip(kernels, sources, strict=True)), p, on_cpu)

        # The checkpoint keeps the backward pass from saving an array for every tap.
        forms = (jax.checkpoint(partial(run, cpu), prevent_cse=False) for cpu in (True, False))
        return _platform.run_pass(*forms, sources, p)

    return execute(plan(geometry, x.shape, sums=True, ordered=False), magnitudes, step)


def _norm(parts: list[tuple[Kernel, jax.Array]], p: Any, on_cpu: bool) -> jax.Array:
    zero = np.zeros((), parts[0][1].dtype)
    # Dividing by the window's greatest magnitude keeps the powers in range. The norm is the same
    # for any scale, so the scale needs no derivative. Powers up to 1 stay in range unscaled.
    peaks = (
        (kernel.reduce_on_cpu if on_cpu else kernel.reduce)(lax.stop_gradient(x), lax.max, zero)
        for kernel, x in parts
    )
    peak = functools.reduce(lax.max, peaks)
    scale = jnp.where((peak > 0) & (peak < np.inf) & (p > 1), peak, 1)

    def power(tap: Any, x: jax.Array, scale: jax.Array) -> jax.Array:
        # XLA may multiply by the reciprocal, which for the largest floats would flush to zero.
        shrink = jnp.where(scale > 1, 0.25, 1)
        return _power((x * shrink) / (scale * shrink), p)

    sums = (kernel.fold(power, lax.add, zero, x, scale) for kernel, x in parts)
    return scale * _power(functools.reduce(lax.add, sums), 1 / p)


def _power(base: jax.Array, exponent: Any) -> jax.Array:
    """`base ** exponent`, whose derivatives at a zero base are 0 and not NaN."""
    return jnp.where(base == 0, 0, jnp.where(base == 0, 1, base) ** exponent)
