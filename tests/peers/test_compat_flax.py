"""`compat.flax` against Flax."""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from flax import nnx
from flax.linen import pooling

import jaxpool as jp
from jaxpool.compat import flax as compat
from tests.helpers import assert_close, ints, pick, randomly, tied, train


@pytest.mark.parametrize("name", ["avg_pool", "max_pool", "min_pool"])
@randomly
def test_values_and_gradients(name, rng):
    rank = pick(rng, 1, 2, 3)
    x = tied(rng, (*ints(rng, 1, 2, pick(rng, 0, 1)), *ints(rng, 5, 15 // rank + 2, rank), 2))
    window = ints(rng, 2, 3, rank)
    pairs = [ints(rng, pick(rng, 0, 0, -1), 1, 2) for _ in window]
    arguments = {
        "window_shape": window,
        "strides": pick(rng, None, ints(rng, 1, 3, rank)),
        "padding": pick(rng, "VALID", "SAME", "same", "SAME_LOWER", pairs, tuple(pairs)),
    }
    if name == "avg_pool":
        arguments |= pick(rng, {}, {"count_include_pad": False})
    ours, theirs = (partial(getattr(library, name), **arguments) for library in (compat, pooling))
    cotangent = tied(rng, jax.eval_shape(theirs, x).shape)
    if arguments["padding"] in (pairs, tuple(pairs)) and np.min(pairs) < 0:
        assert_close(ours(x), theirs(x))  # JAX's own gradient doesn't take negative padding
    else:
        jax.tree.map(assert_close, train(ours, x, cotangent), train(theirs, x, cotangent))


@pytest.mark.parametrize("name", compat.__all__)
def test_argument_names_and_defaults(name):
    ours, theirs = (
        [(p.name, p.default) for p in inspect.signature(getattr(library, name)).parameters.values()]
        for library in (compat, pooling)
    )
    assert ours == theirs


def test_an_nnx_model_keeps_its_gradients():
    conv = nnx.Conv(3, 8, (3, 3), rngs=nnx.Rngs(0))
    x = tied(np.random.default_rng(0), (2, 12, 12, 3))

    def gradients(library):
        def loss(conv):
            h = library.max_pool(nnx.relu(conv(x)), (3, 3), (2, 2), "SAME")
            return (library.avg_pool(h, (2, 2), (2, 2)) ** 2).mean()

        return jax.tree.leaves(nnx.jit(nnx.grad(loss))(conv))

    jax.tree.map(assert_close, gradients(compat), gradients(nnx))


def test_the_bfloat16_average_is_right():
    assert compat.avg_pool(jnp.ones((1, 32, 32, 1), jnp.bfloat16), (32, 32)).item() == 1


@pytest.mark.parametrize(
    ("init", "combine"),
    [
        (-jnp.inf, jax.lax.max),
        (0.0, jax.lax.max),
        (0.0, jax.lax.add),
        (1.0, jax.lax.mul),
        (-jnp.inf, jnp.logaddexp),
    ],
)
def test_pool(init, combine):
    arguments = (
        tied(np.random.default_rng(0), (2, 7, 8, 3)),
        init,
        combine,
        (3, 2),
        (2, 1),
        "SAME",
    )
    assert_close(compat.pool(*arguments), pooling.pool(*arguments))


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16, np.float16])
def test_a_sum_keeps_its_dtype(dtype):
    arguments = (jnp.full((1, 4, 1), 100, dtype), dtype(0), jax.lax.add, (3,), (1,), "SAME")
    np.testing.assert_array_equal(compat.pool(*arguments), pooling.pool(*arguments), strict=True)


def test_a_parameter_of_an_nnx_model():
    class Pool(nnx.Module):
        def __init__(self):
            self.p, self.empty = nnx.Param(jnp.array(3.0)), nnx.Param(jnp.array(0.5))

    def total(p, empty):
        return jp.lp_pool(jnp.arange(4.0), 2, padding=2, axes=0, p=p, empty=empty).sum()

    found = nnx.grad(lambda pool: total(pool.p, pool.empty))(Pool())
    jax.tree.map(assert_close, jax.tree.leaves(found), list(jax.grad(total, (1, 0))(3.0, 0.5)))
