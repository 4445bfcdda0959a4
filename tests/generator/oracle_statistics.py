"""Each statistic of a list of cells, with its derivatives and the error that float32 may add.

Arrays have a row for each window. Those with one number for each window have a single column.
"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from tests.generator.calls import is_float

TINY, HUGE = float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
ROUNDING = 2.0**-22  # of a few operations
SUMS = 1e-5  # the error of a sum, as a share of its terms' magnitudes
POWERS = 1e-4  # the same, where the terms are squares, powers or exponentials
DECAY = -31 / 32
FOLD = {
    "init": "jnp.float32(1)",
    "apply": f"lambda state, value: {DECAY} * state + value.astype(jnp.float32)",
}


class Cells(NamedTuple):
    """The lists of some windows. Absent cells hold 0, and weigh 0."""

    x: np.ndarray
    present: np.ndarray
    weights: np.ndarray
    padding: np.ndarray  # how many taps of absent padding each window has
    doubts: np.ndarray | float  # how far off the weights themselves may be
    y: np.ndarray  # a second array or the scores, or else x again


class Near(NamedTuple):
    """A value and the error allowed. An infinite slack means that nothing is promised."""

    value: np.ndarray
    slack: np.ndarray | float = 0.0


class Reduced(NamedTuple):
    """Each window's value, and its slope in each array, by the name of the argument."""

    value: Near
    slopes: dict[str, Near]
    defined: np.ndarray | bool = True
    winners: np.ndarray | None = None


def _total(terms):
    return terms.sum(1, keepdims=True)


def _magnitude(terms):
    return _total(np.where(np.isfinite(terms), abs(terms), 0))


def _unless(unpromised, slack):
    return np.where(unpromised, np.inf, slack)


def _first(flags):
    return flags & (np.cumsum(flags, 1) == 1)


def greatest(cells, sign=1):
    x = np.where(cells.present, sign * cells.x, -np.inf)
    best = x.max(1, keepdims=True)
    wins = _first(cells.present & ((x == best) | np.isnan(x)))
    return Reduced(Near(sign * best), {"x": Near(1.0 * wins)}, winners=wins.argmax(1)[:, None])


def end(cells, step=1):
    """The first present cell, or with a step of -1 the last."""
    chosen = _first(cells.present[:, ::step])[:, ::step]
    return Reduced(Near(_total(np.where(chosen, cells.x, 0))), {"x": Near(1.0 * chosen)})


def weighted_sum(cells):
    """No order of adding is promised, so terms whose magnitudes overflow may give anything."""
    terms = cells.weights * cells.x
    size, flushed = _magnitude(terms), TINY * _total(terms != 0)
    slack = SUMS * size + flushed + _magnitude(cells.doubts * cells.x)
    slopes = {
        "x": Near(cells.weights, SUMS * abs(cells.weights) + cells.doubts),
        "weights": Near(cells.x, SUMS * abs(cells.x)),
    }
    return Reduced(Near(_total(terms), _unless(size > HUGE * (1 - SUMS), slack)), slopes)


def mean(cells, count_include_pad=False):
    (total, slack), weight = weighted_sum(cells).value, _total(cells.weights)
    divisor = weight + count_include_pad * cells.padding
    y, slack, share = total / divisor, slack / divisor, cells.weights / divisor
    # The slope in a weight is a difference of two terms, and each must fit.
    unfit = (abs(cells.x) + abs(y)) / divisor > HUGE / 1000
    error = _unless(unfit, (SUMS * abs(cells.x) + 2 * slack) / divisor)
    slopes = {
        "x": Near(share, SUMS * share),
        "weights": Near((cells.x - y) / divisor, error),
    }
    return Reduced(Near(y, slack), slopes, weight > 0)


def blur(cells):
    """A mean whose weights are the package's own, so that only their ratios count."""
    share = cells.weights / _total(cells.weights)
    (y, slack), slopes, *_ = weighted_sum(cells._replace(weights=share, doubts=TINY))
    # XLA may add cells of equal weight before it weighs them.
    return Reduced(Near(y, _unless(_magnitude(cells.x) > HUGE, slack)), slopes)


def _gaps(cells, x):
    """The differences from the mean, and a bound on what they are rounded against."""
    w = cells.weights
    shifted = x - np.take_along_axis(x, w.argmax(1)[:, None], 1)
    gaps = np.where(cells.present, shifted - _total(w * shifted) / _total(w), 0)
    # A cell of weight 0 may be measured from another, however far out that lies.
    spreads = (abs(each).max(1, keepdims=True) for each in (gaps * (w > 0), gaps))
    return gaps, abs(gaps) + np.where(w > 0, *spreads)


