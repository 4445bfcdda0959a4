"""How many cells each window holds, in arrays that broadcast to the output."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import min_dim
from jax.export import is_symbolic_dim

from jaxpool._engine.sums import window_sum
from jaxpool._geometry import Bins, Geometry, Sweep, ceil_div
from jaxpool._kernels.arrays import positions, replaced
from jaxpool._kernels.table import Table
from jaxpool._planning.targets import Target
from jaxpool._types import Array, Count

LARGEST_CONSTANT = 2**14  # counts; more are worked out by the program
_INT = np.dtype(np.int32)


def count_cells(
    geometry: Geometry, mask: jax.Array | None, target: Target | None, rank: int, dtype: np.dtype
) -> Count:
    """The cells that are present. A count of this dtype is rounded at most once for each axis."""
    geometry = dataclasses.replace(geometry, binomial=False)
    if mask is None:
        if geometry.footprint is not None:
            if all(sweep.inside for sweep in geometry.sweeps):
                return geometry.taps
        elif all(isinstance(along, Sweep | Bins) for along in geometry.windows):
            counts = (
                _as(dtype, _along(geometry, axis, rank)) for axis in range(len(geometry.axes))
            )
            return functools.reduce(lambda a, b: a * b, counts)
        mask = jnp.ones(geometry.input_shape((1,) * rank), bool)
    return window_sum(mask, geometry, target, _INT).astype(dtype)


def count_padding(geometry: Geometry, target: Target | None, rank: int, dtype: np.dtype) -> Count:
    """The taps that fall in the padding, but not in ceil mode's overhang."""
    pairs = list(zip(geometry.sweeps, geometry.padding, strict=True))
    if geometry.footprint is not None:
        padded = (dataclasses.replace(s, length=s.length + sum(pair), start=0) for s, pair in pairs)
        both = (dataclasses.replace(geometry, windows=tuple(padded)), geometry)
        total, real = (count_cells(g, None, target, rank, _INT) for g in both)
        return _as(dtype, total - real)
    # No two rounded counts are ever subtracted.
    padding, real = 0.0, 1.0
    for number, (sweep, (_, after)) in enumerate(pairs):
        exact = _INT if is_symbolic_dim(sweep.window) or sweep.window < 2**31 else dtype
        total, here = (
            jnp.asarray(float(n) if exact != _INT and isinstance(n, int) else n).astype(exact)
            for n in (_without_overhang(sweep, after, rank, exact), _along(geometry, number, rank))
        )
        padding = padding * total.astype(dtype) + real * (total - here).astype(dtype)
        real = real * here.astype(dtype)
    return jnp.asarray(padding)


def count_taps(geometry: Geometry) -> int | None:
    """The taps of a window, if that is a plain number and no window overhangs."""
    pairs = zip(geometry.sweeps, geometry.padding, strict=True)
    full = all(_taps_of_last(sweep, after) == sweep.window for sweep, (_, after) in pairs)
    return geometry.taps if full and not is_symbolic_dim(geometry.taps) else None


def _taps_of_last(sweep: Sweep, after: int) -> int:
    room = sweep.length + after - sweep.start - (sweep.count - 1) * sweep.stride
    return min_dim(sweep.window, ceil_div(room, sweep.dilation))


def _without_overhang(sweep: Sweep, after: int, rank: int, dtype: np.dtype) -> Count:
    last = _taps_of_last(sweep, after)
    if last == sweep.window:
        return sweep.window
    is_last = positions(rank, sweep.axis, sweep.count) == sweep.count - 1
    return jnp.where(is_last, jnp.asarray(last, dtype), jnp.asarray(sweep.window, dtype))


def _along(geometry: Geometry, number: int, rank: int) -> Count:
    along = geometry.windows[number]
    if isinstance(along, Bins):
        starts, stops = Table(along, geometry.true_lengths(along)).edges(rank)
        return jnp.asarray(stops - starts)
    assert isinstance(along, Sweep)
    sweep = along.trimmed()
    if sweep.inside:
        return jnp.asarray(sweep.window) if is_symbolic_dim(sweep.window) else sweep.window
    starts: Array
    outputs = math.prod(geometry.output_shape((1,) * rank))
    if not is_symbolic_dim(outputs) and outputs <= LARGEST_CONSTANT:
        starts = np.arange(sweep.count).reshape(replaced((1,) * rank, sweep.axis, -1))
    else:
        starts = positions(rank, sweep.axis, sweep.count)
    starts = starts * sweep.stride + sweep.start

    def taps_before(position: int) -> Array:
        taps = position + sweep.dilation - 1 - starts
        return (taps if sweep.dilation == 1 else taps // sweep.dilation).clip(0, sweep.window)

    return (taps_before(sweep.length) - taps_before(0)).astype(_INT)


def _as(dtype: np.dtype, count: Count) -> Count:
    return count if isinstance(count, int) else count.astype(dtype)
