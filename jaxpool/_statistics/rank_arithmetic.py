"""Works out the rank `(count - 1) * q` as float64 would, on devices that have no float64."""

import math
from fractions import Fraction

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.export import is_symbolic_dim

from jaxpool._types import Array, PyTree

_BITS = 12  # in a digit, so that a sum of a few products fits an int32
_BASE = 2**_BITS
_PLACES = 8  # after the point: enough for any rank that float64 can tell from a whole number


def split_into_digits(q: float) -> np.ndarray:
    """2q, rounded up, from the last place after the point to the whole part."""
    scaled = math.ceil(2 * Fraction(q) * _BASE**_PLACES)
    return np.array(
        [scaled >> (_BITS * place) & (_BASE - 1) for place in range(_PLACES + 1)], np.int32
    )


def twice_a_known_rank(count: int, q: PyTree, dtype: np.dtype) -> tuple[PyTree, PyTree]:
    """As `twice_the_rank`, in NumPy. `q` may be an array."""
    twice = np.float64(2 * max(count - 1, 0)) * q
    return np.round(twice).astype(np.int64), (twice - np.round(twice)).astype(dtype)


def twice_the_rank(count: Array, most: int, q: Array, dtype: np.dtype) -> tuple[PyTree, PyTree]:
    """Twice the rank, as the nearest whole number and the rest. `most` bounds the counts.

    `q` comes from `split_into_digits`, and may be traced. The rest is 0 just where float64 would
    round the rank to a multiple of one half.
    """
    steps = jnp.maximum(count - 1, 0)
    digits = 3 if is_symbolic_dim(most) else min(math.ceil(most.bit_length() / _BITS), 3)
    halves = steps.astype(np.uint32) * q[_PLACES].astype(np.uint32)
    rest = jnp.zeros_like(steps, dtype)
    known = isinstance(q, np.ndarray)
    if known and not q[:_PLACES].any():
        return halves, rest

    # Long multiplication, from the last place up. Digits are signed, so that the rest is accurate
    # on either side of a whole number.
    factors = [None if known and q[place] == 0 else q[place] for place in range(_PLACES)]
    carry: jax.Array | int = 0
    for place in range(_PLACES + digits):
        for digit in range(max(place - _PLACES + 1, 0), min(place + 1, digits)):
            if (factor := factors[place - digit]) is not None:
                carry = carry + (steps >> (_BITS * digit) & (_BASE - 1)) * factor
        if isinstance(carry, int):
            continue
        if place < _PLACES:
            kept = (carry + _BASE // 2) >> _BITS
            rest, carry = (rest + (carry - kept * _BASE).astype(dtype)) / _BASE, kept
        else:
            halves, carry = halves + (carry.astype(np.uint32) << _BITS * (place - _PLACES)), 0

    below = halves - (rest < 0).astype(np.uint32)
    binade = (np.uint32(2**31) >> lax.clz(below).clip(max=31)).astype(dtype)
    half_an_ulp = jnp.where(halves == 0, 0, jnp.where(below == 0, 0.5, binade) * 2.0**-53)
    return halves, jnp.where(abs(rest) <= half_an_ulp, 0, rest)
