"""Draws calls that add up thousands to millions of equal or same-signed terms.

Either a window holds that many cells, or a cell lies in that many windows, which the gradient adds.
"""

import math
from functools import partial

import numpy as np

from tests.generator import oracle_windows as oracle
from tests.generator.calls import Call, Code, Windows
from tests.generator.draw_data import broadcasting, chance, ints, pick
from tests.generator.draw_windows import resized, sliding_windows

MOST_ELEMENTS = 3_000_000


def _between(rng, least, most):
    """Each order of magnitude is as likely."""
    return int(least * (most / least) ** rng.random())


def _layout(rng, *lengths):
    """A shape with a batch in front and with these pooled lengths, and their axes."""
    spare = max(MOST_ELEMENTS // math.prod(lengths), 1)
    batch = min(pick(rng, 1, 1, 2), spare)
    others = [min(pick(rng, 1, 1, 3, 4, 17), spare // batch)] * chance(rng, 0.8)
    place = pick(rng, len(lengths), len(lengths), 0, 1)  # of the channels
    shape = (batch, *lengths[:place], *others, *lengths[place:])
    return shape, tuple(1 + n + len(others) * (n >= place) for n in range(len(lengths)))


def whole(rng, statistic):
    rank = pick(rng, 1, 1, 1, 2, 3)
    side = _between(rng, 2_000, 2_000_000) ** (1 / rank)
    shape, axes = _layout(rng, *ints(rng, int(0.8 * side), int(1.1 * side), rank))
    return sliding_windows(statistic, shape, axes, (None,) * rank)


def sliding(rng, statistic):
    window = _between(rng, 2_000, 1_000_000)
    stride = pick(rng, 1, window, int(window * rng.uniform(0.25, 1.2)))
    shape, axes = _layout(rng, window + int(rng.integers(3 * stride + 1)))
    return sliding_windows(
        statistic, shape, axes, (window,), stride=stride, padding=pick(rng, 0, 2)
    )


def _bins(rng, length, size):
    (shape, axes), own = _layout(rng, length), chance(rng, 0.5)

    def arrays(rng):
        return {"lengths": rng.integers(length // 2, length, shape[0], np.int32) + 1} if own else {}

    spelling = f"jp.{{}}_pool(x, jp.Bins({size}{', lengths' * own})"
    result, cells = resized(shape, axes, [size]), partial(oracle.bins, shape, axes, [size])
    return Windows(shape, axes, result, spelling, {"axes": axes}, cells, length // size + 2, arrays)


def few_bins(rng, statistic):
    return _bins(rng, _between(rng, 10_000, 1_000_000), int(rng.integers(1, 6)))


def many_bins(rng, statistic):
    return _bins(rng, int(rng.integers(1, 4)), _between(rng, 4_000, 100_000))


def segments(rng, statistic):
    length, count = _between(rng, 4_000, 1_000_000), pick(rng, 1, 3, 50)
    shape, axes = _layout(rng, length)

    def arrays(rng):
        return {"ids": rng.integers(-1, min(count, 3), length, np.int32)}

    spelling, result = f"jp.{{}}_pool(x, jp.Segments(ids, {count})", resized(shape, axes, [count])
    cells = partial(oracle.segments, shape, axes)
    return Windows(shape, axes, result, spelling, {"axes": axes}, cells, length, arrays)


def _ranges(rng, length, count):
    shape, axes = _layout(rng, length)

    def arrays(rng):
        return {"stops": rng.integers(length // 2, length, count, np.int32) + 1}

    spelling, result = "jp.{}_pool(x, jp.Ranges(0, stops)", resized(shape, axes, [count])
    cells = partial(oracle.ranges, shape, axes)
    return Windows(shape, axes, result, spelling, {"axes": axes}, cells, length, arrays)


def long_ranges(rng, statistic):
    return _ranges(rng, _between(rng, 4_000, 1_000_000), 3)


def many_ranges(rng, statistic):
    return _ranges(rng, int(rng.integers(1, 7)), _between(rng, 4_000, 50_000))


def _lists(rng, length, count, size):
    shape, axes = _layout(rng, length)

    def arrays(rng):
        return {"indices": rng.integers(-1, min(length, 3), (count, size), np.int32)}

    spelling, result = "jp.{}_pool(x, jp.Neighbors(indices)", resized(shape, axes, [count])
    cells = partial(oracle.neighbors, shape, axes)
    return Windows(shape, axes, result, spelling, {"axes": axes}, cells, size, arrays)


def long_lists(rng, statistic):
    return _lists(rng, int(rng.integers(3, 300)), 2, _between(rng, 4_000, 200_000))


def many_lists(rng, statistic):
    length, size = _between(rng, 3, 30_000), int(rng.integers(1, 20))
    return _lists(rng, length, _between(rng, 4_000, 50_000), size)


def wide_borders(rng, statistic):
    shape, axes = _layout(rng, int(rng.integers(1, 4)))
    padding, mode = _between(rng, 4_000, 50_000), pick(rng, "edge", "reflect", "symmetric", "wrap")
    return sliding_windows(statistic, shape, axes, (2,), padding=padding, pad_mode=mode)


def boxes(rng, statistic):
    """Boxes that all cover the same few cells: one with many points, or many of them."""
    shape, axes = _layout(rng, *ints(rng, 2, 5, 2))
    count, samples = pick(rng, (1, int(rng.integers(60, 300))), (_between(rng, 500, 4_000), 2))
    size, keywords = ints(rng, 1, 2, 2), {"axes": axes}
    if statistic == "roi_align":
        keywords["samples"] = samples
        cells = partial(oracle.box_samples, shape, axes, size, [(1, 1)], samples, True)
    else:
        count, cells = max(count, 4_000), partial(oracle.box_bins, shape, axes, size, [(1, 1)])

    def arrays(rng):
        side = pick(rng, 0, 1 / 64, 1)
        return {"boxes": np.tile(np.float32([0.75, 0.75, 0.75 + side, 0.75 + side]), (count, 1))}

    spelling = f"jp.{'roi_max_pool' if statistic == 'roi_max' else statistic}(x, boxes, {size}"
    result = (count, *resized(shape, axes, size))
    return Windows(shape, axes, result, spelling, keywords, cells, 4, arrays)


SUMMED = ("sum", "avg", "var", "softmax", "logsumexp", "lp")
TURNS = [
    *((kind, name) for kind in (whole, sliding, few_bins, segments) for name in SUMMED),
    *((kind, name) for kind in (long_ranges, long_lists) for name in ("sum", "std")),
    *((many_lists, name) for name in ("sum", "max", "logsumexp", "last")),
    *((kind, name) for kind in (many_bins, many_ranges) for name in ("sum", "max", "median")),
    *((wide_borders, name) for name in ("sum", "max")),
    *((boxes, name) for name in ("roi_align", "roi_align", "roi_max")),
]


def draw_long(seed):
    """The call of a seed. Consecutive seeds take the pairs in turn."""
    rng = np.random.default_rng([seed, 3])
    kind, statistic = TURNS[seed % len(TURNS)]
    windows, names = kind(rng, statistic), []
    if kind is not boxes and chance(rng, 0.3):
        names.append("where")
    if statistic in ("sum", "avg", "var", "std") and chance(rng, 0.4):
        names.append("weights")
    if statistic == "softmax":
        names.append("scores")
    shape, pooled = windows.shape, [windows.shape[axis] for axis in windows.axes]
    shapes = {name: resized(broadcasting(rng, shape), windows.axes, pooled) for name in names}

    def terms(shape, equal):
        spread = 1 if equal else rng.uniform(0.999, 1.001, shape)
        return np.full(shape, pick(rng, 0.1, 0.3, 0.7, 1.1) * spread, np.float32)

    def draw(equal):
        arrays = {name: terms(shapes[name], equal) for name in names}
        if "where" in names:
            arrays["where"] = rng.random(shapes["where"]) < 0.97
        signs = rng.choice(np.float32([-1, 1]), shape) if statistic in ("var", "std") else 1
        return arrays | {"x": signs * terms(shape, equal)} | windows.arrays(rng)

    return Call(
        statistic,
        windows,
        {name: Code(name) for name in names},
        [draw(True), draw(False)],
        mode=pick(rng, "vjp", "vjp", "jvp") if windows.taps > 100 else "vjp",
        sampled=True,
        long=True,
        factor=pick(rng, 1, 2),
    )
