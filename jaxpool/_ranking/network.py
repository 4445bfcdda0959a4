"""Ranks the few cells of a short window by a sorting network."""

import functools
from collections.abc import Callable, Iterator, Sequence

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._arrays.slicing import select
from jaxpool._kernels.base import Monoid
from jaxpool._types import Number


def comparators(size: int) -> Iterator[tuple[int, int]]:
    """Batcher's merge-exchange sort (Knuth's algorithm 5.2.2M), which takes any size."""
    top = 1 << max((size - 1).bit_length() - 1, 0)
    for p in (top >> shift for shift in range(top.bit_length())):
        q, remainder, distance = top, 0, p
        while distance:
            yield from ((i, i + distance) for i in range(size - distance) if i & p == remainder)
            q, remainder, distance = q >> 1, p, q - p


def by_network(taps: list[jax.Array], ranks: Sequence[Number]) -> list[jax.Array]:
    """Runs only those comparisons of a sorting network that the ranks depend on."""

    def later(monoid: Monoid, *inputs: Callable[[], jax.Array]) -> Callable[[], jax.Array]:
        return functools.cache(lambda: monoid(*(value() for value in inputs)))

    wires = [functools.partial(jnp.asarray, tap) for tap in taps]
    for i, j in comparators(len(taps)):
        wires[i], wires[j] = (later(monoid, wires[i], wires[j]) for monoid in (lax.min, lax.max))  # type: ignore

    def at(rank: Number) -> jax.Array:
        if isinstance(rank, int):
            return wires[rank]()
        found = wires[0]()
        for number, wire in enumerate(wires[1:], 1):
            found = select(rank == number, wire(), found)
        return found

    return list(map(at, ranks))
