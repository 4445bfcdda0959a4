"""The values at given ranks. Each one's gradient goes to the first cell that holds it."""

from dataclasses import dataclass, field
from functools import partial

import jax
import jax.numpy as jnp

from jaxpool._dtypes import counting_dtype
from jaxpool._geometry import Shape
from jaxpool._planning.target import Target
from jaxpool._ranking.base import Ranks
from jaxpool._reductions.picking import Picked, Picker, pick_cells
from jaxpool._types import PyTree
from jaxpool._windows.base import Windows


def ranked(
    x: jax.Array, mask: jax.Array | None, ranks: Ranks, windows: Windows, target: Target
) -> list[jax.Array]:
    """The values at one rank, or at two that are at most 1 apart. A window with NaN gives NaN."""
    fixed = tuple(rank if isinstance(rank, int) else None for rank in ranks.by_window)
    varied = [None if isinstance(rank, int) else rank for rank in ranks.by_window]
    return pick_cells(
        _Ranks(windows, fixed, x.shape), target, x, (mask, varied, ranks.by_count)
    ).values


@jax.tree_util.register_dataclass
@dataclass(frozen=True, repr=False)
class _Ranks(Picker):
    """`fixed` holds each rank that is an int. The operands are the mask and the other ranks."""

    windows: Windows
    fixed: tuple[int | None, ...] = field(metadata={"static": True})
    shape: Shape = field(metadata={"static": True})

    def __repr__(self) -> str:
        return f"rank({self.windows})"

    def pick(self, target: Target, operands: PyTree, x: jax.Array) -> Picked:
        return Picked(self.windows.ranking(target).values(x, *self._mask_and_ranks(operands)))

    def find(self, target: Target, operands: PyTree, x: jax.Array) -> tuple[Picked, PyTree]:
        values, taps = self.windows.ranking(target).find(x, *self._mask_and_ranks(operands))
        slots = zip(self.record_types(target, operands).items(), taps, strict=True)
        return Picked(values), {name: tap.astype(slot.dtype) for (name, slot), tap in slots}

    def route(self, target: Target, record: PyTree, cotangent: PyTree) -> jax.Array:
        taps = [record[name] for name in sorted(record)]
        return self.windows.ranking(target).route(taps, cotangent, self.shape)

    def take(self, target: Target, record: PyTree, x: jax.Array) -> PyTree:
        values = [jnp.zeros_like(x, shape=self.windows.output_shape(x.shape))] * len(self.fixed)
        return jax.linear_transpose(partial(self.route, target, record), values)(x)[0]

    def result_type(self, x: jax.Array, operands: PyTree) -> Picked:
        y = jax.ShapeDtypeStruct(self.windows.output_shape(x.shape), x.dtype)
        return Picked([y] * len(self.fixed))

    def record_types(self, target: Target, operands: PyTree) -> dict[str, jax.ShapeDtypeStruct]:
        dtype = counting_dtype(self.windows.most_cells)
        taps = jax.ShapeDtypeStruct(self.windows.output_shape(self.shape), dtype)
        return {f"rank {number}": taps for number in range(len(self.fixed))}

    def _mask_and_ranks(self, operands: PyTree) -> tuple[jax.Array | None, Ranks]:
        mask, varied, by_count = operands
        pairs = zip(self.fixed, varied, strict=True)
        return mask, Ranks([rank if fixed is None else fixed for fixed, rank in pairs], by_count)
