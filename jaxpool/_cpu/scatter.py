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

from jaxpool._arrays.indexing import Terms, Widen, for_atomics, scatter_along, scatter_into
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
    widen = widen or for_atomics(values.dtype)
    values = jnp.broadcast_to(values, lax.broadcast_shapes(values.shape, ids.shape))
    shape, length = values.shape, values.shape[axis]
    moved = math.prod(ids.shape[:axis]) == 1 < math.prod(shape[:axis])
    front = 0 if moved else axis
    to_front = partial(jnp.moveaxis, source=axis, destination=front)
    if not (terms or widen or moved) or values.size <= _FEW_STEPS * at_once:
        ids, values = to_front(ids), to_front(values)
        totals = scatter_into(scatter, identity, values, ids, front, count, widen)
        return jnp.moveaxis(totals, front, axis)

    shortest = ceil_div(_CACHE_LINE, math.prod(shape[axis + 1 :]))
    turns = ceil_div(length, max(at_once * length // values.size, shortest))
    rows, widen = ceil_div(length, turns), widen or (lambda x: x)

    def step(number: jax.Array, totals: jax.Array) -> jax.Array:
        first = number * rows
        start = lax.min(first, np.int32(length - rows))  # so the last step may repeat some rows
        cut = partial(jax.tree.map, partial(_rows_from, start, rows, axis))
        fresh = positions(ids.ndim, axis, rows) >= first - start
        some = jnp.broadcast_to(terms(cut) if terms else cut(values), replaced(shape, axis, rows))
        at = to_front(select(fresh, cut(ids), count))
        return scatter_along(scatter, totals, at, widen(to_front(some)), front)

    totals = to_front(jnp.full_like(values, identity, shape=replaced(shape, axis, count)))
    totals = lax.fori_loop(np.int32(0), np.int32(turns), step, widen(totals))
    return jnp.moveaxis(totals.astype(values.dtype), front, axis)


def _rows_from(start: jax.Array, rows: int, axis: int, x: jax.Array) -> jax.Array:
    return lax.dynamic_slice_in_dim(x, start, rows, axis, allow_negative_indices=False)
