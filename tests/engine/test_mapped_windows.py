"""`vmap` over ids and ends, on one array that the examples share."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.helpers import assert_close, train
from tests.targets import on


@pytest.mark.parametrize("pool", [jp.avg_pool, jp.max_pool, jp.std_pool, jp.median_pool])
@pytest.mark.parametrize("kind", ["segments", "ranges"])
@pytest.mark.sampled(7)
def test_large_examples_that_have_their_own_windows_take_turns(kind, pool):
    rng = np.random.default_rng(0)
    x, places = rng.standard_normal((12, 3), np.float32), rng.integers(-1, 4, (3, 12))
    places[0] = np.arange(12) // 4  # the only one whose segments are short, or ranges apart

    def one(x, own):
        ranges = jp.Ranges(4 * own[::4], 4 * own[::4] + 3)
        return pool(x, jp.Segments(own, 3) if kind == "segments" else ranges, axes=0, empty=0)

    with on("cpu-tiny"):
        found = train(lambda x: jax.vmap(one, (None, 0))(x, places), x)
    values, gradients = jax.lax.map(lambda own: train(partial(one, own=own), x), places)
    jax.tree.map(assert_close, found, (values, gradients.sum(0)))
