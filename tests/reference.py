"""Each call's own results on one device, which the tests of several transformations compare with.

Each process computes them once, since compiling is most of a test's time.
"""

import functools

import jax
import numpy as np

from tests.every_function import CALLS
from tests.helpers import tied

X = tied(np.random.default_rng(0), (4, 4, 5, 2))


def step(pool, x):
    """The value, and the gradient of half its squares."""
    y, pull = jax.vjp(pool, x)
    return y, pull(y)[0]


@functools.cache
def step_of(name):
    return jax.device_get(jax.jit(functools.partial(step, CALLS[name]))(X))
