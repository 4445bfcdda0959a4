"""The maximum and the minimum, together with where they are."""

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
    """The greatest value in each window, and where it is.

    It takes the arguments of [`max_pool`][jaxpool.max_pool].

    Returns:
        The values, and each winner's int32 index: flat and row-major over `axes` of the unpadded
            input. A winner that `pad_mode` copied has the index of the cell that it copies. A
            window that gives `empty`, or whose winner is a zero of the padding, has -1.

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
    """The least value in each window, and where it is.

    It takes the arguments of [`min_pool`][jaxpool.min_pool], and gives indices as
    [`max_pool_with_indices`][jaxpool.max_pool_with_indices] does.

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
