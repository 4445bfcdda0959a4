"""Pools to a given output size, down to a single value."""

import jax
from jax.typing import ArrayLike

from jaxpool._arguments import Ints, parse_adaptive, parse_axes, parse_flag
from jaxpool._errors import public
from jaxpool._operands import parse_array, parse_real
from jaxpool._reductions import Kind, Reduction, pool


@public
def adaptive_avg_pool(
    x: ArrayLike,
    size: Ints,
    *,
    axes: Ints | None = None,
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
) -> jax.Array:
    """The average of each of `size` bins.

    Bin `i` of `o` over `n` cells is `[floor(i * n / o), ceil((i + 1) * n / o))`, as in PyTorch.
    There may be more bins than cells. Dtypes are those of [`avg_pool`][jaxpool.avg_pool].

    Args:
        x: The array to pool.
        size: The result's length along each pooled axis. A single int needs `axes`.
        axes: The pooled axes. By default, the `len(size)` axes before the last.
        where: A boolean mask of x's rank that broadcasts to it. False cells are absent.
        empty: The value of a bin with no cell. By default, 0.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.adaptive_avg_pool(jnp.array([1, 2, 3, 4, 5]), 3, axes=0))
        [1.5 3.  4.5]
    """
    x = parse_array("x", x)
    return pool(Reduction("avg"), parse_adaptive(x.shape, size, axes), x, where, empty)


@public
def adaptive_max_pool(
    x: ArrayLike,
    size: Ints,
    *,
    axes: Ints | None = None,
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
) -> jax.Array:
    """The first greatest value in each of `size` bins.

    It takes the arguments of [`adaptive_avg_pool`][jaxpool.adaptive_avg_pool], and `empty`
    defaults to the dtype's lowest value.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.adaptive_max_pool(jnp.array([1, 5, 3, 2, 0]), 3, axes=0))
        [5 5 2]
    """
    x = parse_real(x)
    return pool(Reduction("max"), parse_adaptive(x.shape, size, axes), x, where, empty)


@public
def adaptive_max_pool_with_indices(
    x: ArrayLike,
    size: Ints,
    *,
    axes: Ints | None = None,
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
) -> tuple[jax.Array, jax.Array]:
    """The values of [`adaptive_max_pool`][jaxpool.adaptive_max_pool], and where they are.

    Indices are those of [`max_pool_with_indices`][jaxpool.max_pool_with_indices].

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(*jp.adaptive_max_pool_with_indices(jnp.array([1, 5, 3, 2, 0]), 3, axes=0))
        [5 5 2] [1 1 3]
    """
    x = parse_real(x)
    return pool(Reduction("max_with_indices"), parse_adaptive(x.shape, size, axes), x, where, empty)


@public
def global_avg_pool(
    x: ArrayLike,
    *,
    axes: Ints,
    keepdims: bool = False,
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
) -> jax.Array:
    """The average over whole axes. Dtypes are those of [`avg_pool`][jaxpool.avg_pool].

    Args:
        x: The array to pool.
        axes: The pooled axes.
        keepdims: Whether they stay in the result, with length 1.
        where: A boolean mask of x's rank that broadcasts to it. False cells are absent.
        empty: The value where no cell is left. By default, 0.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> tokens = jnp.array([[1.0, 3.0, 9.0], [4.0, 9.0, 9.0]])
        >>> real = jnp.arange(3) < jnp.array([[2], [1]])
        >>> print(jp.global_avg_pool(tokens, axes=1, where=real))
        [2. 4.]
    """
    return _global_pool("avg", parse_array("x", x), axes, keepdims, where, empty)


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

    It takes the arguments of [`global_avg_pool`][jaxpool.global_avg_pool], and `empty` defaults to
    the dtype's lowest value. The first maximum gets the whole gradient, where `jnp.max` splits it.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxpool as jp
        >>> print(jax.grad(lambda x: jp.global_max_pool(x, axes=0))(jnp.array([1.0, 4.0, 4.0])))
        [0. 1. 0.]
    """
    return _global_pool("max", parse_real(x), axes, keepdims, where, empty)


def _global_pool(
    kind: Kind,
    x: jax.Array,
    axes: Ints,
    keepdims: bool,
    where: ArrayLike | None,
    empty: ArrayLike | None,
) -> jax.Array:
    geometry = parse_adaptive(x.shape, 1, parse_axes(x.shape, axes))
    reduction = Reduction(kind, squeeze=not parse_flag("keepdims", keepdims))
    return pool(reduction, geometry, x, where, empty)
