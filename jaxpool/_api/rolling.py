"""The ends of one rolling window for each row, by time or by rows, and within groups."""

import datetime
import math
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from jaxpool._api.checks.inputs import converted, unwrapped
from jaxpool._api.launch import Layout, launch
from jaxpool._engine.staging import pinned
from jaxpool._engine.types import Array
from jaxpool._errors import BadTypeError, BadValueError

EXAMPLE = "jaxpool.Ranges.rolling(datetime.timedelta(days=30), times=times)"
_CLOSED = ("right", "left", "both", "neither")
_NUMBERS: Any = (int, float, Fraction, np.integer, np.floating)
_SECONDS = {"W": 604_800, "D": 86_400, "h": 3600, "m": 60} | {
    unit: Fraction(1, 1000**n) for n, unit in enumerate(("s", "ms", "us", "ns", "ps", "fs", "as"))
}


def rolling_ends(
    span: Any, times: Any, groups: Any, closed: str, center: bool
) -> tuple[Array, Array]:
    """The starts and the stops."""
    if closed not in _CLOSED:
        raise BadValueError(f"closed {closed!r} is unknown.\nUse one of {_CLOSED}.")
    if not isinstance(center, bool | np.bool_):
        raise BadTypeError(f"center must be a bool, got {center!r}.\nPass True or False, untraced.")
    if times is None and groups is None:
        raise BadValueError(
            "times and groups are both None.\nFor the last few rows of a single series, give the "
            'pool that number as its window, with stride=1 and padding="causal".'
        )
    left, right = closed in ("left", "both"), closed in ("right", "both")
    if np.ndim(span) == 0 and hasattr(span, "ndim") and not isinstance(span, Tracer):
        span = np.asarray(unwrapped("span", span))[()]
    if times is None and isinstance(groups, Tracer):  # each label meets both of its neighbours
        rows, before, after = _places(launch("rolling", pinned, (), Layout(), groups))
    else:
        times = None if times is None else _column("times", times)
        rows, before, after = _places_in_groups(groups, times)
    if times is None:
        back, ahead = _in_rows(span, len(rows), left, right, center)
    else:
        times, span, rounding = _on_one_scale(times, span)
        _refuse_decrease(times, before == 0)
        reach = span / 2 if center else span
        back, ahead = _in_time(reach, times, rounding, before, after, left, right, center)
    starts, stops = rows - before.clip(max=back), rows + 1 + after.clip(max=ahead)
    return starts.astype(np.int32), stops.clip(min=starts).astype(np.int32)


def _column(name: str, values: Any) -> np.ndarray:
    if any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(values)):
        raise BadTypeError(
            f"{name} is traced, but windows by time are worked out in NumPy, since JAX's 32 bits "
            "can't hold a timestamp.\nMake the Ranges outside jit, and pass them in."
        )
    dtype: Any = getattr(values, "dtype", None)
    if hasattr(dtype, "tz"):
        return np.asarray(values, dtype.base)  # pandas then gives UTC
    column = converted(name, values := unwrapped(name, values), np.asarray)
    # NumPy would turn a NaN among strings into a string too.
    return (
        np.array(values, object)
        if isinstance(values, list) and column.dtype.kind == "U"
        else column
    )


def _places_in_groups(groups: Any, times: np.ndarray | None) -> tuple[Any, Any, Any]:
    """As `_places`, for labels that can be checked."""
    if groups is None and times is not None:
        groups = np.zeros(times.size, bool)
    groups = _column("groups", groups)
    if times is not None and times.ndim == groups.ndim == 1 and len(groups) != len(times):
        raise BadValueError(
            f"times has {len(times)} rows and groups has {len(groups)}.\nMake them equal."
        )
    objects = groups.dtype == object
    if any(map(_is_missing, set(groups.flat))) if objects else (groups != groups).any():
        raise BadValueError(
            "groups has missing entries, such as NaN, NaT or None.\n"
            "Drop the rows that have no group, or fill them in."
        )
    rows, before, after = _places(groups)
    seen = set()
    for row, label in zip(rows[before == 0], groups[before == 0].tolist(), strict=True):
        is_padding = (objects or groups.dtype.kind == "i") and isinstance(label, int) and label < 0
        if label in seen and not is_padding:
            raise BadValueError(
                f"the rows of group {label!r} are not all together: it comes back at row {row}.\n"
                "Sort the rows by group, and then by time: frame.sort_values(['group', 'time']). "
                "Or, for each run of equal labels to be a group, number the runs: "
                "np.cumsum(groups != np.roll(groups, 1))."
            )
        seen.add(label)
    return rows, before, after


