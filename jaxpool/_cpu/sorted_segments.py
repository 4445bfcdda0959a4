"""Ranks segments that many rows share, such as zones on a stack of maps.

Bisection counts each segment's cells once for every bit of a key, and a scatter is a slow way to
count. So the cells are first sorted into blocks that each lie in one segment. A block adds up
elementwise, and only its total is scattered. A loop takes as many rows as fit in the cache.
"""

import functools
import math
from dataclasses import dataclass, field
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.indexing import scatter_into, take_along
from jaxpool._arrays.slicing import merge_axes, replaced, select, split_axis
from jaxpool._cpu.thresholds import CpuThresholds
from jaxpool._kernels.base import Monoid, Term
from jaxpool._kernels.scatter import SCATTERS, Scatter
from jaxpool._ranking.base import Ranks
from jaxpool._ranking.bisection import by_bisection
from jaxpool._ranking.keys import from_ranked_keys, key_limits, to_keys
from jaxpool._ranking.one_pass import OnePass
from jaxpool._types import PyTree


class _Blocks(NamedTuple):
    """Block b lies in segment `owners[b, 0]`. Its cells are at `cells[:, b]`, padded with -1."""

    cells: jax.Array
    owners: jax.Array
    segments: int

    def fold(
        self, term: Term[jax.Array], monoid: Monoid, identity: PyTree, keys: PyTree, guess: PyTree
    ) -> jax.Array:
        """As `Kernel.fold`, for keys that are laid out as `cells` is, with the rows last."""
        guess = take_along(guess, self.owners, 0)
        totals = functools.reduce(monoid, (term(np.zeros(()), each, guess) for each in keys))
        return scatter_into(SCATTERS[monoid], identity, totals, self.owners, 0, self.segments)


def _blocks(ids: jax.Array, count: int, size: int) -> _Blocks:
    """`ids` are flat. There are enough blocks for every segment's last one to be nearly empty."""
    at = lax.iota(np.int32, ids.size)
    ids, order = lax.sort((ids, at))
    starts = jnp.searchsorted(ids, lax.iota(ids.dtype, count + 1)).astype(np.int32)
    # Each segment starts a block of its own, no earlier than its cells would without any gaps.
    first_blocks = starts // size + lax.iota(np.int32, count + 1)
    places = size * first_blocks[ids] + at - starts[ids]
    blocks = ids.size // size + count
    places = select(ids < count, places, size * blocks)
    cells = jnp.full(size * blocks, -1, np.int32).at[places].set(order, mode="drop")
    owners = jnp.full(blocks, count, ids.dtype).at[places // size].set(ids, mode="drop")
    return _Blocks(cells.reshape(blocks, size).T, owners[:, None], count)


@dataclass(frozen=True)
class SortedSegments(OnePass):
    """Its one kernel is a `Scatter`."""

    limits: CpuThresholds = field(kw_only=True)

    def values(self, x: jax.Array, mask: jax.Array | None, ranks: Ranks) -> list[jax.Array]:
        scatter, block = cast(Scatter, self.kernels[0]), self.limits.segment_block
        axes, counts = tuple(d.axis for d in scatter.pooled), [d.count for d in scatter.pooled]
        axis, count, cells = min(axes), math.prod(counts), scatter.tap_count
        rows, keys_at_once = x.size // cells, self.limits.sorted_keys_at_once
        # With few rows or short segments, sorting the ids or padding the blocks wouldn't pay.
        pays = rows >= 2 * block and cells >= block * count and x.size >= keys_at_once
        if not pays or scatter.ids.size != cells:  # some rows have their own
            return super().values(x, mask, ranks)
        at_once = max(keys_at_once // cells // block, 1) * block
        blocks = _blocks(scatter.ids.ravel(), count, block)
        by_window = [lax.broadcast_to_rank(jnp.asarray(rank), x.ndim) for rank in ranks.by_window]
        x, mask, by_window = jax.tree.map(lambda x: merge_axes(x, axes), (x, mask, by_window))
        along = max((a for a in range(x.ndim) if a != axis), key=lambda a: x.shape[a])
        length = x.shape[along]
        size = min(max(at_once * length // rows, 1), length)

        def step(number: jax.Array, results: list[jax.Array]) -> list[jax.Array]:
            def cut(x: jax.Array) -> jax.Array:  # the last step may repeat some rows
                whole = x.shape[along] == 1
                return x if whole else lax.dynamic_slice_in_dim(x, number * size, size, along)

            found = self._of_rows(blocks, axis, *jax.tree.map(cut, (x, mask, by_window)))
            pairs = zip(results, found, strict=True)
            return [lax.dynamic_update_slice_in_dim(*pair, number * size, along) for pair in pairs]

        start = [jnp.zeros_like(x, shape=replaced(x.shape, axis, count))] * len(by_window)
        results = lax.fori_loop(0, -(-length // size), step, start)
        return [split_axis(y, axes, counts) for y in results]

    def _of_rows(
        self, blocks: _Blocks, axis: int, x: jax.Array, mask: PyTree, ranks: list[jax.Array]
    ) -> list[jax.Array]:
        others = replaced(x.shape, axis)

        def with_rows_last(x: jax.Array) -> jax.Array:
            x = jnp.moveaxis(x, axis, 0)
            return jnp.broadcast_to(x, (len(x), *others)).reshape(len(x), -1)

        keys = self.target.fence(with_rows_last(to_keys(x, mask)))
        keys = select(blocks.cells[..., None] >= 0, keys[blocks.cells], key_limits(x.dtype)[1])
        shape, ranks = (blocks.segments, math.prod(others)), list(map(with_rows_last, ranks))
        found = from_ranked_keys(by_bisection([blocks], keys, ranks, shape), x.dtype)
        return [jnp.moveaxis(y.reshape(len(y), *others), 0, axis) for y in found]
