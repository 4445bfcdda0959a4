"""Smooth maxima and attention, whose parameters may be learned."""

from __future__ import annotations

import jax
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_per_cell, parse_real
from jaxpool._checks.numbers import parse_order, parse_parameter
from jaxpool._checks.sizes import Int, Ints
from jaxpool._checks.sliding import Padding, PadMode
from jaxpool._checks.windows import Window, parse_windows
from jaxpool._errors import public
from jaxpool._pools.common import check_and_pool
from jaxpool._statistics.gem import GeneralisedMean
from jaxpool._statistics.logsumexp import LogSumExp
from jaxpool._statistics.softmax import Softmax


@public
def logsumexp_pool(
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
    temperature: ArrayLike = 1.0,
) -> jax.Array:
    """A smooth maximum of each window: `temperature * log(sum(exp(x / temperature)))`.

    It nears the maximum as the temperature falls, and doesn't overflow unless the result does.
    Elements that are -inf add nothing. Floating input keeps its dtype, and integers give the
    default float. `empty` defaults to -inf. The other arguments are those of
    [`max_pool`][jaxpool.max_pool].

    Args:
        temperature: A positive number, which may be traced and learned. It may also be an array
            that broadcasts to x and has length 1 along the pooled axes.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.logsumexp_pool(jnp.array([1000.0, 1000.0]), 2, axes=0).round(1))
        [1000.7]
    """
    x = parse_real(x, as_float=True)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    parameter = parse_parameter("temperature", temperature, x.shape, windows.axes)
    return check_and_pool(
        "logsumexp_pool", LogSumExp(), x, windows, where, empty, min_count, parameter=parameter
    )


@public
def softmax_pool(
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
    scores: ArrayLike | None = None,
    temperature: ArrayLike = 1.0,
) -> jax.Array:
    """Attention pooling: `sum(softmax(scores / temperature) * x)` over each window.

    Large scores don't overflow. A score of -inf is a weight of 0, and a window whose scores are all
    -inf gives `empty`, which defaults to 0. There are gradients in x, the scores and the
    temperature. The other arguments are those of [`max_pool`][jaxpool.max_pool].

    Args:
        scores: A real array with as many axes as x, which broadcasts to it. By default, each
            element is its own score.
        temperature: A positive number, which may be traced and learned. It may also be an array
            that broadcasts to x and has length 1 along the pooled axes.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> messages, logits = jnp.array([1.0, 3.0, 7.0]), jnp.array([5.0, 5.0, -2.0])
        >>> print(jp.softmax_pool(messages, jp.Segments([0, 0, 1], 2), scores=logits))
        [2. 7.]
    """
    x = parse_real(x, as_float=True)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    y = parse_per_cell("scores", scores, x.shape, windows.axes)
    parameter = parse_parameter("temperature", temperature, x.shape, windows.axes)
    options = (where, empty, min_count)
    return check_and_pool("softmax_pool", Softmax(), x, windows, *options, y=y, parameter=parameter)


@public
def gem_pool(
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
    p: ArrayLike = 3.0,
    eps: ArrayLike = 1e-6,
) -> jax.Array:
    """The generalised mean (GeM) of each window: `mean(maximum(x, eps) ** p) ** (1 / p)`.

    It is the mean at `p=1`, and nears the maximum as `p` grows. The powers neither overflow nor
    underflow. Floating input keeps its dtype, and integers give the default float. `empty` defaults
    to 0. The other arguments are those of [`max_pool`][jaxpool.max_pool].

    Args:
        p: A positive number, or an array of them that may be learned, as in
            [`lp_pool`][jaxpool.lp_pool].
        eps: Elements below this are raised to it, which keeps the powers defined.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> features = jnp.ones((8, 7, 7, 2))
        >>> jp.gem_pool(features, (None, None), p=jnp.array([1.0, 3.0])).shape
        (8, 1, 1, 2)
    """
    x = parse_real(x, as_float=True)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    fixed, traced = parse_order(p, x.shape, windows.axes)
    parameter = traced, parse_parameter("eps", eps, x.shape, windows.axes, zero=True)
    return check_and_pool(
        "gem_pool", GeneralisedMean(fixed), x, windows, where, empty, min_count, parameter=parameter
    )
