"""The sum of the values that share an id, and the gather that is its transpose.

A plain scatter adds its values one after another, and a million copies of 0.1 then come to 100,958.
Left to itself, JAX would transpose a gather into just such a scatter.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.export import is_symbolic_dim

from jaxpool._engine.arrays import (
    Terms,
    Widen,
    below,
    positions,
    replaced,
    scatter_along,
    scatter_into,
    select,
    take_along,
)
from jaxpool._engine.contracts import Target, may_drift
from jaxpool._engine.geometry import ceil_div
from jaxpool._engine.staging import staged_linear
from jaxpool._engine.types import Array, PyTree, is_float, widened

_FAN_IN = 8
_FEWER_SLOTS = 4  # than values, if every run of values is to get its own slots


class Scattering(NamedTuple):
    """The arguments of `scatter_into`."""

    scatter: Callable[..., jax.Array]
    identity: PyTree
    values: jax.Array
    ids: jax.Array
    axis: int
    places: int
    widen: Widen = None


def in_double_precision(x: jax.Array) -> jax.Array:
    """x in float64 or complex128, even if x64 is off."""
    with jax.enable_x64():
        return x.astype(np.promote_types(widened(x.dtype), np.float64))


@dataclass(frozen=True)
class ById:
    """`add_up` and `take` are each other's transposes, so the sums of neither mode drift.

    An id past the last place is dropped by the one, and reads 0 in the other.
    """

    target: Target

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

    def scatter(self, work: Scattering, terms: Terms | None = None) -> jax.Array:
        """Runs one scatter. With `terms`, a platform may compute a few of its values at a time."""
        return scatter_into(*work)

    def scatter_sum(
        self, values: jax.Array, ids: jax.Array, axis: int, count: int, terms: Terms | None = None
    ) -> jax.Array:
        """What `add_up` runs once the platform is known. JAX can't differentiate it.

        It never adds more than about `longest_run` values in a row in float32.
        """
        values = jnp.broadcast_to(values, lax.broadcast_shapes(values.shape, ids.shape))
        length, longest_run = ids.shape[axis], self.target.thresholds.longest_run

        def scatter(ids: jax.Array, count: int, widen: Widen = None) -> jax.Array:
            work = Scattering(lax.scatter_add, 0, values, ids, axis, count, widen)
            return self.scatter(work, terms)

        def crowded() -> jax.Array:
            if self.target.adds_in_float64:
                return scatter(ids, count, in_double_precision)
            return self._through_slots(values, ids, sizes, axis)

        if not is_float(values.dtype) or not may_drift(self.target, length):
            return scatter(ids, count)
        if isinstance(length * count, int) and _FEWER_SLOTS * count <= longest_run:
            # There are so few places that each run of values can have its own.
            runs, run = ceil_div(length, longest_run), positions(ids.ndim, axis, length)
            run = lax.div(run, np.int32(longest_run))
            totals = scatter(select(ids < count, ids + run * count, runs * count), runs * count)
            return totals.reshape(replaced(totals.shape, axis, runs, count)).sum(axis)
        sizes = scatter_into(lax.scatter_add, 0, jnp.ones_like(ids, np.int32), ids, axis, count)
        uncrowded = partial(scatter, ids, count)
        return self.target.shortcut(lambda: sizes.max() <= longest_run, uncrowded, crowded)

    def _through_slots(
        self, values: jax.Array, ids: jax.Array, sizes: jax.Array, axis: int
    ) -> jax.Array:
        """Deals the values of each crowded place over slots of its own, and then adds those up."""
        longest_run = self.target.thresholds.longest_run
        count, length, share = sizes.shape[axis], ids.shape[axis], max(longest_run // 4, 1)
        slot_count = length // share + 1
        no_place, no_slot = (jnp.asarray(n).astype(ids.dtype) for n in (count, slot_count))
        slots = select(sizes > longest_run, sizes // share, 0).astype(ids.dtype)
        own = select(ids < no_place, take_along(slots, ids, axis), 0)
        first = select(own > 0, take_along(lax.cumsum(slots, axis), ids, axis) - own, no_slot)
        dealt = first + lax.rem(_shuffled(ids.ndim, axis, length).astype(ids.dtype), own.clip(1))

        partial = scatter_into(lax.scatter_add, 0, values, dealt, axis, slot_count)
        owners = lax.cummax(scatter_into(lax.scatter_max, -1, ids, first, axis, slot_count), axis)
        partial = _add_up_runs(partial, owners, axis)
        at = positions(ids.ndim, axis, slot_count)
        heads = (owners >= 0) & ((at == 0) | (owners != take_along(owners, at - 1, axis)))

        totals = scatter_into(
            lax.scatter_add, 0, values, select(own == 0, ids, no_place), axis, count
        )
        return scatter_along(
            lax.scatter_add, totals, select(heads, owners, no_place), partial, axis
        )


def _shuffled(ndim: int, axis: int, length: int) -> jax.Array:
    """A hash of each position, so that no regular pattern of ids crowds one slot."""
    bits, golden = positions(ndim, axis, length, np.uint32), np.uint32(0x9E3779B9)
    bits *= golden
    return ((bits ^ (bits >> 15)) * golden) >> 1


def _add_up_runs(values: jax.Array, owners: jax.Array, axis: int) -> jax.Array:
    """Adds up each run of equal owners as a tree, and leaves its total at the run's head."""
    length = owners.shape[axis]
    at = positions(owners.ndim, axis, length)  # a read past the end gets the last slot, which is 0

    def step(values: jax.Array, distance: jax.Array) -> tuple[jax.Array, None]:
        total = values
        for other in (at + number * distance for number in range(1, _FAN_IN)):
            same_run = take_along(owners, other, axis) == owners
            total += select(same_run, take_along(values, other, axis), 0)
        return total, None

    steps = 9 if is_symbolic_dim(length) else math.ceil(math.log(length, _FAN_IN) + 1e-9)
    return lax.scan(step, values, jnp.asarray(_FAN_IN ** np.arange(steps), np.int32))[0]


def _add_up(axis: int, count: int, target: Target, ids: jax.Array, values: jax.Array) -> jax.Array:
    return target.tuned(ById).scatter_sum(values, ids, axis, count)


def _take(axis: int, target: Target, ids: jax.Array, x: jax.Array) -> jax.Array:
    return select(below(ids, x.shape[axis]), take_along(x, ids, axis), 0)
