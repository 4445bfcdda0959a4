"""Checks the arguments of the pools over boxes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_integers, parse_real
from jaxpool._checks.sizes import (
    Ints,
    is_sequence,
    parse_sizes,
    per_axis,
    pooled_axes,
    refuse_growth,
)
from jaxpool._errors import BadTypeError, BadValueError
from jaxpool._geometry import Shape
from jaxpool._inputs import unwrapped
from jaxpool._types import Listed

MOST_SAMPLES = 1024  # along one axis
MOST_POINTS = 2**30  # in one bin
MOST_RESULTS = 2**35


class Regions(NamedTuple):
    axes: Shape
    sizes: Shape
    boxes: jax.Array
    batch_indices: jax.Array | None


def parse_regions(
    shape: Shape, boxes: Listed, size: Ints, axes: Ints | None, batch_indices: Listed | None
) -> Regions:
    pooled = pooled_axes(shape, axes, "size", size)
    sizes = parse_sizes("size", size, pooled)
    refuse_growth("size", size, shape, dict(zip(pooled, sizes, strict=True)))
    boxes = parse_real(boxes, "boxes", as_float=True)
    if boxes.ndim == 3 and boxes.shape[2] == 2 * len(pooled):
        raise BadValueError(
            f"boxes has shape {boxes.shape}, but must have shape (boxes, {boxes.shape[2]}).\n"
            "For boxes per image, map the call over x and the boxes with jax.vmap. Or pass "
            f"boxes.reshape(-1, {boxes.shape[2]}), with each box's image in batch_indices."
        )
    if boxes.ndim != 2 or boxes.shape[1] != 2 * len(pooled):
        raise BadValueError(
            f"boxes has shape {boxes.shape}, but axes {pooled} need (boxes, {2 * len(pooled)}).\n"
            "Give each box its starts and then its ends, in the order of axes: (y1, x1, y2, x2) "
            "for images. Pass the images' numbers as batch_indices."
        )
    if batch_indices is not None and 0 in pooled:
        raise BadValueError(
            f"batch_indices pick along axis 0, but axes {pooled} pools that axis.\n"
            "Put the batch first, or leave batch_indices out."
        )
    rows = None if batch_indices is None else parse_per_box("batch_indices", batch_indices, boxes)
    others = [n for axis, n in enumerate(shape) if axis not in pooled][rows is not None :]
    results = math.prod(n for n in (boxes.shape[0], *sizes, *others) if isinstance(n, int))
    if results > MOST_RESULTS:
        raise BadValueError(
            f"size {size!r} gives {boxes.shape[0]} boxes {results} elements in all, past the limit "
            f"of {MOST_RESULTS}.\nMake size smaller, or pool fewer boxes at a time."
        )
    return Regions(pooled, sizes, boxes, rows)


def parse_per_box(name: str, value: Listed, boxes: jax.Array) -> jax.Array:
    numbers = parse_integers(name, value)
    if numbers.shape != boxes.shape[:1]:
        raise BadValueError(
            f"{name} has shape {numbers.shape}, but boxes has shape {boxes.shape}.\n"
            "Pass one int for each box."
        )
    return numbers


def parse_scale(name: str, scale: Listed, axes: Shape) -> tuple[ArrayLike, ...]:
    """One positive number per pooled axis. They may be traced."""
    entries = per_axis(name, unwrapped(name, scale), axes)
    for entry in entries:
        value = entry if isinstance(entry, Tracer) else np.asarray(jax.device_get(entry))
        if value.ndim or not jnp.isdtype(value.dtype, ("integral", "real floating")):
            raise BadTypeError(
                f"{name} must be made of real numbers, got {scale!r}.\n"
                "Pass one number, such as 1 / 16, or one per pooled axis."
            )
        if not isinstance(value, Tracer) and not 0 < value < np.inf:
            raise BadValueError(
                f"{name} must be positive and finite, got {scale!r}.\n"
                "Pass the factor from the boxes' coordinates to x's pixels, such as 1 / 16."
            )
    return entries


def parse_samples(samples: Ints | None, axes: Shape) -> Shape | None:
    if samples is None:
        return None
    counts = parse_sizes("samples", samples, axes)
    if max(counts) > MOST_SAMPLES or math.prod(counts) > MOST_POINTS:
        raise BadValueError(
            f"samples {samples!r} is past the limit of {MOST_SAMPLES} along an axis, or of "
            f"{MOST_POINTS} in one output bin.\nPass None to sample each pixel about once."
        )
    return counts


def parse_pyramid(xs: Sequence[ArrayLike]) -> list[ArrayLike]:
    if not isinstance(xs, list | tuple) or not xs:
        given = repr(xs) if isinstance(xs, list | tuple) else f"a {type(xs).__name__}"
        raise BadTypeError(
            f"xs must list one array for each level, got {given}.\nPass [x] for one."
        )
    return list(xs)


def check_levels(xs: list[jax.Array], scales: Listed, axes: Shape) -> None:
    kinds = {
        (str(x.dtype), *(n for a, n in enumerate(x.shape) if a not in axes), x.ndim) for x in xs
    }
    if len(kinds) > 1:
        raise BadValueError(
            f"xs holds {', '.join(f'{x.dtype}{list(x.shape)}' for x in xs)}.\n"
            f"Give every level one dtype, and the same lengths outside the pooled axes {axes}."
        )
    if not is_sequence(scales) or len(scales) != len(xs):
        raise BadValueError(
            f"scales {scales!r} does not fit the {len(xs)} levels of xs.\nPass one for each level."
        )
