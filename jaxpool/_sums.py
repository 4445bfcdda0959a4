"""Sums over windows, and the counts that turn them into averages.

Every sum is a tree of short sums over the window's own cells. No running total is ever subtracted,
so accuracy doesn't fall with the array's length, and NaN stays in its own windows.
"""

import functools
import math
import operator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.core import min_dim

from jaxpool import _platform
from jaxpool._autodiff import differentiable
from jaxpool._dtypes import widened
from jaxpool._geometry import Bins, Geometry, Sliding, Sweep
from jaxpool._kernels.base import Kernel, positions, replaced
from jaxpool._kernels.table import bin_edges
from jaxpool._plan import Plan, backwards, execute, plan


def window_sum(
    x: jax.Array, geometry: Geometry, dtype: np.dtype, divisor: jax.Array | None = None
) -> jax.Array:
    """Each window's sum, divided by `divisor` if there is one, and rounded once to `dtype`."""
    passes = plan(geometry, x.shape, sums=True, ordered=False)
    value = partial(_add_up, passes, dtype)
    return differentiable(
        value, lambda x, divisor: (value(x, divisor), divisor), partial(_share_out, passes)
    )(x, divisor)


def _add_up(passes: Plan, dtype: np.dtype, x: jax.Array, divisor: jax.Array | None) -> jax.Array:
    zero = np.zeros((), widened(dtype))

    def step(kernels: list[Kernel], sources: list[jax.Array], last: bool) -> jax.Array:
        def run(on_cpu: bool, sources: list[jax.Array], divisor: jax.Array | None) -> jax.Array:
            sums = (
                (kernel.reduce_on_cpu if on_cpu else kernel.reduce)(
                    source.astype(zero.dtype), lax.add, zero
                )
                for kernel, source in zip(kernels, sources, strict=True)
            )
            total = _divided(functools.reduce(lax.add, sums), divisor)
            return total.astype(dtype) if last else total

        forms = partial(run, True), partial(run, False)
        return _platform.run_pass(*forms, sources, divisor if last else None)

    return execute(passes, x, step)


def _share_out(passes: Plan, divisor: jax.Array | None, cotangent: jax.Array) -> jax.Array:
    dtype = cotangent.dtype

    def step(kernels: list[Kernel], sources: list[jax.Array], last: bool) -> jax.Array:
        def run(sources: list[jax.Array]) -> jax.Array:
            shares = (
                kernel.spread(lambda tap, share: share, source)
                for kernel, source in zip(kernels, sources, strict=True)
            )
            total = functools.reduce(lax.add, shares)
            return total.astype(dtype) if last else total

        return _platform.run_linear_pass(run, sources)

    return execute(backwards(passes), _divided(cotangent.astype(widened(dtype)), divisor), step)


def _divided(x: jax.Array, divisor: jax.Array | None) -> jax.Array:
    if divisor is None:
        return x
    if jnp.iscomplexobj(x):  # a complex division would mix one part's inf into the other
        return lax.complex(x.real / divisor, x.imag / divisor)
    return x / divisor


def count_cells(geometry: Geometry, mask: jax.Array | None, rank: int, dtype: Any) -> jax.Array:
    """How many cells each window holds, in an array that broadcasts to the output."""
    if mask is not None:
        return window_sum(mask, geometry, np.dtype(np.int32)).astype(dtype)
    counts = (_count_along(along, rank).astype(dtype) for along in geometry.windows)
    return functools.reduce(operator.mul, counts)


def count_with_padding(geometry: Sliding, mask: jax.Array | None, rank: int, dtype: Any) -> Any:
    """As `count_cells`, with the padding counted too, but not ceil mode's overhang."""

    def along(sweep: Sweep, after: int) -> jax.Array:
        # Only the last window can overhang.
        room = sweep.length + after - sweep.start - (sweep.count - 1) * sweep.stride
        last = min_dim(sweep.window, (room + sweep.dilation - 1) // sweep.dilation)
        if last == sweep.window:
            return jnp.asarray(float(sweep.window), dtype)
        is_last = positions(rank, sweep.axis, sweep.count) == sweep.count - 1
        return jnp.where(is_last, jnp.asarray(last, dtype), float(sweep.window))

    pairs = zip(geometry.windows, geometry.padding, strict=True)
    total = math.prod(along(sweep, after) for sweep, (_, after) in pairs)
    return total if mask is None else total - count_cells(geometry, ~mask, rank, dtype)


def _count_along(along: Sweep | Bins, rank: int) -> jax.Array:
    if isinstance(along, Bins):
        starts, stops = bin_edges(along.length, along.count)
        return jnp.asarray(stops - starts).reshape(replaced((1,) * rank, along.axis, -1))
    sweep = along.trimmed()
    if sweep.inside or sweep.whole:
        return jnp.asarray(sweep.window)
    starts = positions(rank, sweep.axis, sweep.count) * sweep.stride + sweep.start

    def taps_before(position: int) -> jax.Array:
        return jnp.clip((position + sweep.dilation - 1 - starts) // sweep.dilation, 0, sweep.window)

    return taps_before(sweep.length) - taps_before(0)
