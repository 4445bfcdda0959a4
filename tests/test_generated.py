"""A fixed share of the generator's calls. Each target gets seeds of its own."""

import jax
import pytest

from tests.generator.check import check
from tests.generator.draw_calls import TURNS, draw_call
from tests.targets import TARGETS


def seeds():
    """Each pair of a statistic and a kind of window runs on one target, and on three more in CI."""
    for number, target in enumerate(TARGETS):
        for turn in range(len(TURNS)):
            place = (number - turn) % len(TARGETS)
            seed = 100 * len(TURNS) * number + turn
            if place < 4:
                yield pytest.param(seed, target, marks=pytest.mark.slow if place else ())


@pytest.fixture(autouse=True)
def forget_programs_often(seed):
    yield
    if seed % 20 == 0:
        jax.clear_caches()


@pytest.mark.parametrize(("seed", "target"), list(seeds()))
def test_a_drawn_call(seed, target):
    check(draw_call(seed), target)
