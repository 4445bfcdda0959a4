"""What many tests share."""

import os
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

PAD_MODES = ["ignore", "zeros", "edge", "reflect", "symmetric", "wrap"]


# A few examples drawn number by number would all be tiny, so Hypothesis draws a generator.
# The test's name is part of the seed, so that each of its variants gets cases of its own.
def _generator(seed):
    name = os.environ["PYTEST_CURRENT_TEST"].split("::")[-1].split("]")[0]
    return np.random.default_rng([seed, zlib.crc32(name.encode())])


randomly = given(rng=st.integers(0, 2**32).map(_generator))


def each(names, slow=()):
    """Runs a test for each `name`. The README's command leaves out those in `slow`; CI doesn't."""
    marks = {name: pytest.mark.slow if name in slow else () for name in names}
    return pytest.mark.parametrize("name", [pytest.param(n, marks=marks[n]) for n in names])


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def ints(rng, low, high, count):
    return tuple(rng.integers(low, high + 1, count).tolist())


def tied(rng, shape, special=False):
    """Small whole numbers, so full of ties; if `special`, with NaN and infinities too."""
    x = rng.integers(-3, 4, shape).astype(np.float32)
    if special:
        for value in (-np.inf, np.inf, np.nan):
            x[rng.random(shape) < pick(rng, 0, 0.002, 0.05, 0.9 if value == -np.inf else 0)] = value
    return x


def train(function, x, cotangent=None):
    """The value, and the gradient for a cotangent, by default of ones."""

    @jax.jit
    def both(x):
        y, pull = jax.vjp(function, x)
        return y, *pull(jnp.ones_like(y) if cotangent is None else jnp.asarray(cotangent, y.dtype))

    return both(x)


def train_with_indices(function, x):
    """The value, the indices, and the gradient of the values' sum."""

    @jax.jit
    def results(x):
        y, pull, indices = jax.vjp(function, x, has_aux=True)
        return y, indices, *pull(jnp.ones_like(y))

    return results(x)


def assert_close(found, expected, tolerance=1e-5):
    assert np.shape(found) == np.shape(expected)
    found, expected = (np.asarray(array, np.float64) for array in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=tolerance, atol=tolerance)


def differences(function, point):
    """The gradient of a float64 function, from differences that only step upward."""
    steps = 1e-5 * np.eye(point.size).reshape(-1, *point.shape)
    slopes = [
        4 * function(point + h) - function(point + 2 * h) - 3 * function(point) for h in steps
    ]
    return np.reshape(slopes, point.shape) / 2e-5


def scratch_of(function, *shapes):
    """The bytes of scratch that a function of float32 arrays takes."""
    specs = [jax.ShapeDtypeStruct(shape, np.float32) for shape in shapes]
    return jax.jit(function).lower(*specs).compile().memory_analysis().temp_size_in_bytes
