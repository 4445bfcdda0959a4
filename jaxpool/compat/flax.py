"""The pooling functions of `flax.linen` and `flax.nnx`.

Inputs are `(batch..., spatial..., features)`, and the stride defaults to 1.

Examples:
    >>> import jax.numpy as jnp
    >>> from jaxpool.compat.flax import max_pool
    >>> max_pool(jnp.ones((8, 32, 32, 3)), window_shape=(2, 2), strides=(2, 2)).shape
    (8, 16, 16, 3)
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, TypeAlias

import jax
import numpy as np

import jaxpool

__all__ = ["avg_pool", "max_pool", "min_pool"]

_Padding: TypeAlias = str | Sequence[tuple[int, int]]


def max_pool(
    inputs: jax.Array,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: _Padding = "VALID",
) -> jax.Array:
    """As `flax.linen.max_pool`."""
    return _pool("max_pool", jaxpool.max_pool, inputs, window_shape, strides, padding)


def min_pool(
    inputs: jax.Array,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: _Padding = "VALID",
) -> jax.Array:
    """As `flax.linen.pooling.min_pool`."""
    return _pool("min_pool", jaxpool.min_pool, inputs, window_shape, strides, padding)


def avg_pool(
    inputs: jax.Array,
    window_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    padding: _Padding = "VALID",
    count_include_pad: bool = True,
) -> jax.Array:
    """As `flax.linen.avg_pool`, but right for 16-bit floats and for integers."""
    pool = partial(jaxpool.avg_pool, count_include_pad=bool(count_include_pad))
    return _pool("avg_pool", pool, inputs, window_shape, strides, padding)


def _pool(
    function: str, pool: Callable[..., jax.Array], x: Any, window: Any, strides: Any, padding: Any
) -> jax.Array:
    strides = 1 if strides is None or np.size(strides) == 0 else strides
    if np.ndim(window) != 1:
        raise TypeError(
            f"{function}: window_shape must be a sequence, got {window!r}.\n"
            "Pass one size for each spatial axis, such as (2, 2)."
        )
    if isinstance(padding, str):
        known = padding.upper() in ("VALID", "SAME", "SAME_LOWER")
    else:
        known = np.array(padding, object).shape == (len(window), 2)
    if not known:
        raise ValueError(
            f"{function}: padding {padding!r} is none of Flax's.\nPass 'VALID', 'SAME', "
            f"'SAME_LOWER', or a (low, high) pair for each of the {len(window)} spatial axes."
        )
    if not isinstance(padding, str) and np.min(padding) < 0:  # negative padding crops
        kept = (slice(max(-low, 0), high if high < 0 else None) for low, high in padding)
        x, padding = x[..., *kept, :], np.maximum(padding, 0)
    return pool(x, window, stride=strides, padding=padding)
