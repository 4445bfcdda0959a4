"""Ranks within ranges of one axis, in a time that doesn't depend on their lengths.

This is a wavelet matrix (Claude and Navarro, 2012), built and queried one bit at a time. For each
bit of the keys, from the highest, the cells with a 0 move in front of those with a 1, and keep
their order. The cells of a range that agree with its answer so far then still form a range. After
the last bit they all hold the answer, and the first of them is the first in scan order.
"""

import functools
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.indexing import scatter_along, take_along
from jaxpool._arrays.slicing import pad, positions, replaced, section, select
from jaxpool._dtypes import is_float
from jaxpool._geometry import Shape
from jaxpool._planning.choices import indexes_flat
from jaxpool._planning.target import Target
from jaxpool._ranking.base import Ranking, Ranks
from jaxpool._ranking.keys import each_bit, from_keys, key_limits, to_keys
from jaxpool._staging.by_id import by_id
from jaxpool._types import PyTree


class _Query(NamedTuple):
    start: jax.Array
    stop: jax.Array
    rank: jax.Array


@dataclass(frozen=True)
class Wavelet(Ranking):
    """`starts` and `stops` have x's axes, and lie within this one. A tap number is a position."""

    target: Target
    axis: int
    starts: jax.Array
    stops: jax.Array

    def values(self, x: jax.Array, mask: jax.Array | None, ranks: Ranks) -> list[jax.Array]:
        return [from_keys(key, x.dtype) for key, _ in self._search(x, mask, ranks, None)]

    def find(
        self, x: jax.Array, mask: jax.Array | None, ranks: Ranks
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        at = jnp.zeros_like(x, np.int32) + positions(x.ndim, self.axis, x.shape[self.axis])
        found = self._search(x, mask, ranks, at)
        return [from_keys(key, x.dtype) for key, _ in found], [at for _, at in found]

    def route(self, taps: list[jax.Array], cotangents: list[jax.Array], shape: Shape) -> jax.Array:
        add_up, length = by_id(self.target).add_up, shape[self.axis]
        pairs = zip(taps, cotangents, strict=True)
        each = (add_up(y, at.astype(np.int32), self.axis, length) for at, y in pairs)
        return functools.reduce(lax.add, each)

    def _search(
        self, x: jax.Array, mask: jax.Array | None, ranks: Ranks, labels: PyTree
    ) -> list[tuple[jax.Array, PyTree]]:
        """The key at each rank, and the label of the first cell that holds it."""
        shape = replaced(x.shape, self.axis, self.starts.shape[self.axis])
        flat = all(indexes_flat(self.target, s) for s in (x.shape, shape))
        floating, last, length = is_float(x.dtype), x.ndim - 1, x.shape[self.axis]
        keys = to_keys(select(x != 0, x, 0) if floating else x, mask)  # -0 ties with 0
        sign = key_limits(keys.dtype)[0]

        def take(x: jax.Array, at: jax.Array) -> jax.Array:
            return take_along(x, at, last, flat=flat)

        def how_many_before(flags: jax.Array) -> jax.Array:
            return pad(lax.cumsum(flags.astype(np.int32), last), 0, {last: (1, 0)})

        def step(state: PyTree, bit: jax.Array) -> tuple[PyTree, None]:
            cells, queries = state
            zero = (cells[0] ^ sign) & bit == 0
            zeros = self.target.fence(how_many_before(zero))
            total, before = zeros[..., -1:], section(zeros, last, 0, length, 0)
            places = select(zero, before, total + positions(x.ndim, last, length) - before)

            def narrowed(query: _Query) -> _Query:
                first, stop = self.target.fence((take(zeros, query.start), take(zeros, query.stop)))
                is_zero = query.rank < stop - first
                return _Query(
                    select(is_zero, first, total + query.start - first),
                    select(is_zero, stop, total + query.stop - stop),
                    select(is_zero, query.rank, query.rank - (stop - first)),
                )

            def moved(x: jax.Array) -> jax.Array:
                return scatter_along(lax.scatter, x, places, x, last, flat=flat)

            return (jax.tree.map(moved, cells), [narrowed(query) for query in queries]), None

        like = jnp.zeros_like(keys, np.int32, shape)
        queries = [
            _Query(like + self.starts, like + self.stops, like + rank) for rank in ranks.by_window
        ]
        cells, queries = jax.tree.map(
            lambda x: jnp.moveaxis(x, self.axis, last), ((keys, labels), queries)
        )
        if floating:  # NaN has the lowest key, and so rank 0
            nans = how_many_before(cells[0] == sign)
            clean = take(nans, queries[0].start) == take(nans, queries[0].stop)
            queries = [query._replace(rank=select(clean, query.rank, 0)) for query in queries]
        (cells, queries), _ = lax.scan(step, (cells, queries), each_bit(keys.dtype))
        found = [jax.tree.map(functools.partial(take, at=query.start), cells) for query in queries]
        return jax.tree.map(lambda x: jnp.moveaxis(x, last, self.axis), found)
