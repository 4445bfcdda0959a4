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


class Near(NamedTuple):
    """A value and the error allowed. An infinite slack allows anything, where nothing is promised."""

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
    slopes = {
        "x": Near(share, SUMS * share),
        "weights": Near((cells.x - y) / divisor, (SUMS * abs(cells.x) + 2 * slack) / divisor),
    }
    return Reduced(Near(y, slack), slopes, weight > 0)


def blur(cells):
    """A mean whose weights are the package's own, so only their ratios can be blamed for errors."""
    share = cells.weights / _total(cells.weights)
    (y, slack), slopes, *_ = weighted_sum(cells._replace(weights=share, doubts=TINY))
    return Reduced(Near(y, slack), slopes)


def variance(cells, ddof=0):
    w, weight = cells.weights, _total(cells.weights)
    shifted = cells.x - np.take_along_axis(cells.x, w.argmax(1)[:, None], 1)
    gaps = np.where(cells.present, shifted - _total(w * shifted) / weight, 0)
    divisor, spread = weight - ddof, abs(gaps * (w > 0)).max(1, keepdims=True)
    y = _total(w * gaps**2) / divisor
    # Each square must fit float32, and so must its product with its weight.
    unfit = (np.isfinite(cells.x) & (np.maximum(w, 1) * cells.x**2 > HUGE)).any(1, keepdims=True)
    flushed = TINY * _total(np.maximum(w, 1) * (gaps != 0)) / divisor
    slack = _unless(unfit, POWERS * y + flushed)
    reach, wild = abs(gaps) + spread, unfit | ~(abs(y) < HUGE)
    moved = flushed * w / weight  # by a centre whose own terms were flushed
    slopes = {
        "x": Near(2 * w * gaps / divisor, _unless(wild, 2 * POWERS * w * reach / divisor + moved)),
        "weights": Near(
            (gaps**2 - y) / divisor, _unless(wild, (POWERS * reach**2 + TINY + slack) / divisor)
        ),
    }
    return Reduced(Near(y, slack), slopes, divisor > 0)


def deviation(cells, ddof=0):
    (squared, slack), slopes, defined, _ = variance(cells, ddof)
    y = np.sqrt(squared)
    lost = (squared > 0) & (slack > squared / 2)

    def chained(slope):
        value = np.where(y == 0, 0, slope.value / (2 * y))
        error = np.where(y == 0, 0, slope.slack / (2 * y) + abs(value) * slack / squared)
        return Near(value, _unless(lost | np.isinf(slope.slack), error))

    error = np.where(y == 0, 0, np.minimum(slack / y, np.sqrt(slack)))
    value = Near(y, _unless(np.isinf(slack), error))
    return Reduced(value, {name: chained(slope) for name, slope in slopes.items()}, defined)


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


def quantile(cells, q=0.5, method="linear"):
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
    "roi_max": Statistic(greatest, _kept),
    "roi_align": Statistic(weighted_sum),
}
