"""Hands over each window's cells: tap by tap, or stacked along a new last axis."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._dtypes import widen
from jaxpool._engine.pool import prepare
from jaxpool._engine.staging import varying_together
from jaxpool._geometry import Geometry, Sweep
from jaxpool._kernels.arrays import read_tap, section, select
from jaxpool._kernels.taps import Taps
from jaxpool._planning.footprints import runs
from jaxpool._planning.targets import CPU, Target


def each_tap(geometry: Geometry) -> list[tuple[Sweep, ...]]:
    """The windows of one tap each, in scan order."""
    footprint = geometry.footprint
    groups = [geometry.sweeps] if footprint is None else runs(geometry.sweeps, footprint)
    return [tap for sweeps in groups for tap in Taps(sweeps).each_tap()]


def stack_windows(
    pad_modes: tuple[str, ...],
    target: Target | None,
    x: jax.Array,
    geometry: Geometry,
    mask: jax.Array | None,
) -> tuple[jax.Array, jax.Array]:
    """The cells of each window, and which of them are present."""
    dtype = x.dtype
    x, mask = varying_together((widen(x), mask))
    geometry, x, mask = prepare(geometry, pad_modes, target, x, mask)
    if mask is None:
        mask = jnp.ones(geometry.input_shape((1,) * x.ndim), bool)
    else:
        x = select(mask, x, 0)
    cells, present = (_stacked(array, geometry, target or CPU) for array in (x, mask))
    return cells.astype(dtype), jnp.broadcast_to(present, cells.shape)


def _stacked(x: jax.Array, geometry: Geometry, target: Target) -> jax.Array:
    """Axis by axis, so that the program grows with the sum of the window's sides at most."""
    rank = x.ndim
    for s in geometry.sweeps:
        if s.whole:
            x = jnp.expand_dims(jnp.moveaxis(x, s.axis, -1), s.axis)
        elif s.window <= target.stacked_slices:
            x = jnp.stack([read_tap(x, [s.taps(j, 1)], 0) for j in range(s.window)], -1)
        else:
            at = (
                lax.iota(np.int32, s.count)[:, None] * s.stride
                + lax.iota(np.int32, s.window)[None] * s.dilation
            )
            x = jnp.take(section(x, s.axis, s.start, s.span, 0), at, s.axis, mode="clip")
            x = jnp.moveaxis(x, s.axis + 1, -1)
    x = x.reshape(*x.shape[:rank], math.prod(x.shape[rank:]))
    return x if geometry.footprint is None else x[..., np.flatnonzero(geometry.footprint.array)]
