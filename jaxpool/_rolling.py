"""The ends of one rolling window for each row, by time or by rows, and within groups."""

import datetime
import math
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from jaxpool._errors import BadTypeError, BadValueError
from jaxpool._run.boundary import Layout, launch
from jaxpool._staging.staged import pinned
from jaxpool._types import Array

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
    if times is None:
        if isinstance(groups, Tracer):  # each label is compared with both of its neighbours
            groups = launch("rolling", pinned, (), Layout(), groups)
        else:
            groups = _column("groups", groups)
        rows, before, after = _places(groups)
        back, ahead = _in_rows(span, len(rows), left, right, center)
    else:
        times, span = _on_one_scale(_column("times", times), span)
        groups = np.zeros(len(times), bool) if groups is None else _column("groups", groups)
        rows, before, after = _places(groups)
        _refuse_disorder(times, groups, before == 0)
        back, ahead = _in_time(
            span / 2 if center else span, times, before, after, left, right, center
        )
    starts, stops = rows - before.clip(max=back), rows + 1 + after.clip(max=ahead)
    return starts.astype(np.int32), stops.clip(min=starts).astype(np.int32)


def _column(name: str, values: Any) -> np.ndarray:
    if any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(values)):
        raise BadTypeError(
            f"{name} is traced, but windows by time are worked out in NumPy, since JAX's 32 bits "
            "can't hold a timestamp.\nMake the Ranges outside jit, and pass them in."
        )
    dtype: Any = getattr(values, "dtype", None)
    if hasattr(values, "isna") and np.asarray(values.isna()).any():
        raise BadValueError(f"{name} has missing entries.\nDrop those rows, or fill them in.")
    return np.asarray(values, dtype.base if hasattr(dtype, "tz") else None)  # pandas then gives UTC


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


def _on_one_scale(times: np.ndarray, span: Any) -> tuple[np.ndarray, Any]:
    """The times as numbers, and the span in their unit. Neither is rounded."""
    if times.dtype == object and all(isinstance(t, datetime.date) for t in times.flat):
        times = np.array([_in_utc(t) for t in times.flat]).reshape(times.shape)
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
    given, stamps = span, times.dtype.kind in "mM"
    if isinstance(span, datetime.timedelta):
        span = getattr(span, "to_timedelta64", lambda: np.timedelta64(given))()
    if stamps and isinstance(span, np.timedelta64) and np.datetime_data(span.dtype)[0] in _SECONDS:
        if np.datetime_data(times.dtype)[0] not in _SECONDS:  # months or years
            times = times.astype(f"{times.dtype.kind}8[D]")
        span = int(span.astype(np.int64)) * _seconds(span.dtype) / _seconds(times.dtype)
    elif stamps or isinstance(span, np.timedelta64) or not isinstance(span, _NUMBERS):
        kind = "a timedelta of a fixed length" if stamps else "a number"
        raise BadTypeError(
            f"span is {given!r}, but for times of dtype {times.dtype} it must be {kind}.\n"
            f"Pass {EXAMPLE if stamps else 'a number in their unit'}."
        )
    if not 0 < span < math.inf:
        raise BadValueError(f"span is {given!r}.\nPass a positive, finite length of time.")
    span = Fraction(span.item() if isinstance(span, np.generic) else span)
    return times.astype({"f": np.float64, "u": np.uint64}.get(times.dtype.kind, np.int64)), span


def _in_utc(time: Any) -> np.datetime64:
    if hasattr(time, "to_datetime64"):  # pandas' own, with nanoseconds
        return time.to_datetime64()
    aware = getattr(time, "tzinfo", None) is not None
    return np.datetime64(time.astimezone(datetime.UTC).replace(tzinfo=None) if aware else time)


def _seconds(dtype: np.dtype) -> Fraction:
    unit, count = np.datetime_data(dtype)
    return count * Fraction(_SECONDS[unit])


def _refuse_disorder(times: np.ndarray, groups: np.ndarray, heads: np.ndarray) -> None:
    if len(groups) != len(times):
        raise BadValueError(
            f"times has {len(times)} rows and groups has {len(groups)}.\nMake them equal."
        )
    labels, fix = groups[heads], "Sort the rows by group, and then by time."
    if (labels != labels).any():
        raise BadValueError("groups holds NaN or NaT.\nDrop the rows that have no group.")
    if len(set(labels.tolist())) < len(labels):
        raise BadValueError(f"the rows of one group are not all together.\n{fix}")
    if len(falls := np.flatnonzero((times[1:] < times[:-1]) & ~heads[1:])):
        raise BadValueError(
            f"times decrease from row {falls[0]} to the next.\n"
            f"{fix if len(labels) > 1 else 'Sort the rows by time, or pass groups.'}"
        )


def _in_time(
    reach: Fraction,
    times: np.ndarray,
    before: Any,
    after: Any,
    left: bool,
    right: bool,
    center: bool,
) -> tuple[Any, Any]:
    """As `_in_rows`, for each row. Only a centred window reaches ahead."""
    floating = times.dtype.kind == "f"
    times = times if floating else times.astype(np.uint64)  # whose differences can't overflow

    def rows_within(times: np.ndarray, room: np.ndarray, reach: Fraction, closed: bool) -> Any:
        """How many of the rows before each lie within its reach, found bit by bit."""
        if floating:
            most = float(reach) if closed else np.nextafter(float(reach), 0)
        else:
            most = np.uint64(min(math.floor(reach) if closed else math.ceil(reach) - 1, 2**64 - 1))
        rows, found = np.arange(len(times)), np.zeros(len(times), int)
        for bit in reversed(range(int(room.max(initial=0)).bit_length())):
            more = np.minimum(found + 2**bit, room)
            found = np.where(times - times[rows - more] <= most, more, found)
        return found

    back = rows_within(times, before, reach, left)
    if center:
        return back, rows_within(-times[::-1], after[::-1], reach, right)[::-1]
    return back, 0 if right else -1 - rows_within(times, before, Fraction(0), True)