def _is_missing(label: object) -> bool:
    if isinstance(label, tuple):  # one of a MultiIndex
        return any(map(_is_missing, label))
    same = label == label  # for pandas' NA, this is NA
    return label is None or not (isinstance(same, bool | np.bool_) and same)


def _places(groups: Any) -> tuple[Any, Any, Any]:
    """Each row's number, and how many rows of its group lie before it and after it."""
    if groups.ndim != 1:
        raise BadValueError(
            f"groups has shape {groups.shape}, but must be 1-D.\n"
            "Pass the column of labels itself, with one for each row. For a batch, use jax.vmap."
        )
    xp: Any = jnp if isinstance(groups, Tracer) else np
    rows = xp.arange(len(groups))

    def before(groups: Any) -> Any:
        heads = xp.where(groups != xp.roll(groups, 1), rows, 0)
        if xp is np:
            return rows - np.maximum.accumulate(heads)
        runs = jnp.cumsum(heads.clip(max=1))  # jax2onnx has no cummax for integers
        return rows - jnp.zeros_like(rows).at[runs].add(heads)[runs]

    return rows, before(groups), before(groups[::-1])[::-1]


def _in_rows(span: Any, length: int, left: bool, right: bool, center: bool) -> tuple[int, int]:
    """How many rows a window reaches back, and ahead."""
    if (
        isinstance(span, bool | np.timedelta64)
        or not isinstance(span, int | np.integer)
        or span < 1
    ):
        raise BadValueError(
            f"without times, span is a number of rows, but got {span!r}.\n"
            f"Pass an untraced int of 1 or more, or pass times too: {EXAMPLE}."
        )
    ahead = (int(span) - 1) // 2 if center else 0
    return min(int(span) - 1 - ahead + left, length), min(ahead - (not right), length)


def _on_one_scale(times: np.ndarray, span: Any) -> tuple[np.ndarray, Any, float]:
    """The times as numbers, the span in their unit, and the share by which a time may be off."""
    if times.dtype == object and all(isinstance(t, datetime.date) for t in times.flat):
        times = np.array([_in_utc(t) for t in times.flat]).reshape(times.shape)
    elif times.dtype == object and all(isinstance(t, datetime.timedelta) for t in times.flat):
        times = np.array([_as_duration(t) for t in times.flat]).reshape(times.shape)
    if times.ndim != 1 or times.dtype.kind not in "iufmM":
        raise BadTypeError(
            f"times has dtype {times.dtype} and shape {times.shape}.\n"
            "Pass a 1-D array of timestamps or numbers. Convert strings with pandas.to_datetime, "
            "and periods with .to_timestamp()."
        )
    if not np.isfinite(times).all():
        raise BadValueError(
            f"times holds {times[~np.isfinite(times)][0]}.\nDrop the rows that have no time."
        )
    given, stamps, seconds = span, times.dtype.kind in "mM", _in_seconds(span)
    if stamps and seconds is not None:
        if np.datetime_data(times.dtype)[0] not in _SECONDS:  # months or years
            times = times.astype(f"{times.dtype.kind}8[D]")
        span = seconds / _seconds(times.dtype)
    elif stamps or isinstance(span, np.timedelta64) or not isinstance(span, _NUMBERS):
        kind = "a timedelta of a fixed length" if stamps else "a number"
        raise BadTypeError(
            f"span is {given!r}, but for times of dtype {times.dtype} it must be {kind}.\n"
            f"Pass {EXAMPLE if stamps else 'a number in their unit'}."
        )
    if not 0 < span < math.inf:
        raise BadValueError(f"span is {given!r}.\nPass a positive, finite length of time.")
    span = Fraction(span.item() if isinstance(span, np.generic) else span)
    if times.dtype.kind != "f":
        return times.astype(np.uint64 if times.dtype.kind == "u" else np.int64), span, 0
    exact = span.denominator == 1 and (times == np.floor(times)).all()
    return times.astype(np.float64), span, 0 if exact else 3 * float(np.finfo(times.dtype).eps)


