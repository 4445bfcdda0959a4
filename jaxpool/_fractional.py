"""Fractional max pooling: windows at pseudo-random positions (Graham, 2014)."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxpool._arguments import Ints, parse_fractional
from jaxpool._errors import public
from jaxpool._geometry import Sliding
from jaxpool._kernels.base import positions
from jaxpool._launch import launch
from jaxpool._operands import parse_key, parse_real
from jaxpool._reductions import Reduction, pool


@public
def fractional_max_pool(
    key: jax.Array, x: ArrayLike, window: Ints, size: Ints, *, axes: Ints | None = None
) -> jax.Array:
    """The first greatest value in each of `size` windows, at pseudo-random positions.

    This is Graham's method as PyTorch has it. With `a = (length - window) / (size - 1)`, and one
    uniform `u` for each pooled axis of each plane, window `i` starts at
    `floor((i + u) * a) - floor(u * a)`, and the last one ends where the axis does.

    Args:
        key: A JAX random key.
        x: An array of any real dtype.
        window: The window's length along each pooled axis.
        size: The result's length along each pooled axis, at most `length - window + 1`.
        axes: The pooled axes. By default, the `len(size)` or `len(window)` axes before the last.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxpool as jp
        >>> x = jnp.ones((8, 32, 32, 3))
        >>> jp.fractional_max_pool(jax.random.key(0), x, (2, 2), (23, 23)).shape
        (8, 23, 23, 3)
    """
    x = parse_real(x)
    options = (Reduction("max"), *parse_fractional(x.shape, window, size, axes))
    return launch(_from_key, options, x, parse_key(key))


@public
def fractional_max_pool_with_indices(
    key: jax.Array, x: ArrayLike, window: Ints, size: Ints, *, axes: Ints | None = None
) -> tuple[jax.Array, jax.Array]:
    """The values of [`fractional_max_pool`][jaxpool.fractional_max_pool], and where they are.

    Indices are those of [`max_pool_with_indices`][jaxpool.max_pool_with_indices].

    Examples:
        >>> import jax, jax.numpy as jnp, jaxpool as jp
        >>> x = jnp.array([3, 9, 4, 1, 7])
        >>> print(*jp.fractional_max_pool_with_indices(jax.random.key(0), x, 2, 2, axes=0))
        [9 7] [1 4]
    """
    x = parse_real(x)
    options = (Reduction("max_with_indices"), *parse_fractional(x.shape, window, size, axes))
    return launch(_from_key, options, x, parse_key(key))


@public
def fractional_max_pool_from_samples(
    samples: ArrayLike, x: ArrayLike, window: Ints, size: Ints, *, axes: Ints
) -> tuple[jax.Array, jax.Array]:
    """Values and indices for given `u`, shaped as the other axes and then one per pooled axis."""
    x = parse_real(x)
    options = (Reduction("max_with_indices"), *parse_fractional(x.shape, window, size, axes))
    return launch(_from_samples, options, x, samples)


def _from_key(
    reduction: Reduction, dense: Sliding, sizes: tuple[int, ...], x: jax.Array, key: jax.Array
) -> Any:
    planes = [length for axis, length in enumerate(x.shape) if axis not in dense.axes]
    samples = jax.random.uniform(key, (*planes, len(sizes)), np.float32)
    return _from_samples(reduction, dense, sizes, x, samples)


def _from_samples(
    reduction: Reduction, dense: Sliding, sizes: tuple[int, ...], x: jax.Array, samples: jax.Array
) -> Any:
    """Pools every window at stride 1, and keeps the chosen ones."""
    results = pool(reduction, dense, x, None, None)
    for number, (sweep, size) in enumerate(zip(dense.windows, sizes, strict=True)):
        last = sweep.count - 1
        u = jnp.expand_dims(samples[..., number], dense.axes)
        i = positions(x.ndim, sweep.axis, size)
        step = np.array(last, u.dtype) / np.array(max(size - 1, 1), u.dtype)
        starts = (jnp.floor((i.astype(u.dtype) + u) * step) - jnp.floor(u * step)).astype(np.int32)
        starts = jnp.where(i == size - 1, last, starts)
        results = jax.tree.map(
            lambda y, at=starts, axis=sweep.axis: jnp.take_along_axis(y, at, axis, mode="clip"),
            results,
        )
    return results
