"""Selects by rank, without sorting and without holding every tap in memory.

It works on *keys*: signed integers in the order of the values. NaN has the lowest key of all, and
an absent cell the highest.
"""

import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._dtypes import is_float
from jaxpool._engine.passes import fence
from jaxpool._geometry import Shape
from jaxpool._kernels.arrays import read_tap, select
from jaxpool._kernels.base import Kernel, Monoid
from jaxpool._kernels.taps import Taps
from jaxpool._planning.targets import Target


def _key_dtype(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"int{8 * dtype.itemsize}")


def to_keys(x: jax.Array) -> jax.Array:
    dtype = _key_dtype(x.dtype)
    lowest = np.array(np.iinfo(dtype).min, dtype)
    if is_float(x.dtype):
        return select(x == x, _flip(lax.bitcast_convert_type(x, dtype)), lowest)
    unsigned = jnp.issubdtype(x.dtype, jnp.unsignedinteger)
    return x.astype(dtype) ^ lowest if unsigned else x.astype(dtype)


def from_keys(keys: jax.Array, dtype: np.dtype) -> jax.Array:
    if is_float(dtype):
        return lax.bitcast_convert_type(_flip(keys), dtype)
    unsigned = jnp.issubdtype(dtype, jnp.unsignedinteger)
    return (keys ^ np.array(np.iinfo(keys.dtype).min, keys.dtype) if unsigned else keys).astype(
        dtype
    )


def _flip(bits: jax.Array) -> jax.Array:
    """Turns sign and magnitude into two's complement order, and back."""
    return select(bits < 0, bits ^ np.array(np.iinfo(bits.dtype).max, bits.dtype), bits)


def select_ranks(
    kernels: Sequence[Kernel],
    keys: jax.Array,
    ranks: Sequence[jax.Array | int],
    shape: Shape,
    floating: bool,
    target: Target,
) -> list[jax.Array]:
    """The keys at one rank or two neighbouring ones, or NaN's if `floating` and it is there."""
    unrolled = [kernel for kernel in kernels if isinstance(kernel, Taps)]
    if unrolled and sum(kernel.taps for kernel in unrolled) <= target.network_cells:
        taps = [read_tap(keys, tap, 0) for kernel in unrolled for tap in kernel.each_tap()]
        least, *found = _by_network(taps, [0, *ranks])
    else:
        least, *found = _by_bisection(kernels, keys, ranks, shape, target)
    nan = np.iinfo(keys.dtype).min
    return [select(least != nan, key, nan) for key in found] if floating else found


def comparators(size: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge-exchange sort (Knuth's algorithm 5.2.2M), which takes any size."""
    top = 1 << max((size - 1).bit_length() - 1, 0)
    for p in (top >> shift for shift in range(top.bit_length())):
        q, remainder, distance = top, 0, p
        while distance:
            yield from ((i, i + distance) for i in range(size - distance) if i & p == remainder)
            q, remainder, distance = q >> 1, p, q - p


def _by_network(taps: list[jax.Array], ranks: Sequence[jax.Array | int]) -> list[jax.Array]:
    """Runs only those comparisons of a sorting network that the ranks depend on."""

    def later(monoid: Monoid, *inputs: Callable[[], jax.Array]) -> Callable[[], jax.Array]:
        return functools.cache(lambda: monoid(*(value() for value in inputs)))

    wires = [functools.partial(jnp.asarray, tap) for tap in taps]
    for i, j in comparators(len(taps)):
        wires[i], wires[j] = (later(monoid, wires[i], wires[j]) for monoid in (lax.min, lax.max))  # type: ignore

    def at(rank: jax.Array | int) -> jax.Array:
        if isinstance(rank, int):
            return wires[rank]()
        found = wires[0]()
        for number, wire in enumerate(wires[1:], 1):
            found = select(rank == number, wire(), found)
        return found

    return list(map(at, ranks))


def _by_bisection(
    kernels: Sequence[Kernel],
    keys: jax.Array,
    ranks: Sequence[jax.Array | int],
    shape: Shape,
    target: Target,
) -> list[jax.Array]:
    """Fixes a key bit by bit, by counting those below a guess. The least key comes first."""
    dtype, bits = keys.dtype, 8 * keys.dtype.itemsize
    lowest, highest = (
        np.array(limit, dtype) for limit in (np.iinfo(dtype).min, np.iinfo(dtype).max)
    )

    def fold(
        term: Callable[..., jax.Array], monoid: Monoid, identity: np.ndarray, guess: jax.Array
    ) -> jax.Array:
        folds = (
            k.fold(lambda tap, *pair: term(*pair), monoid, identity, keys, guess) for k in kernels
        )
        return functools.reduce(monoid, folds)

    def count(compare: Callable[..., jax.Array], guess: jax.Array) -> jax.Array:
        return fold(
            lambda key, guess: compare(key, guess).astype(np.int32),
            lax.add,
            np.zeros((), np.int32),
            guess,
        )

    def step(found: jax.Array, bit: jax.Array) -> tuple[jax.Array, None]:
        guess = found ^ bit
        return select(count(jnp.less, guess) <= ranks[0], guess, found), None

    each_bit = jnp.asarray(np.array(1, dtype) << np.arange(bits, dtype=dtype)[::-1])
    found = [lax.scan(step, jnp.full_like(keys, lowest, shape=shape), each_bit)[0]]
    if len(ranks) == 2:
        above = fold(lambda key, low: select(key > low, key, highest), lax.min, highest, found[0])
        found.append(select(count(jnp.less_equal, found[0]) > ranks[1], found[0], above))
    return [fold(lambda key, _: key, lax.min, highest, found[0]), *fence(target, found)]
