"""Pools over boxes."""

from collections.abc import Sequence

import jax
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_array, parse_real
from jaxpool._checks.regions import (
    check_levels,
    parse_per_box,
    parse_pyramid,
    parse_regions,
    parse_samples,
    parse_scale,
)
from jaxpool._checks.sizes import Ints, parse_flag
from jaxpool._errors import public
from jaxpool._run.boundary import launch
from jaxpool._special import roi_align as aligning
from jaxpool._special.boxes import Frame
from jaxpool._special.roi_max import roi_max
from jaxpool._types import Listed


@public
def roi_align(
    x: ArrayLike,
    boxes: Listed,
    size: Ints,
    *,
    axes: Ints | None = None,
    batch_indices: Listed | None = None,
    scale: Listed = 1.0,
    samples: Ints | None = 2,
    aligned: bool = True,
) -> jax.Array:
    """Resamples each box to `size` bins. It differentiates in x and in the boxes.

    A bin is the mean of evenly spaced, linearly interpolated points. A point more than one cell
    outside x counts as 0. A box with a coordinate that is not finite gives zeros.

    Args:
        x: The array to pool. Dtypes are those of [`avg_pool`][jaxpool.avg_pool].
        boxes: `(R, 2 * len(axes))` numbers: the starts and then the ends, in the order of `axes`.
            **For images that is `(y1, x1, y2, x2)`.** They may be traced.
        size: The number of bins along each pooled axis. A single int needs `axes`.
        axes: The pooled axes. By default, the `len(size)` axes before the last.
        batch_indices: The image of each box, along x's axis 0. One out of range gives zeros, so -1
            pads a list of boxes.
        scale: The cells per unit of the boxes: one number, or one per pooled axis.
        samples: The points per bin along each axis. None means `ceil(side / size)`.
        aligned: Whether cell `i` covers `[i, i + 1)`, as in Detectron2. If not, its centre is at
            `i` and sides are at least 1, which is torchvision's default.

    Returns:
        x with `size` along the pooled axes, and a first axis of length R. That takes the place of
            the batch axis if there are `batch_indices`.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> images = jnp.ones((2, 32, 32, 3))
        >>> boxes = jnp.array([[4.0, 4.0, 20.0, 28.5]])
        >>> jp.roi_align(images, boxes, (7, 7), batch_indices=jnp.array([1])).shape
        (1, 7, 7, 3)
        >>> print(jp.roi_align(jnp.arange(8.0), jnp.array([[1.0, 5.0]]), 2, axes=0))
        [[1.5 3.5]]
    """
    x = parse_array("x", x)
    pooled, sizes, boxes, rows = parse_regions(x.shape, boxes, size, axes, batch_indices)
    frame, scales = Frame(pooled, sizes, rows is not None), [parse_scale("scale", scale, pooled)]
    options = (frame, parse_samples(samples, pooled), parse_flag("aligned", aligned))
    operands = ([x], boxes, rows, None, scales)
    return launch("roi_align", aligning.roi_align, options, frame.layout(x.ndim), *operands)


@public
def pyramid_roi_align(
    xs: Sequence[ArrayLike],
    boxes: Listed,
    size: Ints,
    *,
    levels: Listed,
    scales: Listed,
    axes: Ints | None = None,
    batch_indices: Listed | None = None,
    samples: Ints | None = 2,
    aligned: bool = True,
) -> jax.Array:
    """[`roi_align`][jaxpool.roi_align], reading box `r` from `xs[levels[r]]` at its scale.

    The arrays in `xs` differ only in their pooled lengths. `levels` may be traced, and one out of
    range gives zeros.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> xs = [jnp.full((16, 16, 1), 1.0), jnp.full((8, 8, 1), 2.0)]
        >>> boxes, levels = jnp.array([[0, 0, 16, 16], [0, 0, 64, 64]]), jnp.array([0, 1])
        >>> y = jp.pyramid_roi_align(xs, boxes, (1, 1), levels=levels, scales=(1 / 4, 1 / 8))
        >>> print(y.ravel())
        [1. 2.]
    """
    arrays = [parse_array("xs", x) for x in parse_pyramid(xs)]
    pooled, sizes, boxes, rows = parse_regions(arrays[0].shape, boxes, size, axes, batch_indices)
    check_levels(arrays, scales, pooled)
    frame = Frame(pooled, sizes, rows is not None)
    options = (frame, parse_samples(samples, pooled), parse_flag("aligned", aligned))
    each = [parse_scale("scales", scale, pooled) for scale in scales]  # type: ignore
    operands = (arrays, boxes, rows, parse_per_box("levels", levels, boxes), each)
    layout = frame.layout(arrays[0].ndim)
    return launch("pyramid_roi_align", aligning.roi_align, options, layout, *operands)


@public
def roi_max_pool(
    x: ArrayLike,
    boxes: Listed,
    size: Ints,
    *,
    axes: Ints | None = None,
    batch_indices: Listed | None = None,
    scale: Listed = 1.0,
) -> jax.Array:
    """The first greatest value in each of `size` bins of each box, as in Fast R-CNN.

    It takes the arguments of [`roi_align`][jaxpool.roi_align], and keeps any real dtype. Scaled
    coordinates round half away from zero, the end cell is included, and sides are at least 1. The
    bins are adaptive, and then clipped to x. An empty one gives 0.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> print(jp.roi_max_pool(jnp.array([9, 1, 5, 2, 7, 9]), jnp.array([[1, 4]]), 2, axes=0))
        [[5 7]]
    """
    x = parse_real(x)
    pooled, sizes, boxes, rows = parse_regions(x.shape, boxes, size, axes, batch_indices)
    frame = Frame(pooled, sizes, rows is not None)
    operands = (x, boxes, rows, parse_scale("scale", scale, pooled))
    return launch("roi_max_pool", roi_max, (frame,), frame.layout(x.ndim), *operands)
