"""The values at given ranks. Each one's gradient goes to the first cell that holds it."""

import functools
from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._dtypes import is_float
from jaxpool._engine import order, passes, winners
from jaxpool._engine.borders import padded
from jaxpool._engine.forward_mode import in_both_modes
from jaxpool._engine.passes import fence
from jaxpool._engine.staging import staged, staged_linear
from jaxpool._geometry import Geometry, Shape
from jaxpool._kernels.arrays import sections, select
from jaxpool._planning.passes import INPUT, Pass, Read
from jaxpool._planning.plan import single_pass
from jaxpool._planning.targets import Target
from jaxpool._types import PyTree

Rank = jax.Array | int


@dataclass(frozen=True)
class _Selection:
    """`fixed` holds each rank that is the same for every window, and None for the others."""

    geometry: Geometry
    fixed: tuple[int | None, ...]
    shape: Shape
    target: Target | None

    @property
    def step(self) -> Pass:
        """The pass over the input, once it is padded."""
        kernels = single_pass(self.geometry.inside())
        return Pass(tuple(Read(k, INPUT) for k in kernels), self.geometry.output_shape(self.shape))


def ranked(
    x: jax.Array,
    mask: jax.Array | None,
    ranks: tuple[Rank, ...],
    geometry: Geometry,
    target: Target | None,
) -> tuple[jax.Array, ...]:
    """The values at one rank, or at two that are at most 1 apart. A window with NaN gives NaN."""
    fixed = tuple(rank if isinstance(rank, int) else None for rank in ranks)
    varied = tuple(None if isinstance(rank, int) else rank for rank in ranks)
    selection = _Selection(geometry.trimmed(), fixed, x.shape, target)
    return in_both_modes(_ranked, selection, x, mask, varied)


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _ranked(
    selection: _Selection,
    x: jax.Array,
    mask: jax.Array | None,
    varied: tuple[jax.Array | None, ...],
) -> PyTree:
    def values(
        target: Target, mask: jax.Array | None, varied: tuple[jax.Array | None, ...], x: jax.Array
    ) -> PyTree:
        step = selection.step
        ranks = [
            rank
            for pair in zip(selection.fixed, varied, strict=True)
            for rank in pair
            if rank is not None
        ]
        keys = order.to_keys(x)
        last = np.array(jnp.iinfo(keys.dtype).max, keys.dtype)
        keys = keys if mask is None else select(mask, keys, last)
        keys = fence(target, sections(keys, selection.geometry.spans, last))
        found = order.select_ranks(
            [kernel for kernel, _ in step.reads], keys, ranks, step.shape, is_float(x.dtype), target
        )
        return tuple(order.from_keys(key, x.dtype) for key in found)

    y = jax.ShapeDtypeStruct(selection.geometry.output_shape(x.shape), x.dtype)
    return staged("rank", values, selection.target, (y,) * len(varied), mask, varied, x)


def _find_holders(
    selection: _Selection,
    x: jax.Array,
    mask: jax.Array | None,
    varied: tuple[jax.Array | None, ...],
) -> PyTree:
    def find(
        target: Target, mask: jax.Array | None, values: tuple[jax.Array, ...], x: jax.Array
    ) -> PyTree:
        cells = winners.Cells(*padded(selection.geometry, x, mask))
        step, (cells, values) = selection.step, fence(target, (cells, values))
        sources = [(visit, cells) for visit in passes.visits((step,))]

        def holds(cell: winners.Cells, value: jax.Array) -> jax.Array:
            return (cell.values == value) | (cell.values != cell.values)

        return tuple(winners.first_tap(step, sources, holds, value) for value in values)

    values, step = _ranked(selection, x, mask, varied), selection.step
    taps = (jax.ShapeDtypeStruct(step.shape, step.tap_dtype),) * len(varied)
    return values, staged("find_holders", find, selection.target, taps, mask, values, x)


def _route_to_holders(
    selection: _Selection, taps: tuple[jax.Array, ...], cotangents: tuple[jax.Array, ...]
) -> PyTree:
    def route(
        target: Target, taps: tuple[jax.Array, ...], cotangents: tuple[jax.Array, ...]
    ) -> jax.Array:
        shares = (
            winners.route((selection.step,), target, [tap], cotangent)
            for tap, cotangent in zip(taps, cotangents, strict=True)
        )
        spans = {s.axis: (-s.start, s.length) for s in selection.geometry.sweeps}
        return sections(functools.reduce(lax.add, shares), spans, 0)

    x = jax.ShapeDtypeStruct(selection.shape, cotangents[0].dtype)
    return staged_linear("route", route, None, selection.target, x, taps, cotangents), None, None


_ranked.defvjp(_find_holders, _route_to_holders)
