"""Long windows along one axis, at the real thresholds."""

import pytest

from tests.generator.calls import Code
from tests.generator.check import check
from tests.generator.draw_calls import chosen_call


@pytest.mark.parametrize(
    ("window", "geometry", "options", "dtype"),
    [
        (64, {"padding": "causal"}, {"q": 0.5}, "float32"),
        (127, {"stride": 2, "dilation": 3}, {"q": (0.1, 0.9), "where": Code("where")}, "float32"),
        (70, {"padding": "same"}, {"q": 0.3, "method": "nearest", "where": Code("where")}, "uint8"),
        (
            513,
            {"padding": 200, "stride": 5, "dilation": 2},
            {"q": 0.25, "where": Code("where")},
            "float32",
        ),
    ],
)
def test_rolling_quantiles(window, geometry, options, dtype):
    keywords = {"stride": 1, "options": options, "dtype": dtype} | geometry
    check(chosen_call("quantile", (2, 900), (1,), (window,), **keywords), "native")


def test_tiles_in_groups_with_several_q():
    options = {"q": (0.2, 0.6), "where": Code("where")}
    check(chosen_call("quantile", (3, 50), (1,), (6,), stride=1, options=options), "cpu-tiny")
