"""Layers and pools that lose half of their gradient, unless the pool pins its input."""

import numpy as np

from tests.generator import draw_fused
from tests.generator.draw_fused import Fused, with_draws
from tests.generator.draw_windows import sliding_windows

ROWS = (4096, 16)


def _fused(layer, dtype, statistic, windows, **more):
    call = with_draws(np.random.default_rng(0), statistic, windows, {}, dtype)
    return Fused(layer, len(windows.shape) - 1, call, **more)


def _stem():
    windows = sliding_windows("max", (8, 64, 56, 56), (2, 3), (3, 3), stride=2, padding=1)
    return _fused("standardize in float32", "bfloat16", "max", windows)


def _segments(statistic="max", **more):
    windows = draw_fused.segments(None, statistic, ROWS, (0,), count=100)
    return _fused("tanh", "bfloat16", statistic, windows, **more)


def _ranges():
    return _fused("tanh", "bfloat16", "max", draw_fused.ranges(None, "max", ROWS, (0,), length=40))


def _median():
    windows = sliding_windows("median", (3000, 10), (0,), (101,), stride=1)
    return _fused("standardize", "float32", "median", windows)


KNOWN = {
    "a stem's maximum": _stem,
    "a maximum over segments": _segments,
    "a maximum over ranges": _ranges,
    "a rolling median": _median,
    "sharded indices": lambda: _segments("max_with_indices", within="sharding"),
}
