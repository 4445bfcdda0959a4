"""The log-sum-exp and the softmax, where their exponentials vanish."""

from functools import partial

import jax
import jax.numpy as jnp
import pytest
from numpy import inf, nan

import jaxpool as jp
from tests.helpers import train


def test_a_cell_of_minus_infinity_has_no_gradient_beside_nan():
    _, gradient = train(partial(jp.logsumexp_pool, window=2, axes=0), jnp.array([-inf, nan]))
    assert gradient[0] == 0


@pytest.mark.parametrize("pool", [jp.logsumexp_pool, jp.softmax_pool])
def test_the_temperatures_gradient_for_scores_far_apart(pool):
    x = jnp.array([-1e38, 1e38])
    assert jax.grad(lambda t: pool(x, 2, axes=0, temperature=t)[0])(0.01) == 0
