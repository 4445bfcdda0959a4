"""Gathers and scatters along one axis.

The other axes are batch axes, and so may stay sharded. But XLA then lists their coordinates for
every element, and may write that list out. So on one device, `flat` indexes the flattened array.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._geometry import Shape
from jaxpool._kernels.arrays import positions, replaced


def take(x: jax.Array, at: jax.Array | np.ndarray, axis: int, *, flat: bool = False) -> jax.Array:
    """Takes positions that are in range. `at` has x's rank, and length 1 after `axis`."""
    leading = lax.broadcast_shapes(x.shape[:axis], at.shape[:axis])
    x = jnp.broadcast_to(x, (*leading, *x.shape[axis:]))
    at = jnp.broadcast_to(at, (*leading, *at.shape[axis:]))
    if flat and _fits(x.shape):
        rows = x.reshape(math.prod(x.shape[: axis + 1]), *x.shape[axis + 1 :])
        numbers = _flattened(at.reshape(at.shape[: axis + 1]), x.shape[: axis + 1], axis)
        return rows.at[numbers].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return jnp.take_along_axis(x, at, axis, "promise_in_bounds", wrap_negative_indices=False)


def take_along(x: jax.Array, at: jax.Array, axis: int, *, flat: bool = False) -> jax.Array:
    """Takes each element's own position. One out of range gives any of x's values."""
    if flat and _fits(x.shape):
        return (
            x.ravel()
            .at[_flattened(at, x.shape, axis)]
            .get(mode="clip", wrap_negative_indices=False)
        )
    return jnp.take_along_axis(x, at, axis, mode="clip", wrap_negative_indices=False)


def scatter_along(
    scatter: Callable[..., jax.Array],
    x: jax.Array,
    at: jax.Array,
    values: jax.Array,
    axis: int,
    *,
    flat: bool = False,
) -> jax.Array:
    """Runs a lax scatter at each value's own position. One past the axis is dropped."""
    if flat and _fits(x.shape):
        places = jnp.where(at < x.shape[axis], _flattened(at, x.shape, axis), x.size)
        numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
        return scatter(x.ravel(), places[..., None], values, numbers, mode="drop").reshape(x.shape)
    batch = tuple(a for a in range(x.ndim) if a != axis)
    numbers = lax.ScatterDimensionNumbers((), (axis,), (axis,), batch, batch)
    return scatter(x, at[..., None], values, numbers, mode="drop")


def _fits(shape: Shape) -> bool:
    return all(isinstance(n, int) for n in shape) and 0 < math.prod(shape) < 2**30


def _flattened(at: jax.Array, shape: Shape, axis: int) -> jax.Array:
    coordinates = [positions(len(shape), a, n) for a, n in enumerate(shape)]
    steps = (math.prod(shape[a + 1 :]) for a in range(len(shape)))
    terms = zip(replaced(coordinates, axis, at.astype(np.int32)), steps, strict=True)
    return sum(coordinate * step for coordinate, step in terms)  # type: ignore
