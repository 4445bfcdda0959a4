"""Finds a key bit by bit, by counting the cells below a guess. It sorts and stores nothing."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import select
from jaxpool._geometry import Shape
from jaxpool._kernels.base import Monoid
from jaxpool._ranking.keys import each_bit, key_limits
from jaxpool._types import Number, PyTree


def by_bisection(
    kernels: Sequence[PyTree], keys: jax.Array, ranks: Sequence[Number], shape: Shape
) -> list[jax.Array]:
    """The least key of each window, and then the keys at the ranks. A kernel needs only `fold`."""
    lowest, highest = key_limits(keys.dtype)

    def fold(
        term: Callable[..., jax.Array], monoid: Monoid, identity: np.ndarray, guess: jax.Array
    ) -> jax.Array:
        folds = (
            k.fold(lambda tap, *pair: term(*pair), monoid, identity, keys, guess) for k in kernels
        )
        return functools.reduce(monoid, folds)

    def count(compare: Callable[..., jax.Array], guess: jax.Array) -> jax.Array:
        zero = np.zeros((), np.int32)
        return fold(lambda key, guess: compare(key, guess).astype(np.int32), lax.add, zero, guess)

    def step(found: jax.Array, bit: jax.Array) -> tuple[jax.Array, None]:
        guess = found ^ bit
        return select(count(jnp.less, guess) <= ranks[0], guess, found), None

    found = [lax.scan(step, jnp.full_like(keys, lowest, shape=shape), each_bit(keys.dtype))[0]]
    if len(ranks) == 2:
        above = fold(lambda key, low: select(key > low, key, highest), lax.min, highest, found[0])
        found.append(select(count(jnp.less_equal, found[0]) > ranks[1], found[0], above))
    return [fold(lambda key, _: key, lax.min, highest, found[0]), *found]
