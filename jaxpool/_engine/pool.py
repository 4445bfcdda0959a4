"""Runs a reducer over a geometry: the mask, the weights, the borders and empty windows."""

import dataclasses
from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._dtypes import is_float, widen, widened
from jaxpool._engine import counts, strips
from jaxpool._engine.borders import fill_padding
from jaxpool._engine.boundary import Layout, launch
from jaxpool._engine.first_max import first_max
from jaxpool._engine.images import overlaps
from jaxpool._engine.integers import clipped
from jaxpool._engine.merges import merge
from jaxpool._engine.ranks import ranked
from jaxpool._engine.reducer import Cells, Mergeable, Reducer
from jaxpool._engine.staging import staged_linear, transposed, varying_together
from jaxpool._engine.sums import window_sum
from jaxpool._geometry import Bins, Geometry
from jaxpool._kernels.arrays import positions, select
from jaxpool._planning.targets import CPU, Target
from jaxpool._types import Array, Count, Pooled, PyTree


class Options(NamedTuple):
    """A pool's static arguments, beside its geometry."""

    reducer: Reducer
    pad_modes: tuple[str, ...] = ()
    min_count: int = 1
    squeeze: bool = False  # whether the pooled axes, of length 1, leave the result


class Operands(NamedTuple):
    """A pool's traced arguments, beside x."""

    mask: jax.Array | None = None
    weights: jax.Array | None = None
    empty: Array | None = None
    parameter: PyTree = None


def pool(
    name: str, options: Options, x: jax.Array, geometry: Geometry, operands: Operands
) -> Pooled:
    """The values, with their indices if the reducer gives those."""
    kept = tuple(a for a in range(x.ndim) if a not in geometry.axes) if options.squeeze else None
    return launch(name, run, (options,), Layout(kept, geometry.sliding), x, geometry, operands)


def run(
    options: Options, target: Target | None, x: jax.Array, geometry: Geometry, operands: Operands
) -> Pooled:
    """`pool`, inside the jit boundary."""
    if not _fills_strips(options, target or CPU, x, geometry, operands):
        return _run(options, target, x, geometry, operands)

    def whole(target: Target, geometry: Geometry, x: jax.Array) -> PyTree:
        return _run(options, target, x, geometry, Operands())

    def forward(target: Target, geometry: Geometry, x: jax.Array) -> jax.Array:
        if not target.one_cpu:
            return whole(target, geometry, x)
        return strips.in_strips(
            target,
            lambda strip, x, _: whole(target, strip, x),
            0,
            geometry,
            x,
            None,
            options.pad_modes,
        )

    y = jax.ShapeDtypeStruct(
        geometry.output_shape(x.shape), options.reducer.result_dtype(x.dtype, None)
    )
    x = lax.convert_element_type(x, x.dtype)
    return staged_linear("in_strips", forward, transposed(whole, x), target, y, geometry, x)


def _fills_strips(
    options: Options, target: Target, x: jax.Array, geometry: Geometry, operands: Operands
) -> bool:
    """Whether a CPU should fill the padding of one strip at a time, and not of a copy of all x."""
    if not (options.reducer.linear and set(options.pad_modes) - {"ignore"}):
        return False
    if jax.tree.leaves(operands) or options.min_count > 1 or not isinstance(x.size, int):
        return False
    along = zip(geometry.sweeps, geometry.padding, options.pad_modes, strict=True)
    complete = all(
        s.inside if mode == "ignore" else s.span <= s.length + sum(pair) for s, pair, mode in along
    )
    scratch = 2 * x.size * widened(x.dtype).itemsize  # the copy, and a pass
    return complete and overlaps(geometry) and scratch >= target.large_bytes


