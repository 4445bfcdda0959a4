"""Integers as sums of floats, so that they can be subtracted before they are rounded."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._dtypes import would_wrap
from jaxpool._types import Array, PyTree


def in_limbs(x: Array, dtype: np.dtype) -> list[PyTree]:
    """Floats that add up to x exactly, from the greatest. If x is no wide integer, it is one."""
    width, lower = jnp.finfo(dtype).nmant, []
    if jnp.issubdtype(x.dtype, jnp.integer):
        for bits in range(width, 8 * x.dtype.itemsize, width):
            lower.insert(0, x & np.array(2**bits - 1, x.dtype))
            x = x - lower[0]
    return [limb.astype(dtype) for limb in (x, *lower)]


def host_limbs(x: Any) -> list[Any]:
    """The limbs of NumPy integers that JAX's 32 bits would change, or else x alone.

    They may come as float64, which is what pandas makes of integers with gaps or beside floats.
    """
    narrow = np.dtype(np.float32)
    if would_wrap(x) is not None and x.dtype.isnative:
        return in_limbs(x, narrow)
    narrowed = jax.dtypes.canonicalize_dtype(np.float64) == narrow
    if not (narrowed and isinstance(x, np.ndarray) and x.dtype == np.float64):
        return [x]
    finite = np.isfinite(x)
    if not 2**24 < abs(x).max(where=finite, initial=0) < 2**63:
        return [x]
    integers = np.where(finite, x, 0).astype(np.int64)
    if not (integers == x).all(where=finite):
        return [x]
    top, *lower = in_limbs(integers, narrow)
    return [np.where(finite, top, x).astype(narrow), *lower]
