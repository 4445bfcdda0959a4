"""How many cells each sliding window holds along one axis, worked out from its place."""

import jax.numpy as jnp
import numpy as np
from jax.core import min_dim
from jax.export import is_symbolic_dim

from jaxpool._arrays.slicing import positions, replaced
from jaxpool._geometry import Sweep, ceil_div
from jaxpool._types import Array, Count


def converted(count: Count, dtype: np.dtype) -> Count:
    return count if isinstance(count, int) else count.astype(dtype)


def real_cells(sweep: Sweep, ndim: int, constant: bool = False) -> Count:
    """The taps that are real cells: as a `constant` of the program, or else computed by it."""
    sweep = sweep.trimmed()
    if sweep.inside:
        return jnp.asarray(sweep.window) if is_symbolic_dim(sweep.window) else sweep.window
    starts: Array
    if constant:
        starts = np.arange(sweep.count).reshape(replaced((1,) * ndim, sweep.axis, -1))
    else:
        starts = positions(ndim, sweep.axis, sweep.count)
    starts = starts * sweep.stride + sweep.start

    def taps_before(position: int) -> Array:
        taps = position + sweep.dilation - 1 - starts
        return (taps if sweep.dilation == 1 else taps // sweep.dilation).clip(0, sweep.window)

    return (taps_before(sweep.length) - taps_before(0)).astype(np.int32)


def taps_of_last(sweep: Sweep, after: int) -> int:
    """The last window's taps, less those that ceil mode lets hang over the padding `after`."""
    room = sweep.length + after - sweep.start - (sweep.count - 1) * sweep.stride
    return min_dim(sweep.window, ceil_div(room, sweep.dilation))


def cells_and_padding(sweep: Sweep, after: int, ndim: int, dtype: np.dtype) -> Count:
    last = taps_of_last(sweep, after)
    if last == sweep.window:
        return sweep.window
    is_last = positions(ndim, sweep.axis, sweep.count) == sweep.count - 1
    return jnp.where(is_last, jnp.asarray(last, dtype), jnp.asarray(sweep.window, dtype))
