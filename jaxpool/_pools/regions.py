"""Pools over boxes."""

from __future__ import annotations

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
    """Crops each box out of x, and resamples it to a fixed size, as in Mask R-CNN.

    Each box is divided into a grid of bins. A bin's output is the mean of a few evenly spaced
    points, each interpolated linearly. A point more than one pixel past the centres of the edge
    pixels counts as 0. A box with a NaN or infinite coordinate gives zeros. There are gradients in
    x and in the boxes.

    Args:
        x: The array to pool. Floating input keeps its dtype, and integers give the default float.
        boxes: One row for each box, which lists its starts and then its ends in the order of
            `axes`. **For images that is `(y1, x1, y2, x2)`.** The boxes may be traced.
        size: The number of bins along each pooled axis. A single int needs `axes`.
        axes: The axes to pool. By default the last axis is taken to be the channels, and the
            `len(size)` axes before it are pooled.
        batch_indices: For each box, the index of its image along x's axis 0. A box whose index is
            out of range gives zeros, so -1 can pad a list of boxes. Without this argument, every
            box is read from every image.
        scale: What to multiply the coordinates by to get x's pixels, such as `1 / 16`. Pass one
            number, or one for each pooled axis.
        samples: The number of points in a bin, along each axis. None means `ceil(side / size)`,
            which is about one for each pixel.
        aligned: If True, pixel `i` covers the coordinates from `i` to `i + 1`, as in Detectron2. If
            False, its centre is at `i`, and a box's sides are at least 1, which is torchvision's
            default.

    Returns:
        An array with a new first axis of boxes, and the lengths `size` along the pooled axes. With
            `batch_indices`, the axis of boxes replaces the batch axis.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> images = jnp.ones((2, 32, 32, 3))
        >>> boxes = jnp.array([[4.0, 4.0, 20.0, 28.5]])
        >>> jp.roi_align(images, boxes, (7, 7), batch_indices=jnp.array([1])).shape
        (1, 7, 7, 3)
        >>> print(jp.roi_align(jnp.arange(8.0), jnp.array([[1.0, 5.0]]), 2, axes=0))
        [[1.5 3.5]]
    """
    x = parse_array("x", x, as_float=True)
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
    """[`roi_align`][jaxpool.roi_align] over a feature pyramid: each box is read from one level.

    The other arguments are those of `roi_align`.

    Args:
        xs: One array for each level. They may differ only in the lengths of the pooled axes.
        levels: For each box, the index of its level in `xs`. A box whose level is out of range
            gives zeros. The levels may be traced.
        scales: For each level, the `scale` that takes the boxes' coordinates to its pixels.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> xs = [jnp.full((16, 16, 1), 1.0), jnp.full((8, 8, 1), 2.0)]
        >>> boxes, levels = jnp.array([[0, 0, 16, 16], [0, 0, 64, 64]]), jnp.array([0, 1])
        >>> y = jp.pyramid_roi_align(xs, boxes, (1, 1), levels=levels, scales=(1 / 4, 1 / 8))
        >>> print(y.ravel())
        [1. 2.]
    """
    arrays = [parse_array("xs", x, as_float=True) for x in parse_pyramid(xs)]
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
    """Crops each box out of x, and max-pools it to a fixed size, as in Fast R-CNN.

    The scaled coordinates are rounded to whole pixels, with halves going away from zero. A box
    includes its end pixel, and is at least one pixel long. It is divided as [`Bins`][jaxpool.Bins]
    divides an axis. The part of a bin outside x is left out, and a bin wholly outside gives 0.

    The result has x's dtype, which may be any real one. The arguments are those of
    [`roi_align`][jaxpool.roi_align].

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
