"""Unpooling, in cases that the generator seldom draws."""

import jax
import numpy as np
import pytest

import jaxpool as jp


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


@pytest.mark.parametrize("count", [2**15 - 1, 2**15, 2**16 + 5])
def test_more_values_than_16_bits_can_number(count):
    values = np.arange(count, dtype=np.int32)
    assert jp.max_unpool(values, values[::-1], count, axes=0).tolist() == values[::-1].tolist()
