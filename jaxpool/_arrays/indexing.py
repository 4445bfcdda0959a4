"""Gathers and scatters along one axis, at positions that have as many axes as the array.

Where the positions have length 1, a whole row shares them. The other axes are batch axes, and so
may stay sharded. But XLA then lists their coordinates for every element, and may write that list
out. So an array that is not sharded may be indexed `flat`, which needs fewer than 2**31 elements.
"""

import math
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import positions, replaced
from jaxpool._dtypes import is_float
from jaxpool._geometry import Shape
from jaxpool._types import Array, PyTree

# Takes a function that cuts arrays of cells to some rows, and gives the values of those rows.
Terms: TypeAlias = Callable[[Callable[[PyTree], PyTree]], jax.Array]
Widen: TypeAlias = Callable[[jax.Array], jax.Array] | None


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


def scatter_into(
    scatter: Callable[..., jax.Array],
    identity: PyTree,
    values: jax.Array,
    ids: jax.Array,
    axis: int,
    count: int,
    widen: Widen = None,
) -> jax.Array:
    """Combines the values that share an id into `count` places. Greater ids are dropped.

    `widen` converts them to the dtype in which they combine.
    """
    widen = widen or for_atomics(values.dtype) or (lambda x: x)
    values = jnp.broadcast_to(values, lax.broadcast_shapes(values.shape, ids.shape))
    totals = jnp.full_like(values, identity, shape=replaced(values.shape, axis, count))
    return scatter_along(scatter, widen(totals), ids, widen(values), axis).astype(values.dtype)


def for_atomics(dtype: np.dtype) -> Widen:
    """A GPU's atomic operations need 32 bits."""
    wide = np.float32 if is_float(dtype) else np.int32
    return partial(jnp.asarray, dtype=wide) if dtype.itemsize < 4 else None


def _flattened(at: jax.Array, shape: Shape, axis: int) -> jax.Array:
    coordinates = [positions(len(shape), a, n) for a, n in enumerate(shape)]
    steps = (math.prod(shape[a + 1 :]) for a in range(len(shape)))
    terms = zip(replaced(coordinates, axis, at.astype(np.int32)), steps, strict=True)
    return sum(coordinate * step for coordinate, step in terms)  # type: ignore
