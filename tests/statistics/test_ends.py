"""`first_pool` and `last_pool`, in cases that the generator never draws."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import inf, nan

import jaxpool as jp
from tests.helpers import scratch_of, train

IS_TOKEN = np.array([[1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 0, 0], [0, 0, 0, 0]], bool)


def test_the_last_token_under_any_padding():
    x = np.where(IS_TOKEN, np.arange(16, dtype=np.float32).reshape(4, 4), nan)
    y, gradient = train(partial(jp.last_pool, window=None, axes=1, where=IS_TOKEN), x, [[inf]] * 4)
    assert y.ravel().tolist() == [1, 7, 9, 0]
    assert np.flatnonzero(gradient).tolist() == [1, 7, 9]


@pytest.mark.parametrize("dtype", [jnp.bfloat16, np.complex64, bool, np.uint32, jnp.float8_e4m3fn])
@pytest.mark.sampled(3)
def test_any_dtype_keeps_its_bits(dtype):
    x = np.array([-0.0, 3, 0, nan if np.dtype(dtype).kind not in "bu" else 2**32 - 1]).astype(dtype)
    for pool, chosen in ((jp.first_pool, x[::2]), (jp.last_pool, x[1::2])):
        y = np.asarray(pool(x, 2, axes=0))
        assert (y.dtype, y.tobytes()) == (x.dtype, chosen.tobytes())


def test_a_whole_axis_needs_no_copy_of_x():
    def last(x, lengths):
        is_token = jnp.arange(512.0)[None, :, None] < lengths
        return jp.last_pool(x, None, axes=1, where=is_token)

    assert scratch_of(last, (32, 512, 384), (32, 1, 1)) < 4 * 32 * 512 * 4
    narrow = jax.jit(last).lower(jnp.ones((32, 512, 384), jnp.float16), jnp.ones((32, 1, 1)))
    assert narrow.compile().memory_analysis().temp_size_in_bytes < 4 * 32 * 512 * 4