def _out_of_scale(cells):
    """The weightless cells of the windows whose squares don't fit float32, under any one scale.

    Only the slopes in those cells' own weights are not promised.
    """

    def spans_too_much(x):
        least = np.where((cells.weights != 0) & (x != 0), abs(x), 1).min(1, keepdims=True)
        return abs(x).max(1, keepdims=True) / least.clip(max=1) > HUGE**0.5

    return (cells.weights == 0) & (spans_too_much(cells.x) | spans_too_much(cells.y))


def covariance(cells, ddof=0, least=TINY):
    """A result below `least` is flushed to 0."""
    w, weight, count = cells.weights, _total(cells.weights), _total(cells.present)
    (gx, reach_x), (gy, reach_y) = _gaps(cells, cells.x), _gaps(cells, cells.y)
    divisor = weight - ddof
    value, size = _total(w * gx * gy) / divisor, np.sqrt(_total(w * gx**2) * _total(w * gy**2))
    flushed = 8 * least * weight / divisor * (size > 0)
    # A tiny difference is flushed to 0 before it meets a large one.
    flushed += 8 * TINY * _total(w * (reach_x + reach_y)) / divisor * count
    slack = POWERS * size / divisor + flushed

    def slope(gaps, reach):
        # Where a gap is near the greatest float, the variance is far beyond it.
        unfit = (least > 0) & (w > 0) & (reach > HUGE / 1000)
        error = w * (POWERS * reach + 8 * TINY * count) / divisor
        return Near(w * gaps / divisor, _unless(unfit, error))

    error = POWERS * reach_x * reach_y + 8 * least + 8 * TINY * (reach_x + reach_y) + slack
    slopes = {"x": slope(gy, reach_y), "y": slope(gx, reach_x)}
    # The slope in a weight is a difference of two terms, and each must fit.
    unfit = (reach_x * reach_y + size / divisor) / divisor > HUGE / 8
    error = _unless(unfit & (least > 0), error / divisor)
    slopes["weights"] = Near((gx * gy - value) / divisor, error)
    return Reduced(Near(value, slack), slopes, divisor > 0)


def variance(cells, ddof=0, least=TINY):
    value, slopes, defined, _ = covariance(cells, ddof, least)
    return Reduced(value, slopes | {"x": Near(*(2 * a for a in slopes["x"]))}, defined)


def correlation(cells):
    weight = _total(cells.weights)
    share = cells.weights / weight
    (gx, reach_x), (gy, reach_y) = _gaps(cells, cells.x), _gaps(cells, cells.y)
    sx, sy = (np.sqrt(_total(share * gaps**2)) for gaps in (gx, gy))
    u, v, far = gx / sx, gy / sy, reach_x / sx + reach_y / sy
    r, spoilt = _total(share * u * v), np.isnan(sx + sy)
    # Differences below TINY are flushed to 0.
    free = (sx > 0) & (sx < 8 * TINY / POWERS) | (sy > 0) & (sy < 8 * TINY / POWERS)
    # The slope in a weight of 0 follows from that cell's slopes in x and y for a weight of 1.
    least = np.minimum(sx, sy)
    steep = (least**2 < TINY / POWERS) & (far / least / weight.clip(max=1) > HUGE / 2**30)
    steep = steep & (share == 0) | _out_of_scale(cells)
    slopes = {
        "x": Near(share * (v - r * u) / sx, _unless(free, 4 * POWERS * share * far / sx)),
        "y": Near(share * (u - r * v) / sy, _unless(free, 4 * POWERS * share * far / sy)),
        "weights": Near(
            (u * v - r * (u**2 + v**2) / 2) / weight,
            _unless(free | steep, 4 * POWERS * far**2 / weight),
        ),
    }
    defined = (weight > 0) & ((sx > 0) & (sy > 0) | spoilt | free)
    return Reduced(Near(r, _unless(free, POWERS)), slopes, defined)


def deviation(cells, ddof=0):
    """It is right even where the variance doesn't fit."""
    (squared, slack), slopes, defined, _ = variance(cells, ddof, least=0)
    y = np.sqrt(squared)
    lost = (squared > 0) & (slack > squared / 2)

    def chained(name, slope):
        value = np.where(y == 0, 0, slope.value / (2 * y))
        error = np.where(y == 0, 0, slope.slack / (2 * y) + abs(value) * slack / squared)
        # The slope in a weight is a difference of terms, and each must fit.
        unfit = name == "weights" and (error > POWERS * HUGE / 8) | _out_of_scale(cells) & (y > 0)
        return Near(value, _unless(lost | unfit, error))

    value = Near(y, np.where(y == 0, 0, np.minimum(slack / y, np.sqrt(slack))))
    return Reduced(value, {name: chained(name, slope) for name, slope in slopes.items()}, defined)


