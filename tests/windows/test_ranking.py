"""The sorting network."""

import numpy as np
import pytest

from jaxpool._windows.ranking import comparators


@pytest.mark.parametrize("size", range(1, 34))
def test_the_sorting_network_sorts(size):
    wires = list(np.random.default_rng(size).random((size, 20_000)) < np.linspace(0, 1, 20_000))
    for i, j in comparators(size):
        wires[i], wires[j] = wires[i] & wires[j], wires[i] | wires[j]
    assert np.array_equal(wires, np.sort(wires, 0))
