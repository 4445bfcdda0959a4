"""The p-norm at extremes, and its higher derivatives."""

from functools import partial

import jax
import numpy as np
import pytest
from numpy import inf, nan

import jaxpool as jp
from tests.generator.check import check
from tests.generator.draw_calls import chosen_call
from tests.helpers import assert_close, tied, train


@pytest.mark.parametrize("size", [1e-30, 1e30])
def test_the_lp_gradient_holds_for_a_cotangent_as_extreme_as_the_input(size):
    x = np.array([3 * size, 4 * size], np.float32)
    _, gradient = train(lambda x: jp.lp_pool(x, 2, axes=0), x, [size])
    assert_close(gradient / size, [0.6, 0.8])


@pytest.mark.parametrize("p", [1.01, 2])
def test_a_cell_beside_infinity_has_no_lp_gradient(p):
    x = np.array([3, np.inf], np.float32)
    assert train(partial(jp.lp_pool, window=2, axes=0, p=p), x)[1][0] == 0


@pytest.mark.parametrize(("window", "p"), [((15, 4), 2), ((2, 23), 2.5)])
def test_a_split_window_keeps_nan_and_infinity_to_itself(window, p):
    call = chosen_call("lp", (40, 60), (0, 1), window, stride=1, padding="same", options={"p": p})
    rng = np.random.default_rng(0)
    x = (tied(rng, (40, 60)) * 10.0 ** rng.integers(-30, 30, (40, 60))).astype(np.float32)
    x[5, 7], x[30, 45] = nan, inf
    call.draws.append({"x": x})
    check(call, "native")


def test_second_derivatives_of_a_split_lp_window():
    x = np.linspace(0.1, 2, 20, dtype=np.float32)
    found = jax.hessian(lambda x: jp.lp_pool(x, 15, stride=1, p=3, axes=0).sum())
    expected = jax.hessian(lambda x: sum((x[i : i + 15] ** 3).sum() ** (1 / 3) for i in range(6)))
    assert_close(jax.jit(found)(x), jax.jit(expected)(x))


def test_the_gradient_of_the_least_float_beside_a_huge_one():
    x = np.array([np.finfo(np.float32).tiny, 3e38], np.float32)
    _, gradient = train(partial(jp.lp_pool, window=2, p=0.9, axes=0), x)
    assert_close(gradient / np.float32([(3e38 / float(x[0])) ** 0.1, 1]), [1, 1], 1e-4)
