"""Runs a `Mergeable` reducer: its passes, and their derivatives."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxpool._engine import passes
from jaxpool._engine.images import rearranged
from jaxpool._engine.passes import Visit, fence
from jaxpool._engine.reducer import Mergeable, Parts
from jaxpool._engine.staging import staged, staged_linear, varying_together
from jaxpool._geometry import Geometry, Shape
from jaxpool._kernels.arrays import sections, select
from jaxpool._kernels.base import Kernel, Monoid, Tap
from jaxpool._kernels.fence import written_out
from jaxpool._kernels.taps import PaddedTaps, Taps
from jaxpool._planning.passes import INPUT, Algebra, Pass, Plan
from jaxpool._planning.plan import plan
from jaxpool._planning.targets import Target
from jaxpool._planning.vectors import pads_first
from jaxpool._types import PyTree


class _Operands(NamedTuple):
    x: jax.Array
    weights: jax.Array | None
    parameter: jax.Array | None
    mask: jax.Array | None
    geometry: Geometry


@dataclass(frozen=True)
class _PartsOfPass(Parts[PyTree]):
    sources: list[tuple[Visit, PyTree]]
    on_windows: Callable[[PyTree], PyTree]
    dtype: np.dtype

    def greatest(self, term: Callable[[PyTree], jax.Array]) -> jax.Array:
        sources = lax.stop_gradient([part for _, part in self.sources])
        return self._fold(lambda part, _: term(part), lax.max, -np.inf, None, sources)

    def total(
        self, term: Callable[[PyTree, PyTree], jax.Array], windows: PyTree = None
    ) -> jax.Array:
        sources = [part for _, part in self.sources]
        return self._fold(term, lax.add, 0, self.on_windows(windows), sources)

    def _fold(
        self,
        term: Callable[..., PyTree],
        monoid: Monoid,
        identity: float,
        windows: PyTree,
        parts: PyTree,
    ) -> jax.Array:
        absent = np.array(identity, self.dtype)
        folds = (
            visit.kernel.fold(lambda tap, *arrays: term(*arrays), monoid, absent, part, windows)
            for (visit, _), part in zip(self.sources, parts, strict=True)
        )
        return functools.reduce(monoid, folds)


def merge(
    reducer: Mergeable[PyTree],
    x: jax.Array,
    weights: jax.Array | None,
    parameter: jax.Array | None,
    mask: jax.Array | None,
    geometry: Geometry,
    target: Target | None,
) -> jax.Array:
    """Each window's statistic, differentiable in x, the weights and the parameter."""
    operands = varying_together(_Operands(x, weights, parameter, mask, geometry))
    return _merge(_value, reducer, target, operands)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _merge(
    value: Callable[..., jax.Array],
    reducer: Mergeable[PyTree],
    target: Target | None,
    operands: _Operands,
) -> jax.Array:
    return staged("merge", partial(value, reducer), target, _result(operands), operands)


@partial(_merge.defjvp, symbolic_zeros=True)
def _merge_jvp(
    _: PyTree, reducer: Mergeable[PyTree], target: Target | None, primals: PyTree, tangents: PyTree
) -> PyTree:
    (operands,), (moved,) = primals, tangents
    # The backward pass makes the same parts as this value does, so XLA makes them once.
    y, terms = _merge(_value_in_place, reducer, target, operands), []
    given = {name: getattr(moved, name) for name in ("x", "weights", "parameter")}
    given = {name: t for name, t in given.items() if not isinstance(t, SymbolicZero | None)}
    if (change := given.pop("parameter", None)) is not None:
        # Each window has one parameter, so one slope for each says it all.
        terms.append(staged("slope", partial(_slope, reducer), target, y, operands) * change)
    if given:
        pull = partial(_pull, reducer, tuple(given))
        terms.append(staged_linear("merge_jvp", None, pull, target, y, operands, given))
    return y, functools.reduce(lax.add, terms) if terms else jnp.zeros_like(y)


def _result(operands: _Operands) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(operands.geometry.output_shape(operands.x.shape), operands.x.dtype)


def _lift(reducer: Mergeable[PyTree], target: Target, operands: _Operands) -> tuple[Plan, PyTree]:
    """The plan, and each cell's summary."""
    x, weights, _, mask, geometry = operands
    geometry = geometry.trimmed()
    algebra = Algebra(arrays=max(2, len(jax.tree.leaves(reducer.identity(x.dtype)))))
    if weights is None:
        weights = jnp.ones_like(x, shape=geometry.input_shape((1,) * x.ndim))
    part = reducer.lift(x, weights)
    identity = _identity(reducer, x.dtype, part)
    part = part if mask is None else jax.tree.map(partial(select, mask), part, identity)
    if pads_first(geometry, x.shape, algebra, target):
        part = jax.tree.map(lambda x, fill: sections(x, geometry.spans, fill), part, identity)
        geometry = geometry.inside()
    return plan(geometry, geometry.input_shape(x.shape), algebra, target), part


def _identity(reducer: Mergeable[PyTree], dtype: np.dtype, like: PyTree) -> PyTree:
    """The summary of no cell, with the fields that `like` has."""
    pairs = zip(reducer.identity(dtype), like, strict=True)
    return type(like)(*(None if field is None else np.array(n, dtype) for n, field in pairs))


