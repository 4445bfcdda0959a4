"""Checks the arguments that describe windows, and turns them into a `Geometry`."""

import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax.core import Tracer, max_dim
from jax.export import is_symbolic_dim

from jaxpool._errors import BadTypeError, BadValueError
from jaxpool._geometry import Bins, Geometry, Sliding, Sweep, ceil_div

Int: TypeAlias = int | np.integer
Ints: TypeAlias = Int | Sequence[Int] | np.ndarray
Padding: TypeAlias = str | Int | Sequence[Int | Sequence[Int]] | np.ndarray
PadMode: TypeAlias = str | Sequence[str]
Shape: TypeAlias = tuple[int, ...]

PADDINGS = ("valid", "same", "same_lower", "causal")
PAD_MODES = ("ignore", "zeros", "edge", "reflect", "symmetric", "wrap")

# Padding may swell the pooled axes to this many cells, or by this factor, whichever is more.
_SWOLLEN_CELLS = 2**26
_SWOLLEN_FACTOR = 64


def _is_sequence(value: object) -> bool:
    return isinstance(value, tuple | list | range) or getattr(value, "ndim", 0) > 0


def _integer(name: str, value: Any, given: object) -> int:
    """One int out of the argument `name`, whose whole value is `given`."""
    if isinstance(value, Tracer) or is_symbolic_dim(value):
        raise BadTypeError(
            f"{name} is traced or symbolic ({given!r}), but it decides the result's shape.\n"
            "Pass Python ints: close over them, or list the argument in jit's static_argnames."
        )
    try:
        if not isinstance(value, bool):
            return operator.index(value)
    except TypeError:
        pass
    raise BadTypeError(
        f"{name} must be made of whole numbers, got {given!r}.\n"
        "Pass an int, or one int per pooled axis."
    )


def _per_axis(name: str, value: Any, axes: Shape) -> tuple[Any, ...]:
    if not _is_sequence(value):
        return (value,) * len(axes)
    if len(value) != len(axes):
        raise BadValueError(
            f"{name} {value!r} has length {len(value)}, but there are {len(axes)} pooled axes, "
            f"{axes}.\nPass a single value, or one per pooled axis."
        )
    return tuple(value)


def parse_sizes(name: str, value: Ints, axes: Shape) -> Shape:
    """One positive int per pooled axis."""
    sizes = tuple(_integer(name, size, value) for size in _per_axis(name, value, axes))
    if any(size < 1 for size in sizes):
        raise BadValueError(f"{name} must be positive, got {value!r}.\nUse sizes of 1 or more.")
    return sizes


def parse_flag(name: str, value: object) -> bool:
    if not isinstance(value, int | np.bool_ | np.integer) or value not in (0, 1):
        raise BadTypeError(f"{name} must be a bool, got {value!r}.\nPass True or False, untraced.")
    return bool(value)


def parse_axes(shape: Shape, axes: Any) -> Shape:
    """The given axes, counted from the front."""
    listed = [_integer("axes", axis, axes) for axis in (axes if _is_sequence(axes) else [axes])]
    if not listed:
        raise BadValueError(f"axes is {axes!r}, which pools nothing.\nName at least one axis.")
    rank = len(shape)
    for axis in listed:
        if not -rank <= axis < rank:
            raise BadValueError(
                f"axes {axes!r} names axis {axis}, which shape {shape} does not have.\n"
                f"Name axes of an array of rank {rank}."
            )
    counted = tuple(axis % rank for axis in listed)
    if len(set(counted)) < len(counted):
        raise BadValueError(
            f"axes {axes!r} repeats an axis of shape {shape}.\nName each pooled axis once."
        )
    return counted


def pooled_axes(shape: Shape, axes: Ints | None, name: str, sizes: Any) -> Shape:
    """The given axes, or else as many before the last as the argument `name` has entries."""
    if axes is not None:
        return parse_axes(shape, axes)
    if not _is_sequence(sizes):
        size = _integer(name, sizes, sizes)
        raise BadValueError(
            f"{name} {size} without axes does not say how many axes of shape {shape} to pool.\n"
            f"Pass one size per axis, such as {name}=({size}, {size}) for channels-last images, "
            "or name the axes, such as axes=(-2, -1) for channels-first ones."
        )
    if len(sizes) == 0:
        raise BadValueError(f"{name} is {sizes!r}, which pools nothing.\nGive at least one size.")
    if len(sizes) >= len(shape):
        raise BadValueError(
            f"{name} {sizes!r} pools the {len(sizes)} axes before the last, which shape {shape} "
            f"does not have.\nGive sizes for the pooled axes alone; if there is no channel axis, "
            f"pass axes={tuple(range(-len(sizes), 0))}."
        )
    return tuple(range(len(shape) - 1 - len(sizes), len(shape) - 1))


