"""Long blurs."""

import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from tests.generator.check import check
from tests.generator.draw_calls import chosen_call
from tests.helpers import assert_close


@pytest.mark.parametrize("channels", [2, 3, 15])
def test_a_long_blur_keeps_its_channels_apart(channels):
    y = jp.blur_pool(jnp.zeros((1, 64, channels)).at[0, 32, 0].set(1), (28,), stride=1)
    assert_close(y.sum((0, 1)), np.arange(channels) == 0)


@pytest.mark.parametrize(("length", "window"), [(400, 129), (150, None)])
@pytest.mark.sweep
def test_a_lone_cell_counts_however_small_its_weight(length, window):
    options = {"axes": 0, "stride": 1, "where": np.arange(length) == 0, "empty": -1}
    y = jp.blur_pool(jnp.full(length, 5.0), window, **options)
    assert_close(y, np.where(np.arange(len(y)) <= 64, 5, -1))


def test_a_long_blur_of_a_few_channels_is_right_to_its_edges():
    check(chosen_call("blur", (40, 3), (0,), (28,), stride=1), "native")
