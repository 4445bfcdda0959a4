"""Keys are signed integers in the order of the values that they stand for.

NaN has the lowest key of all, and an absent cell the highest.
"""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import select
from jaxpool._dtypes import is_float


def key_limits(dtype: np.dtype) -> tuple[np.ndarray, np.ndarray]:
    """The keys of NaN and of an absent cell, for values or keys of this dtype."""
    limits = np.iinfo(f"int{8 * dtype.itemsize}")
    return np.array(limits.min, limits.dtype), np.array(limits.max, limits.dtype)


def each_bit(dtype: np.dtype) -> jax.Array:
    """A mask for each bit of a key, from the sign down."""
    return jnp.asarray(np.array(1, dtype) << np.arange(8 * dtype.itemsize, dtype=dtype)[::-1])


def to_keys(x: jax.Array, mask: jax.Array | None) -> jax.Array:
    lowest, highest = key_limits(x.dtype)
    if is_float(x.dtype):
        keys = select(x == x, _flip(lax.bitcast_convert_type(x, lowest.dtype)), lowest)
    else:
        keys = x.astype(lowest.dtype)
        keys = keys ^ lowest if jnp.issubdtype(x.dtype, jnp.unsignedinteger) else keys
    return keys if mask is None else select(mask, keys, highest)


def from_keys(keys: jax.Array, dtype: np.dtype) -> jax.Array:
    if is_float(dtype):
        return lax.bitcast_convert_type(_flip(keys), dtype)
    unsigned = jnp.issubdtype(dtype, jnp.unsignedinteger)
    return (keys ^ key_limits(dtype)[0] if unsigned else keys).astype(dtype)


def from_ranked_keys(keys: list[jax.Array], dtype: np.dtype) -> list[jax.Array]:
    """The values of all but the first, which is each window's least. It tells of any NaN."""
    (least, *found), nan = keys, key_limits(dtype)[0]
    if is_float(dtype):
        found = [select(least != nan, key, nan) for key in found]
    return [from_keys(key, dtype) for key in found]


def _flip(bits: jax.Array) -> jax.Array:
    """Turns sign and magnitude into two's complement order, and back."""
    return select(bits < 0, bits ^ key_limits(bits.dtype)[1], bits)
