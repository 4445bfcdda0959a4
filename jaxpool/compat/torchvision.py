"""The region pools of `torchvision.ops`.

Inputs are `(N, C, H, W)`. Boxes are one `(K, 5)` array of `(image, x1, y1, x2, y2)`, or a list with
an `(L, 4)` array for each image.

Examples:
    >>> import jax.numpy as jnp
    >>> from jaxpool.compat import torchvision as ops
    >>> boxes = [jnp.array([[0.0, 0.0, 64.0, 48.0]]), jnp.zeros((0, 4))]
    >>> ops.roi_align(jnp.ones((2, 3, 16, 16)), boxes, 7, spatial_scale=1 / 8).shape
    (1, 3, 7, 7)
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool
from jaxpool.compat._shared import Sizes, drop_in, repeated, require_images, rows_first, split_rois

__all__ = ["roi_align", "roi_pool"]

_drop_in = drop_in(x="input", size="output_size", scale="spatial_scale", samples="sampling_ratio")


@_drop_in
def roi_align(
    input: jax.Array,
    boxes: jax.Array | Sequence[jax.Array],
    output_size: Sizes,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> jax.Array:
    """As `torchvision.ops.roi_align`. It also differentiates in the boxes."""
    regions = _regions("roi_align", input, boxes, output_size, spatial_scale)
    samples = sampling_ratio if sampling_ratio > 0 else None
    return jaxpool.roi_align(input, **regions, samples=samples, aligned=aligned)


@_drop_in
def roi_pool(
    input: jax.Array,
    boxes: jax.Array | Sequence[jax.Array],
    output_size: Sizes,
    spatial_scale: float = 1.0,
) -> jax.Array:
    """As `torchvision.ops.roi_pool`."""
    return jaxpool.roi_max_pool(
        input, **_regions("roi_pool", input, boxes, output_size, spatial_scale)
    )


def _regions(
    function: str, x: jax.Array, boxes: jax.Array | Sequence[jax.Array], size: Sizes, scale: float
) -> dict[str, Any]:
    require_images(function, "input", x)
    if isinstance(boxes, list | tuple):
        shapes = [np.shape(each) for each in boxes]
        if not shapes or any(shape[1:] != (4,) for shape in shapes):
            raise ValueError(
                f"{function}: boxes lists arrays of shapes {shapes}.\n"
                "Pass an (L, 4) array of (x1, y1, x2, y2) for each image."
            )
        images = jnp.concatenate(
            [jnp.full(shape[0], n, np.int32) for n, shape in enumerate(shapes)]
        )
        boxes = rows_first(jnp.concatenate(boxes))
    else:
        boxes, images = split_rois(function, "boxes", jnp.asarray(boxes))
    sizes = repeated(function, "output_size", size, 2)
    return {"boxes": boxes, "size": sizes, "axes": (2, 3), "batch_indices": images, "scale": scale}
