"""Unpools by comparisons, if each index lies in its own tile, as after a pool without overlap."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import flat_positions, select
from jaxpool._cpu.kernels import CpuSlices
from jaxpool._cpu.thresholds import CpuThresholds
from jaxpool._geometry import Dimension, Sweep, count_taps
from jaxpool._kernels.base import Tap


def by_tiles(
    limits: CpuThresholds,
    dimensions: list[Dimension],
    at: jax.Array,
    x: jax.Array,
    backward: bool,
    general: Callable[[], jax.Array],
) -> jax.Array:
    """As `Target.max_unpool`."""
    if any(not isinstance(d.count, int) or d.length < d.count for d in dimensions):
        return general()
    sides = ((d, d.length // d.count) for d in dimensions)
    sweeps = tuple(Sweep(d.axis, d.length, d.count, side, side, 1, 0) for d, side in sides)
    if count_taps(sweeps) > limits.unpool_tile:
        return general()
    tiles, lengths = CpuSlices(sweeps, limits=limits), {d.axis: d.length for d in dimensions}

    def flat() -> jax.Array:
        return flat_positions([lengths.get(a, 1) for a in range(x.ndim)], list(lengths), at.dtype)

    def place(tap: Tap, cell: jax.Array, per_window: tuple[jax.Array, jax.Array]) -> jax.Array:
        return select(cell == per_window[0], per_window[1], 0)

    def fetch(tap: Tap, cell: tuple[jax.Array, jax.Array], at: jax.Array) -> jax.Array:
        return select(cell[0] == at, cell[1], 0)

    def tiled() -> jax.Array:
        if backward:
            return tiles.fold(fetch, lax.add, np.zeros((), x.dtype), (flat(), x), at)
        return tiles.spread(place, (at, x), flat(), -1)

    found = tiles.fold(lambda tap, cell, at: cell == at, lax.max, np.False_, flat(), at)
    return lax.cond(jnp.all(found | (at == math.prod(lengths.values()))), tiled, general)
