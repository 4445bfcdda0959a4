"""The familiar spellings of pools over `Segments`."""

import jax
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_array, parse_real
from jaxpool._checks.sizes import Int, Ints
from jaxpool._checks.windows import parse_kind
from jaxpool._errors import public
from jaxpool._kinds import Segments
from jaxpool._pools.common import check_and_pool
from jaxpool._statistics.extreme import Extreme
from jaxpool._statistics.mean import Mean
from jaxpool._statistics.sum import Sum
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
    """The greatest value in each segment: `max_pool(x, Segments(ids, count))`.

    A segment's first maximum gets the whole gradient.

    Args:
        x: An array of any real dtype.
        ids: Each cell's segment: integers with the lengths of `axes`, in any order, as in
            [`Segments`][jaxpool.Segments]. Those outside `[0, count)` are dropped.
        count: How many segments there are. It can't be traced.
        axes: The pooled axes.
        where: A boolean mask of x's rank that broadcasts to it. False cells are absent.
        empty: The value of a segment with no cell. By default, the dtype's lowest.

    Returns:
        An array like x, in which the first pooled axis has length `count`, and the other pooled
            axes are gone.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.segment_max_pool(jnp.array([3, 9, 4, 7]), [1, -1, 1, 0], 3, empty=0))
        [7 4 0]
    """
    x = parse_real(x)
    windows = parse_kind(x.shape, Segments(ids, count), axes)
    return check_and_pool("segment_max_pool", Extreme(), x, windows, where, empty)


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
    windows = parse_kind(x.shape, Segments(ids, count), axes)
    return check_and_pool("segment_sum_pool", Sum(), x, windows, where, empty, weights=weights)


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
    windows = parse_kind(x.shape, Segments(ids, count), axes)
    return check_and_pool("segment_avg_pool", Mean(), x, windows, where, empty, weights=weights)
