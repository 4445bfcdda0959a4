"""A scatter of the values that share an id, which may take them a few rows at a time."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.indexing import scatter_along
from jaxpool._arrays.slicing import positions, replaced, select
from jaxpool._dtypes import is_float
from jaxpool._geometry import ceil_div
from jaxpool._types import PyTree

_FEW_STEPS = 4  # for which a loop is not worth its time to compile
_CACHE_LINE = 32  # elements, which a step reads from each row at least

# Takes a function that cuts arrays of cells to some rows, and gives the values of those rows.
Terms: TypeAlias = Callable[[Callable[[PyTree], PyTree]], jax.Array]
Widen: TypeAlias = Callable[[jax.Array], jax.Array] | None


class Steps(NamedTuple):
    """How to scatter without first writing out an array as large as the values.

    XLA would, if it has to compute them, to convert them, or to bring their axis to the front.

    Attributes:
        at_once: How many values a loop takes in one step, or None for no loop.
        terms: What computes the values, unless they are in memory anyway.
        widen: What converts them to the dtype in which they combine, if that is not their own.
    """

    at_once: int | None = None
    terms: Terms | None = None
    widen: Widen = None


_ALL_AT_ONCE = Steps()


def scatter_into(
    scatter: Callable[..., jax.Array],
    identity: PyTree,
    values: jax.Array,
    ids: jax.Array,
    axis: int,
    count: int,
    steps: Steps = _ALL_AT_ONCE,
) -> jax.Array:
    """Combines the values that share an id into `count` places. Greater ids are dropped."""
    (at_once, terms, widen), dtype = steps, values.dtype
    if widen is None and dtype.itemsize < 4:  # a GPU's atomic operations need 32 bits
        widen = partial(jnp.asarray, dtype=np.float32 if is_float(dtype) else np.int32)
    values = jnp.broadcast_to(values, lax.broadcast_shapes(values.shape, ids.shape))
    shape, length = values.shape, values.shape[axis]
    moved = at_once is not None and math.prod(ids.shape[:axis]) == 1 < math.prod(shape[:axis])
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

    totals = jnp.moveaxis(
        jnp.full_like(values, identity, shape=replaced(shape, axis, count)), axis, front
    )
    totals = widen(totals) if widen else totals
    if at_once is not None and (terms or widen or moved) and values.size > _FEW_STEPS * at_once:
        shortest = ceil_div(_CACHE_LINE, math.prod(shape[axis + 1 :]))
        turns = ceil_div(length, max(at_once * length // values.size, shortest))
        totals = lax.fori_loop(
            np.int32(0), np.int32(turns), partial(step, ceil_div(length, turns)), totals
        )
    else:
        totals = combined(totals, values, ids)
    return jnp.moveaxis(totals.astype(dtype), front, axis)


def _rows_from(start: jax.Array, rows: int, axis: int, x: jax.Array) -> jax.Array:
    return lax.dynamic_slice_in_dim(x, start, rows, axis, allow_negative_indices=False)
