"""A scatter-add whose accuracy doesn't fall with the number of values that meet in one place.

A plain one adds them one after another, and a million copies of 0.1 then come to 100,958.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Protocol, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.export import is_symbolic_dim

from jaxpool._arrays.indexing import Terms, Widen, scatter_along, scatter_into, take_along
from jaxpool._arrays.slicing import positions, replaced, select
from jaxpool._dtypes import is_float, widened
from jaxpool._geometry import ceil_div
from jaxpool._types import Array, PyTree

_FAN_IN = 8
_FEWER_SLOTS = 4  # than values, if every run of values is to get its own slots

# Of three functions: (whether the quick way is right, the quick way, the general way).
Shortcut: TypeAlias = Callable[
    [Callable[[], jax.Array], Callable[[], PyTree], Callable[[], PyTree]], PyTree
]


class ById(Protocol):
    """A sum and a gather that are each other's transposes, so that neither mode's sums drift.

    An id past the last place is dropped by the one, and reads 0 in the other.
    """

    @property
    def scatter_sum(self) -> "ScatterSum":
        """What `add_up` runs. JAX can't differentiate it."""
        ...

    def add_up(self, values: jax.Array, ids: jax.Array, axis: int, count: int) -> jax.Array: ...

    def take(self, x: jax.Array, ids: Array, axis: int) -> jax.Array: ...


def in_double_precision(x: jax.Array) -> jax.Array:
    """x in float64 or complex128, even if x64 is off."""
    with jax.enable_x64():
        return x.astype(np.promote_types(widened(x.dtype), np.float64))


@dataclass(frozen=True)
class ScatterSum:
    """Adds up the values that share an id, never more than about `longest_run` in a row in float32.

    Attributes:
        longest_run: As in `Thresholds`.
        shortcut: As in `Target`.
        float64: Whether crowded places may add up in float64.
        scatter: As in `Target`.
    """

    longest_run: int
    shortcut: Shortcut
    float64: bool
    scatter: Callable[..., jax.Array]

    def __call__(
        self, values: jax.Array, ids: jax.Array, axis: int, count: int, terms: Terms | None = None
    ) -> jax.Array:
        """`ids` must broadcast to `values`.

        With `terms`, a loop may compute the values a few at a time, and never write them all out.
        """
        values = jnp.broadcast_to(values, lax.broadcast_shapes(values.shape, ids.shape))
        length = ids.shape[axis]

        def scatter(ids: jax.Array, count: int, widen: Widen = None) -> jax.Array:
            return self.scatter(lax.scatter_add, 0, values, ids, axis, count, widen, terms=terms)

        def crowded() -> jax.Array:
            if self.float64:
                return scatter(ids, count, in_double_precision)
            return self._through_slots(values, ids, sizes, axis)

        if not is_float(values.dtype) or (isinstance(length, int) and length <= self.longest_run):
            return scatter(ids, count)
        if isinstance(length * count, int) and _FEWER_SLOTS * count <= self.longest_run:
            # There are so few places that each run of values can have its own.
            runs, run = ceil_div(length, self.longest_run), positions(ids.ndim, axis, length)
            run = lax.div(run, np.int32(self.longest_run))
            totals = scatter(select(ids < count, ids + run * count, runs * count), runs * count)
            return totals.reshape(replaced(totals.shape, axis, runs, count)).sum(axis)
        sizes = scatter_into(lax.scatter_add, 0, jnp.ones_like(ids, np.int32), ids, axis, count)
        uncrowded = partial(scatter, ids, count)
        return self.shortcut(lambda: sizes.max() <= self.longest_run, uncrowded, crowded)

    def _through_slots(
        self, values: jax.Array, ids: jax.Array, sizes: jax.Array, axis: int
    ) -> jax.Array:
        """Deals the values of each crowded place over slots of its own, and then adds those up."""
        count, length, share = sizes.shape[axis], ids.shape[axis], max(self.longest_run // 4, 1)
        slot_count = length // share + 1
        no_place, no_slot = (jnp.asarray(n).astype(ids.dtype) for n in (count, slot_count))
        slots = select(sizes > self.longest_run, sizes // share, 0).astype(ids.dtype)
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
