import jax
import numpy as np

import jaxpool as jp
from tests.helpers import assert_close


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
