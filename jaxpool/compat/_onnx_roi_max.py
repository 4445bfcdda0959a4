"""ONNX's RoiAlign in max mode, which is no maximum of interpolated values, and so not jaxpool's."""

import itertools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxpool._planning.target import Target
from jaxpool._run.boundary import Layout, launch


def greatest_corner(
    x: jax.Array,
    boxes: jax.Array,
    size: tuple[int, int],
    batch_indices: ArrayLike,
    scale: float,
    samples: int | None,
    aligned: bool,
) -> jax.Array:
    """For each bin, the greatest product of an interpolation weight and its corner's value."""
    operands = (boxes, jnp.asarray(batch_indices), scale)
    options = ((int(size[0]), int(size[1])), samples and int(samples), aligned)
    return launch("roi_align", _run, options, Layout((None, 1, None, None)), x, *operands)


def _run(
    size: tuple[int, int],
    samples: int | None,
    aligned: bool,
    _: Target,
    x: jax.Array,
    boxes: jax.Array,
    batch_indices: jax.Array,
    scale: jax.Array,
) -> jax.Array:
    real = np.float64 if boxes.dtype == np.float64 else np.float32
    images = batch_indices[:, None, None]
    valid = (images >= 0) & (images < x.shape[0]) & jnp.isfinite(boxes).all(1)[:, None, None]
    corners = jnp.where(valid[:, 0], boxes, 0).astype(real)[..., None, None] * scale - 0.5 * aligned
    sides = [corners[:, 2 + axis] - corners[:, axis] for axis in (0, 1)]
    widths = [
        (side if aligned else jnp.maximum(side, 1)) / n for side, n in zip(sides, size, strict=True)
    ]
    counts = [
        jnp.ceil(width) if samples is None else jnp.full_like(width, samples) for width in widths
    ]
    # A box far larger than the image would loop for as long: its farther points are left out.
    most = [
        samples or jnp.clip(count.max(initial=1), max=4 * max(x.shape[2:])).astype(np.int32)
        for count in counts
    ]

    def step(point: jax.Array, best: jax.Array) -> jax.Array:
        inside, ends = valid, []
        for axis, k in enumerate(divmod(point.astype(np.int32), most[1])):
            count, last = jnp.maximum(counts[axis], 1), x.shape[2 + axis] - 1
            k = jnp.minimum(k.astype(real), count - 1)  # a point taken twice changes nothing
            bins = lax.broadcasted_iota(real, (1, *size), 1 + axis)
            at = corners[:, axis] + (bins + (k + 0.5) / count) * widths[axis]
            inside = inside & (at >= -1) & (at <= last + 1) & (counts[axis] > 0)
            at = jnp.clip(at, 0, last)
            low, share = jnp.floor(at).astype(np.int32), at - jnp.floor(at)
            ends.append([(low, 1 - share), (jnp.minimum(low + 1, last), share)])
        for (row, a), (column, b) in itertools.product(*ends):
            weighted = (a * b)[..., None] * x[images, :, row, column].astype(real)
            best = jnp.maximum(best, jnp.where(inside[..., None], weighted, 0))
        return best

    lowest = jnp.full((boxes.shape[0], *size, x.shape[1]), -np.inf, real)
    return jnp.moveaxis(lax.fori_loop(0, most[0] * most[1], step, lowest), -1, 1).astype(x.dtype)
