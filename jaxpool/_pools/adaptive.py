"""Pools to a given output size, down to a single value."""

import jax
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_array, parse_real
from jaxpool._checks.regions import parse_lengths
from jaxpool._checks.sizes import Ints, OptionalInts, parse_axes, parse_flag
from jaxpool._checks.windows import parse_adaptive
from jaxpool._engine.pool import Options, pool
from jaxpool._engine.reducer import Reducer
from jaxpool._errors import public
from jaxpool._pools.common import parse_operands
from jaxpool._reducers.extreme import Extreme, ExtremeWithIndices
from jaxpool._reducers.mean import Mean
from jaxpool._types import Listed, Pooled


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
    """The average of each of `size` bins.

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
    return _adaptive("adaptive_avg_pool", Mean(), x, size, axes, lengths, where, empty, weights)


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
    return _adaptive("adaptive_max_pool", Extreme(), x, size, axes, lengths, where, empty)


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
    return _adaptive(name, ExtremeWithIndices(), x, size, axes, lengths, where, empty)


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


def _adaptive(
    name: str,
    reducer: Reducer,
    x: jax.Array,
    size: OptionalInts,
    axes: Ints | None,
    lengths: Listed | None,
    *cells: ArrayLike | None,
) -> Pooled:
    geometry = parse_lengths(lengths, parse_adaptive(x.shape, size, axes), x.shape)
    return pool(
        name, Options(reducer), x, geometry, parse_operands(reducer, x, geometry.axes, *cells)
    )


def _global(
    name: str, reducer: Reducer, x: jax.Array, axes: Ints, keepdims: bool, *cells: ArrayLike | None
) -> jax.Array:
    geometry = parse_adaptive(x.shape, 1, parse_axes(x.shape, axes))
    options = Options(reducer, squeeze=not parse_flag("keepdims", keepdims))
    return pool(name, options, x, geometry, parse_operands(reducer, x, geometry.axes, *cells))
