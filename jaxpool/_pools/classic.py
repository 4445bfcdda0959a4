"""The classic pools."""

import jax
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_array, parse_real
from jaxpool._checks.numbers import parse_order
from jaxpool._checks.sizes import Int, Ints, parse_flag
from jaxpool._checks.sliding import Padding, PadMode
from jaxpool._checks.windows import Window, parse_windows, refuse_sliding_option
from jaxpool._errors import BadValueError, public
from jaxpool._pools.common import check_and_pool
from jaxpool._statistics.extreme import Extreme
from jaxpool._statistics.mean import Mean
from jaxpool._statistics.norm import Norm
from jaxpool._statistics.sum import Sum


@public
def max_pool(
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
) -> jax.Array:
    """The greatest value in each window.

    A window's winner is its first greatest cell, scanning row-major over `axes`, and it gets the
    whole gradient. NaN beats every number. Padding and masked cells never win.

    Args:
        x: An array of any real dtype.
        window: The window's length along each pooled axis, or None for all of an axis. A single
            value needs `axes`. For windows that don't slide, pass [`Bins`][jaxpool.Bins],
            [`Segments`][jaxpool.Segments] or [`Ranges`][jaxpool.Ranges]. Those refuse `stride`,
            `padding`, `dilation`, `ceil_mode`, `pad_mode` and `footprint`.
        stride: The step between windows. **It defaults to the window**, and not to 1.
        padding: `"valid"`, `"same"`, `"same_lower"`, `"causal"` or an int. Or, for each pooled
            axis, one of those or a `(before, after)` pair.
        dilation: The step between the cells of a window.
        ceil_mode: Whether to keep a last window that hangs over the end.
        axes: The pooled axes. By default, the `len(window)` axes before the last, as in NHWC.
            For NCHW, pass `(-2, -1)`.
        pad_mode: `"ignore"` leaves the padding absent. `"zeros"`, `"edge"`, `"reflect"`,
            `"symmetric"` and `"wrap"` fill it as `numpy.pad` does. One name, or one per axis.
        where: A boolean mask of x's rank that broadcasts to it. False cells are absent.
        empty: The value of a window with no cell. By default, the dtype's lowest.
        footprint: A concrete boolean array of the window's shape. Its False taps are absent.
        min_count: A window with fewer cells than this gives `empty`.

    Returns:
        An array of x's dtype, with the shape that `output_shape` gives.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxpool as jp
        >>> jp.max_pool(jnp.ones((8, 32, 32, 3)), (2, 2)).shape
        (8, 16, 16, 3)
        >>> x = jnp.array([5.0, 5.0, 1.0, 7.0])
        >>> print(jp.max_pool(x, 2, axes=0))
        [5. 7.]
        >>> print(jax.grad(lambda x: jp.max_pool(x, 2, axes=0).sum())(x))
        [1. 0. 0. 1.]
    """
    x = parse_real(x)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    return check_and_pool("max_pool", Extreme(), x, windows, where, empty, min_count)


@public
def min_pool(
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
) -> jax.Array:
    """The least value in each window.

    It takes the arguments of [`max_pool`][jaxpool.max_pool]. The first least cell wins, NaN beats
    every number, and `empty` defaults to the dtype's highest value.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.min_pool(jnp.array([4, 2, 3, 5, 6]), 3, stride=1, padding="causal", axes=0))
        [4 2 2 2 3]
    """
    x = parse_real(x)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    return check_and_pool("min_pool", Extreme(greatest=False), x, windows, where, empty, min_count)


@public
def sum_pool(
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
) -> jax.Array:
    """The sum of each window.

    It takes the arguments of [`max_pool`][jaxpool.max_pool], and complex input too. The result has
    the dtype that `jnp.sum` gives, and `empty` defaults to 0. 16-bit floats add up in float32.
    `weights`, a real array of x's rank that broadcasts to it, makes it the sum of `weights * x`.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.sum_pool(jnp.array([1, 2, 3, 4]), 3, stride=1, padding=1, axes=0))
        [3 6 9 7]
    """
    x = parse_array("x", x)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    return check_and_pool("sum_pool", Sum(), x, windows, where, empty, min_count, weights)


@public
def avg_pool(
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
    count_include_pad: bool = False,
    weights: ArrayLike | None = None,
) -> jax.Array:
    """The sum of each window, divided by its number of cells.

    It takes the arguments of [`max_pool`][jaxpool.max_pool], and complex input too. `empty`
    defaults to 0. With `count_include_pad=True` the divisor counts the padding as well, but never
    masked cells or ceil mode's overhang.

    `weights`, a real array of x's rank that broadcasts to it and is not negative, makes it
    `sum(weights * x) / sum(weights)`. Weights that total 0 give `empty`.

    Floating dtypes stay, and 16-bit ones add up in float32. Integers and bool give the default
    float.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> x = jnp.array([2.0, 4.0, jnp.nan, 8.0])
        >>> print(jp.avg_pool(x, 2, axes=0, where=~jnp.isnan(x)))
        [3. 8.]
        >>> print(jp.avg_pool(x[:2], 2, padding=1, axes=0, count_include_pad=True))
        [1. 2.]
    """
    x = parse_array("x", x)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    include_pad = parse_flag("count_include_pad", count_include_pad)
    refuse_sliding_option(window, "count_include_pad", include_pad, False)
    if include_pad and weights is not None:
        raise BadValueError(
            "count_include_pad=True can't go with weights, since padding has none.\n"
            "Pass pad_mode='zeros' to count it with a weight of 1."
        )
    return check_and_pool(
        "avg_pool", Mean(include_pad), x, windows, where, empty, min_count, weights
    )


@public
def lp_pool(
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
    p: ArrayLike = 2.0,
) -> jax.Array:
    """The p-norm of each window: `sum(abs(x) ** p) ** (1 / p)`.

    It takes the arguments of [`max_pool`][jaxpool.max_pool], and gives the dtypes of
    [`avg_pool`][jaxpool.avg_pool]. The powers don't overflow where the result fits, and a cell that
    holds 0 gets a gradient of 0.

    `p` is positive, and `inf` gives the first greatest magnitude. A Python number is compiled in.
    A JAX array may be traced and learned, and may differ along the axes that aren't pooled.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxpool as jp
        >>> x = jnp.array([0.0, 0.0, 3.0, -4.0])
        >>> print(jp.lp_pool(x, 2, axes=0))
        [0. 5.]
        >>> slope = jax.grad(lambda p: jp.lp_pool(x, 2, axes=0, p=p).sum())(2.0)
        >>> print(f"{slope:.3f}")
        -0.817
    """
    x = parse_real(x)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    fixed, traced = parse_order(p, x.shape, windows.axes)
    return check_and_pool(
        "lp_pool", Norm(fixed), x, windows, where, empty, min_count, parameter=traced
    )
