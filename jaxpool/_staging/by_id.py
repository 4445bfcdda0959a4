"""The sum of the values that share an id, and the gather that is its transpose.

Left to itself, JAX would transpose a gather into a plain scatter, whose sums drift.
"""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._arrays.indexing import take_along
from jaxpool._arrays.integers import below
from jaxpool._arrays.scatter_sum import ById, ScatterSum
from jaxpool._arrays.slicing import replaced, select
from jaxpool._dtypes import is_float
from jaxpool._planning.choices import scatter_sum
from jaxpool._planning.target import Target
from jaxpool._staging.staged import staged_linear
from jaxpool._types import Array


def by_id(target: Target) -> ById:
    return _Staged(target)


def _add_up(axis: int, count: int, target: Target, ids: jax.Array, values: jax.Array) -> jax.Array:
    return scatter_sum(target)(values, ids, axis, count)


def _take(axis: int, target: Target, ids: jax.Array, x: jax.Array) -> jax.Array:
    return select(below(ids, x.shape[axis]), take_along(x, ids, axis), 0)


@dataclass(frozen=True)
class _Staged:
    target: Target

    @property
    def scatter_sum(self) -> ScatterSum:
        return scatter_sum(self.target)

    def add_up(self, values: jax.Array, ids: jax.Array, axis: int, count: int) -> jax.Array:
        values = jnp.broadcast_to(values, lax.broadcast_shapes(values.shape, ids.shape))
        y = jax.ShapeDtypeStruct(replaced(values.shape, axis, count), values.dtype)
        pair = partial(_add_up, axis, count), partial(_take, axis)
        return staged_linear("add_by_id", *pair, self.target, y, ids, values)

    def take(self, x: jax.Array, ids: Array, axis: int) -> jax.Array:
        count, ids = x.shape[axis], jnp.asarray(ids)
        if not is_float(x.dtype):
            return _take(axis, self.target, ids, x)
        shape = lax.broadcast_shapes(replaced(x.shape, axis, 1), ids.shape)
        y = jax.ShapeDtypeStruct(shape, x.dtype)
        x = jnp.broadcast_to(x, replaced(shape, axis, count))
        pair = partial(_take, axis), partial(_add_up, axis, count)
        return staged_linear("take_by_id", *pair, self.target, y, ids, x)
