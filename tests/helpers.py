"""Random cases, and the comparison of a pool with the oracle."""

import math
import os
import zlib

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxpool as jp
from tests import oracle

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


def random_layout(rng, lengths):
    """A shape with these pooled lengths in any order and place. Half exceed 4096 elements."""
    others = list(ints(rng, 1, 3, rng.integers(3)))
    if rng.random() < 0.5:
        others.append(4100 // math.prod([*lengths, *others]) + 8)
    order = rng.permutation(len(lengths) + len(others)).tolist()
    if others and rng.random() < 0.5:  # channels-last
        order = [*(a for a in order if a != len(order) - 1), len(order) - 1]
    shape = tuple([*lengths, *others][source] for source in order)
    return shape, tuple(order.index(source) for source in range(len(lengths)))


def random_sliding(rng, long=False):
    """A shape, and the geometry arguments of a call that has an output."""
    while True:
        rank = pick(rng, 1, 1, 2) if long else pick(rng, 1, 2, 2, 3)
        most = (90, 24)[rank - 1] if long else (6, 4, 3)[rank - 1]
        shape, axes = random_layout(rng, ints(rng, 1, 2 * most + 1, rank))
        pairs = tuple(ints(rng, 0, pick(rng, 1, most), 2) for _ in axes)
        geometry = {
            "window": ints(rng, most // 3 if long else 1, most, rank),
            "stride": pick(rng, None, 1, ints(rng, 1, 3, rank), ints(rng, 1, most + 1, rank)),
            "padding": pick(rng, "valid", "same", "same_lower", "causal", 1, pairs, pairs),
            "dilation": pick(rng, 1, 1, ints(rng, 1, 3, rank)),
            "ceil_mode": pick(rng, False, True),
            "axes": axes,
        }
        windows = oracle.sliding(shape, **geometry)
        if all(windows) and math.prod(sum(map(len, along)) for along in windows) < 20_000:
            return shape, geometry


def random_mask(rng, x):
    """A mask that broadcasts to x, and x with poison in the cells that it hides."""
    mask = rng.random([pick(rng, 1, n, n) for n in x.shape]) < pick(rng, 0.2, 0.8)
    return mask, np.where(mask, x, pick(rng, np.nan, np.inf, -np.inf)).astype(x.dtype)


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


def check(rng, function, op, x, windows, axes, **options):
    """Compares the value alone, reverse mode and forward mode with the oracle."""
    cotangent, tangent = tied(rng, oracle.output_shape(x.shape, windows, axes)), tied(rng, x.shape)
    expected = oracle.pool(op, x, windows, axes, cotangent, **options)
    tolerance = 0 if op in ("max", "min", "sum") else 1e-4

    @jax.jit
    def modes(x):
        return function(x), *train(function, x, cotangent), jax.jvp(function, (x,), (tangent,))[1]

    alone, value, gradient, pushed = modes(x)
    assert_close(alone, expected.values, tolerance)
    assert_close(value, expected.values, tolerance)
    assert_close(gradient, expected.gradient, tolerance)
    # The two modes are each other's transposes.
    pairing = np.vdot(np.asarray(pushed, np.float64), cotangent)
    assert_close(pairing, np.vdot(expected.gradient, tangent), 100 * tolerance)
    return expected


def random_cells(rng, x, geometry):
    """x, and options that make some cells absent. It may add a `pad_mode` to the geometry."""
    options = {"empty": pick(rng, None, -7.0)}
    if rng.random() < 0.5:
        options["where"], x = random_mask(rng, x)
    if rng.random() < 0.4:
        geometry["pad_mode"] = [pick(rng, *PAD_MODES) for _ in geometry["axes"]]
    taps = math.prod(geometry["window"])
    if rng.random() < 0.3:
        footprint = rng.random(geometry["window"]) < pick(rng, 0.4, 0.95)
        footprint.flat[rng.integers(taps)] = True
        options["footprint"], taps = footprint, footprint.sum()
    if rng.random() < 0.3:
        options["min_count"] = rng.integers(taps // 2 + 1) + 1
    return x, options


def random_weights(rng, x, where=None):
    """Small whole numbers with zeros among them, and NaN where the cell is absent."""
    weights = rng.integers(0, 4, [pick(rng, 1, n, n) for n in x.shape]).astype(np.float32)
    return weights if where is None else np.where(where, weights, np.float32("nan"))


def check_sliding(rng, op, x, geometry, count_include_pad=False, **options):
    windows = oracle.sliding(x.shape, **geometry)
    extra = {"count_include_pad": count_include_pad} if op == "avg" else {}

    def function(x):
        return getattr(jp, f"{op}_pool")(x, **geometry, **options, **extra)

    axes = geometry["axes"]
    return check(rng, function, op, x, windows, axes, include_pad=count_include_pad, **options)


def _unpooled(x):
    values, indices = jp.max_pool_with_indices(x, (2, 2), stride=1)
    return jp.max_unpool(values, indices, x.shape[-3:-1])


def _add_square(total, value):
    return total + value * value


# In cells: inside, partly outside, and tiny.
BOXES = np.array([[0.3, 0.6, 3.4, 4.1], [-1.2, 1.4, 2.2, 6.3], [1.6, 2.1, 1.9, 2.4]], np.float32)
KEY = np.array([0, 1], np.uint32)
CROSS = np.array([[0, 1, 0], [1, 1, 1], [0, 1, 0]], bool)


def _over_boxes(pool, **options):
    """Adds up the boxes' results, which leaves the axes that the other calls give."""
    return lambda x: pool(x, BOXES, (2, 3), **options).sum(0)


def _pyramid(x, boxes, size):
    levels, scales = np.array([0, 1, 0]), (1, 0.5)
    return jp.pyramid_roi_align(
        [x, x[..., ::2, ::2, :]], boxes, size, levels=levels, scales=scales, samples=1
    )


def _segments(pool):
    return lambda x: pool(x, np.resize([2, 0, -1, 2], x.shape[-3]), 3, axes=-3, empty=0)


def _padded_batch(pool):
    def call(x):
        return pool(x[None], (3, 3), lengths=np.array([[2, 4]]))[0]

    return call


def _weights(x):
    return jnp.floor(abs(x))


# One call of every differentiable function, for an array of shape (..., height, width, channels).
CALLS = {
    "max": lambda x: jp.max_pool(x, (3, 3), stride=2, padding=1),
    "min": lambda x: jp.min_pool(x, (2, 11), dilation=(2, 1), stride=1, padding="same"),
    "sum": lambda x: jp.sum_pool(x, (2, 3), padding=1, pad_mode=("wrap", "reflect")),
    "avg": lambda x: jp.avg_pool(x, (3, 3), stride=2, padding=1, ceil_mode=True),
    "masked_max": lambda x: jp.max_pool(x, (2, 2), where=x != 2, empty=0),
    "masked_avg": lambda x: jp.avg_pool(x, (2, 2), where=x != 2, empty=1),
    "lp": lambda x: jp.lp_pool(x, (2, 2), p=3),
    "fold": lambda x: jp.fold_pool(x, (2, 2), padding=1, init=0, apply=_add_square),
    "long_fold": lambda x: jp.fold_pool(x, (6, 5), padding=2, init=0, apply=_add_square),
    "indices": lambda x: jp.max_pool_with_indices(x, (2, 2))[0],
    "unpool": _unpooled,
    "adaptive_avg": lambda x: jp.adaptive_avg_pool(x, (3, 7)),
    "adaptive_max": lambda x: jp.adaptive_max_pool(x, (3, 7)),
    "adaptive_indices": lambda x: jp.adaptive_max_pool_with_indices(x, (3, 2))[0],
    "global_avg": lambda x: jp.global_avg_pool(x, axes=(-3, -2)),
    "global_max": lambda x: jp.global_max_pool(x, axes=(-3, -2)),
    "fractional": lambda x: jp.fractional_max_pool(KEY, x, (2, 2), (2, 3)),
    "fractional_indices": lambda x: jp.fractional_max_pool_with_indices(KEY, x, (2, 2), (2, 3))[0],
    "weighted_avg": lambda x: jp.avg_pool(x, (2, 3), stride=1, padding=1, weights=_weights(x)),
    "footprint": lambda x: jp.max_pool(
        x, (3, 3), stride=1, padding=1, footprint=CROSS, min_count=4, empty=0
    ),
    "var": lambda x: jp.var_pool(x, (2, 2), padding=1, ddof=1, weights=_weights(x)),
    "std": lambda x: jp.std_pool(x, (None, 2), where=x != 2),
    "median": lambda x: jp.median_pool(x, (2, 3), stride=1, padding=1),
    "quantile": lambda x: jp.quantile_pool(x, (None, None), 0.3),
    "long_median": lambda x: jp.median_pool(
        x, (4, 40), stride=(1, 7), padding=(1, 20), pad_mode="wrap"
    ),
    "logsumexp": lambda x: jp.logsumexp_pool(x, (2, 2), padding=1, temperature=2),
    "gem": lambda x: jp.gem_pool(x, (2, 2)),
    "blur": lambda x: jp.blur_pool(x, (3, 4)),
    "windows": lambda x: jp.windows(x, (2, 2), padding=1)[0][..., 1:3].sum(-1),
    "roi_align": _over_boxes(jp.roi_align),
    "roi_align_adaptive": _over_boxes(jp.roi_align, samples=None),
    "pyramid": _over_boxes(_pyramid),
    "roi_max": _over_boxes(jp.roi_max_pool),
    "segment_max": _segments(jp.segment_max_pool),
    "segment_sum": _segments(jp.segment_sum_pool),
    "segment_avg": _segments(jp.segment_avg_pool),
    "lengths_avg": _padded_batch(jp.adaptive_avg_pool),
    "lengths_max": _padded_batch(jp.adaptive_max_pool),
}
SMOOTH = ["lp", "fold", "long_fold", "var", "std", "logsumexp", "gem"]
SLIDING = [
    *("max", "min", "sum", "avg", "masked_max", "masked_avg", "indices", "weighted_avg"),
    *("footprint", "median", "quantile", "long_median", "blur", "windows", *SMOOTH),
]
# These share their engine with another call, so the README's command leaves out their costly tests.
VARIANTS = {
    *(
        "min",
        "masked_max",
        "long_fold",
        "indices",
        "adaptive_max",
        "adaptive_indices",
        "global_avg",
    ),
    *("fractional_indices", "weighted_avg", "footprint", "std", "quantile", "long_median", "gem"),
    *("logsumexp", "windows", "roi_align_adaptive", "pyramid", "segment_sum", "lengths_max"),
}