def _name(name: str, value: object, choices: tuple[str, ...], advice: str) -> str:
    if not isinstance(value, str) or value.lower() not in choices:
        raise BadValueError(
            f"{name} {value!r} is unknown.\nUse one of {', '.join(map(repr, choices))}{advice}."
        )
    return value.lower()


def parse_pad_mode(pad_mode: PadMode, geometry: Sliding) -> tuple[str, ...]:
    """One mode per pooled axis, which is "ignore" wherever there is nothing to fill."""
    modes = []
    given = _per_axis("pad_mode", pad_mode, geometry.axes)
    for entry, sweep, padding in zip(given, geometry.windows, geometry.padding, strict=True):
        mode = _name("pad_mode", entry, PAD_MODES, ", or one of them per pooled axis")
        if padding == (0, 0):
            mode = "ignore"
        if mode not in ("ignore", "zeros") and sweep.length == 0:
            raise BadValueError(
                f"pad_mode {entry!r} has nothing to copy: axis {sweep.axis} has length 0.\n"
                "Use 'ignore' or 'zeros'."
            )
        modes.append(mode)
    return tuple(modes)


def _named_padding(name: str, length: int, extent: int, stride: int) -> tuple[int, int]:
    if name == "valid":
        return 0, 0
    if name == "causal":
        return extent - 1, 0
    total = max_dim(0, (ceil_div(length, stride) - 1) * stride + extent - length)
    half = total // 2
    return (half, total - half) if name == "same" else (total - half, half)


def _explicit_padding(entry: Any, given: Padding) -> tuple[int, int]:
    pair = entry if _is_sequence(entry) else (entry, entry)
    if len(pair) != 2:
        raise BadValueError(
            f"padding {given!r} holds {entry!r}, which is no pair.\n"
            "For each pooled axis, pass an int or (before, after)."
        )
    before, after = (_integer("padding", amount, given) for amount in pair)
    if before < 0 or after < 0:
        raise BadValueError(
            f"padding must not be negative, got {given!r}.\nTo crop, slice the array first."
        )
    return before, after


def _padding_pairs(
    padding: Any, axes: Shape, lengths: Shape, extents: Shape, strides: Shape
) -> tuple[tuple[int, int], ...]:
    if isinstance(padding, str):
        name = _name("padding", padding, PADDINGS, ", an int, or (before, after) per pooled axis")
        along = zip(lengths, extents, strides, strict=True)
        return tuple(_named_padding(name, *sizes) for sizes in along)
    if len(axes) == 1 and _is_sequence(padding) and len(padding) == 2:
        raise BadValueError(
            f"padding {padding!r} means two axes, but only axis {axes[0]} is pooled.\n"
            "To pad one axis unevenly, nest the pair: padding=[(before, after)]."
        )
    return tuple(_explicit_padding(entry, padding) for entry in _per_axis("padding", padding, axes))


def _window_count(length: int, before: int, room: int, stride: int, ceil_mode: bool) -> int:
    """How many windows there are, if one can move `room` cells from its first position."""
    count = room // stride + 1
    if ceil_mode:
        # Both are 0 or 1, by arithmetic that also holds for symbolic lengths.
        left_out = ceil_div(room, stride) + 1 - count
        starts_inside = 1 - max_dim(0, 1 - max_dim(0, length + before - count * stride))
        count += left_out * starts_inside
    return max_dim(count, 0)


def parse_sliding(
    shape: Shape,
    window: Ints,
    stride: Ints | None,
    padding: Padding,
    dilation: Ints,
    ceil_mode: bool,
    axes: Ints | None,
) -> Sliding:
    """The geometry of a pool with sliding windows."""
    pooled = pooled_axes(shape, axes, "window", window)
    lengths = tuple(shape[axis] for axis in pooled)
    windows = parse_sizes("window", window, pooled)
    strides = windows if stride is None else parse_sizes("stride", stride, pooled)
    dilations = parse_sizes("dilation", dilation, pooled)
    ceil_mode = parse_flag("ceil_mode", ceil_mode)
    extents = tuple((k - 1) * d + 1 for k, d in zip(windows, dilations, strict=True))
    pairs = _padding_pairs(padding, pooled, lengths, extents, strides)

    sweeps = []
    for axis, n, k, s, d, extent, (before, after) in zip(
        pooled, lengths, windows, strides, dilations, extents, pairs, strict=True
    ):
        count = _window_count(n, before, n + before + after - extent, s, ceil_mode)
        if count == 0:
            dilated = f" with dilation {d} ({extent} cells)" if extent != k else ""
            fix = (
                "pass axes=(-2, -1) if the array is channels-first"
                if axes is None
                else "use a smaller window"
            )
            raise BadValueError(
                f"window {k}{dilated} does not fit axis {axis} (length {n}, padding "
                f"{before}+{after}) of shape {shape}.\nAdd padding, or {fix}."
            )
        sweeps.append(Sweep(axis, n, count, k, s, d, -before))
    return Sliding(tuple(sweeps), pairs)


