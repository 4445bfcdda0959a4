"""Every function under every JAX transformation."""

import re
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental.jet import jet

import jaxpool as jp
from tests.helpers import CALLS, SMOOTH, VARIANTS, assert_close, each, tied, train

RNG = np.random.default_rng(0)
X, TANGENT = tied(RNG, (2, 4, 5, 1))
BATCH = tied(RNG, (3, *X.shape))


@each(CALLS, slow=VARIANTS)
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
def test_second_derivatives_of_lp_and_fold(length):
    x = np.linspace(0.1, 2, length, dtype=np.float32)
    fold = {"init": 0, "apply": lambda total, value: total + value**3, "aggregate": jnp.cbrt}
    expected = jax.hessian(lambda x: jnp.cbrt(jnp.sum(x**3)))(x)
    assert_close(jax.hessian(lambda x: jp.lp_pool(x, length, p=3, axes=0)[0])(x), expected)
    assert_close(jax.hessian(lambda x: jp.fold_pool(x, length, axes=0, **fold)[0])(x), expected)


@each(CALLS, slow=VARIANTS)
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
def test_a_repeated_eager_call_traces_nothing(name, request):
    if "fold" in name and jax.config.values["jax_remat3"] and jax.__version_info__ < (0, 12):
        request.applymarker(pytest.mark.xfail(reason="this jax traces any checkpoint again"))
    expected = CALLS[name](X)
    with jax.no_tracing():
        assert_close(CALLS[name](X), expected, 0)


def test_integer_input_has_no_gradient():
    x = X.astype(np.int32)
    for name in ("max", "avg"):
        _, pushed = jax.jvp(CALLS[name], (x,), (np.zeros(x.shape, jax.dtypes.float0),))
        assert pushed.dtype == jax.dtypes.float0 or not np.any(pushed)


@each(["max", "avg", "lp", "median", "roi_align"])
def test_without_jit(name):
    expected = train(CALLS[name], X)
    with jax.disable_jit():
        jax.tree.map(assert_close, train(CALLS[name], X), expected)


def test_taylor_mode_on_an_average(target):
    pool = CALLS["avg"]
    y, terms = jet(pool, (X,), ((TANGENT, BATCH[0]),))
    jax.tree.map(assert_close, [y, *terms], [pool(X), pool(TANGENT), pool(BATCH[0])])


def test_every_public_function_is_among_the_calls():
    traced = "".join(str(jax.make_jaxpr(call)(X)) for call in CALLS.values())
    missing = {name for name in jp.__all__ if not re.search(rf"name={name}\b", traced)}
    assert missing == {"output_lengths", "output_shape", "portable"}  # which take no x


def test_sums_transpose(target):
    pool = CALLS["avg"]
    assert_close(jax.linear_transpose(pool, X)(jnp.ones_like(pool(X)))[0], train(pool, X)[1])


@pytest.mark.parametrize("axes", [(1, 2), (2, 3)])
@pytest.mark.parametrize("geometry", [{"window": 2}, {"window": 3, "stride": 2, "padding": 1}])
def test_the_backward_pass_saves_only_small_integers(axes, geometry):
    x = jnp.ones((2, 32, 32, 32))
    _, pull = jax.vjp(lambda x: jp.max_pool(x, **geometry, axes=axes), x)
    saved = [leaf for leaf in jax.tree.leaves(pull) if np.size(leaf) > 1]
    assert {leaf.dtype for leaf in saved} == {np.dtype(np.uint8)}
    assert sum(leaf.nbytes for leaf in saved) <= x.nbytes / 4


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: jp.max_pool_with_indices(x, (25, 25), stride=1, where=x > 0)[0],
        lambda x: jp.avg_pool(x, (25, 25), stride=1, padding=12, pad_mode="wrap"),
        lambda x: jp.lp_pool(x, (25, 25), stride=1, padding=12, p=3),
        lambda x: jp.var_pool(x, (25, 25), stride=1),
        lambda x: jp.median_pool(x, (25, 25), stride=1),
        lambda x: jp.adaptive_max_pool(x, (7, 7)),
        lambda x: jp.fractional_max_pool(jax.random.key(0), x, (25, 25), (70, 70)),
    ],
)
def test_scratch_memory_holds_no_array_of_every_tap(pool):
    x = jnp.ones((2, 128, 128, 8))
    memory = jax.jit(lambda x: train(pool, x)).lower(x).compile().memory_analysis()
    assert memory.temp_size_in_bytes < 20 * x.nbytes  # of 625 taps


def scratch_of(function, *shapes):
    specs = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return jax.jit(function).lower(*specs).compile().memory_analysis().temp_size_in_bytes


def scratch(pool, shape):
    return scratch_of(partial(train, pool), shape)


@pytest.mark.parametrize(("window", "p"), [(3, 2), (7, 2.5), (15, 2), (25, 3)])
def test_the_lp_gradient_takes_little_scratch(window, p):
    pool = partial(jp.lp_pool, window=(window, window), stride=1, padding="same", p=p)
    assert scratch(pool, (4, 128, 128, 16)) < 8 * 4 * 4 * 128 * 128 * 16


@pytest.mark.parametrize("pool", [jp.adaptive_avg_pool, jp.adaptive_max_pool])
@pytest.mark.parametrize("lengths", [(3, 2000), (2000, 3)])
def test_axes_that_shrink_go_before_axes_that_grow(pool, lengths):
    assert scratch(partial(pool, size=lengths[::-1]), (*lengths, 8)) < 20 * 4 * 3 * 2000 * 8


def test_a_long_rolling_median_fits_in_memory():
    assert scratch(partial(jp.median_pool, window=1001, stride=1, axes=0), (10**6,)) < 100e6


def pooled_boxes(x, boxes):
    return jp.roi_align(x, boxes, (7, 7), batch_indices=np.arange(len(boxes)) % 2)


@pytest.mark.parametrize(
    ("count", "use"),
    [
        (512, lambda x, boxes: train(partial(pooled_boxes, boxes=boxes), x)),
        (5120, lambda *inputs: train(lambda inputs: pooled_boxes(*inputs), inputs)),
        (512, lambda *inputs: jax.jvp(pooled_boxes, inputs, inputs)),
        (512, lambda *inputs: pooled_boxes(*inputs).mean((1, 2))),
    ],
    ids=["gradient", "gradient in the boxes too", "forward mode", "mean"],
)
def test_roi_align_takes_little_scratch(count, use):
    together = 4 * 256 * (2 * 100 * 152 + count * 49)
    assert scratch_of(use, (2, 100, 152, 256), (count, 4)) < 2 * together


@pytest.mark.parametrize(
    "pool",
    [
        partial(jp.avg_pool, window=(2, 2)),
        partial(jp.max_pool, window=(3, 3), stride=2, padding=1),
    ],
)
def test_a_reduction_that_follows_has_no_tap_written_out(pool):
    shape = (8, 56, 56, 64)
    result = jax.eval_shape(pool, jax.ShapeDtypeStruct(shape, np.float32))
    assert scratch_of(lambda x: pool(x).mean((1, 2)), shape) < 2 * 4 * result.size
