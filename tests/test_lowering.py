"""The programs that each platform gets, and their export."""

import re
from functools import partial

import jax
import numpy as np
import pytest
from jax import export

import jaxpool as jp
from tests.helpers import CALLS, assert_close, each, tied, train

SLIDING = [
    "max",
    "min",
    "sum",
    "avg",
    "masked_max",
    "masked_avg",
    "lp",
    "fold",
    "long_fold",
    "indices",
]
RNG = np.random.default_rng(0)


def program(pool, platform, shape=(2, 16, 16, 8)):
    """The StableHLO of the value alone, and of the value with the gradient."""
    both = jax.jit(lambda x: (pool(x), train(pool, x)))
    exported = export.export(both, platforms=[platform])(jax.ShapeDtypeStruct(shape, np.float32))
    return exported.mlir_module()


def operations(text):
    return re.findall(r"stablehlo\.(\w+)", text)


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("platform", ["cuda", "rocm", "tpu"])
def test_accelerators_get_no_scatter_and_no_fence(name, platform):
    used = set(operations(program(CALLS[name], platform)))
    assert not used & {"select_and_scatter", "optimization_barrier"}
    if "unpool" not in name and "fractional" not in name:
        assert "scatter" not in used


def test_only_the_cpu_gets_its_workarounds():
    pool = partial(jp.max_pool, window=(16, 2), stride=(16, 1))
    cpu, cuda = (operations(program(pool, name, (2, 64, 8, 8))) for name in ("cpu", "cuda"))
    assert "optimization_barrier" in cpu
    assert "reduce_window" in cuda
    assert "scatter" not in cpu


def test_the_program_grows_with_the_logarithm_of_the_window_and_not_with_the_array():
    def size(window, length):
        pool = partial(jp.max_pool, window=(window,), stride=1)
        return len(operations(program(pool, "cpu", (2, length, 8))))

    assert size(1000, 2000) == size(1000, 2_000_000) < 3 * size(32, 2000)


def test_options_that_change_nothing_cost_nothing():
    plain, padded = (partial(jp.max_pool, window=(2, 2), pad_mode=m) for m in ("ignore", "wrap"))
    assert operations(program(plain, "cpu")) == operations(program(padded, "cpu"))


def test_profiles_show_the_function():
    assert "avg_pool" in jax.jit(CALLS["avg"]).lower(tied(RNG, (4, 5, 1))).as_text(debug_info=True)


def assert_round_trips(pool, symbolic, *shapes, constraints=()):
    spec = jax.ShapeDtypeStruct(
        export.symbolic_shape(symbolic, constraints=constraints), np.float32
    )
    stored = export.export(jax.jit(pool))(spec).serialize(vjp_order=1)
    restored = export.deserialize(stored).call
    for shape in shapes:
        x = tied(RNG, shape)
        jax.tree.map(assert_close, train(restored, x), train(pool, x))


@each(CALLS, "unpool adaptive_avg fractional")
def test_a_symbolic_batch(name):
    assert_round_trips(CALLS[name], "b, 4, 5, 2", (3, 4, 5, 2))


@each([*SLIDING, "global_avg", "global_max"], "max avg fold global_max")
def test_symbolic_pooled_lengths(name):
    assert_round_trips(CALLS[name], "b, h, w, c", (1, 4, 5, 2), (2, 9, 14, 1))


@pytest.mark.parametrize(
    "geometry",
    [
        {"window": (3,), "stride": 2, "padding": "same"},
        {"window": (2,), "stride": 3, "padding": 2, "ceil_mode": True},
        {"window": (23,), "stride": 2, "dilation": 2, "padding": "same_lower"},
        {"window": (5,), "stride": 2, "padding": "same", "pad_mode": "symmetric"},
        {"window": (3,), "stride": 1, "padding": "causal", "pad_mode": "edge"},
    ],
)
@pytest.mark.parametrize(
    "pool",
    [
        pytest.param(jp.max_pool, marks=pytest.mark.slow),
        partial(jp.avg_pool, count_include_pad=True),
    ],
)
def test_symbolic_lengths_in_any_geometry(pool, geometry):
    assert_round_trips(partial(pool, **geometry), "n, 2", (1, 2), (8, 2), (51, 2))


@pytest.mark.parametrize("name", ["adaptive_avg", "adaptive_max", "fractional", "unpool"])
def test_symbolic_lengths_are_refused_where_windows_depend_on_them(name):
    spec = jax.ShapeDtypeStruct(export.symbolic_shape("b, h, 8, 2"), np.float32)
    with pytest.raises(TypeError, match=r"pool: .* symbolic"):
        export.export(jax.jit(CALLS[name]))(spec)


def test_gradients_repeat_bit_for_bit():
    x, cotangent = RNG.standard_normal((2, 4, 64, 64, 16), np.float32)
    for pool in (jp.max_pool, jp.avg_pool):
        pool = partial(pool, window=(5, 5), stride=1, padding=2)
        assert len({np.asarray(train(pool, x, cotangent)[1]).tobytes() for _ in range(3)}) == 1
