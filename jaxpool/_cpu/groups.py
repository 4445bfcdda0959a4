"""Loops over small groups of boxes, or of a rolling quantile's tiles, which stay in the cache."""

import math
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_batching import custom_vmap

from jaxpool._arrays.slicing import section
from jaxpool._geometry import ceil_div
from jaxpool._types import PyTree

_SMALL_STEP = 16  # times `keys_at_once`, whose scratch is too small to matter


def in_groups_of_tiles(keys_at_once: int, search: Callable[..., PyTree]) -> Callable[..., PyTree]:
    """Runs `search(tiles, tables)` as a loop over groups of tiles, which lie along the last axes.

    `vmap` adds to the tiles or to the tables, and so never makes a group larger.
    """

    @custom_vmap
    def looped(tiles: PyTree, tables: PyTree) -> PyTree:
        size, shape = len(tiles[0]) // 3, tiles[0].shape[1:]
        count = math.prod(shape)
        # A step takes scratch of about 50 times its keys, so long tiles go a small share at a time.
        few_vectors = min(keys_at_once, 64, max(count // 4, _SMALL_STEP * keys_at_once // size, 1))
        groups = ceil_div(count, max(keys_at_once // size, few_vectors))
        group = ceil_div(count, groups)

        def grouped(x: jax.Array) -> jax.Array:
            x = section(x.reshape(len(x), count), 1, 0, groups * group, 0)
            return x.reshape(len(x), groups, group).swapaxes(0, 1)

        def ungrouped(y: jax.Array) -> jax.Array:
            y = lax.collapse(jnp.moveaxis(y, 0, -2), -2)
            return y[..., :count].reshape(*y.shape[:-1], *shape)

        found = lax.map(lambda some: search(some, tables), jax.tree.map(grouped, tiles))
        return jax.tree.map(ungrouped, found)

    @looped.def_vmap
    def _(size: int, mapped: PyTree, tiles: PyTree, tables: PyTree) -> PyTree:
        if any(mapped[1]):  # over q, which the cells don't depend on
            found = in_groups_of_tiles(keys_at_once, jax.vmap(search, (None, 0)))(tiles, tables)
        else:
            batches = (x if flag else x[None] for x, flag in zip(tiles, mapped[0], strict=True))
            more = tuple(jnp.moveaxis(x, 0, -1) for x in jnp.broadcast_arrays(*batches))
            found = [jnp.moveaxis(y, -1, 0) for y in looped(more, tables)]
        return found, [True] * len(found)

    return looped


def box_by_box(step: Callable[..., PyTree], carry: PyTree, boxes: PyTree) -> PyTree:
    """Runs `step` on one box at a time, so a small box doesn't loop as long as the largest."""
    carry, results = lax.scan(step, carry, jax.tree.map(lambda x: x[:, None], boxes))
    return carry, jax.tree.map(lambda y: y[:, 0], results)
