"""A fixed share of the generator's calls. Each target gets seeds of its own."""

import jax
import pytest

from tests.generator.check import check
from tests.generator.draw_calls import TURNS, draw_call
from tests.targets import TARGETS

# In a round, each pair of a statistic and a kind of window has its turns.
ROUNDS, SLOW_ROUNDS = 1, 3
FIRST_LARGE_SEEDS = len(TURNS)


def seeds():
    for number, target in enumerate(TARGETS):
        for turn in range((ROUNDS + SLOW_ROUNDS) * len(TURNS)):
            marks = () if turn < ROUNDS * len(TURNS) else pytest.mark.slow
            yield pytest.param(10_000 * number + turn, target, marks=marks)


@pytest.fixture(autouse=True)
def forget_programs_often(seed):
    yield
    if seed % 50 == 0:
        jax.clear_caches()


@pytest.mark.parametrize(("seed", "target"), list(seeds()))
def test_a_drawn_call(seed, target):
    check(draw_call(seed), target)


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(FIRST_LARGE_SEEDS))
def test_a_large_call_at_the_real_thresholds(seed):
    check(draw_call(seed, large=True), "native")
