import jax
import numpy as np
import pytest

import jaxpool as jp
from tests import oracle
from tests.helpers import assert_close, ints, pick, random_layout, randomly, tied, train


@randomly
def test_against_the_oracle(target, rng):
    rank = pick(rng, 1, 2, 3)
    shape, axes = random_layout(rng, ints(rng, 1, 5, rank))
    size = ints(rng, 1, 5, rank)
    values, tangent = tied(rng, shape, special=True), tied(rng, shape)
    indices = rng.integers(-2, np.prod(size) + 2, shape).astype(np.int32)
    cotangent = tied(rng, oracle.output_shape(shape, map(range, size), axes))

    def unpool(values):
        return jp.max_unpool(values, indices, size, axes=axes)

    expected = oracle.unpool(values, indices, size, axes, cotangent)
    for found, wanted in zip(train(unpool, values, cotangent), expected, strict=True):
        assert_close(found, wanted, 0)
    assert_close(jax.jvp(unpool, (values,), (tangent,))[1], unpool(tangent), 0)


@pytest.mark.parametrize("dtype", ["int8", "uint8", "uint32"])
def test_any_integer_indices(dtype):
    indices = np.array([127, 3, -1]).astype(dtype)
    result = jp.max_unpool(np.array([True, True, True]), indices, 200, axes=0)
    assert np.flatnonzero(result).tolist() == [3, 127]


def test_int64_indices_past_int32():
    def pool(x):
        return jp.max_pool_with_indices(x, 2, axes=(0, 1))

    x = jax.ShapeDtypeStruct((2**16, 2**15), np.int8)
    with pytest.raises(ValueError, match=r"max_pool_with_indices: .* too many for int32"):
        jax.eval_shape(pool, x)
    with jax.enable_x64():
        assert jax.eval_shape(pool, x)[1].dtype == np.int64
        assert pool(np.ones((2, 2)))[1].dtype == np.int32


@pytest.mark.parametrize("strays", [False, True])
def test_indices_from_a_pool_without_overlap(strays):
    rng, size, axes = np.random.default_rng(0), (13, 9), (2, 1)
    x = tied(rng, (3, 9, 13, 12), special=True)
    values, indices = map(np.array, jp.max_pool_with_indices(x, (3, 2), axes=axes, where=x != 1))
    indices[0, 0, 0, 0] = 50 if strays else -1
    found = train(lambda values: jp.max_unpool(values, indices, size, axes=axes), values, x)
    jax.tree.map(assert_close, found, oracle.unpool(values, indices, size, axes, x))
