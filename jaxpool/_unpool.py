"""Puts pooled maxima back where they came from."""

import math
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxpool._arguments import Ints, index_dtype, parse_sizes, pooled_axes
from jaxpool._autodiff import attach, varying_like
from jaxpool._dtypes import counting_dtype
from jaxpool._errors import BadTypeError, BadValueError, public
from jaxpool._kernels.base import positions, replaced
from jaxpool._launch import launch
from jaxpool._operands import parse_array


@public
def max_unpool(
    values: ArrayLike, indices: ArrayLike, size: Ints, *, axes: Ints | None = None
) -> jax.Array:
    """Writes each value at its index, in an array of zeros.

    Indices out of range, -1 among them, are dropped. Of several values with one index the last in
    scan order stays, and it alone gets the gradient, on every device.

    Args:
        values: The pooled values.
        indices: Integers of the same shape, flat and row-major over the result's pooled axes, as
            [`max_pool_with_indices`][jaxpool.max_pool_with_indices] gives them.
        size: The result's length along each pooled axis. A single int needs `axes`.
        axes: The pooled axes. By default, the `len(size)` axes before the last.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> values, indices = jp.max_pool_with_indices(jnp.array([1, 9, 4, 2]), 2, axes=0)
        >>> print(jp.max_unpool(values, indices, 4, axes=0))
        [0 9 4 0]
    """
    values, indices = parse_array("values", values), parse_array("indices", indices)
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise BadTypeError(
            f"indices has dtype {indices.dtype}, but must hold integers.\n"
            "Pass the values first and the indices second."
        )
    if indices.shape != values.shape:
        raise BadValueError(
            f"indices has shape {indices.shape}, but values has shape {values.shape}.\n"
            "Pass one index for each value."
        )
    pooled = pooled_axes(values.shape, axes, "size", size)
    return launch(_unpool, (pooled, parse_sizes("size", size, pooled)), values, indices)


def _unpool(
    axes: tuple[int, ...], sizes: tuple[int, ...], values: jax.Array, indices: jax.Array
) -> jax.Array:
    # Merge the pooled axes into one, where the first of them is: usually nothing has to move.
    axis, cells, dtype = min(axes), math.prod(sizes), index_dtype(sizes)
    adjacent = tuple(range(axis, axis + len(axes)))
    others = [length for a, length in enumerate(values.shape) if a not in axes]
    count = math.prod(values.shape[a] for a in axes)
    flat = (*others[:axis], count, *others[axis:])
    values, indices = (jnp.moveaxis(x, axes, adjacent).reshape(flat) for x in (values, indices))

    last_cell = np.array(min(cells - 1, jnp.iinfo(indices.dtype).max), indices.dtype)
    at = jnp.where((indices >= 0) & (indices <= last_cell), indices.astype(dtype), cells)
    shape = replaced(flat, axis, cells)
    result = _place(values, at, axis, shape) if values.size else jnp.zeros(shape, values.dtype)
    return jnp.moveaxis(result.reshape(replaced(shape, axis, *sizes)), adjacent, axes)


def _place(values: jax.Array, at: jax.Array, axis: int, shape: tuple[int, ...]) -> jax.Array:
    """Writes the values along one axis, where a position of that axis's length drops one."""
    # Which of two writes to a cell lands last is up to the device. So each value writes only its
    # turn, counted from 1, the greatest turn stays, and the cell then fetches that turn's value.
    count = values.shape[axis]
    dtype = counting_dtype(count)
    turns = jnp.broadcast_to(positions(at.ndim, axis, count, dtype) + 1, at.shape)
    batch = tuple(a for a in range(at.ndim) if a != axis)  # as batch axes, these may stay sharded
    dimensions = lax.ScatterDimensionNumbers((), (axis,), (axis,), batch, batch)
    last_turns = lax.scatter_max(
        jnp.zeros_like(at, dtype, shape), at[..., None], turns, dimensions, mode="drop"
    )

    take = partial(jnp.take_along_axis, axis=axis, mode="clip")
    zero = np.zeros((), values.dtype)
    fetched = take(lax.stop_gradient(values), last_turns.astype(index_dtype([count])) - 1)
    stays = (at < shape[axis]) & (take(last_turns, at) == turns)

    def pullback(saved: tuple[jax.Array, jax.Array], cotangent: jax.Array) -> jax.Array:
        at, stays = saved
        return jnp.where(stays, take(cotangent, at), zero)

    placed = jnp.where(last_turns > 0, fetched, zero)
    return attach(pullback, varying_like(values, at), placed, (at, stays))
