"""From windows back to their cells: unpooling, and the weights of a softmax over segments."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import select
from jaxpool._dtypes import is_float, mean_dtype, widened
from jaxpool._geometry import Shape
from jaxpool._planning.target import Target
from jaxpool._reductions.mergeable import Cells
from jaxpool._reductions.pooling import Pooling
from jaxpool._reductions.sums import read_by, window_spread
from jaxpool._run.pool import prepare
from jaxpool._statistics.logsumexp import Exponentials, relative_total
from jaxpool._types import PyTree
from jaxpool._windows.base import Windows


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
        mask = _in_a_window(target, windows, mask, len(shape))
    return cells if mask is None else select(mask, cells, fill)


def softmax_weights(target: Target, scores: jax.Array, windows: Windows, mask: PyTree) -> jax.Array:
    """The windows must not overlap."""
    dtype = mean_dtype(scores.dtype)
    if scores.size == 0:
        return jnp.zeros(scores.shape, dtype)
    windows, (scores, *_), mask = prepare(
        target, windows, Cells(scores.astype(widened(dtype))), mask
    )
    weighs = _in_a_window(target, windows, mask, scores.ndim) & (scores != -np.inf)
    scores = select(weighs, scores, -np.inf)
    pooling, one = Pooling(windows, target, scores.ndim, None), jnp.ones((), scores.dtype)

    def per_cell(values: jax.Array) -> jax.Array:
        return window_spread(values, windows, target, scores.shape)

    shift = pooling.extreme(lax.stop_gradient(scores), greatest=True).values
    powers = relative_total(Exponentials(scores, one), per_cell(shift), one)
    totals = pooling.sum(powers, powers.dtype)
    weights = powers * per_cell(1 / select(totals != 0, totals, 1))
    return select(weighs, weights, 0).astype(dtype)


def _in_a_window(target: Target, windows: Windows, mask: PyTree, rank: int) -> jax.Array:
    """Which cells are present, and lie in some window."""
    every = jnp.ones(windows.output_shape(windows.cell_shape((1,) * rank)), bool)
    read = read_by(every, windows, target)
    return read if mask is None else read & mask
