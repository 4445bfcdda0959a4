"""The spread of each window, and how two arrays vary together in it."""

from __future__ import annotations

import math

import jax
from jax.typing import ArrayLike

from jaxpool._checks.arrays import check_paired, joint_shape, parse_real
from jaxpool._checks.numbers import parse_static
from jaxpool._checks.sizes import Int, Ints
from jaxpool._checks.sliding import Padding, PadMode
from jaxpool._checks.windows import Window, parse_windows
from jaxpool._errors import public
from jaxpool._pools.common import check_and_pool
from jaxpool._statistics.deviations import Correlation, Covariance, StandardDeviation, Variance


@public
def var_pool(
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
    weights: ArrayLike | None = None,
    ddof: float = 0,
) -> jax.Array:
    """The variance of each window: `sum(w * (x - mean) ** 2) / (sum(w) - ddof)`.

    It is never negative, is exactly 0 for a constant window, and stays accurate when the values are
    far from zero. It is right wherever it fits the dtype, even if their squares don't. Floating
    input keeps its dtype, and integers give the default float. `empty` defaults to 0. The other
    arguments are those of [`max_pool`][jaxpool.max_pool].

    Args:
        weights: The `w` of the formula, as in [`avg_pool`][jaxpool.avg_pool]. By default it is 1
            for every element.
        ddof: What to subtract from the divisor: 0 as in NumPy, or 1 as in pandas. If the divisor is
            then 0 or less, the window gives `empty`. It treats weights as counts, so leave it at 0
            for weights that add up to 1.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> prices = jnp.array([10001.0, 10003.0, 10003.0, 10007.0])
        >>> print(jp.var_pool(prices, 2, stride=1, axes=0))
        [1. 0. 4.]
    """
    x = parse_real(x)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    statistic = Variance(weights is not None, parse_static("ddof", ddof, 0, math.inf, "1"))
    return check_and_pool("var_pool", statistic, x, windows, where, empty, min_count, weights)


@public
def std_pool(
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
    weights: ArrayLike | None = None,
    ddof: float = 0,
) -> jax.Array:
    """The standard deviation of each window: the square root of [`var_pool`][jaxpool.var_pool].

    It takes the same arguments. For a constant window its gradient is 0, and not NaN.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> frames = jnp.array([[1.0, 5.0, 99.0], [2.0, 99.0, 99.0]])
        >>> print(jp.std_pool(frames, None, axes=1, where=frames < 99))
        [[2.]
         [0.]]
    """
    x = parse_real(x)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    statistic = StandardDeviation(weights is not None, parse_static("ddof", ddof, 0, math.inf, "1"))
    return check_and_pool("std_pool", statistic, x, windows, where, empty, min_count, weights)


@public
def cov_pool(
    x: ArrayLike,
    y: ArrayLike,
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
    weights: ArrayLike | None = None,
    ddof: float = 0,
) -> jax.Array:
    """The covariance of x and y in each window.

    It is `sum(w * (x - mean_x) * (y - mean_y)) / (sum(w) - ddof)`, and has gradients in x, y and
    the weights. x and y must have the same number of axes, and the same lengths along the pooled
    ones. Along the others they broadcast against each other. The other arguments, and the accuracy,
    are those of [`var_pool`][jaxpool.var_pool].

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> x, y = jnp.array([1.0, 3.0, 5.0]), jnp.array([2.0, 6.0, 0.0])
        >>> print(jp.cov_pool(x, y, 2, stride=1, axes=0))
        [ 2. -3.]
    """
    x, y = parse_real(x), parse_real(y, "y")
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(joint_shape(x, y), window, *geometry)
    check_paired(x, y, windows.axes)
    statistic = Covariance(weights is not None, parse_static("ddof", ddof, 0, math.inf, "1"))
    return check_and_pool("cov_pool", statistic, x, windows, where, empty, min_count, weights, y=y)


@public
def corr_pool(
    x: ArrayLike,
    y: ArrayLike,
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
    weights: ArrayLike | None = None,
) -> jax.Array:
    """Pearson's correlation of x and y in each window, which is always from -1 to 1.

    A window in which x or y is constant has no correlation. It gives `empty`, which defaults to 0,
    and passes no gradient. The arguments are those of [`cov_pool`][jaxpool.cov_pool], without
    `ddof`.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> x, y = jnp.array([1.0, 3.0, 5.0, 7.0]), jnp.array([2.0, 6.0, 0.0, 0.0])
        >>> print(jp.corr_pool(x, y, 2, stride=1, axes=0, empty=jnp.nan))
        [ 1. -1. nan]
    """
    x, y = parse_real(x), parse_real(y, "y")
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(joint_shape(x, y), window, *geometry)
    check_paired(x, y, windows.axes)
    statistic = Correlation(weights is not None)
    return check_and_pool("corr_pool", statistic, x, windows, where, empty, min_count, weights, y=y)
