"""Brings the user's integers, of any dtype, into range."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import is_symbolic_dim


def clipped(x: jax.Array, lowest: int, highest: int, dtype: np.dtype) -> jax.Array:
    """x within these bounds, in a dtype that holds them. Nothing wraps round on the way."""
    if is_symbolic_dim(highest):
        wide = clipped(x, lowest, int(np.iinfo(dtype).max), dtype)
        return jnp.minimum(wide, jnp.asarray(highest).astype(dtype))
    limits = jnp.iinfo(x.dtype)
    low, high = (
        np.array(n, x.dtype) for n in (max(lowest, limits.min), min(max(highest, 0), limits.max))
    )
    # Not `jnp.clip`, which `jax.experimental.jet` can't take on integers.
    return jnp.where(x < low, low, jnp.where(x > high, high, x)).astype(dtype)


def below(x: jax.Array, count: int) -> jax.Array:
    """`x < count`, for a count that may be symbolic."""
    return x < jnp.asarray(count).astype(x.dtype)


def in_range(x: jax.Array, count: int, dtype: np.dtype) -> jax.Array:
    """x where it is from 0 to `count - 1`, and `count` elsewhere."""
    x = clipped(x, -1, count, dtype)
    return jnp.where(x < 0, jnp.asarray(count).astype(dtype), x)
