"""Pools over segments: cells that share an id."""

import jax
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_array, parse_real
from jaxpool._checks.regions import parse_segments
from jaxpool._checks.sizes import Int, Ints, parse_axes
from jaxpool._engine.pool import Options
from jaxpool._engine.reducer import Reducer
from jaxpool._engine.segments import pool_segments
from jaxpool._errors import public
from jaxpool._pools.common import parse_operands
from jaxpool._reducers.extreme import Extreme
from jaxpool._reducers.mean import Mean
from jaxpool._reducers.sum import Sum
from jaxpool._types import Listed


@public
def segment_max_pool(
    x: ArrayLike,
    ids: Listed,
    count: Int,
    *,
    axes: Ints = 0,
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
) -> jax.Array:
    """The greatest value in each segment. Its first maximum gets the whole gradient.

    Args:
        x: An array of any real dtype.
        ids: Each cell's segment: integers with the lengths of `axes`, in any order. They may be
            traced, and those outside `[0, count)` are dropped.
        count: How many segments there are. It can't be traced.
        axes: The pooled axes.
        where: A boolean mask of x's rank that broadcasts to it. False cells are absent.
        empty: The value of a segment with no cell. By default, the dtype's lowest.

    Returns:
        x, with one axis of length `count` in place of the pooled axes, where the lowest stood.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.segment_max_pool(jnp.array([3, 9, 4, 7]), [1, -1, 1, 0], 3, empty=0))
        [7 4 0]
    """
    return _pool("segment_max_pool", Extreme(), parse_real(x), ids, count, axes, where, empty)


@public
def segment_sum_pool(
    x: ArrayLike,
    ids: Listed,
    count: Int,
    *,
    axes: Ints = 0,
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """The sum of each segment.

    It takes the arguments of [`segment_max_pool`][jaxpool.segment_max_pool], and the weights and
    dtypes of [`sum_pool`][jaxpool.sum_pool]. `empty` defaults to 0.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.segment_sum_pool(jnp.ones(1000, jnp.bfloat16), jnp.zeros(1000, int), 2))
        [1000 0]
    """
    x = parse_array("x", x)
    return _pool("segment_sum_pool", Sum(), x, ids, count, axes, where, empty, weights)


@public
def segment_avg_pool(
    x: ArrayLike,
    ids: Listed,
    count: Int,
    *,
    axes: Ints = 0,
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """The average of each segment.

    It takes the arguments of [`segment_max_pool`][jaxpool.segment_max_pool], and the weights and
    dtypes of [`avg_pool`][jaxpool.avg_pool]. `empty` defaults to 0.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> image, superpixels = jnp.array([[1, 3], [5, 9]]), jnp.array([[0, 0], [0, 1]])
        >>> print(jp.segment_avg_pool(image, superpixels, 2, axes=(0, 1)))
        [3. 9.]
    """
    x = parse_array("x", x)
    return _pool("segment_avg_pool", Mean(), x, ids, count, axes, where, empty, weights)


def _pool(
    name: str,
    reducer: Reducer,
    x: jax.Array,
    ids: Listed,
    count: Int,
    axes: Ints,
    *cells: ArrayLike | None,
) -> jax.Array:
    pooled = parse_axes(x.shape, axes)
    table, number = parse_segments(x.shape, pooled, ids, count)
    operands = parse_operands(reducer, x, pooled, *cells)
    return pool_segments(name, Options(reducer), x, pooled, table, number, operands)
