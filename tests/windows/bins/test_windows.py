"""Bins, in cases that the generator never draws."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool as jp
from jaxpool._windows.bins.gathers import bin_edges
from tests.helpers import assert_close, tied, train


def test_an_axis_of_length_zero_has_no_cell():
    x = np.zeros((2, 0), np.float32)
    assert_close(jp.global_max_pool(x, axes=1), [-np.inf] * 2)
    assert_close(jp.global_avg_pool(x, axes=1, empty=4), [4, 4])
    assert_close(jp.adaptive_max_pool_with_indices(x, 2, axes=1)[1], [[-1, -1]] * 2)
    assert_close(jp.min_pool(x, 2, padding=1, axes=1), [[np.inf]] * 2)


def test_a_size_of_none_keeps_its_axis():
    x = tied(np.random.default_rng(0), (2, 5, 7, 3))
    assert_close(jp.adaptive_max_pool(x, (None, 3)), jp.adaptive_max_pool(x, (5, 3)), 0)


def test_traced_bin_edges_do_not_overflow():
    length, count = 2**30 + 12345, 50_021
    jax.tree.map(
        np.testing.assert_array_equal,
        bin_edges(jax.numpy.int32(length), count),
        bin_edges(length, count),
    )


def test_a_rows_padding_reaches_no_weight():
    x, weights = np.array([[1, 3, np.nan]], np.float32), np.array([[1, 1, np.nan]], np.float32)
    y, gradient = train(
        lambda w: jp.adaptive_avg_pool(x, 1, axes=1, weights=w, lengths=[2]), weights
    )
    assert (y.tolist(), gradient.tolist()) == ([[2]], [[-0.5, 0.5, 0]])


def test_a_mask_that_all_rows_share_goes_with_their_own_lengths():
    x, mask = jnp.arange(12.0).reshape(2, 6), np.array([[1, 0, 1, 1, 1, 1]], bool)
    y = jp.adaptive_avg_pool(x, 2, axes=1, lengths=np.array([6, 3]), where=mask)
    assert y.tolist() == [[1, 4], [6, 8]]


def test_bins_are_a_pytree_with_a_static_size():
    pool = jax.jit(partial(jp.max_pool, axes=1))
    for size in ([2], np.array([2]), 2):
        assert pool(np.array([[1, 5, 3, 9]]), jp.Bins(size, np.array([3]))).tolist() == [[5, 5]]
    assert jp.output_shape((None, 9, 3), jp.Bins((2,), lengths=[4, 5])) == (None, 2, 3)


def test_forward_mode_at_rank_7():
    """On jax 0.10, XLA:CPU may crash in a reduction of rank 7 that has other steps fused in."""
    x = np.ones((4, 4, 4, 2, 20, 3, 3), np.float32)

    @jax.jit
    def pushed(x, lengths):
        pool = partial(jp.lp_pool, window=jp.Bins((20, 1), lengths), axes=(4, 3))
        return jax.jvp(pool, (x,), (x,))

    assert_close(*pushed(x, np.full((4, 2), 3)))  # a norm grows in proportion to x
