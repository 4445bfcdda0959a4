"""Checks the arguments that are sizes, axes, flags or names."""

import math
import operator
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias, TypeGuard

import numpy as np
from jax.core import Tracer
from jax.export import is_symbolic_dim

from jaxpool._dtypes import is_float
from jaxpool._errors import BadTypeError, BadValueError
from jaxpool._geometry import Shape

Int: TypeAlias = int | np.integer
Ints: TypeAlias = Int | Sequence[Int] | np.ndarray
OptionalInts: TypeAlias = Int | Sequence[Int | None] | np.ndarray | None


class Growth(NamedTuple):
    """An array may grow by `factor` to any size, and by any factor up to both other limits."""

    factor: int
    cells: int  # on its pooled axes
    elements: int


PADDING = Growth(64, 2**26, 2**31)
STACKING = Growth(4096, 2**26, 2**31)
SCATTERING = Growth(4096, 2**31, 2**33)  # a few values into a large grid, as in a lidar detector


def is_sequence(value: object) -> TypeGuard[Sequence[Any]]:
    return isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) > 0


def parse_int(name: str, value: Any, given: object) -> int:
    """One int out of the argument `name`, whose whole value is `given`."""
    if isinstance(value, Tracer) or is_symbolic_dim(value):
        raise BadTypeError(
            f"{name} is traced or symbolic ({given!r}), but must be known at compile time.\n"
            "Pass Python ints: close over them, or list the argument in jit's static_argnames."
        )
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise BadTypeError(
        f"{name} must be made of whole numbers, got {given!r}.\n"
        "Pass an int, or ints for an argument that takes several."
    )


def per_axis(name: str, value: Any, axes: Shape) -> tuple[Any, ...]:
    if not is_sequence(value):
        return (value,) * len(axes)
    if len(value) != len(axes):
        raise BadValueError(
            f"{name} {value!r} has length {len(value)}, but there are {len(axes)} pooled axes, "
            f"{axes}.\nPass a single value, or one per pooled axis."
        )
    return tuple(value)


def parse_sizes(name: str, value: Ints, axes: Shape) -> Shape:
    """One positive int per pooled axis."""
    return tuple(parse_int(name, size, value) for size in parse_optional_sizes(name, value, axes))


def parse_optional_sizes(name: str, value: OptionalInts, axes: Shape) -> tuple[int | None, ...]:
    """One positive int, or None, per pooled axis."""
    entries = per_axis(name, value, axes)
    sizes = tuple(size if size is None else parse_int(name, size, value) for size in entries)
    if any(size is not None and size < 1 for size in sizes):
        raise BadValueError(f"{name} must be positive, got {value!r}.\nUse sizes of 1 or more.")
    return sizes


def parse_flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise BadTypeError(f"{name} must be a bool, got {value!r}.\nPass True or False, untraced.")
    return bool(value)


def parse_axes(shape: Shape, axes: Ints) -> Shape:
    """The given axes, counted from the front."""
    listed = [parse_int("axes", axis, axes) for axis in (axes if is_sequence(axes) else [axes])]
    if not listed:
        raise BadValueError(f"axes is {axes!r}, which pools nothing.\nName at least one axis.")
    ndim = len(shape)
    for axis in listed:
        if not -ndim <= axis < ndim:
            raise BadValueError(
                f"axes {axes!r} names axis {axis}, which shape {shape} does not have.\n"
                f"Name axes of an array whose ndim is {ndim}."
            )
    counted = tuple(axis % ndim for axis in listed)
    if len(set(counted)) < len(counted):
        raise BadValueError(
            f"axes {axes!r} repeats an axis of shape {shape}.\nName each pooled axis once."
        )
    return counted


def pooled_axes(
    shape: Shape, axes: Ints | None, name: str, sizes: Any, spelling: str = ""
) -> Shape:
    """The given axes, or else as many before the last as the argument `name` has entries.

    `spelling` shows how the sizes are passed, as a format string, if not by that keyword.
    """
    if axes is not None:
        return parse_axes(shape, axes)
    if not is_sequence(sizes):
        size = sizes if sizes is None else parse_int(name, sizes, sizes)
        given = (spelling or f"{name}={{}}").format((size, size))
        raise BadValueError(
            f"{name} {size} without axes does not say how many axes of shape {shape} to pool.\n"
            f"Pass one size per axis, such as {given} for channels-last images, "
            "or name the axes, such as axes=(-2, -1) for channels-first ones and axes=1 for "
            "(batch, time, features)."
        )
    if len(sizes) == 0:
        raise BadValueError(f"{name} is {sizes!r}, which pools nothing.\nGive at least one size.")
    if len(sizes) >= len(shape):
        if name == "window" and hasattr(sizes, "dtype") and shape and len(sizes) == shape[0]:
            raise BadValueError(
                f"window is an array with an entry for each row of shape {shape}.\n"
                "If those are ids, pass jaxpool.Segments(ids, count)."
            )
        raise BadValueError(
            f"{name} {sizes!r} needs {len(sizes)} pooled axes and then a channel axis, which shape "
            f"{shape} lacks.\nGive sizes for the pooled axes alone; if there is no channel axis, "
            f"pass axes={tuple(range(-len(sizes), 0))}."
        )
    return tuple(range(len(shape) - 1 - len(sizes), len(shape) - 1))


def parse_name(name: str, value: object, choices: tuple[str, ...], advice: str = "") -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise BadValueError(
            f"{name} {value!r} is unknown.\nUse one of {', '.join(map(repr, choices))}{advice}."
        )
    return value.lower()


def static_length(shape: Shape, axis: int) -> int:
    if is_symbolic_dim(shape[axis]):
        raise BadTypeError(
            f"pooled axis {axis} of shape {shape} is symbolic, but the windows depend on its "
            "length.\nExport with a fixed length on that axis; the other axes may stay symbolic."
        )
    return shape[axis]


def parse_shape(shape: Any) -> tuple[Any, ...]:
    """A shape given in place of an array. A length may be None."""
    floating = hasattr(shape, "dtype") and is_float(shape.dtype)
    if not is_sequence(shape) or getattr(shape, "ndim", 1) != 1 or floating:
        raise BadTypeError(f"shape must be a sequence of ints, got {shape!r}.\nPass x.shape.")
    lengths = tuple(
        n if n is None or is_symbolic_dim(n) else parse_int("shape", n, shape) for n in shape
    )
    if any(isinstance(n, int) and n < 0 for n in lengths):
        raise BadValueError(f"shape {lengths} has a negative length.\nUse lengths of 0 or more.")
    return lengths


def refuse_growth(
    name: str, given: object, shape: Shape, lengths: dict[int, int], limit: Growth = PADDING
) -> None:
    """Refuses an argument that would fill the memory, by giving axes of `shape` these lengths."""
    known = {axis: n for axis, n in enumerate(shape) if isinstance(n, int)}
    pooled = [axis for axis, n in lengths.items() if isinstance(n, int)]
    cells, swollen = (math.prod(sizes.get(a, 1) for a in pooled) for sizes in (known, lengths))
    planes = math.prod(n for axis, n in known.items() if axis not in lengths)
    too_long = swollen > limit.cells
    if swollen > limit.factor * cells and (too_long or swollen * planes > limit.elements):
        passed = f"{limit.cells} positions" if too_long else f"{limit.elements} elements in all"
        raise BadValueError(
            f"{name} {given!r} grows axes {tuple(lengths)} of shape {shape} from {cells} positions "
            f"to {swollen}. That is over {limit.factor} times as many, and past the limit of "
            f"{passed}.\nMake {name} smaller, or pool in pieces."
        )
