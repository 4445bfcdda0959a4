"""Quantiles: their ranks, dtypes and limits."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from jaxpool._statistics.order import split_into_digits, twice_the_rank
from tests.generator.check import check
from tests.generator.draw_calls import chosen_call
from tests.helpers import assert_close, each, tied, train

METHODS = ["linear", "lower", "higher", "midpoint", "nearest"]


@pytest.mark.parametrize("window", [(3, 3), (7, 7), (12, 12)], ids=str)
@each(["bool", "uint8", "int32", "bfloat16"], slow=["bool", "int32"])
@pytest.mark.sampled(3)
def test_a_picked_quantile_keeps_any_dtype(window, name):
    options = {"q": 0.8, "method": "higher"}
    call = chosen_call(
        "quantile", (14, 13, 2), (0, 1), window, stride=2, options=options, dtype=name
    )
    check(call, "native")


@pytest.mark.parametrize("q", [0, 0.07, 0.1, 1 / 3, 0.5, 0.58, 0.999, 1, 1e-9, 1e-40])
def test_ranks_are_those_of_float64(q):
    counts = np.r_[
        :5000, np.random.default_rng(0).integers(2**31, size=5000), 100 * 2 ** np.r_[:24] + 1
    ]
    ranks = partial(twice_the_rank, jnp.asarray(counts, np.int32), 2**31 - 1, dtype=np.dtype("f"))
    for function in (ranks, jax.jit(ranks)):  # several q are traced
        halves, rest = function(split_into_digits(q))
        expected = 2 * (np.maximum(counts - 1, 0) * q) - np.asarray(halves)
        assert np.array_equal(np.sign(rest), np.sign(expected))
        assert_close(rest, expected, 1e-6)


@pytest.mark.parametrize("method", METHODS)
def test_a_masked_quantile_has_numpys_rank(method):
    length = 70_001
    x = np.random.default_rng(0).permutation(length).astype(np.float32)
    masks = np.arange(length) < np.array([[1], [26], [101], [length]])
    y = jp.quantile_pool(np.tile(x, (4, 1)), None, 0.07, axes=1, where=masks, method=method)
    assert_close(
        y[:, 0], [np.quantile(x[mask].astype(float), 0.07, method=method) for mask in masks], 1e-6
    )


@pytest.mark.parametrize("method", ["linear", "midpoint"])
def test_the_middle_of_two_large_values(method):
    x = np.array([3e38, 3.2e38, -3e38, 3.2e38], np.float32)
    assert_close(jp.median_pool(x, 2, axes=0, method=method), [3.1e38, 1e37])


def test_several_q_go_on_a_new_first_axis():
    x, q = tied(np.random.default_rng(0), (3, 8)), np.array([0.9, 0, 0.3])
    assert_close(jp.quantile_pool(x, None, q, axes=1), np.quantile(x, q, 1, keepdims=True))
    assert jp.quantile_pool(x[:0], 2, [0.5], axes=1).shape == (1, 0, 4)


@pytest.mark.parametrize("window", [5, jp.Segments(np.arange(20) % 3, 3)])
def test_the_program_does_not_grow_with_the_number_of_q(window):
    def operations(count):
        pool = partial(jp.quantile_pool, window=window, q=np.linspace(0.01, 0.99, count), axes=0)
        return jax.jit(pool).lower(jnp.ones(20)).as_text().count("stablehlo.")

    assert operations(99) <= operations(2)


@pytest.mark.parametrize(
    "placing",
    [
        {"window": None, "axes": (2, 0)},
        {"window": jp.Bins((2, 2)), "axes": (0, 2)},
        {"window": (11, 4), "stride": (12, 9), "dilation": (1, 2), "padding": 1, "axes": (0, 2)},
    ],
    ids=["whole", "bins", "sliding"],
)
@pytest.mark.sampled(3)
def test_many_quantiles_are_sorted_once_and_agree_with_each_alone(placing):
    rng, q = np.random.default_rng(0), (0.0, 0.5, 0.37, 1.0)
    x = tied(rng, (23, 3, 17)) * rng.choice(np.float32([-1, 1]), (23, 3, 17))  # so some are -0
    x[[2, 5], 1, 3], x[0, 2, 0] = np.nan, np.inf
    pool = partial(jp.quantile_pool, **placing, where=rng.random((23, 1, 17)) < 0.9)
    together = jax.jit(partial(pool, q=q))
    assert "stablehlo.sort" in together.lower(x).as_text()
    values, gradient = train(lambda x: jnp.stack([pool(x, q=each) for each in q]), x)
    assert_close(together(x), values)
    jax.tree.map(assert_close, train(together, x), (values, gradient))
