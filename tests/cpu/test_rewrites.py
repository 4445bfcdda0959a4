"""Each rewrite applies when it says it does, and changes no statistic's result."""

import dataclasses
from dataclasses import replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from jaxpool._cpu.segments import ByIdInSteps
from jaxpool._cpu.target import CPU
from jaxpool._engine.by_id import Scattering
from tests.generator.calls import Code
from tests.generator.check import check
from tests.generator.draw_calls import chosen_call
from tests.helpers import PAD_MODES, each
from tests.targets import TARGETS, on

# Ranks are never rewritten.
STATISTICS = [
    "max",
    "min",
    "sum",
    "avg",
    "blur",
    "lp",
    "gem",
    "logsumexp",
    "softmax",
    "var",
    "std",
    "cov",
    "corr",
]
QUICK = ("max", "avg", "std")
FOR_EVERY_STATISTIC = each(STATISTICS, slow=set(STATISTICS) - set(QUICK))


def program(call, target):
    with on(target):
        return jax.jit(lambda arrays: call(arrays)).lower(call.draws[0]).as_text()


def call_of(name, shape, axes, window, masked=False, **keywords):
    options = {"y": Code("y")} if name in ("cov", "corr") else {}
    options |= {"where": Code("where")} if masked else {}
    keywords = {"stride": 1, "padding": "same", "pad_mode": "ignore"} | keywords
    return chosen_call(name, shape, axes, window, options=options, **keywords)


@FOR_EVERY_STATISTIC
@pytest.mark.parametrize(
    ("shape", "axes", "window", "masked"),
    [
        ((1, 1, 40, 21, 2), (1, 2, 3), (1, 4, 3), False),
        ((40, 21), (1, 0), (3, 5), True),
        ((9, 30), (1,), (11,), False),
    ],
    ids=["a later pooled axis", "masked", "the batch"],
)
@pytest.mark.sampled(4)
def test_strips(name, shape, axes, window, masked):
    call = call_of(name, shape, axes, window, masked)
    assert "stablehlo.while" not in program(call, "native")
    assert "stablehlo.while" in program(call, "cpu-strips") or (name, masked) == ("blur", False)
    check(call, "cpu-strips")


@pytest.mark.parametrize("mode", PAD_MODES[1:])
@pytest.mark.parametrize(
    ("name", "shape", "axes", "keywords"),
    [
        ("avg", (61, 20, 3), (0, 1), {"stride": (2, 1), "padding": (7, 1)}),
        ("blur", (9, 12, 31), (2, 1), {}),
    ],
    ids=["rows", "batch"],
)
def test_strips_fill_their_own_borders(name, shape, axes, keywords, mode):
    call = call_of(name, shape, axes, (5, 3), pad_mode=mode, **keywords)
    assert "stablehlo.while" in program(call, "cpu-strips")
    check(call, "cpu-strips")


def test_strips_at_the_real_thresholds():
    y = jp.var_pool(jnp.full((1, 1, 1024, 1024, 4), 5.0), (1, 5, 5), stride=1, padding="same")
    assert not y.any()


@FOR_EVERY_STATISTIC
@pytest.mark.parametrize("masked", [False, True])
def test_merged_channels(name, masked):
    call = call_of(name, (5, 37, 3), (0, 1), (2, 4), masked)
    assert "tensor<5x111x" in program(call, "native")
    check(call, "native")


@pytest.mark.parametrize("name", QUICK)
def test_merged_channels_beside_a_mask_of_one_cell(name):
    check(call_of(name, (1, 3), (0,), (3,), masked=True, padding=2), "native")


@pytest.mark.parametrize("name", ["sum", "avg", "blur"])
def test_a_long_sums_transpose_is_a_sum(name):
    check(call_of(name, (3, 70), (1,), (30,), padding=((29, 4),)), "native")


@pytest.mark.parametrize(("name", "masked"), [("max", False), ("avg", True), ("std", False)])
def test_fences_and_the_other_hooks_can_go(name, masked):
    """The CPU's rule alone, on a target with no hook."""
    bare = dataclasses.replace(TARGETS["accelerator"], rule=CPU.rule, thresholds=CPU.thresholds)
    check(call_of(name, (9, 30, 3), (0, 1), (3, 11), masked, pad_mode="edge"), bare)


@pytest.mark.parametrize(("name", "learned"), [("var", "weights"), ("logsumexp", "temperature")])
@pytest.mark.parametrize(("shape", "axes"), [((3, 23, 6, 2), (1, 2)), ((37, 9), (0, 1))])
@pytest.mark.sampled(4)
def test_the_gradient_of_a_learned_array_runs_in_strips(name, learned, shape, axes):
    keywords = {"stride": (2, 1), "padding": 2, "options": {learned: Code(learned), "min_count": 3}}
    check(chosen_call(name, shape, axes, (4, 3), **keywords), "cpu-strips")


@pytest.mark.parametrize("length", [64, 65, 67, 95])
@pytest.mark.parametrize("axis", [0, 1])
def test_a_scatter_in_steps_takes_each_row_once(length, axis):
    """Unless the steps divide the rows, the last one overlaps the one before."""
    x = np.moveaxis(np.arange(1, 2 * length + 1, dtype=np.int32).reshape(length, 2), 0, axis)
    ids = np.expand_dims(np.arange(length, dtype=np.int32), 1 - axis)
    widen = partial(jnp.asarray, dtype=np.float32)
    by_id = ByIdInSteps(replace(TARGETS["cpu-tiny"], sharding="none"))
    found = by_id.scatter(Scattering(jax.lax.scatter_add, 0, x, ids, axis, length, widen))
    np.testing.assert_array_equal(found, x)


@pytest.mark.parametrize("statistic", ["max", "max_with_indices", "std", "corr"])
@pytest.mark.sampled(4)
def test_a_long_window_before_a_few_channels(statistic):
    options = {"where": Code("where")} | ({"y": Code("y")} if statistic == "corr" else {})
    call = chosen_call(statistic, (2, 70, 3, 2), (1,), (21,), options=options, padding=4)
    check(call, "native")
