import math

import jax
import numpy as np

import jaxpool as jp
from jaxpool._pools.fractional import fractional_max_pool_from_samples
from tests import oracle
from tests.helpers import assert_close, ints, pick, randomly, tied, train_with_indices


def windows_along(n, k, o, u):
    a = (n - k) / max(o - 1, 1)
    starts = [math.floor((i + u) * a) - math.floor(u * a) for i in range(o - 1)] + [n - k]
    return [list(range(start, start + k)) for start in starts]


@randomly
def test_against_the_oracle(target, rng):
    rank = pick(rng, 1, 2, 3)
    window, size = ints(rng, 1, 3, rank), ints(rng, 1, 4, rank)
    lengths = [k + o - 1 + int(rng.integers(6)) for k, o in zip(window, size, strict=True)]
    x, samples = tied(rng, (3, *lengths), special=True), rng.random((3, rank), np.float32)

    def pool(x):
        return fractional_max_pool_from_samples(samples, x, window, size, axes=range(1, rank + 1))

    results = train_with_indices(pool, x)
    for plane in range(3):
        windows = list(map(windows_along, lengths, window, size, samples[plane]))
        expected = oracle.pool("max", x[plane], windows, tuple(range(rank)))
        for found, wanted in zip(results, expected, strict=True):
            assert_close(found[plane], wanted, 0)


def test_the_key_decides_the_windows_of_each_plane():
    ramp = np.broadcast_to(np.arange(40.0, dtype=np.float32)[:, None], (6, 40, 5))
    key = jax.random.key(0)
    values, indices = jp.fractional_max_pool_with_indices(key, ramp, (2,), (27,))
    assert_close(values, indices, 0)
    assert len(np.unique(np.moveaxis(values, 1, 2).reshape(30, 27), axis=0)) > 10
    assert_close(jp.fractional_max_pool(jax.random.PRNGKey(0), ramp, (2,), 27), values, 0)
    first = jp.fractional_max_pool(key, ramp.swapaxes(1, 2), 2, 27, axes=-1)
    assert_close(first.swapaxes(1, 2), values, 0)
    assert not np.array_equal(jp.fractional_max_pool(jax.random.key(1), ramp, (2,), 27), values)
