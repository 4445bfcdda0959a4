"""The maximum and the minimum, together with where they are."""

from __future__ import annotations

import jax
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_real
from jaxpool._checks.sizes import Int, Ints
from jaxpool._checks.sliding import Padding, PadMode
from jaxpool._checks.windows import Window, parse_windows
from jaxpool._errors import public
from jaxpool._pools.common import check_and_pool
from jaxpool._statistics.extreme import ExtremeWithIndices


@public
def max_pool_with_indices(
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
) -> tuple[jax.Array, jax.Array]:
    """The maximum of each window, and its index in the input.

    The arguments are those of [`max_pool`][jaxpool.max_pool].

    Returns:
        The maxima, and their int32 indices. An index counts through the pooled axes of x, flattened
            in the order of `axes`: for an image it is `row * width + column`, whatever the padding.
            If the maximum is a copy that `pad_mode` made, the index is that of the original. It is
            -1 if the maximum is a zero of the padding, or if the window gives `empty`.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> x = jnp.array([[0, 7, 1, 2], [7, 0, 4, 3]])
        >>> values, indices = jp.max_pool_with_indices(x, 2, axes=(0, 1))
        >>> print(values, indices)
        [[7 4]] [[1 6]]
    """
    x = parse_real(x)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    statistic = ExtremeWithIndices()
    return check_and_pool("max_pool_with_indices", statistic, x, windows, where, empty, min_count)


@public
def min_pool_with_indices(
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
) -> tuple[jax.Array, jax.Array]:
    """The minimum of each window, and its index in the input.

    The arguments are those of [`min_pool`][jaxpool.min_pool]. The indices are as in
    [`max_pool_with_indices`][jaxpool.max_pool_with_indices].

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> x, groups = jnp.array([4, 2, 9, 2, 3]), jp.Segments([1, 0, 1, 0, 1], 2)
        >>> print(*jp.min_pool_with_indices(x, groups))
        [2 3] [1 4]
    """
    x = parse_real(x)
    geometry = (stride, padding, dilation, ceil_mode, axes, pad_mode, footprint)
    windows = parse_windows(x.shape, window, *geometry)
    statistic = ExtremeWithIndices(greatest=False)
    return check_and_pool("min_pool_with_indices", statistic, x, windows, where, empty, min_count)
