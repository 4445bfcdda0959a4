"""Pooling as plain NumPy loops. It shares no code with the package.

Along one axis, a window is a list of sources: a position, ZERO for padding filled with zero, or
PADDING for padding that is absent. Ceil mode's overhang is not listed.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

ZERO, PADDING = "zero", "padding"
DEFAULTS = {"max": -np.inf, "min": np.inf, "logsumexp": -np.inf}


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


def pool(
    op,
    x,
    windows,
    axes,
    cotangent=None,
    where=None,
    empty=None,
    include_pad=False,
    weights=None,
    footprint=None,
    min_count=1,
    **options,
):
    """Loops over windows and their cells, for all planes at once, in float64."""
    front = range(len(axes))
    shape = output_shape(x.shape, windows, axes)
    cotangent = np.ones(shape) if cotangent is None else cotangent
    x, present, weights, cotangent, values, indices, gradient = (
        np.moveaxis(array, axes, front)
        for array in (
            np.asarray(x, np.float64),
            np.broadcast_to(True if where is None else where, x.shape),
            np.broadcast_to(1.0 if weights is None else weights, x.shape).astype(np.float64),
            np.asarray(cotangent, np.float64),
            np.zeros(shape),
            np.zeros(shape, np.int64),
            np.zeros(x.shape),
        )
    )
    planes = x.shape[len(axes) :]
    for at in np.ndindex(*map(len, windows)):
        sides = [list(enumerate(along[i])) for along, i in zip(windows, at, strict=True)]
        listed = [tuple(zip(*tap, strict=True)) for tap in itertools.product(*sides)]
        listed = [(tap, cell) for tap, cell in listed if footprint is None or footprint[tap]]
        taps = [(tap, cell) for tap, cell in listed if PADDING not in cell]
        cells = [cell for _, cell in taps]
        read = [np.zeros(planes) if ZERO in cell else x[cell] for cell in cells]
        here = [np.ones(planes, bool) if ZERO in cell else present[cell] for cell in cells]
        heavy = [np.ones(planes) if ZERO in cell else weights[cell] for cell in cells]
        if op == "blur":
            binomial = [[math.comb(k - 1, j) for j in range(k)] for k in map(len, sides)]
            heavy = [math.prod(map(list.__getitem__, binomial, tap)) for tap, _ in taps]
        padded = len(listed) - len(cells) if include_pad else 0
        with np.errstate(all="ignore"):
            value, slopes, defined = statistic(op, read, here, heavy, planes, padded, **options)
        defined = defined & (sum(here, np.zeros(planes)) >= min_count)
        values[at] = np.where(defined, value, DEFAULTS.get(op, 0) if empty is None else empty)
        indices[at] = -1
        for cell, slope in zip(cells, slopes, strict=True):
            if ZERO not in cell:
                gradient[cell] += np.where(defined, slope * cotangent[at], 0)
                flat = np.ravel_multi_index(cell, x.shape[: len(axes)])
                indices[at] = np.where(slope != 0, flat, indices[at])
    return Pooled(*(np.moveaxis(array, front, axes) for array in (values, indices, gradient)))


def statistic(op, read, here, heavy, planes, padded, p=2.0, **options):
    """One window's value, its slope in each cell, and whether it has a value."""
    if op in ("max", "min"):
        return *_first_best(read, here, planes, op), True
    if op == "quantile":
        return *_quantile(read, here, planes, **options), True
    if op == "lp":
        return *_norm(read, here, planes, p), True
    zero = np.zeros(planes)
    read, heavy = (list(map(np.where, here, a, itertools.repeat(0))) for a in (read, heavy))
    cells = list(zip(read, heavy, strict=True))
    total, weight = sum((v * w for v, w in cells), zero), sum(heavy, zero) + padded
    if op == "sum":
        return total, heavy, True
    if op in ("avg", "blur"):
        return total / weight, [w / weight for w in heavy], weight > 0
    if op == "logsumexp":
        t = options["temperature"]
        powers = [w * np.exp(v / t) for v, w in cells]
        total = sum(powers, zero)
        return t * np.log(total), [np.where(e > 0, e / total, 0) for e in powers], True
    if op == "gem":
        eps = options["eps"]
        y = (sum((w * np.maximum(v, eps) ** p for v, w in cells), zero) / weight) ** (1 / p)
        return y, [np.where(v < eps, 0, w * (v / y) ** (p - 1) / weight) for v, w in cells], True
    mean, divisor = total / weight, weight - options["ddof"]
    y = sum((w * (v - mean) ** 2 for v, w in cells), zero) / divisor
    slopes = [2 * w * (v - mean) / divisor for v, w in cells]
    if op == "std":
        y, slopes = np.sqrt(y), [np.where(y < 1e-20, 0, s / 2 / np.sqrt(y)) for s in slopes]
    return y, slopes, divisor > 0