def refuse_absurd_padding(geometry: Sliding, modes: Sequence[str] = ()) -> None:
    """Refuses padding that would fill the memory. Taps that never reach a cell cost nothing."""
    cells = swollen = 1
    modes = modes or ["ignore"] * len(geometry.windows)
    for sweep, pair, mode in zip(geometry.windows, geometry.padding, modes, strict=True):
        if not sweep.symbolic:
            cells *= sweep.length
            swollen *= sweep.trimmed().span if mode == "ignore" else sweep.length + sum(pair)
    if swollen > max(_SWOLLEN_CELLS, _SWOLLEN_FACTOR * cells):
        raise BadValueError(
            f"padding {geometry.padding} swells the {cells} cells of axes {geometry.axes} to "
            f"{swollen}, past the limit of {_SWOLLEN_CELLS}.\nUse less padding."
        )


def _static_length(shape: Shape, axis: int) -> int:
    if is_symbolic_dim(shape[axis]):
        raise BadTypeError(
            f"pooled axis {axis} of shape {shape} is symbolic, but the windows depend on its "
            "length.\nExport with a fixed length on that axis; the other axes may stay symbolic."
        )
    return shape[axis]


def parse_adaptive(shape: Shape, size: Ints, axes: Ints | None) -> Geometry:
    """The geometry of an adaptive pool. Bins of equal width are sliding windows."""
    pooled = pooled_axes(shape, axes, "size", size)
    windows = []
    for axis, count in zip(pooled, parse_sizes("size", size, pooled), strict=True):
        length = shape[axis] if count == 1 else _static_length(shape, axis)
        if length % count == 0:
            width = length // count
            windows.append(Sweep(axis, length, count, width, width, 1, 0))
        else:
            windows.append(Bins(axis, length, count))
    return Geometry(tuple(windows))


def parse_fractional(
    shape: Shape, window: Ints, size: Ints, axes: Ints | None
) -> tuple[Sliding, Shape]:
    """Every window that a fractional pool might pick, and how many it picks along each axis."""
    leading = ("size", size) if _is_sequence(size) else ("window", window)
    pooled = pooled_axes(shape, axes, *leading)
    sizes = parse_sizes("size", size, pooled)
    for axis, k, count in zip(pooled, parse_sizes("window", window, pooled), sizes, strict=True):
        if count + k - 1 > _static_length(shape, axis):
            raise BadValueError(
                f"size {count} with window {k} does not fit axis {axis} (length {shape[axis]}) "
                f"of shape {shape}.\nKeep size + window - 1 within the length."
            )
    return parse_sliding(shape, window, 1, "valid", 1, False, pooled), sizes


def parse_shape(shape: Any) -> Shape:
    """A shape given in place of an array."""
    if not _is_sequence(shape) or getattr(shape, "ndim", 1) != 1:
        raise BadTypeError(f"shape must be a sequence of ints, got {shape!r}.\nPass x.shape.")
    lengths: Any = tuple(n if is_symbolic_dim(n) else _integer("shape", n, shape) for n in shape)
    if any(not is_symbolic_dim(n) and n < 0 for n in lengths):
        raise BadValueError(f"shape {lengths} has a negative length.\nUse lengths of 0 or more.")
    return lengths


def index_dtype(lengths: Sequence[int]) -> np.dtype:
    """The dtype of flat indices into pooled axes of these lengths."""
    cells = math.prod(lengths)
    if is_symbolic_dim(cells) or cells <= np.iinfo(np.int32).max:
        return np.dtype(np.int32)
    if jax.dtypes.canonicalize_dtype(np.int64) != np.int64:
        raise BadValueError(
            f"pooled axes of lengths {tuple(lengths)} hold {cells} cells, too many for int32 "
            "indices.\nTurn on jax_enable_x64 to get int64 indices, or pool in pieces."
        )
    return np.dtype(np.int64)
