"""The log-sum-exp and the softmax, where their exponentials vanish."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from numpy import inf, nan

import jaxpool as jp
from tests.helpers import assert_close, train


def test_a_cell_of_minus_infinity_has_no_gradient_beside_nan():
    _, gradient = train(partial(jp.logsumexp_pool, window=2, axes=0), jnp.array([-inf, nan]))
    assert gradient[0] == 0


@pytest.mark.parametrize("pool", [jp.logsumexp_pool, jp.softmax_pool])
def test_the_temperatures_gradient_for_scores_far_apart(pool):
    x = jnp.array([-1e38, 1e38])
    assert jax.grad(lambda t: pool(x, 2, axes=0, temperature=t)[0])(0.01) == 0


def test_a_small_weight_still_has_a_gradient_in_its_score():
    pool = partial(jp.softmax_pool, jnp.array([0, 1e6]), 2, axes=0)
    assert_close(train(lambda s: pool(scores=s), jnp.array([0.0, -11]))[1], [-16.7011, 16.7011])


@pytest.mark.parametrize("pool", [jp.logsumexp_pool, jp.softmax_pool])
def test_the_lowest_temperatures_give_the_maximum(pool):
    def value(x, temperature):
        return pool(x, 3, axes=0, temperature=temperature)[0]

    x = jnp.array([1.0, 4, 2])
    assert [value(x, temperature) for temperature in (1e-38, 1e-45)] == [4, 4]
    in_x, in_temperature = jax.grad(value, (0, 1))(x, 1e-18)
    assert (in_x.tolist(), in_temperature) == ([0, 1, 0], 0)