def _quantile(read, here, planes, q, method):
    if not read:
        return np.zeros(planes), []
    read, here = np.array(read), np.array(here)
    rank = np.maximum(here.sum(0) - 1, 0) * q
    low, high = np.floor(rank), np.ceil(rank)
    share = {"linear": rank - low, "midpoint": (high - low) / 2}.get(method, np.zeros(planes))
    low = {"higher": high, "nearest": np.round(rank)}.get(method, low)
    ordered = np.sort(np.where(here, read, np.inf), 0)
    a, b = (np.take_along_axis(ordered, r.astype(int)[None], 0)[0] for r in (low, high))
    nan = (np.isnan(read) & here).any(0)
    numbers = np.arange(len(read)).reshape(-1, *[1] * len(planes))
    first_a, first_b = (
        numbers == np.argmax(here & np.where(nan, np.isnan(read), read == v), 0) for v in (a, b)
    )
    value = np.where((share == 0) | (a == b), a, (1 - share) * a + share * b)
    return np.where(nan, np.nan, value), (1 - share) * first_a + share * first_b


def _first_best(read, here, planes, op):
    best, winner = np.full(planes, -np.inf if op == "max" else np.inf), np.full(planes, -1)
    for number, (value, present) in enumerate(zip(read, here, strict=True)):
        beats = (value > best if op == "max" else value < best) | np.isnan(value)
        takes = present & ((winner < 0) | (beats & ~np.isnan(best)))
        best, winner = np.where(takes, value, best), np.where(takes, number, winner)
    return best, [1.0 * (winner == number) for number in range(len(read))]


def _norm(read, here, planes, p):
    read = [np.where(present, value, 0) for value, present in zip(read, here, strict=True)]
    if np.all(p == np.inf):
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


def roi_align(x, box, size, samples, aligned):
    """One box, in cells, of an array whose first axes are pooled."""
    rank, matrices = len(size), []
    for n, o, start, end in zip(x.shape, size, box[:rank], box[rank:], strict=False):
        start, end = start - aligned / 2, end - aligned / 2
        width = (end - start if aligned else max(end - start, 1)) / o
        count, matrix = samples or math.ceil(width), np.zeros((o, n))
        for i, k in itertools.product(range(o), range(count)):
            at = start + (i + (k + 0.5) / count) * width
            if -1 <= at <= n:
                matrix[i] += np.maximum(1 - abs(np.arange(n) - np.clip(at, 0, n - 1)), 0) / count
        matrices.append(matrix)
    for axis, matrix in enumerate(matrices):
        x = np.moveaxis(np.tensordot(matrix, x, (1, axis)), 0, axis)
    return x


def roi_bins(lengths, box, size):
    """For each pooled axis, the windows of one box."""
    box = [int(math.copysign(math.floor(abs(edge) + 0.5), edge)) for edge in box]
    return [
        [
            [first + j for j in cells if 0 <= first + j < n]
            for cells in adaptive([max(last - first + 1, 1)], o, [0])[0]
        ]
        for n, o, first, last in zip(lengths, size, box, box[len(size) :], strict=False)
    ]
