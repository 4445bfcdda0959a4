"""The familiar spellings of pools over `Bins`."""

import jax
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_array, parse_real
from jaxpool._checks.sizes import Ints, OptionalInts, parse_axes, parse_flag
from jaxpool._checks.windows import parse_kind
from jaxpool._errors import public
from jaxpool._kinds import Bins
from jaxpool._pools.common import check_and_pool
from jaxpool._statistics.base import Statistic
from jaxpool._statistics.extreme import Extreme, ExtremeWithIndices
from jaxpool._statistics.mean import Mean
from jaxpool._types import Listed


@public
def adaptive_avg_pool(
    x: ArrayLike,
    size: OptionalInts,
    *,
    axes: Ints | None = None,
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    lengths: Listed | None = None,
) -> jax.Array:
    """The average of each of `size` bins: `avg_pool(x, Bins(size, lengths))`.

    Bin `i` of `o` over `n` cells is `[floor(i * n / o), ceil((i + 1) * n / o))`, as in PyTorch.
    There may be more bins than cells. Dtypes are those of [`avg_pool`][jaxpool.avg_pool].

    Args:
        x: The array to pool.
        size: The result's length along each pooled axis, or None to keep an axis's length. A
            single value needs `axes`.
        axes: The pooled axes. By default, the `len(size)` axes before the last.
        where: A boolean mask of x's rank that broadcasts to it. False cells are absent.
        empty: The value of a bin with no cell. By default, 0.
        weights: Each cell's weight, as in [`avg_pool`][jaxpool.avg_pool].
        lengths: For a padded batch, the true lengths of each row of axis 0: shape `(B,)`, or
            `(B, len(axes))`. Each row gets the bins that it would get alone. They may be traced.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.adaptive_avg_pool(jnp.array([1, 2, 3, 4, 5]), 3, axes=0))
        [1.5 3.  4.5]
    """
    x = parse_array("x", x)
    windows = parse_kind(x.shape, Bins(size, lengths), axes)
    return check_and_pool("adaptive_avg_pool", Mean(), x, windows, where, empty, weights=weights)


@public
def adaptive_max_pool(
    x: ArrayLike,
    size: OptionalInts,
    *,
    axes: Ints | None = None,
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    lengths: Listed | None = None,
) -> jax.Array:
    """The first greatest value in each of `size` bins.

    It takes the arguments of [`adaptive_avg_pool`][jaxpool.adaptive_avg_pool] except `weights`,
    and `empty` defaults to the dtype's lowest value.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.adaptive_max_pool(jnp.array([1, 5, 3, 2, 0]), 3, axes=0))
        [5 5 2]
    """
    x = parse_real(x)
    windows = parse_kind(x.shape, Bins(size, lengths), axes)
    return check_and_pool("adaptive_max_pool", Extreme(), x, windows, where, empty)


@public
def adaptive_max_pool_with_indices(
    x: ArrayLike,
    size: OptionalInts,
    *,
    axes: Ints | None = None,
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    lengths: Listed | None = None,
) -> tuple[jax.Array, jax.Array]:
    """The values of [`adaptive_max_pool`][jaxpool.adaptive_max_pool], and where they are.

    Indices are those of [`max_pool_with_indices`][jaxpool.max_pool_with_indices].

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(*jp.adaptive_max_pool_with_indices(jnp.array([1, 5, 3, 2, 0]), 3, axes=0))
        [5 5 2] [1 1 3]
    """
    x = parse_real(x)
    name = "adaptive_max_pool_with_indices"
    windows = parse_kind(x.shape, Bins(size, lengths), axes)
    return check_and_pool(name, ExtremeWithIndices(), x, windows, where, empty)


@public
def global_avg_pool(
    x: ArrayLike,
    *,
    axes: Ints,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """The average over whole axes. Dtypes are those of [`avg_pool`][jaxpool.avg_pool].

    Args:
        x: The array to pool.
        axes: The pooled axes.
        keepdims: Whether they stay in the result, with length 1.
        where: A boolean mask of x's rank that broadcasts to it. False cells are absent.
        empty: The value where no cell is left. By default, 0.
        weights: Each cell's weight, as in [`avg_pool`][jaxpool.avg_pool].

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> tokens = jnp.array([[1.0, 3.0, 9.0], [4.0, 9.0, 9.0]])
        >>> real = jnp.arange(3) < jnp.array([[2], [1]])
        >>> print(jp.global_avg_pool(tokens, axes=1, where=real))
        [2. 4.]
    """
    x = parse_array("x", x)
    return _global("global_avg_pool", Mean(), x, axes, keepdims, where, empty, weights)


@public
def global_max_pool(
    x: ArrayLike,
    *,
    axes: Ints,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
) -> jax.Array:
    """The greatest value over whole axes.

    It takes the arguments of [`global_avg_pool`][jaxpool.global_avg_pool] except `weights`, and
    `empty` defaults to the dtype's lowest value. The first maximum gets the whole gradient, where
    `jnp.max` splits it.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxpool as jp
        >>> print(jax.grad(lambda x: jp.global_max_pool(x, axes=0))(jnp.array([1.0, 4.0, 4.0])))
        [0. 1. 0.]
    """
    return _global("global_max_pool", Extreme(), parse_real(x), axes, keepdims, where, empty)


def _global(
    name: str,
    statistic: Statistic,
    x: jax.Array,
    axes: Ints,
    keepdims: bool,
    where: ArrayLike | None,
    empty: ArrayLike | None,
    weights: ArrayLike | None = None,
) -> jax.Array:
    windows = parse_kind(x.shape, Bins(1), parse_axes(x.shape, axes))
    dropped = () if parse_flag("keepdims", keepdims) else windows.axes
    return check_and_pool(name, statistic, x, windows, where, empty, 1, weights, dropped=dropped)