def _power_mean(x, p, count):
    """(sum of x^p / count)^(1/p) for magnitudes x."""
    top = x.max(1, keepdims=True)
    ordinary = (top > 0) & (top < np.inf)
    y = np.where(ordinary, top * (_total((x / top) ** p) / count) ** (1 / p), top)
    ratio = np.where(x == 0, 1, x / y)
    slope = np.where(x == 0, 0, ratio ** (p - 1) / count)
    in_p = y / p * _total(slope * ratio * np.log(ratio))
    wild = ~(y < HUGE * (1 - POWERS))
    slopes = {
        "x": Near(
            slope, _unless(wild, POWERS * np.maximum(p, 1) * slope + np.sqrt(TINY) * (x > 0))
        ),
        "p": Near(in_p, _unless(wild, POWERS * (abs(in_p) + y / p * (1 + np.log(count + 1))))),
    }
    return Reduced(Near(y, np.where(ordinary, POWERS * y, 0)), slopes)


def norm(cells, p=2.0):
    x = abs(cells.x)
    reduced = greatest(cells._replace(x=x)) if np.all(p == np.inf) else _power_mean(x, p, 1)
    slope, slack = reduced.slopes["x"]
    slope = np.where(slope == 0, 0, slope * np.sign(cells.x))
    return Reduced(reduced.value, reduced.slopes | {"x": Near(slope, slack)})


def generalised_mean(cells, p=3.0, eps=1e-6):
    x = np.where(cells.present, np.maximum(cells.x, eps), 0)
    reduced = _power_mean(x, p, _total(cells.present))
    slope, slack = reduced.slopes["x"]
    return Reduced(reduced.value, reduced.slopes | {"x": Near(slope * (cells.x > eps), slack)})


def logsumexp(cells, temperature=1.0):
    x = np.where(cells.present, cells.x, -np.inf)
    top = x.max(1, keepdims=True)
    powers = np.where(x == -np.inf, 0, np.exp((x - top) / temperature))
    excess = temperature * np.log(_total(powers))
    share = np.where(powers == 0, 0, powers / _total(powers))
    entropy = -_total(np.where(share == 0, 0, share * np.log(share)))
    slack = np.where(np.isfinite(top), SUMS * (temperature + excess) + ROUNDING * abs(top), 0)
    wild = ~(top < np.inf) & (x != -np.inf)
    slopes = {
        "x": Near(share, _unless(wild, POWERS * share + TINY * _total(cells.present))),
        "temperature": Near(entropy, POWERS * (1 + entropy)),
    }
    return Reduced(Near(np.where(np.isfinite(top), top + excess, top), slack), slopes)


def softmax(cells, temperature=1.0):
    scores = np.where(cells.present, cells.y, -np.inf)
    top, counts = scores.max(1, keepdims=True), scores != -np.inf
    logits = np.where(counts, np.where(scores == top, 0, scores - top) / temperature, -np.inf)
    share = np.where(counts, np.exp(logits) / _total(np.exp(logits)), 0)
    x, doubt = np.where(counts, cells.x, 0), POWERS * share + TINY * counts * _total(counts)
    y, slack = _total(share * x), _magnitude(doubt * x) + TINY * _total(counts)
    # Infinite values with weights near 0 may give infinity or NaN.
    unsure = (np.isinf(x) & (share < TINY**0.25)).any(1, keepdims=True) | (
        slack > POWERS * HUGE / 2
    )
    wild, logits = ~np.isfinite(top + y) | unsure, np.where(share > 0, logits, 0)
    slope, error = (
        share * (x - y) / temperature,
        (doubt * abs(x - y) + 2 * share * slack) / temperature,
    )
    wild |= (abs(x - y) > HUGE / 4).any(1, keepdims=True)
    slopes = {
        "x": Near(share, _unless(wild, doubt)),
        "scores": Near(slope, _unless(wild, error + TINY / temperature)),
        "temperature": Near(
            -_total(slope * logits),
            _unless(wild, _total((error + TINY / temperature) * (20 - logits))),
        ),
    }
    return Reduced(Near(y, _unless(unsure, slack)), slopes, counts.any(1, keepdims=True))


def softmax_weight(cells):
    """The first cell's weight, which is the softmax's mean of 1 for it and 0 for the others."""
    first = np.broadcast_to(np.arange(cells.x.shape[1]) == 0, cells.x.shape)
    value, slopes, *_ = softmax(cells._replace(x=1.0 * first, y=cells.x))
    counts = cells.present[:, :1] & (cells.x[:, :1] != -np.inf)
    return Reduced(value, {"x": slopes["scores"]}, counts)


