"""Checks the arguments of pools whose windows the data decides: boxes, ids and lengths."""

import dataclasses
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_integers, parse_real, unwrapped
from jaxpool._checks.sizes import (
    Int,
    Ints,
    is_sequence,
    parse_int,
    parse_sizes,
    per_axis,
    pooled_axes,
    refuse_growth,
)
from jaxpool._errors import BadTypeError, BadValueError
from jaxpool._geometry import Bins, Geometry, Shape
from jaxpool._types import Listed

MOST_SAMPLES = 1024
FILL_FACTOR = 4096  # for results that are mostly filler


def parse_lengths(lengths: Listed | None, geometry: Geometry, shape: Shape) -> Geometry:
    """The adaptive geometry, with each row's own bins."""
    if lengths is None:
        return geometry
    table, axes = parse_integers("lengths", lengths), geometry.axes
    if 0 in axes:
        raise BadValueError(
            f"lengths belong to the rows of axis 0, but axes {axes} pools that axis.\n"
            "Put the batch first, and leave it out of axes."
        )
    expected = (shape[0], len(axes))
    if table.shape != expected and (*table.shape, 1) != expected:
        wanted = expected if len(axes) > 1 else expected[:1]
        raise BadValueError(
            f"lengths has shape {table.shape}, but x has shape {shape} with pooled axes {axes}.\n"
            f"Pass shape {wanted}: each row's length along each pooled axis."
        )
    for along in geometry.windows:
        if jax.export.is_symbolic_dim(along.length):
            raise BadTypeError(
                f"pooled axis {along.axis} of shape {shape} is symbolic, so it takes no lengths.\n"
                "Export with a fixed length on that axis; the other axes may stay symbolic."
            )
    bins = (Bins(w.axis, w.length, w.count, column) for column, w in enumerate(geometry.windows))
    return dataclasses.replace(geometry, windows=tuple(bins), table=table)


def parse_segments(shape: Shape, axes: Shape, ids: Listed, count: Int) -> tuple[jax.Array, int]:
    """The ids, and how many segments there are."""
    table, expected = parse_integers("ids", ids), tuple(shape[axis] for axis in axes)
    if table.shape != expected:
        raise BadValueError(
            f"ids has shape {table.shape}, but axes {axes} of shape {shape} have lengths "
            f"{expected}.\nPass one id for each cell of the pooled axes, in the order of axes."
        )
    number = parse_int("count", count, count)
    if number < 1:
        raise BadValueError(f"count must be positive, got {count!r}.\nPass the greatest id plus 1.")
    refuse_growth("count", count, shape, dict.fromkeys(axes, 1) | {axes[0]: number}, FILL_FACTOR)
    return table, number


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
    boxes = parse_real(jnp.asarray(boxes) if isinstance(boxes, list | tuple) else boxes, "boxes")
    if boxes.ndim != 2 or boxes.shape[1] != 2 * len(pooled):
        raise BadValueError(
            f"boxes has shape {boxes.shape}, but axes {pooled} need (R, {2 * len(pooled)}).\n"
            "Give each box its starts and then its ends, in the order of axes: (y1, x1, y2, x2) "
            "for images. Pass the images' numbers as batch_indices."
        )
    if batch_indices is not None and 0 in pooled:
        raise BadValueError(
            f"batch_indices pick along axis 0, but axes {pooled} pools that axis.\n"
            "Put the batch first, or leave batch_indices out."
        )
    rows = None if batch_indices is None else parse_per_box("batch_indices", batch_indices, boxes)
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
    entries = tuple(map(unwrapped, per_axis(name, unwrapped(scale), axes)))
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
                "Pass the cells per unit of the boxes, such as 1 / 16."
            )
    return entries


def parse_samples(samples: Ints | None, axes: Shape) -> Shape | None:
    if samples is None:
        return None
    counts = parse_sizes("samples", samples, axes)
    if max(counts) > MOST_SAMPLES:
        raise BadValueError(
            f"samples {samples!r} is past the limit of {MOST_SAMPLES}.\n"
            "Pass None to sample each cell about once."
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
