"""Checks the options that many pools share, and runs a statistic over windows."""

import jax
from jax.typing import ArrayLike

from jaxpool._api.checks.arrays import (
    parse_mask,
    parse_per_cell,
    refuse_negative_weights,
    refuse_weights_per_tap,
)
from jaxpool._api.checks.scalars import Int, parse_empty, parse_min_count
from jaxpool._api.launch import Layout, launch
from jaxpool._engine.contracts import Windows
from jaxpool._engine.summaries import Cells
from jaxpool._engine.types import Pooled, PyTree, Shape, is_float
from jaxpool._statistics.base import Statistic
from jaxpool._statistics.run import Operands, run
from jaxpool._windows.sliding.windows import SlidingWindows


def check_and_pool(
    name: str,
    statistic: Statistic,
    x: jax.Array,
    windows: Windows,
    where: ArrayLike | None,
    empty: ArrayLike | None,
    min_count: Int = 1,
    weights: ArrayLike | None = None,
    *,
    y: jax.Array | None = None,
    lower_limbs: PyTree = None,
    parameter: PyTree = None,
    dropped: Shape = (),
) -> Pooled:
    """Checks the arguments that are left, and runs the pool. `Cells` describes the arrays.

    It returns the values, with their indices if the statistic gives those. `dropped` names pooled
    axes that have one window, and leave the result.
    """
    shape = x.shape if y is None else jax.lax.broadcast_shapes(x.shape, y.shape)
    if weights is not None and isinstance(windows, SlidingWindows):
        refuse_weights_per_tap(weights, shape, tuple(sweep.window for sweep in windows.sweeps))
    mask = parse_mask(where, shape, windows.axes)
    cells = Cells(x, y, None, lower_limbs)
    as_float = is_float(statistic.result_dtype(cells))
    factors = parse_per_cell("weights", weights, shape, windows.axes, as_float=as_float)
    cells = cells._replace(weights=factors)
    if not statistic.signed_weights:
        refuse_negative_weights(weights, where)
    fill = parse_empty(empty, statistic.result_dtype(cells))
    operands = Operands(mask, fill, parse_min_count(min_count, windows), parameter)
    dropped = (*dropped, *windows.dropped_axes)
    kept = [axis for axis in range(x.ndim) if axis not in dropped]
    layout = Layout((*(None for _ in statistic.leading_shape), *kept), windows.exchanges_halos)
    return launch(name, run, (statistic, dropped), layout, cells, windows, operands)