def _on_windows(axes: Shape, step: Pass, arrays: PyTree) -> PyTree:
    """Gives arrays the lengths of a pass's windows on the pooled axes."""

    def stretched(x: jax.Array) -> jax.Array:
        return jnp.broadcast_to(
            x, [step.shape[a] if a in axes else n for a, n in enumerate(x.shape)]
        )

    return jax.tree.map(stretched, arrays)


def _parts(
    reducer: Mergeable[PyTree], target: Target, operands: _Operands
) -> tuple[Plan, list[PyTree]]:
    """The plan, and every array of parts that it makes."""
    x, _, parameter, _, geometry = operands
    steps, lifted = _lift(reducer, target, operands)

    def run(step: Pass, sources: list[tuple[Visit, PyTree]]) -> PyTree:
        parts = _PartsOfPass(sources, partial(_on_windows, geometry.axes, step), x.dtype)
        return reducer.combine(parts, parameter)

    return steps, passes.forward(steps, target, fence(target, lifted), run)


def _value_in_place(reducer: Mergeable[PyTree], target: Target, operands: _Operands) -> jax.Array:
    steps, parts = _parts(reducer, target, operands)
    return passes.fence_result(steps, target, reducer.finish(parts[-1], operands.parameter))


def _value(reducer: Mergeable[PyTree], target: Target, operands: _Operands) -> jax.Array:
    def value(geometry: Geometry, cells: PyTree, parameter: jax.Array | None) -> jax.Array:
        x, weights, mask = cells
        return _value_in_place(reducer, target, _Operands(x, weights, parameter, mask, geometry))

    x, weights, parameter, mask, geometry = operands
    if parameter is not None and parameter.size != 1:
        return value(geometry, (x, weights, mask), parameter)
    outermost = min(geometry.sweeps, key=lambda sweep: sweep.axis)
    if mask is None and not outermost.inside and all(n == 1 for n in x.shape[: outermost.axis]):
        mask = jnp.ones(
            geometry.input_shape((1,) * x.ndim), bool
        )  # in case that axis is cut into strips
    cells = (x, weights, mask)
    return rearranged(
        value,
        target,
        geometry,
        cells,
        jax.tree.map(lambda _: 0, cells),
        parameter,
        len(reducer.identity(x.dtype)),
    )


def _slope(reducer: Mergeable[PyTree], target: Target, operands: _Operands) -> jax.Array:
    def value(parameter: jax.Array) -> jax.Array:
        return _value_in_place(reducer, target, operands._replace(parameter=parameter))

    assert operands.parameter is not None
    return jax.jvp(value, (operands.parameter,), (jnp.ones_like(operands.parameter),))[1]


def _readers(steps: Plan, visit: Visit) -> Kernel | None:
    """A kernel over the windows that read each part, if it is this visit's alone, at stride 1."""
    kernel = visit.kernel
    alone = sum(other.source == visit.source for other in passes.visits(steps)) == 1
    if visit.source == INPUT or not alone or not isinstance(kernel, Taps):
        return None
    if any(sweep.stride > 1 or sweep.symbolic for sweep in kernel.sweeps):
        return None
    return PaddedTaps(tuple(sweep.readers() for sweep in kernel.sweeps), fenced=True)


def _least(readers: Kernel, x: jax.Array) -> jax.Array:
    greatest = np.array(jnp.finfo(x.dtype).max, x.dtype)

    def finite(tap: Tap, x: jax.Array, _: None) -> jax.Array:
        return select(x < greatest, x, greatest)  # one window's NaN must not reach the others

    return written_out(readers.fold(finite, lax.min, greatest, lax.stop_gradient(x)))


def _pull(
    reducer: Mergeable[PyTree],
    names: tuple[str, ...],
    target: Target,
    operands: _Operands,
    cotangent: jax.Array,
) -> dict[str, jax.Array]:
    """The backward pass, to the named operands."""
    steps, parts = _parts(reducer, target, operands)
    parameter = operands.parameter
    parts[-1] = jax.tree.map(
        lambda x: jnp.broadcast_to(x, cotangent.shape), fence(target, parts[-1])
    )

    def spread(visit: Visit, cotangents: PyTree) -> PyTree:
        def share(tap: Tap, part: PyTree, windows: PyTree) -> PyTree:
            return reducer.share(part, *windows)

        whole = parts[visit.result]
        if target.one_cpu:  # or else XLA pads every pass's parts at the start, and holds them all
            whole, _ = written_out((whole, cotangents))
        windows = (whole, cotangents, parameter)
        windows = _on_windows(operands.geometry.axes, steps[visit.result - 1], windows)
        if target.one_cpu and (readers := _readers(steps, visit)) is not None:
            stand_in = reducer.stand_in(windows[0], partial(_least, readers))
            parts[visit.source] = stand_in or parts[visit.source]
        cells = parts[visit.source]
        return visit.kernel.spread(
            share, windows, cells, _identity(reducer, cotangent.dtype, cells)
        )

    _, finish = jax.vjp(lambda whole: reducer.finish(whole, parameter), parts[-1])
    shares = passes.backward(
        steps, target, fence(target, finish(cotangent)[0]._asdict()), spread, cotangent.dtype
    )

    def lifted(chosen: dict[str, jax.Array]) -> dict[str, jax.Array]:
        part = _lift(reducer, target, operands._replace(**chosen))[1]._asdict()
        return {name: jnp.broadcast_to(part[name], share.shape) for name, share in shares.items()}

    return jax.vjp(lifted, {name: getattr(operands, name) for name in names})[1](shares)[0]
