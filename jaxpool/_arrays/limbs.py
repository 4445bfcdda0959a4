"""Integers as sums of floats, so that they can be subtracted before they are rounded."""

import jax.numpy as jnp
import numpy as np

from jaxpool._types import Array, PyTree


def in_limbs(x: Array, dtype: np.dtype) -> list[PyTree]:
    """Floats that add up to x exactly, from the greatest. If x is no wide integer, it is one."""
    width, lower = jnp.finfo(dtype).nmant, []
    if jnp.issubdtype(x.dtype, jnp.integer):
        for bits in range(width, 8 * x.dtype.itemsize, width):
            lower.insert(0, x & np.array(2**bits - 1, x.dtype))
            x = x - lower[0]
    return [limb.astype(dtype) for limb in (x, *lower)]
