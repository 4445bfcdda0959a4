"""Draws the contents of arrays."""

import jax.numpy as jnp
import numpy as np

from tests.generator.calls import is_float

DTYPES = [*["float32"] * 14, *["bfloat16", "float16", "uint8"] * 2]
DTYPES += ["bool", "int8", "int16", "uint16", "int32", "uint32"]
GENTLE = ("ties", "noise", "offset", "constant")
FINITE = (*GENTLE, "huge", "tiny", "every magnitude", "extremes")
HOSTILE = (*FINITE, *["not finite"] * 4)
SMOOTH = ("smooth", "smooth, with NaN")  # far from 0, where some statistics have a corner


def pick(rng, *choices):
    return choices[rng.integers(len(choices))]


def chance(rng, probability):
    return rng.random() < probability


def ints(rng, low, high, count):
    """A tuple of ints, with both bounds included."""
    return tuple(rng.integers(low, np.add(high, 1), count).tolist())


def broadcasting(rng, shape):
    """A shape that broadcasts to this one."""
    return shape if chance(rng, 0.3) else tuple(pick(rng, 1, n, n) for n in shape)


def draw_x(rng, shape, dtype, style):
    """Cells in one of the styles of `HOSTILE`. None is subnormal in float32, which XLA flushes."""
    ties = rng.integers(-3, 4, shape)
    if dtype == np.bool_:
        return rng.random(shape) < pick(rng, 0.05, 0.5, 0.95)
    if not is_float(dtype):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        styles = {"ties": ties.clip(low), "offset": high - abs(ties), "constant": 0 * ties + high}
        styles["noise"] = rng.integers(low, high, shape, endpoint=True)
        return styles.get(style, rng.choice([low, low + 1, 0, high - 1, high], shape)).astype(dtype)
    limits, noise = jnp.finfo(dtype), rng.standard_normal(shape)
    most, least = float(limits.max), float(limits.tiny)
    units = np.sign(noise) * rng.uniform(0.5, 1, shape)
    units = pick(rng, units, abs(units))
    if style in SMOOTH:
        spoilt = rng.random(shape) < (style != "smooth") * pick(rng, 2 / units.size, 0.02, 0.2)
        return np.where(spoilt, np.nan, 2 * units).astype(dtype)
    if style == "not finite":
        x = pick(rng, 1.0 * ties, noise)
        for value, often in ((-np.inf, 0.9), (np.inf, 0), (np.nan, 0)):
            x[rng.random(shape) < pick(rng, 0, 1 / x.size, 0.02, 0.1, often)] = value
        return x.astype(dtype)
    styles = {
        "ties": lambda: ties,
        "noise": lambda: noise,
        "offset": lambda: noise + pick(rng, -0.01, 0.001, 0.1) / float(limits.eps),
        "constant": lambda: np.full(shape, pick(rng, 0, 0.1, 5, -201)),
        "huge": lambda: units * pick(rng, most, most**0.5, most**0.8),
        "tiny": lambda: units * pick(rng, least**0.8, least**0.4),
        "every magnitude": lambda: units * most ** rng.uniform(-0.8, 0.8, shape),
        "extremes": lambda: rng.choice([-most, most, -0.0, 0.0, 1.0, least], shape),
    }
    return styles[style]().astype(dtype)


def draw_mask(rng, shape):
    return rng.random(shape) < pick(rng, 0.02, 0.3, 0.8, 0.8, 0.97)


def draw_weights(rng, shape, dtype, signed, gentle):
    """Eighths, which add up exactly, with zeros among them. Some draws are scaled far from 1."""
    weights = rng.integers(-24 * signed, 25, shape) * (rng.random(shape) < pick(rng, 0.3, 0.9, 1))
    if not is_float(dtype):
        return abs(weights).astype(dtype)
    scale = 1 if gentle or dtype == np.float16 else pick(rng, 1, 1, 1, 1, 2.0**-67, 2.0**67)
    return (weights / 8 * scale).astype(dtype)


def poisoned(rng, array, mask):
    """The array, with a value that would show in each place that only absent cells read."""
    if not is_float(array.dtype):
        return array
    shared = tuple(axis for axis, n in enumerate(array.shape) if n == 1)
    poison = np.array(pick(rng, np.nan, np.nan, np.inf, -np.inf), array.dtype)
    return np.where(mask.any(shared, keepdims=True), array, poison)
