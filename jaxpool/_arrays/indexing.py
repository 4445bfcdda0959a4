"""Gathers and scatters along one axis, at positions that have the array's rank.

Where the positions have length 1, a whole row shares them. The other axes are batch axes, and so
may stay sharded. But XLA then lists their coordinates for every element, and may write that list
out. So an array that is not sharded may be indexed `flat`, which needs fewer than 2**31 elements.
"""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import positions, replaced
from jaxpool._geometry import Shape
from jaxpool._types import Array


def take_rows_along(x: jax.Array, at: Array, axis: int, *, flat: bool = False) -> jax.Array:
    """Takes positions that are in range, and have length 1 after `axis`."""
    leading = lax.broadcast_shapes(x.shape[:axis], at.shape[:axis])
    x = jnp.broadcast_to(x, (*leading, *x.shape[axis:]))
    at = jnp.broadcast_to(at, (*leading, *at.shape[axis:]))
    if flat:
        rows = x.reshape(math.prod(x.shape[: axis + 1]), *x.shape[axis + 1 :])
        numbers = _flattened(at.reshape(at.shape[: axis + 1]), x.shape[: axis + 1], axis)
        return rows.at[numbers].get(mode="promise_in_bounds", wrap_negative_indices=False)
    return jnp.take_along_axis(x, at, axis, "promise_in_bounds", wrap_negative_indices=False)


def take_along(x: jax.Array, at: jax.Array, axis: int, *, flat: bool = False) -> jax.Array:
    """Takes any positions. One out of range gives any of x's values."""
    if flat:
        places = _flattened(at, x.shape, axis)
        return x.ravel().at[places].get(mode="clip", wrap_negative_indices=False)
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
    """Runs a lax scatter of values into x. A position past the axis is dropped."""
    if flat:
        places = jnp.where(at < x.shape[axis], _flattened(at, x.shape, axis), x.size)
        numbers = lax.ScatterDimensionNumbers((), (0,), (0,))
        return scatter(x.ravel(), places[..., None], values, numbers, mode="drop").reshape(x.shape)
    shared = tuple(a for a in range(x.ndim) if a != axis and at.shape[a] == 1)
    listed = [a for a in range(x.ndim) if a not in shared]
    batch = tuple(a for a in listed if a != axis)
    numbers = lax.ScatterDimensionNumbers(
        shared, (axis,), (axis,), batch, tuple(map(listed.index, batch))
    )
    return scatter(x, lax.squeeze(at, shared)[..., None], values, numbers, mode="drop")


def _flattened(at: jax.Array, shape: Shape, axis: int) -> jax.Array:
    coordinates = [positions(len(shape), a, n) for a, n in enumerate(shape)]
    steps = (math.prod(shape[a + 1 :]) for a in range(len(shape)))
    terms = zip(replaced(coordinates, axis, at.astype(np.int32)), steps, strict=True)
    return sum(coordinate * step for coordinate, step in terms)  # type: ignore
