"""Every function under every JAX transformation."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxpool as jp
from tests.every_function import CALLS, SMOOTH, VARIANTS
from tests.helpers import assert_close, each, tied, train

RNG = np.random.default_rng(0)
X, TANGENT = tied(RNG, (2, 4, 5, 1))
BATCH = tied(RNG, (3, *X.shape))


@each(CALLS, slow=VARIANTS)
@pytest.mark.sampled(4)
def test_the_modes_agree(name):
    pool = CALLS[name]

    @jax.jit
    def derivatives(x):
        return jax.jacfwd(pool)(x), jax.jacrev(pool)(x), jax.linearize(pool, x)[1](TANGENT)

    forward, reverse, pushed = derivatives(X)
    assert np.any(forward)
    assert_close(forward, reverse)
    assert_close(pushed, np.tensordot(reverse, TANGENT, X.ndim))


@each([n for n in CALLS if n not in SMOOTH], slow=VARIANTS)
@pytest.mark.sampled(7)
def test_second_derivatives_follow_the_first_max(name):
    """These pools are linear near x, so the Hessian of half the squared output is JᵀJ."""

    def energy(x):
        return (CALLS[name](x) ** 2).sum() / 2

    @jax.jit
    def derivatives(x):
        twice_reversed = jax.grad(lambda x: jnp.vdot(jax.grad(energy)(x), TANGENT))(x)
        return jax.jacrev(CALLS[name])(x), jax.hessian(energy)(x), twice_reversed

    jacobian, hessian, product = (np.asarray(array) for array in derivatives(X))
    expected = jacobian.reshape(-1, X.size).T @ jacobian.reshape(-1, X.size)
    assert_close(hessian.reshape(expected.shape), expected)
    assert_close(product.ravel(), expected @ TANGENT.ravel())


@each(SMOOTH, slow=VARIANTS)
@pytest.mark.sampled(3)
def test_second_derivatives_match_differences(name):
    with jax.enable_x64():
        x, tangent = np.random.default_rng(1).uniform(0.5, 2, (2, *X.shape))
        slope = jax.grad(lambda x: (CALLS[name](x) ** 2).sum())

        @jax.jit
        def products(x):
            return jax.jvp(slope, (x,), (tangent,))[1], jax.grad(
                lambda x: jnp.vdot(slope(x), tangent)
            )(x)

        above, below = map(jax.jit(slope), (x + 1e-6 * tangent, x - 1e-6 * tangent))
        for product in products(x):
            assert_close(product, (above - below) / 2e-6)


@pytest.mark.parametrize("length", [4, 40])
@pytest.mark.sampled(2)
def test_second_derivatives_of_lp_and_fold(length):
    x = np.linspace(0.1, 2, length, dtype=np.float32)
    fold = {"init": 0, "apply": lambda total, value: total + value**3, "aggregate": jnp.cbrt}
    expected = jax.hessian(lambda x: jnp.cbrt(jnp.sum(x**3)))(x)
    assert_close(jax.hessian(lambda x: jp.lp_pool(x, length, p=3, axes=0)[0])(x), expected)
    assert_close(jax.hessian(lambda x: jp.fold_pool(x, length, axes=0, **fold)[0])(x), expected)


@each(CALLS, slow=VARIANTS)
@pytest.mark.sampled(8)
def test_vmap_scan_and_checkpoint(name):
    pool = CALLS[name]

    def mapped(batch):
        moved = jax.vmap(pool, in_axes=2, out_axes=-1)(jnp.moveaxis(batch, 0, 2))
        return jnp.moveaxis(moved, -1, 0)

    def scanned(batch):
        return lax.scan(lambda _, x: (None, jax.checkpoint(pool)(x)), None, batch)[1]

    one = jax.jit(lambda x: train(pool, x))
    expected = [np.stack(parts) for parts in zip(*map(one, BATCH), strict=True)]
    for found in (train(mapped, BATCH), train(scanned, BATCH)):
        jax.tree.map(assert_close, list(found), expected)


@pytest.mark.parametrize("pool", [jp.max_pool, jp.avg_pool])
def test_vmap_over_the_mask_and_empty_alone(pool):
    def masked(mask, empty):
        return train(lambda x: pool(x, (2, 2), where=mask, empty=empty), X)

    empties = np.arange(3, dtype=np.float32)
    expected = [np.stack(parts) for parts in zip(*map(masked, BATCH > 0, empties), strict=True)]
    jax.tree.map(assert_close, list(jax.vmap(masked)(BATCH > 0, empties)), expected)


@pytest.mark.parametrize("pool", CALLS.values(), ids=CALLS)
def test_an_empty_batch(pool):
    y, gradient = train(pool, BATCH[:0])
    assert y.shape == (0, *jax.eval_shape(pool, X).shape)
    assert gradient.shape == (0, *X.shape)


@each(CALLS)
@pytest.mark.sampled(3)
def test_a_repeated_eager_call_traces_nothing(name, caplog):
    expected = CALLS[name](X)
    if "fold" in name:  # which traces the user's functions, to see whether they have changed
        with jax.log_compiles():
            assert_close(CALLS[name](X), expected, 0)
        assert "Compiling" not in caplog.text
        return
    with jax.no_tracing():
        assert_close(CALLS[name](X), expected, 0)


def test_integer_input_has_no_gradient():
    x = X.astype(np.int32)
    for name in ("max", "avg"):
        _, pushed = jax.jvp(CALLS[name], (x,), (np.zeros(x.shape, jax.dtypes.float0),))
        assert pushed.dtype == jax.dtypes.float0 or not np.any(pushed)


def test_every_public_function_is_among_the_calls():
    traced = "".join(str(jax.make_jaxpr(call)(X)) for call in CALLS.values())
    missing = {name for name in jp.__all__ if not re.search(rf"name={name}\b", traced)}
    assert missing - {"Bins", "Neighbors", "Ranges", "Segments"} == {
        "output_lengths",
        "output_shape",
        "portable",
    }


def test_sums_transpose(target):
    pool = CALLS["avg"]
    assert_close(jax.linear_transpose(pool, X)(jnp.ones_like(pool(X)))[0], train(pool, X)[1])


def test_the_gradient_of_an_operand_that_vmap_does_not_map():
    ids = np.array([[0, 0, 1], [1, -1, 0]])

    def mapped(x):
        return jax.vmap(lambda ids: jp.segment_avg_pool(x, ids, 2))(ids)

    assert train(mapped, jnp.ones(3))[1].tolist() == [1.5, 0.5, 2]