def quantile(cells, q=0.5, method="linear"):
    q = np.ravel(q)[-1]  # of several, the call keeps the last
    rank = np.maximum(_total(cells.present) - 1, 0) * np.float64(q)
    low, high = np.floor(rank), np.ceil(rank)
    share = {"linear": rank - low, "midpoint": (high - low) / 2}.get(method, 0 * rank)
    low = {"higher": high, "nearest": np.round(rank)}.get(method, low)
    ordered = np.sort(np.where(cells.present, cells.x, np.inf), 1)
    a, b = (np.take_along_axis(ordered, r.astype(int), 1) for r in (low, high))
    spoilt = np.isnan(cells.x).any(1, keepdims=True)
    holds_a, holds_b = (
        _first(cells.present & np.where(spoilt, np.isnan(cells.x), cells.x == v)) for v in (a, b)
    )
    picked = (share == 0) | (a == b)
    y = np.where(spoilt, np.nan, np.where(picked, a, (1 - share) * a + share * b))
    slack = np.where(picked, 0, ROUNDING * _magnitude(np.hstack([a, b])) + TINY)
    slope = (1 - share) * holds_a + share * holds_b
    return Reduced(Near(y, slack), {"x": Near(slope, ROUNDING * (holds_a | holds_b))})


def fold(cells, init, apply):
    """The fold `FOLD`, in which every cell's place in the order shows."""
    count = _total(cells.present)
    factors = cells.present * DECAY ** (count - np.cumsum(cells.present, 1))
    (y, slack), slopes, *_ = weighted_sum(cells._replace(weights=factors))
    # The state holds each value before it has decayed.
    slack = _unless(_magnitude(cells.x) > HUGE * (1 - SUMS), slack + SUMS * abs(DECAY) ** count)
    return Reduced(Near(y + DECAY**count, slack), slopes)


def _kept(arrays, options):
    return arrays["x"].dtype


def _floating(arrays, options):
    return arrays["x"].dtype if is_float(arrays["x"].dtype) else np.dtype(np.float32)


def _summed(arrays, options):
    if is_float(arrays["x"].dtype) or "weights" in arrays:
        return _floating(arrays, options)
    return np.dtype(np.uint32 if arrays["x"].dtype.kind == "u" else np.int32)


def _picked_or_floating(arrays, options):
    picks = options.get("method") in ("lower", "higher", "nearest")
    return (_kept if picks else _floating)(arrays, options)


def _limit(dtype, sign):
    if is_float(dtype):
        return sign * np.inf
    limits = (0, 1) if dtype == np.bool_ else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return limits[sign > 0]


class Statistic(NamedTuple):
    """`reduce` takes `Cells` and the statistic's own keywords."""

    reduce: Callable[..., Reduced]
    dtype: Callable = _floating  # of the result, given the arrays and the keywords
    empty: Callable = lambda dtype: 0  # the default
    second: str | None = None  # the name of a second result


_lowest, _highest = partial(_limit, sign=-1), partial(_limit, sign=1)
STATISTICS = {
    "max": Statistic(greatest, _kept, _lowest),
    "max_with_indices": Statistic(greatest, _kept, _lowest, "indices"),
    "min": Statistic(partial(greatest, sign=-1), _kept, _highest),
    "min_with_indices": Statistic(partial(greatest, sign=-1), _kept, _highest, "indices"),
    "first": Statistic(end, _kept),
    "last": Statistic(partial(end, step=-1), _kept),
    "softmax": Statistic(softmax),
    "cov": Statistic(covariance),
    "corr": Statistic(correlation),
    "sum": Statistic(weighted_sum, _summed),
    "avg": Statistic(mean),
    "lp": Statistic(norm),
    "gem": Statistic(generalised_mean),
    "logsumexp": Statistic(logsumexp, empty=_lowest),
    "var": Statistic(variance),
    "std": Statistic(deviation),
    "median": Statistic(quantile, _picked_or_floating),
    "quantile": Statistic(quantile, _picked_or_floating),
    "blur": Statistic(blur),
    "fold": Statistic(fold, lambda *_: np.dtype(np.float32), lambda dtype: 1),
    "windows": Statistic(greatest, _kept, second="present"),
    "unpool": Statistic(greatest, _kept),
    "spread": Statistic(weighted_sum, _kept),
    "segment_softmax": Statistic(softmax_weight),
    "roi_max": Statistic(greatest, _kept),
    "roi_align": Statistic(weighted_sum),
}
