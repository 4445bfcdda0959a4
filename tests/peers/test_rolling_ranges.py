"""`Ranges.rolling` against the rows that pandas' `rolling` reads."""

import datetime

import jax
import numpy as np
import pandas as pd
import pytest

import jaxpool as jp

RNG = np.random.default_rng(0)
GROUPS = np.repeat(["b", "a", "d", "c"], [25, 1, 14, 10])
# Repeated stamps, across the night on which the clocks change, and starting afresh in each group.
HOURS = pd.Series(RNG.choice([0, 0, 1, 2, 3, 7], len(GROUPS))).groupby(GROUPS).cumsum()
STAMPS = pd.Timestamp("2024-03-30 12:00", tz="UTC") + pd.to_timedelta(HOURS, "h")

every_option = pytest.mark.parametrize(
    ("closed", "center"),
    [
        (closed, center)
        for closed in ("right", "left", "both", "neither")
        for center in (False, True)
    ],
)


def rows_of(ranges):
    return [
        list(range(start, stop)) for start, stop in zip(ranges.starts, ranges.stops, strict=True)
    ]


def rows_in_pandas(span, index, **options):
    groups = pd.Series(np.arange(len(GROUPS)), index).groupby(GROUPS, sort=False)
    return [window.tolist() for _, rows in groups for window in rows.rolling(span, **options)]


@every_option
@pytest.mark.parametrize("zone", [None, "Europe/Berlin"])
@pytest.mark.parametrize("span", ["1h", "3h", "4h", "150min", "1ns", "7200000000001ns", "9999D"])
def test_by_time(span, zone, closed, center):
    times, options = (
        STAMPS.dt.tz_convert(zone).dt.as_unit("ns"),
        {"closed": closed, "center": center},
    )
    expected = rows_in_pandas(pd.Timedelta(span), pd.DatetimeIndex(times), **options)
    for given in (times, times.dt.as_unit("s")):
        found = jp.Ranges.rolling(pd.Timedelta(span), times=given, groups=GROUPS, **options)
        assert rows_of(found) == expected


@every_option
@pytest.mark.parametrize("span", [1, 2, 3, 4, 100])
def test_by_rows(span, closed, center):
    found = jp.Ranges.rolling(span, groups=GROUPS, closed=closed, center=center)
    assert rows_of(found) == rows_in_pandas(span, None, closed=closed, center=center)


@every_option
def test_every_way_to_give_the_times(closed, center):
    local, hours = STAMPS.dt.tz_convert("Europe/Berlin"), datetime.timedelta(hours=4)
    options = {"closed": closed, "center": center}
    expected = rows_in_pandas(hours, pd.DatetimeIndex(local), **options)
    for span, times in (
        (hours, pd.DatetimeIndex(local)),
        (hours, local.array),
        (hours, [stamp.to_pydatetime() for stamp in local]),
        (np.timedelta64(240, "m"), HOURS.to_numpy().astype("m8[h]")),
        (4, HOURS + 2**62),
        (4, HOURS.to_numpy(np.uint8)),
        (np.float32(1), HOURS.to_numpy(np.float32) / 4),
    ):
        groups = pd.Series(GROUPS, dtype="category")
        assert rows_of(jp.Ranges.rolling(span, times=times, groups=groups, **options)) == expected


def test_a_missing_label_is_refused():
    with pytest.raises(ValueError, match="groups has missing entries"):
        jp.Ranges.rolling(2, groups=pd.Series(["a", None], dtype="string"))


def test_a_column_of_ids_passes_through_jit():
    segments = jp.Segments(pd.Series([1, 0, 1]), 2)
    assert jax.jit(jp.sum_pool)(np.array([1, 2, 4]), segments).tolist() == [2, 5]


def test_groups_may_be_a_multiindex():
    groups = pd.MultiIndex.from_arrays([list("aaabb"), [1, 1, 2, 2, 2]])
    assert jp.Ranges.rolling(2, groups=groups).starts.tolist() == [0, 0, 2, 3, 3]
    with pytest.raises(ValueError, match="groups has missing entries"):
        jp.Ranges.rolling(2, groups=pd.MultiIndex.from_arrays([list("aa"), [1, None]]))


def test_times_may_be_a_list_of_pandas_timedeltas():
    times = [pd.Timedelta(n, "ns") for n in (0, 1, 3)]
    assert jp.Ranges.rolling(pd.Timedelta(2, "ns"), times=times).starts.tolist() == [0, 0, 2]