def _in_seconds(span: Any) -> Fraction | None:
    """A timedelta's exact length, if it has one."""
    span = span.to_timedelta64() if hasattr(span, "to_timedelta64") else span  # pandas' own
    if isinstance(span, datetime.timedelta):  # whose microseconds may not fit 64 bits
        return Fraction(span // datetime.timedelta(microseconds=1), 10**6)
    fixed = isinstance(span, np.timedelta64) and np.datetime_data(span.dtype)[0] in _SECONDS
    return int(span.astype(np.int64)) * _seconds(span.dtype) if fixed else None


def _as_duration(time: Any) -> np.timedelta64:
    if hasattr(time, "to_timedelta64"):  # pandas' own, with nanoseconds
        return time.to_timedelta64()
    if abs(microseconds := time // datetime.timedelta(microseconds=1)) >= 2**63:
        raise BadValueError(f"times holds {time!r}, past NumPy's range.\nPass numbers of days.")
    return np.timedelta64(microseconds, "us")


def _in_utc(time: Any) -> np.datetime64:
    if hasattr(time, "to_datetime64"):  # pandas' own, with nanoseconds
        return time.to_datetime64()
    aware = getattr(time, "tzinfo", None) is not None
    return np.datetime64(time.astimezone(datetime.UTC).replace(tzinfo=None) if aware else time)


def _seconds(dtype: np.dtype) -> Fraction:
    unit, count = np.datetime_data(dtype)
    return count * Fraction(_SECONDS[unit])


def _refuse_decrease(times: np.ndarray, heads: np.ndarray) -> None:
    if len(falls := np.flatnonzero((times[1:] < times[:-1]) & ~heads[1:])):
        fix = "by group, and then by time" if heads.sum() > 1 else "by time, or pass groups"
        raise BadValueError(
            f"times decrease from row {falls[0]} to the next.\nSort the rows {fix}."
        )


def _in_time(
    reach: Fraction,
    times: np.ndarray,
    rounding: float,
    before: Any,
    after: Any,
    left: bool,
    right: bool,
    center: bool,
) -> tuple[Any, Any]:
    """As `_in_rows`, for each row. Only a centred window reaches ahead."""
    floating, rows = times.dtype.kind == "f", np.arange(len(times))
    times = times if floating else times.astype(np.uint64)  # whose differences can't overflow
    doubt = 0.0
    if rounding:  # a time near 0 may be the group's first plus an offset, and as rough as those
        size = np.maximum(abs(times), abs(times[rows - before])) + float(reach)
        doubt = np.minimum(rounding * size, float(reach) / 2)

    def farthest(reach: Fraction, closed: bool) -> Any:
        """The greatest distance that counts, for each row."""
        if not floating:
            return np.uint64(min(math.floor(reach) if closed else math.ceil(reach) - 1, 2**64 - 1))
        return float(reach) + doubt if closed else np.nextafter(float(reach) - doubt, 0)

    def rows_within(step: int, room: np.ndarray, most: Any) -> Any:
        """How many rows lie that near to each, behind it or ahead of it, found bit by bit."""
        found = np.zeros(len(times), int)
        for bit in reversed(range(int(room.max(initial=0)).bit_length())):
            more = np.minimum(found + 2**bit, room)
            other = times[rows + step * more]
            found = np.where((other - times if step > 0 else times - other) <= most, more, found)
        return found

    back = rows_within(-1, before, farthest(reach, left))
    if center:
        return back, rows_within(1, after, farthest(reach, right))
    return back, 0 if right else -1 - rows_within(-1, before, farthest(Fraction(0), True))
