"""Brings the values of a deviation within what a float can square and subtract.

Scales bring very large and very small values nearer to 1. Limbs hold an integer as a sum of floats,
so that it can be subtracted before it is rounded.
"""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._engine.arrays import select
from jaxpool._engine.types import Array, PyTree, would_wrap


@dataclass(frozen=True)
class Scales:
    """Chooses a power of two by the size of some values. It is 1 for ordinary sizes, and for 0.

    The choice is a few comparisons, which every loop makes alike and every converter knows.

    Attributes:
        steps: Pairs of exponents for float32, from the inside out: past the first, the scale is the
            second. Those of float64 are 8 times as large, as its range is.
    """

    steps: tuple[tuple[int, int], ...]

    def scale(self, size: jax.Array) -> jax.Array:
        return self._power(size, 1)

    def reciprocal(self, size: jax.Array) -> jax.Array:
        return self._power(size, -1)

    def root(self, size: jax.Array) -> jax.Array:
        return self._power(size, 0.5)

    def _power(self, size: jax.Array, power: float) -> jax.Array:
        stretch, found = jnp.finfo(size.dtype).maxexp // 128, jnp.ones((1,) * size.ndim, size.dtype)
        for bound, exponent in self.steps:
            limit = 2.0 ** (bound * stretch)
            within = size <= limit if bound > 0 else (size >= limit) | (size <= 0)
            found = select(within, found, 2.0 ** (power * exponent * stretch))
        return found


class OwnSize(Scales):
    """The size is its own scale. That rounds, so it suits only differences already taken."""

    def _power(self, size: jax.Array, power: float) -> jax.Array:
        tiny = jnp.finfo(size.dtype).tiny
        scale = select(size > 0, jax.lax.stop_gradient(size).clip(4 * tiny, 1 / (4 * tiny)), 1)
        return {1: scale, -1: 1 / scale, 0.5: jnp.sqrt(scale)}[power]


# Differences then lie from 2**-48 to 2**62, unless they are 0, so their squares fit with room.
FOR_SQUARES = Scales(((-24, -84), (61, 68)))
# Every size comes within a factor of 2**30 of 1.
NEAR_ONE = Scales(((-24, -48), (-72, -96), (24, 48), (72, 96), (112, 124)))
# For slopes that may themselves lie near either end of the range.
OWN_SIZE = OwnSize(())
UNSCALED = Scales(())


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
