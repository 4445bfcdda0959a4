"""Scatters a few rows at a time.

XLA:CPU would first write out all the values, if it has to compute them, to convert them, or to
bring their axis to the front.
"""

import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.indexing import Terms, Widen, for_atomics, scatter_along
from jaxpool._arrays.slicing import positions, replaced, select
from jaxpool._geometry import ceil_div
from jaxpool._types import PyTree

_FEW_STEPS = 4  # for which a loop is not worth its time to compile
_CACHE_LINE = 32  # elements, which a step reads from each row at least


def scatter_in_steps(
    at_once: int,
    scatter: Callable[..., jax.Array],
    identity: PyTree,
    values: jax.Array,
    ids: jax.Array,
    axis: int,
    count: int,
    widen: Widen = None,
    terms: Terms | None = None,
) -> jax.Array:
    """As `scatter_into`, with about `at_once` values in a step."""
    widen, dtype = widen or for_atomics(values.dtype), values.dtype
    values = jnp.broadcast_to(values, lax.broadcast_shapes(values.shape, ids.shape))
    shape, length = values.shape, values.shape[axis]
    moved = math.prod(ids.shape[:axis]) == 1 < math.prod(shape[:axis])
    front = 0 if moved else axis

    def combined(totals: jax.Array, values: jax.Array, ids: jax.Array) -> jax.Array:
        ids, values = (jnp.moveaxis(x, axis, front) for x in (ids, values))
        return scatter_along(scatter, totals, ids, widen(values) if widen else values, front)

    def step(rows: int, number: jax.Array, totals: jax.Array) -> jax.Array:
        first = number * rows
        start = lax.min(first, np.int32(length - rows))  # so the last step may repeat some rows
        cut = partial(jax.tree.map, partial(_rows_from, start, rows, axis))
        fresh = positions(ids.ndim, axis, rows) >= first - start
        some = jnp.broadcast_to(terms(cut) if terms else cut(values), replaced(shape, axis, rows))
        return combined(totals, some, select(fresh, cut(ids), count))

    totals = jnp.full_like(values, identity, shape=replaced(shape, axis, count))
    totals = jnp.moveaxis(totals, axis, front)
    totals = widen(totals) if widen else totals
    if (terms or widen or moved) and values.size > _FEW_STEPS * at_once:
        shortest = ceil_div(_CACHE_LINE, math.prod(shape[axis + 1 :]))
        turns = ceil_div(length, max(at_once * length // values.size, shortest))
        each = partial(step, ceil_div(length, turns))
        totals = lax.fori_loop(np.int32(0), np.int32(turns), each, totals)
    else:
        totals = combined(totals, values, ids)
    return jnp.moveaxis(totals.astype(dtype), front, axis)


def _rows_from(start: jax.Array, rows: int, axis: int, x: jax.Array) -> jax.Array:
    return lax.dynamic_slice_in_dim(x, start, rows, axis, allow_negative_indices=False)