def _run(
    options: Options, target: Target | None, x: jax.Array, geometry: Geometry, operands: Operands
) -> Pooled:
    reducer, (mask, weights, empty, parameter) = options.reducer, operands
    dtype = reducer.result_dtype(x.dtype, None if weights is None else weights.dtype)
    x = lax.convert_element_type(x, x.dtype)  # drops a weak type
    x, mask, weights, geometry = varying_together((x, mask, weights, geometry))
    geometry = _with_lengths_clipped(geometry)
    if weights is not None:  # what lies past a row's end must not reach its weight's gradient
        mask = _within_lengths(geometry, x.ndim, mask)
    geometry, x, mask, weights = prepare(geometry, options.pad_modes, target, x, mask, weights)
    default = reducer.default_empty(dtype)

    if x.size == 0:
        shape = geometry.output_shape(x.shape)
        y = jnp.full(shape, default if empty is None else empty, dtype)
        indices = jnp.full(shape, -1, np.int32) if reducer.gives_indices else None
    else:
        real = jnp.finfo(widened(dtype)).dtype if is_float(dtype) else dtype
        weights = None if weights is None else weights.astype(real)
        parameter = jax.tree.map(
            lambda p: p.astype(real).reshape(p.shape or (1,) * x.ndim), parameter
        )
        if mask is not None and not reducer.selects:
            x, weights = jax.tree.map(lambda x: select(mask, x, 0), (x, weights))
        windows = _Windows(geometry, mask, target, x.ndim)
        y, defined, indices = reducer.reduce(windows, Cells(x, weights, parameter, dtype))
        # A reducer's own default may be an infinity, which the smallest floats lack.
        other_default = empty is not None or (is_float(dtype) and 0 < abs(default) < np.inf)
        if options.min_count > 1 or (other_default and (mask is not None or geometry.may_be_empty)):
            counted = windows.count(np.dtype(np.float32 if options.min_count == 1 else np.int32))
            enough = counted >= options.min_count
            defined = enough if defined is None else defined & enough
        y = y.astype(dtype)
        if defined is not None and defined is not True:
            y = select(defined, y, default if empty is None else empty)

    y = lax.squeeze(y, geometry.axes) if options.squeeze else y
    return y if indices is None else (y, indices)


def _with_lengths_clipped(geometry: Geometry) -> Geometry:
    if geometry.table is None or not isinstance(geometry.windows[0], Bins):
        return geometry
    table = geometry.table.reshape(geometry.table.shape[0], len(geometry.windows))
    columns = [
        clipped(table[:, column], 0, along.length, np.dtype(np.int32))
        for column, along in enumerate(geometry.windows)
    ]
    return dataclasses.replace(geometry, table=jnp.stack(columns, 1))


def _within_lengths(geometry: Geometry, rank: int, mask: jax.Array | None) -> jax.Array | None:
    for bins in geometry.windows:
        if isinstance(bins, Bins) and (lengths := geometry.true_lengths(bins)) is not None:
            inside = positions(rank, bins.axis, bins.length) < jnp.expand_dims(
                lengths, range(1, rank)
            )
            mask = inside if mask is None else mask & inside
    return mask


def prepare(
    geometry: Geometry,
    pad_modes: tuple[str, ...],
    target: Target | None,
    x: jax.Array,
    *factors: jax.Array | None,
) -> tuple[PyTree, ...]:
    """Gives a mask or weights x's pooled lengths, and fills the padding of all."""
    stretched = [
        f if f is None else jnp.broadcast_to(f, geometry.input_shape(f.shape)) for f in factors
    ]
    if set(pad_modes) - {"ignore"}:
        # Widened first, so that the gradients of a cell's copies add up in float32 too.
        x, stretched = jax.tree.map(widen, (x, stretched))
        geometry, x, stretched = fill_padding(geometry, pad_modes, target, x, *stretched)
    return geometry, x, *stretched


@dataclass(frozen=True)
class _Windows:
    """The engine's side of `reducer.Windows`."""

    geometry: Geometry
    mask: jax.Array | None
    target: Target | None
    rank: int

    def sum(self, x: jax.Array, dtype: np.dtype, divisor: Count = 1) -> jax.Array:
        return window_sum(x, self.geometry, self.target, dtype, divisor)

    def count(self, dtype: np.dtype, *, with_padding: bool = False) -> Count:
        geometry, target = self.geometry, self.target
        if with_padding and self.mask is None and (taps := counts.count_taps(geometry)):
            return taps
        cells = counts.count_cells(geometry, self.mask, target, self.rank, dtype)
        if with_padding:
            return cells + counts.count_padding(geometry, target, self.rank, dtype)
        return cells

    def best(
        self, x: jax.Array, *, greatest: bool, with_indices: bool = False
    ) -> tuple[jax.Array, jax.Array | None]:
        where = (self.mask, self.geometry, self.target)
        return first_max(x, *where, greatest=greatest, with_indices=with_indices)

    def ranked(self, x: jax.Array, ranks: tuple[jax.Array | int, ...]) -> tuple[jax.Array, ...]:
        return ranked(x, self.mask, ranks, self.geometry, self.target)

    def merge(
        self,
        reducer: Mergeable[PyTree],
        x: jax.Array,
        weights: jax.Array | None,
        parameter: jax.Array | None,
    ) -> jax.Array:
        return merge(reducer, x, weights, parameter, self.mask, self.geometry, self.target)

    @property
    def most_cells(self) -> int:
        return self.geometry.trimmed().taps

    def presence(self, dtype: np.dtype) -> jax.Array | None:
        if self.mask is not None:
            return self.mask.astype(dtype)
        if all(sweep.inside for sweep in self.geometry.sweeps):
            return None
        return jnp.ones(self.geometry.input_shape((1,) * self.rank), dtype)
