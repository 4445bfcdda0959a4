"""Every hand-written backward pass against autodiff, and a statistic that has none."""

import dataclasses
import inspect
import itertools
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy import nan

import jaxpool as jp
from jaxpool._api.checks.sliding import parse_sliding
from jaxpool._api.checks.windows import parse_windows
from jaxpool._api.common import check_and_pool
from jaxpool._engine.summaries import Cells, Mergeable
from jaxpool._statistics.base import MergedStatistic, Pooling
from tests.helpers import assert_close, train
from tests.targets import TARGETS, on

# A value for each field that a statistic may have. One with a new field needs an entry.
FIELDS = {"weighted": [False, True], "ddof": [1.0], "p": [None, 2.0]}
FIELDS |= {"rounding": [0.0], "limbs": [(1, 1)]}


def subclasses(base):
    return {each for child in base.__subclasses__() for each in (child, *subclasses(child))}


def with_a_backward_pass():
    """Each variant of each statistic in the package that defines or inherits a `combine_vjp`."""
    for kind in sorted(subclasses(Mergeable), key=str):
        if not inspect.isabstract(kind) and kind.combine_vjp is not Mergeable.combine_vjp:
            names = [field.name for field in dataclasses.fields(kind)]
            for values in itertools.product(*map(FIELDS.__getitem__, names)):
                yield kind(**dict(zip(names, values, strict=True)))


@pytest.mark.parametrize("statistic", list(with_a_backward_pass()), ids=str)
@pytest.mark.sweep
def test_a_hand_written_backward_pass_is_what_autodiff_gives(statistic):
    x, y, weights = np.random.default_rng(0).uniform(0.5, 2, (3, 12, 2)).astype(np.float32)
    weights[3:6] = 0
    paired = (0, 1) in getattr(statistic, "pairs", [(0, 1)])
    cells = Cells(x, y if paired else None, weights if getattr(statistic, "weighted", 0) else None)
    windows = parse_sliding(x.shape, 7, 1, 1, 1, False, 0)  # of two passes, on this target
    pooling = Pooling(windows, TARGETS["cpu-tiny"], x.ndim, np.arange(12)[:, None] != 8)
    bare = type("Bare", (type(statistic),), {"combine_vjp": Mergeable.combine_vjp})

    def gradients(statistic):
        return train(lambda cells: pooling.merge(statistic, cells, parameter).values, cells, x[:8])

    parameter = np.full((1, 1), 1.5, np.float32)
    written, derived = gradients(statistic), gradients(bare(**vars(statistic)))
    assert written[1].x.any()
    jax.tree.map(partial(assert_close, tolerance=1e-4), written, derived)


def test_the_search_finds_the_statistics():
    found = {type(statistic).__name__ for statistic in with_a_backward_pass()}
    assert {"Norm", "Softmax", "Correlation", "LongBlur"} <= found


class CountedNorm(NamedTuple):
    count: jax.Array
    norm: jax.Array


@dataclasses.dataclass(frozen=True)
class RootMeanSquare(MergedStatistic):
    def empty_summary(self, dtype):
        return CountedNorm(0, 0)

    def summarize(self, cells):
        return CountedNorm(cells.weights, cells.x)

    def combine(self, parts, parameter):
        count = parts.total(lambda part, _: part.count)
        return CountedNorm(count, jnp.sqrt(parts.total(lambda part, _: part.norm**2) + 1e-30))

    def finish(self, whole, parameter):
        return whole.norm / jnp.sqrt(jnp.maximum(whole.count, 1))


@pytest.mark.parametrize(
    "window",
    [11, jp.Bins(5), jp.Segments(np.arange(22) // 4, 6), jp.Ranges([0, 3, 5], [2, 20, 22])],
    ids=["sliding", "bins", "segments", "ranges"],
)
@pytest.mark.sampled(4)
def test_a_new_statistic_needs_no_backward_pass_and_takes_any_windows(window):
    x = np.random.default_rng(0).uniform(0.5, 2, (22, 2)).astype(np.float32)
    x[0], mask = nan, np.arange(22)[:, None] != 1  # which leaves its window too few cells

    def ours(x):
        windows = parse_windows(x.shape, window, None, "valid", 1, False, 0)
        return check_and_pool("rms", RootMeanSquare(), x, windows, mask, None, min_count)

    min_count = {int: 11, jp.Bins: 5}.get(type(window), 4)
    gem = partial(jp.gem_pool, window=window, axes=0, p=2, where=mask, min_count=min_count)
    jax.tree.map(assert_close, train(ours, x), train(gem, x))


@pytest.mark.parametrize("axis", [0, 1])
@pytest.mark.parametrize(
    "pool",
    [
        partial(jp.logsumexp_pool, temperature=0.5),
        partial(jp.gem_pool, p=np.float32([[2.5]])),
        partial(jp.std_pool, weights=np.float32([[1, 0, 2] * 7])),
    ],
    ids=["logsumexp", "gem", "std"],
)
@pytest.mark.sampled(3)
def test_one_reduction_of_a_whole_axis_may_merge_two_identities(pool, axis, monkeypatch):
    """A GPU's idle threads do, and a CPU never does."""
    x = np.random.default_rng(0).uniform(1, 2, (19, 21)).astype(np.float32)
    expected, reduce, calls = pool(x, None, axes=axis), jax.lax.reduce, []

    def from_two_identities(operands, identity, combine, axes):
        if isinstance(operands, tuple):
            calls.append(axes)
            identity = combine(*[jax.tree.map(jax.numpy.asarray, identity)] * 2)
        return reduce(operands, identity, combine, axes)

    monkeypatch.setattr(jax.lax, "reduce", from_two_identities)
    with on("accelerator"):
        assert_close(pool(x, None, axes=axis), expected)
    assert calls == [[axis]]
