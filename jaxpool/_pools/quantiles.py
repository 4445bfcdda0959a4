"""Medians and other quantiles."""

from __future__ import annotations

from collections.abc import Sequence

import jax
import numpy as np
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_real
from jaxpool._checks.numbers import parse_quantiles
from jaxpool._checks.sizes import Int, Ints, parse_name
from jaxpool._checks.sliding import Padding, PadMode
from jaxpool._checks.windows import Window, parse_windows
from jaxpool._errors import public
from jaxpool._pools.common import check_and_pool
from jaxpool._statistics.quantile import METHODS, PICKING, Quantile


@public
def median_pool(
    x: ArrayLike,
    window: Window,
    *,
    stride: Ints | None = None,
    padding: Padding = "valid",
    dilation: Ints = 1,
    ceil_mode: bool = False,
    axes: Ints | None = None,
    pad_mode: PadMode = "ignore",
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    footprint: ArrayLike | None = None,
    min_count: Int = 1,
    method: str = "linear",
) -> jax.Array:
    """The median of each window: [`quantile_pool`][jaxpool.quantile_pool] with `q=0.5`.

    If a window has an even number of elements, it averages the middle two, as NumPy and pandas do.
    To match SciPy's `median_filter`, pass `method="higher"`.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.median_pool(jnp.array([1.0, 90.0, 2.0, 3.0]), 3, stride=1, padding=1, axes=0))
        [45.5  2.   3.   2.5]
    """
    method = parse_name("method", method, METHODS)
    x = parse_real(x, as_float=method not in PICKING)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    statistic = Quantile(0.5, method)
    return check_and_pool("median_pool", statistic, x, windows, where, empty, min_count)


@public
def quantile_pool(
    x: ArrayLike,
    window: Window,
    q: float | Sequence[float] | np.ndarray,
    *,
    stride: Ints | None = None,
    padding: Padding = "valid",
    dilation: Ints = 1,
    ceil_mode: bool = False,
    axes: Ints | None = None,
    pad_mode: PadMode = "ignore",
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
    footprint: ArrayLike | None = None,
    min_count: Int = 1,
    method: str = "linear",
) -> jax.Array:
    """A quantile of each window, or several.

    It sorts the window's `m` elements, and reads position `(m - 1) * q`. The gradient goes to the
    one or two values that it reads. If several elements hold such a value, the first of them gets
    its share. A window that holds NaN gives NaN, and its first NaN gets the gradient. `empty`
    defaults to 0. The other arguments are those of [`max_pool`][jaxpool.max_pool].

    Args:
        q: A number from 0 to 1, which can't be traced. For a sequence of them, the result has a new
            first axis, with one entry for each.
        method: What to do if the position falls between two elements, as in `numpy.quantile`.
            `"lower"`, `"higher"` and `"nearest"` pick one of them, and keep x's dtype. `"linear"`
            and `"midpoint"` blend them, so integers give the default float.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.quantile_pool(jnp.array([4, 1, 3, 2]), 4, 0.25, axes=0))
        [1.75]
        >>> print(jp.quantile_pool(jnp.array([4, 1, 3, 2]), 4, [0, 1], axes=0).tolist())
        [[1.0], [4.0]]
    """
    method = parse_name("method", method, METHODS)
    x = parse_real(x, as_float=method not in PICKING)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    statistic = Quantile(parse_quantiles(q), method)
    return check_and_pool("quantile_pool", statistic, x, windows, where, empty, min_count)
