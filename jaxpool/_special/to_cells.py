"""From windows back to their cells: unpooling, and the weights of a softmax over segments."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.indexing import scatter_into, take_along
from jaxpool._arrays.integers import below
from jaxpool._arrays.slicing import merge_axes, select, split_axis
from jaxpool._dtypes import is_float, mean_dtype, needs_x64, widened
from jaxpool._geometry import Shape
from jaxpool._planning.target import Target
from jaxpool._reductions.mergeable import Cells
from jaxpool._reductions.sums import read_by, window_spread
from jaxpool._run.pool import prepare
from jaxpool._staging.by_id import by_id
from jaxpool._staging.staged import pinned
from jaxpool._statistics.logsumexp import Exponentials, relative_total
from jaxpool._types import PyTree
from jaxpool._windows.base import Windows
from jaxpool._windows.segments import SegmentWindows


def spread_values(
    shape: Shape, target: Target, values: jax.Array, windows: Windows, mask: PyTree, empty: PyTree
) -> jax.Array:
    """Each cell's sum of the values of its windows."""
    dtype, fill = values.dtype, 0 if empty is None else empty.astype(values.dtype)
    cells = jnp.full_like(values, fill, shape=shape)
    if cells.size == 0 or values.size == 0:
        return cells
    windows, _, mask = prepare(target, windows, Cells(cells), mask)
    narrow = not is_float(dtype) and dtype.itemsize < 4
    values = lax.expand_dims(values.astype(np.int32 if narrow else dtype), windows.dropped_axes)
    cells = window_spread(values, windows, target, shape).astype(dtype)
    if empty is not None:
        every = jnp.ones(windows.output_shape(windows.cell_shape((1,) * len(shape))), bool)
        read = read_by(every, windows, target)
        mask = read if mask is None else read & mask
    return cells if mask is None else select(mask, cells, fill)


def softmax_weights(
    target: Target, scores: jax.Array, segments: SegmentWindows, mask: PyTree
) -> jax.Array:
    dtype, axes, axis = mean_dtype(scores.dtype), segments.axes, min(segments.axes)
    if scores.size == 0:
        return jnp.zeros(scores.shape, dtype)
    cells = Cells(pinned(target, scores).astype(widened(dtype)))
    segments, (scores, *_), mask = prepare(target, segments, cells, mask)
    scores = scores if mask is None else select(mask, scores, -np.inf)
    count = segments.output_shape(scores.shape)[axis]
    weights = _softmax(target, axis, count, segments.ids, merge_axes(scores, axes))
    return split_axis(weights, axes, [scores.shape[a] for a in axes]).astype(dtype)


@partial(jax.custom_jvp, nondiff_argnums=(0, 1, 2))
def _softmax(target: Target, axis: int, count: int, ids: jax.Array, scores: jax.Array) -> jax.Array:
    shifts = scatter_into(lax.scatter_max, -np.inf, scores, ids, axis, count)
    one = jnp.ones((), scores.dtype)
    powers = relative_total(Exponentials(scores, one), take_along(shifts, ids, axis), one)
    units = 1 / by_id(target).add_up(powers, ids, axis, count)
    has_weight = _has_weight(count, ids, scores)
    return select(has_weight, powers * take_along(units, ids, axis), 0)


@_softmax.defjvp
def _softmax_jvp(
    target: Target, axis: int, count: int, primals: PyTree, tangents: PyTree
) -> PyTree:
    (ids, scores), (_, change), within = primals, tangents, by_id(target)
    with jax.enable_x64(needs_x64(scores)):  # this rule is traced after the caller has returned
        weights = _softmax(target, axis, count, *primals)
        has_weight = _has_weight(count, ids, scores)
        terms = weights * select(has_weight, change, 0)
        means = within.take(within.add_up(terms, ids, axis, count), ids, axis)
        return weights, select(has_weight, terms - weights * means, 0)


def _has_weight(count: int, ids: jax.Array, scores: jax.Array) -> jax.Array:
    return below(ids, count) & (scores != -np.inf)
