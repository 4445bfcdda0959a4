"""Anti-aliased downsampling."""

from __future__ import annotations

import jax
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_array
from jaxpool._checks.sizes import Ints, OptionalInts
from jaxpool._checks.sliding import (
    DefaultStride,
    Padding,
    PadMode,
    parse_blur,
    refuse_long_masked_blur,
)
from jaxpool._errors import public
from jaxpool._pools.common import check_and_pool
from jaxpool._statistics.base import Statistic
from jaxpool._statistics.blur import Blur, LongBlur
from jaxpool._windows.sliding import SlidingWindows

_TWO = DefaultStride(2)


@public
def blur_pool(
    x: ArrayLike,
    window: OptionalInts,
    *,
    stride: Ints | None = _TWO,
    padding: Padding | None = None,
    axes: Ints | None = None,
    pad_mode: PadMode = "reflect",
    where: ArrayLike | None = None,
    empty: ArrayLike | None = None,
) -> jax.Array:
    """Anti-aliased downsampling (Zhang, 2019): a mean with binomial weights, such as 1 2 1.

    The arguments mean what they do in [`avg_pool`][jaxpool.avg_pool], but have other defaults. The
    stride is 2. The padding is `(window - 1) // 2` before and `window // 2` after, and is filled by
    reflection. If a mask leaves elements out, the mean divides by the weights of those that remain.
    The window must be a sliding one, of at most 1,024 elements along each axis. With `"causal"`
    padding, pass a `stride`, and a `pad_mode` that can't read the future, such as `"edge"`.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.blur_pool(jnp.array([0, 8, 16, 24]), 4, axes=0))
        [ 6. 18.]
    """
    x = parse_array("x", x, as_float=True)
    windows = parse_blur(x.shape, window, stride, padding, axes, pad_mode)
    if where is not None:
        refuse_long_masked_blur(windows)
    return check_and_pool(
        "blur_pool", _statistic(windows, where is not None), x, windows, where, empty
    )


def _statistic(windows: SlidingWindows, masked: bool) -> Statistic:
    """`LongBlur` only if a window might hold nothing but taps whose weights are near underflow."""
    if not masked and (windows.inside or windows.fills_every_tap):
        return Blur(complete=True)
    sides = [sweep.window for sweep in windows.sweeps if isinstance(sweep.window, int)]
    pairs = zip(windows.sweeps, windows.padding, strict=True)
    centred = all(
        isinstance(n, int) and (n == 0 or 2 * n <= s.window) for s, pair in pairs for n in pair
    )
    least_weight = 2.0 ** -sum(side - 1 for side in sides)
    return LongBlur() if least_weight < 2**-24 and (masked or not centred) else Blur(complete=False)
