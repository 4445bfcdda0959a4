"""Fractional max pooling: windows at pseudo-random positions (Graham, 2014)."""

from __future__ import annotations

import jax
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_key, parse_real
from jaxpool._checks.sizes import Ints
from jaxpool._checks.sliding import parse_fractional
from jaxpool._errors import public
from jaxpool._run.boundary import Layout, launch
from jaxpool._special.fractional import from_key, from_samples
from jaxpool._statistics.extreme import Extreme, ExtremeWithIndices


@public
def fractional_max_pool(
    key: jax.Array, x: ArrayLike, window: Ints, size: Ints, *, axes: Ints | None = None
) -> jax.Array:
    """Max pooling that shrinks an axis by any factor, with windows at slightly random steps.

    This is Graham's method (2014), as PyTorch has it. The mean step is
    `a = (length - window) / (size - 1)`. Window `i` starts at `floor((i + u) * a) - floor(u * a)`,
    except that the last one ends where the axis does. `u` is a uniform random number, drawn for
    each pooled axis of each example and channel.

    Args:
        key: A JAX random key.
        x: The array to pool, of any real dtype.
        window: The window's size along each pooled axis.
        size: The result's length along each pooled axis, at most `length - window + 1`.
        axes: The axes to pool. By default the last axis is taken to be the channels, and the
            `len(size)` or `len(window)` axes before it are pooled.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxpool as jp
        >>> x = jnp.ones((8, 32, 32, 3))
        >>> jp.fractional_max_pool(jax.random.key(0), x, (2, 2), (23, 23)).shape
        (8, 23, 23, 3)
    """
    x = parse_real(x)
    options = (Extreme(), *parse_fractional(x.shape, window, size, axes))
    return launch("fractional_max_pool", from_key, options, Layout(), x, parse_key(key))


@public
def fractional_max_pool_with_indices(
    key: jax.Array, x: ArrayLike, window: Ints, size: Ints, *, axes: Ints | None = None
) -> tuple[jax.Array, jax.Array]:
    """The result of [`fractional_max_pool`][jaxpool.fractional_max_pool], and each maximum's index.

    The indices are as in [`max_pool_with_indices`][jaxpool.max_pool_with_indices].

    Examples:
        >>> import jax, jax.numpy as jnp, jaxpool as jp
        >>> x = jnp.array([3, 9, 4, 1, 7])
        >>> print(*jp.fractional_max_pool_with_indices(jax.random.key(0), x, 2, 2, axes=0))
        [9 7] [1 4]
    """
    x = parse_real(x)
    options = (ExtremeWithIndices(), *parse_fractional(x.shape, window, size, axes))
    return launch(
        "fractional_max_pool_with_indices", from_key, options, Layout(), x, parse_key(key)
    )


@public
def fractional_max_pool_from_samples(
    samples: ArrayLike, x: ArrayLike, window: Ints, size: Ints, *, axes: Ints
) -> tuple[jax.Array, jax.Array]:
    """Values and indices, with the random numbers `u` given as `samples` and not drawn from a key.

    `samples` has x's unpooled axes, and then one axis with an entry for each pooled axis.
    """
    x = parse_real(x)
    options = (ExtremeWithIndices(), *parse_fractional(x.shape, window, size, axes))
    return launch("fractional_max_pool", from_samples, options, Layout(), x, samples)
