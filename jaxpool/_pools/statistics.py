"""Statistics of sliding windows."""

import math

import jax
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_array, parse_real
from jaxpool._checks.numbers import parse_order, parse_parameter, parse_static
from jaxpool._checks.sizes import Int, Ints, OptionalInts, parse_name
from jaxpool._checks.windows import Padding, PadMode, parse_blur, parse_sliding
from jaxpool._errors import public
from jaxpool._pools.common import slide
from jaxpool._reducers.blur import Blur
from jaxpool._reducers.gem import GeneralisedMean
from jaxpool._reducers.logsumexp import LogSumExp
from jaxpool._reducers.quantile import METHODS, Quantile
from jaxpool._reducers.variance import Variance


@public
def var_pool(
    x: ArrayLike,
    window: OptionalInts,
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

    It takes the arguments of [`max_pool`][jaxpool.max_pool], and the weights and dtypes of
    [`avg_pool`][jaxpool.avg_pool]. Without weights, `w` is 1. A divisor of 0 or less gives `empty`,
    which defaults to 0.

    It is never negative, is exactly 0 for a constant window, and keeps its accuracy when the mean
    is far larger than the spread.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> prices = jnp.array([10001.0, 10003.0, 10003.0, 10007.0])
        >>> print(jp.var_pool(prices, 2, stride=1, axes=0))
        [1. 0. 4.]
    """
    x = parse_real(x)
    geometry = parse_sliding(x.shape, window, stride, padding, dilation, ceil_mode, axes, footprint)
    reducer = Variance(parse_static("ddof", ddof, 0, math.inf, "1"), weights is not None)
    return slide("var_pool", reducer, x, geometry, pad_mode, where, empty, min_count, weights)


@public
def std_pool(
    x: ArrayLike,
    window: OptionalInts,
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
    """The square root of [`var_pool`][jaxpool.var_pool]. Where it is 0, so is its gradient.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> frames = jnp.array([[1.0, 5.0, 99.0], [2.0, 99.0, 99.0]])
        >>> print(jp.std_pool(frames, None, axes=1, where=frames < 99))
        [[2.]
         [0.]]
    """
    x = parse_real(x)
    geometry = parse_sliding(x.shape, window, stride, padding, dilation, ceil_mode, axes, footprint)
    reducer = Variance(parse_static("ddof", ddof, 0, math.inf, "1"), weights is not None, root=True)
    return slide("std_pool", reducer, x, geometry, pad_mode, where, empty, min_count, weights)


@public
def median_pool(
    x: ArrayLike,
    window: OptionalInts,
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
    """The median of each window: [`quantile_pool`][jaxpool.quantile_pool] at 0.5.

    Of an even number of cells it averages the middle two, as NumPy and pandas do. SciPy's
    `median_filter` is `method="higher"`.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.median_pool(jnp.array([1.0, 90.0, 2.0, 3.0]), 3, stride=1, padding=1, axes=0))
        [45.5  2.   3.   2.5]
    """
    x = parse_real(x)
    geometry = parse_sliding(x.shape, window, stride, padding, dilation, ceil_mode, axes, footprint)
    reducer = Quantile(0.5, parse_name("method", method, METHODS))
    return slide("median_pool", reducer, x, geometry, pad_mode, where, empty, min_count)


@public
def quantile_pool(
    x: ArrayLike,
    window: OptionalInts,
    q: float,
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
    """The `q`-th quantile of each window, for one untraced `q` from 0 to 1.

    It takes the arguments of [`max_pool`][jaxpool.max_pool], and `empty` defaults to 0. Of `m`
    sorted cells it reads rank `(m - 1) * q`, by one of NumPy's methods. `"lower"`, `"higher"` and
    `"nearest"` pick a cell and keep the dtype; `"linear"` and `"midpoint"` give the dtypes of
    [`avg_pool`][jaxpool.avg_pool].

    A value's share of the gradient goes to the first cell that holds it. A NaN cell gives NaN, and
    the first NaN gets the gradient.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.quantile_pool(jnp.array([4, 1, 3, 2]), 4, 0.25, axes=0))
        [1.75]
    """
    x = parse_real(x)
    geometry = parse_sliding(x.shape, window, stride, padding, dilation, ceil_mode, axes, footprint)
    reducer = Quantile(parse_static("q", q, 0, 1, "0.5"), parse_name("method", method, METHODS))
    return slide("quantile_pool", reducer, x, geometry, pad_mode, where, empty, min_count)


@public
def logsumexp_pool(
    x: ArrayLike,
    window: OptionalInts,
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
    temperature: ArrayLike = 1.0,
) -> jax.Array:
    """A smooth maximum of each window: `temperature * log(sum(exp(x / temperature)))`.

    It takes the arguments of [`max_pool`][jaxpool.max_pool], and gives the dtypes of
    [`avg_pool`][jaxpool.avg_pool]. It overflows only where the result does. Cells of -inf add
    nothing, and `empty` defaults to -inf.

    The temperature is positive. It may be traced and learned, and may differ along the axes that
    aren't pooled.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.logsumexp_pool(jnp.array([1000.0, 1000.0]), 2, axes=0).round(1))
        [1000.7]
    """
    x = parse_real(x)
    geometry = parse_sliding(x.shape, window, stride, padding, dilation, ceil_mode, axes, footprint)
    parameter = parse_parameter("temperature", temperature, x.shape, geometry.axes)
    return slide(
        "logsumexp_pool",
        LogSumExp(),
        x,
        geometry,
        pad_mode,
        where,
        empty,
        min_count,
        parameter=parameter,
    )


@public
def gem_pool(
    x: ArrayLike,
    window: OptionalInts,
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
    p: ArrayLike = 3.0,
    eps: ArrayLike = 1e-6,
) -> jax.Array:
    """The generalised mean of each window: `mean(maximum(x, eps) ** p) ** (1 / p)`.

    It takes the arguments of [`max_pool`][jaxpool.max_pool], and the `p` and dtypes of
    [`lp_pool`][jaxpool.lp_pool]. The powers neither overflow nor underflow, and `empty` defaults
    to 0.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> features = jnp.ones((8, 7, 7, 2))
        >>> jp.gem_pool(features, (None, None), p=jnp.array([1.0, 3.0])).shape
        (8, 1, 1, 2)
    """
    x = parse_real(x)
    geometry = parse_sliding(x.shape, window, stride, padding, dilation, ceil_mode, axes, footprint)
    fixed, traced = parse_order(p, x.shape, geometry.axes)
    parameter = traced, parse_parameter("eps", eps, x.shape, geometry.axes, zero=True)
    return slide(
        "gem_pool",
        GeneralisedMean(fixed),
        x,
        geometry,
        pad_mode,
        where,
        empty,
        min_count,
        parameter=parameter,
    )


@public
def blur_pool(
    x: ArrayLike,
    window: OptionalInts,
    *,
    stride: Ints | None = 2,
    padding: Padding | None = None,
    axes: Ints | None = None,
    pad_mode: PadMode = "reflect",
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
) -> jax.Array:
    """Anti-aliased downsampling (Zhang, 2019): a mean with binomial weights, such as 1 2 1.

    Its arguments mean what those of [`avg_pool`][jaxpool.avg_pool] do, but the stride defaults to
    2, and the padding to `((window - 1) // 2, window // 2)`, reflected. Absent cells drop out of
    the weights' total.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.blur_pool(jnp.array([0, 8, 16, 24]), 4, axes=0))
        [ 6. 18.]
    """
    x = parse_array("x", x)
    geometry = parse_blur(x.shape, window, stride, padding, axes)
    return slide("blur_pool", Blur(), x, geometry, pad_mode, where, empty)
