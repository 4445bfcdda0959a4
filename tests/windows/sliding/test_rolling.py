"""Long windows along one axis, at the real thresholds."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.generator.calls import Code
from tests.generator.check import check
from tests.generator.draw_calls import chosen_call
from tests.helpers import assert_close, scratch_of, tied
from tests.targets import on


@pytest.mark.parametrize(
    ("window", "geometry", "options", "dtype"),
    [
        (64, {"padding": "causal"}, {"q": 0.5}, "float32"),
        (127, {"stride": 2, "dilation": 3}, {"q": (0.1, 0.9), "where": Code("where")}, "float32"),
        (520, {"dilation": 3}, {"q": 0.5}, "float32"),
        (70, {"padding": "same"}, {"q": 0.3, "method": "nearest", "where": Code("where")}, "uint8"),
        (
            513,
            {"padding": 200, "stride": 5, "dilation": 2},
            {"q": 0.25, "where": Code("where")},
            "float32",
        ),
    ],
)
@pytest.mark.sampled(2)
def test_rolling_quantiles(window, geometry, options, dtype):
    keywords = {"stride": 1, "options": options, "dtype": dtype} | geometry
    length = 900 if "padding" in geometry else window * geometry["dilation"] + 300
    check(chosen_call("quantile", (2, length), (1,), (window,), **keywords), "native")


def test_tiles_in_groups_with_several_q():
    options = {"q": (0.2, 0.6), "where": Code("where")}
    check(chosen_call("quantile", (3, 50), (1,), (6,), stride=1, options=options), "cpu-tiny")


def causal(window, q=0.5, axes=0):
    return partial(jp.quantile_pool, window=window, q=q, stride=1, padding="causal", axes=axes)


@pytest.mark.parametrize(("window", "length"), [(2**16, 70_000), (10**6, 2 * 10**6)])
def test_a_few_long_tiles_take_scratch_in_proportion(window, length):
    assert scratch_of(causal(window), (length,)) < 50 * 4 * (window + length)


@pytest.mark.parametrize("q", [0.5, pytest.param((0.1, 0.9), marks=pytest.mark.slow)])
def test_vmap_takes_the_scratch_of_a_batch_axis(q):
    mapped = scratch_of(jax.vmap(causal(10_000, q)), (64, 100_000))
    assert mapped < 1.2 * scratch_of(causal(10_000, q, axes=1), (64, 100_000))


def test_vmap_over_the_cells_and_over_the_mask_alone():
    x, masks = tied(np.random.default_rng(0), (2, 3, 40))
    pool, masks = causal(6, (0.2, 0.6)), masks[:2] > -2
    with on("cpu-tiny"):
        found = jax.vmap(lambda x: jax.vmap(lambda m: pool(x, where=m))(masks))(x)
    expected = causal(6, (0.2, 0.6), 2)(np.stack([x, x], 1), where=masks[None])
    assert_close(found, np.moveaxis(expected, 0, 2))
