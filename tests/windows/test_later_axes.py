"""Lists and ranges along a later axis, which moves forward so that each gather takes a row."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.helpers import assert_close, tied, train

RNG = np.random.default_rng(0)
X, INDICES = tied(RNG, (2, 9, 7)), RNG.integers(-1, 8, (2, 1, 5, 3))
ENDS = np.sort(INDICES[..., :2])


@pytest.mark.parametrize("name", ["quantiles", "gem", "unpool"])
@pytest.mark.parametrize("kind", ["lists", "ranges"])
@pytest.mark.sampled(6)
def test_channels_first_gives_what_channels_last_does(kind, name):
    def pooled(axis, x):
        def placed(array):
            return jax.numpy.moveaxis(array, 2, axis)

        ranges = jp.Ranges(placed(ENDS[..., 0]), placed(ENDS[..., 1]))
        window, x = jp.Neighbors(placed(INDICES)) if kind == "lists" else ranges, placed(x)
        if name == "quantiles":
            y = jp.quantile_pool(x, window, [0.3, 1], axes=axis, where=x != 2)
        elif name == "gem":
            y = jp.gem_pool(x, window, axes=axis, p=placed(1 + abs(X[..., :1])))
        else:
            y = jp.unpool(jp.avg_pool(x, window, axes=axis), window, x.shape, axes=axis, empty=1)
        return jax.numpy.moveaxis(y, axis - 3, -1)

    jax.tree.map(assert_close, train(partial(pooled, 2), X), train(partial(pooled, 1), X))
