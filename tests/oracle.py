"""Pooling as plain NumPy loops. It shares no code with the package.

Along one axis, a window is a list of sources: a position, ZERO for padding filled with zero, or
PADDING for padding that is absent. Ceil mode's overhang is not listed.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

ZERO, PADDING = "zero", "padding"


class Pooled(NamedTuple):
    values: np.ndarray
    indices: np.ndarray
    gradient: np.ndarray


def each(value, count):
    return list(value) if isinstance(value, list | tuple) else [value] * count


def sliding_along(n, k, s, d, padding, ceil_mode, pad_mode):
    extent = (k - 1) * d + 1
    if padding in ("same", "same_lower"):
        total = max(0, (math.ceil(n / s) - 1) * s + extent - n)
        lo = total // 2 if padding == "same" else total - total // 2
        hi = total - lo
    else:
        lo, hi = {"valid": (0, 0), "causal": (extent - 1, 0)}.get(padding) or each(padding, 2)
    if pad_mode in ("ignore", "zeros"):
        filler = PADDING if pad_mode == "ignore" else ZERO
        line = [filler] * lo + list(range(n)) + [filler] * hi
    else:
        line = np.pad(np.arange(n), (lo, hi), pad_mode).tolist()
    starts = list(range(0, len(line) - extent + 1, s))
    following = len(starts) * s
    left_out = following - s + extent < len(line)
    if ceil_mode and left_out and following < lo + n:
        starts.append(following)
    return [line[start : start + extent : d] for start in starts]


def sliding(
    shape,
    window,
    axes,
    stride=None,
    padding="valid",
    dilation=1,
    ceil_mode=False,
    pad_mode="ignore",
):
    """For each pooled axis, its windows."""
    options = (window, stride or window, dilation, padding, ceil_mode, pad_mode)
    along = zip(axes, *(each(option, len(axes)) for option in options), strict=True)
    return [sliding_along(shape[axis], *rest) for axis, *rest in along]


def adaptive(shape, size, axes):
    return [
        [list(range(i * shape[axis] // o, math.ceil((i + 1) * shape[axis] / o))) for i in range(o)]
        for axis, o in zip(axes, each(size, len(axes)), strict=True)
    ]


def output_shape(shape, windows, axes):
    counts = dict(zip(axes, map(len, windows), strict=True))
    return tuple(counts.get(axis, n) for axis, n in enumerate(shape))


def pool(op, x, windows, axes, cotangent=None, where=None, empty=None, include_pad=False, p=2.0):
    """Loops over windows and their cells, for all planes at once, in float64."""
    front = range(len(axes))
    shape = output_shape(x.shape, windows, axes)
    cotangent = np.ones(shape) if cotangent is None else cotangent
    present = np.broadcast_to(True if where is None else where, x.shape)
    x, present, cotangent, values, indices, gradient = (
        np.moveaxis(array, axes, front)
        for array in (
            np.asarray(x, np.float64),
            present,
            np.asarray(cotangent, np.float64),
            np.zeros(shape),
            np.zeros(shape, np.int64),
            np.zeros(x.shape),
        )
    )
    planes = x.shape[len(axes) :]
    for at in np.ndindex(*map(len, windows)):
        listed = list(itertools.product(*(along[i] for along, i in zip(windows, at, strict=True))))
        cells = [cell for cell in listed if PADDING not in cell]
        read = [np.zeros(planes) if ZERO in cell else x[cell] for cell in cells]
        here = [np.ones(planes, bool) if ZERO in cell else present[cell] for cell in cells]
        count = sum(here, np.zeros(planes))
        with np.errstate(all="ignore"):
            if op in ("max", "min"):
                value, slopes = _first_best(read, here, planes, op)
            elif op == "lp":
                value, slopes = _norm(read, here, planes, p)
            else:
                padded = len(listed) - len(cells) if include_pad else 0
                divisor = np.maximum(count + padded, 1) if op == "avg" else 1
                value = sum(map(np.where, here, read, itertools.repeat(0))) / divisor
                slopes = [h / divisor for h in here]
        values[at] = np.where(count > 0, value, value if empty is None else empty)
        indices[at] = -1
        for cell, slope in zip(cells, slopes, strict=True):
            if ZERO not in cell:
                gradient[cell] += slope * cotangent[at]
                flat = np.ravel_multi_index(cell, x.shape[: len(axes)])
                indices[at] = np.where(slope != 0, flat, indices[at])
    return Pooled(*(np.moveaxis(array, front, axes) for array in (values, indices, gradient)))


def _first_best(read, here, planes, op):
    best, winner = np.full(planes, -np.inf if op == "max" else np.inf), np.full(planes, -1)
    for number, (value, present) in enumerate(zip(read, here, strict=True)):
        beats = (value > best if op == "max" else value < best) | np.isnan(value)
        takes = present & ((winner < 0) | (beats & ~np.isnan(best)))
        best, winner = np.where(takes, value, best), np.where(takes, number, winner)
    return best, [1.0 * (winner == number) for number in range(len(read))]


def _norm(read, here, planes, p):
    read = [np.where(present, value, 0) for value, present in zip(read, here, strict=True)]
    if p == np.inf:
        best, wins = _first_best(np.abs(read), here, planes, "max")
        return np.maximum(best, 0), [won * np.sign(v) for won, v in zip(wins, read, strict=True)]
    norm = sum((np.abs(value) ** p for value in read), np.zeros(planes)) ** (1 / p)
    return norm, [np.where(v == 0, 0, np.sign(v) * (np.abs(v) / norm) ** (p - 1)) for v in read]


def unpool(values, indices, size, axes, cotangent):
    """The unpooled array, and the gradient for a cotangent."""
    back = range(-len(axes), 0)
    values, indices, cotangent = (np.moveaxis(a, axes, back) for a in (values, indices, cotangent))
    result, gradient = np.zeros(cotangent.shape), np.zeros(values.shape)
    for plane in np.ndindex(*values.shape[: -len(axes)]):
        last = {int(index): at for at, index in np.ndenumerate(indices[plane])}
        for index, at in last.items():
            if 0 <= index < math.prod(size):
                result[plane][np.unravel_index(index, size)] = values[plane][at]
                gradient[plane][at] = cotangent[plane][np.unravel_index(index, size)]
    return np.moveaxis(result, back, axes), np.moveaxis(gradient, back, axes)
