"""The programs that each platform gets, and their export."""

import re
from dataclasses import replace
from functools import partial

import jax
import numpy as np
import pytest
from jax import export

import jaxpool as jp
from jaxpool._planning.targets import ACCELERATOR
from jaxpool._planning.traffic import ForTraffic
from tests.every_function import CALLS, SLIDING, VARIANTS
from tests.helpers import assert_close, each, tied, train
from tests.targets import on

RNG = np.random.default_rng(0)


def program(pool, platform, shape=(2, 16, 16, 8)):
    """The StableHLO of the value alone, and of the value with the gradient."""
    both = jax.jit(lambda x: (pool(x), train(pool, x)))
    exported = export.export(both, platforms=[platform])(jax.ShapeDtypeStruct(shape, np.float32))
    return exported.mlir_module()


def operations(text):
    return re.findall(r"stablehlo\.(\w+)", text)


FENCE = 'inlineable = "false"'


@each(CALLS)
@pytest.mark.parametrize(
    "platform", ["cuda", *(pytest.param(p, marks=pytest.mark.slow) for p in ("rocm", "tpu"))]
)
@pytest.mark.sampled(5)
def test_accelerators_get_no_scatter_and_no_fence(name, platform):
    text = program(CALLS[name], platform)
    assert FENCE not in text
    assert "f64" not in text
    assert not set(operations(text)) & {"select_and_scatter", "case"}
    # Under JAX_REMAT3, JAX puts a barrier of its own on a checkpoint within a loop.
    assert "optimization_barrier" not in operations(text) or name == "long_fold"
    if name in SLIDING or name.startswith(("adaptive", "global")):
        assert "scatter" not in operations(text)


def test_only_the_cpu_gets_its_workarounds():
    pool = partial(jp.max_pool, window=(16, 2), stride=(16, 1))
    cpu, cuda = (program(pool, name, (2, 64, 8, 8)) for name in ("cpu", "cuda"))
    assert FENCE in cpu
    assert "reduce_window" in operations(cuda)
    assert "scatter" not in operations(cpu)


@pytest.mark.parametrize("window", [2, 32, 64])
def test_a_cpu_keeps_nan_without_its_tuning(window):
    x = np.ones((1, 64, 64, 16), np.float32)
    x[0, 5, 7, 2] = np.nan
    with on(ACCELERATOR):
        y = jp.max_pool(x, (window, window))
    assert np.argwhere(np.isnan(y)).tolist() == [[0, 5 // window, 7 // window, 2]]


def test_a_plan_that_depends_on_the_sharding_raises():
    class Fickle(ForTraffic):
        def share_a_pass(self, sweeps):
            return self.target.sharding == "unknown"

    with on(replace(ACCELERATOR, rule=Fickle)), pytest.raises(AssertionError, match="may disagree"):
        train(CALLS["max"], tied(RNG, (2, 4, 5, 2)))


@pytest.mark.parametrize(("op", "monoid"), [("max", "maximum"), ("min", "minimum"), ("sum", "add")])
def test_accelerators_get_the_standard_monoid(op, monoid):
    pool = jax.jit(partial(getattr(jp, f"{op}_pool"), window=(3, 3), stride=2, padding=1))
    text = export.export(pool, platforms=["cuda"])(np.ones((8, 8, 4), np.float32)).mlir_module()
    assert set(operations(text)) - {"constant", "broadcast_in_dim", "multiply", "return"} == {
        "reduce_window",
        monoid,
    }


def test_one_export_serves_several_platforms():
    x = tied(RNG, (2, 9, 9, 2))
    both = export.export(jax.jit(partial(train, CALLS["max"])), platforms=["cpu", "cuda"])(x)
    jax.tree.map(assert_close, both.call(x), train(CALLS["max"], x))


def test_the_program_grows_with_the_logarithm_of_the_window_and_not_with_the_array():
    def size(window, length):
        pool = partial(jp.max_pool, window=(window,), stride=1)
        return len(operations(program(pool, "cpu", (2, length, 8))))

    assert size(1000, 2000) == size(1000, 20_000) < 3 * size(32, 2000)
    assert size(1000, 2_000_000) == size(1000, 200_000_000) < 3 * size(32, 2000)  # in strips


def test_options_that_change_nothing_cost_nothing():
    plain, padded = (partial(jp.max_pool, window=(2, 2), pad_mode=m) for m in ("ignore", "wrap"))
    assert operations(program(plain, "cpu")) == operations(program(padded, "cpu"))


@pytest.mark.parametrize("op", ["max", "min", "sum", "avg"])
def test_programs_are_short_and_bear_the_functions_name(op):
    def layer(x):  # whose own name must not be what the test finds
        return getattr(jp, f"{op}_pool")(x, (3, 3), stride=2, padding=1)

    x = tied(RNG, (2, 8, 8, 4))
    jaxpr = str(jax.make_jaxpr(layer)(x))
    assert f"name={op}_pool" in jaxpr
    assert jaxpr.count("\n") < 60
    profiled = re.findall(r'op_name="(.*?)"', jax.jit(layer).lower(x).compile().as_text())
    assert any(f"jit({op}_pool)" in name for name in profiled)
    assert not any("launch" in name for name in profiled)


def assert_round_trips(pool, symbolic, *shapes, constraints=()):
    spec = jax.ShapeDtypeStruct(
        export.symbolic_shape(symbolic, constraints=constraints), np.float32
    )
    stored = export.export(jax.jit(pool))(spec).serialize(vjp_order=1)
    restored = export.deserialize(stored).call
    for shape in shapes:
        x = tied(RNG, shape)
        jax.tree.map(assert_close, train(restored, x), train(pool, x))


@each(CALLS, slow=VARIANTS)
@pytest.mark.sampled(8)
def test_a_symbolic_batch(name):
    assert_round_trips(CALLS[name], "b, 4, 5, 2", (3, 4, 5, 2))


@each([*SLIDING, "global_avg", "global_max"], slow={*VARIANTS, "var", "median", "lp", "sum"})
@pytest.mark.sampled(7)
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
@pytest.mark.parametrize("pool", [jp.max_pool, partial(jp.avg_pool, count_include_pad=True)])
@pytest.mark.sampled(6)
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


def test_a_fold_over_a_whole_symbolic_axis():
    pool = partial(jp.fold_pool, window=None, axes=0, init=0.0, apply=jax.numpy.add)
    assert_round_trips(pool, "n, 2", (3, 2), (40, 2))


def test_a_long_masked_median_needs_no_float64():
    def pool(x):
        return jp.quantile_pool(x, None, 0.07, axes=0, where=x > 0)

    assert "f64" not in program(pool, "tpu", (100_000,))


@pytest.mark.parametrize("name", ["avg", "weighted_avg"])
def test_an_accelerators_means_correct_their_division(name):
    assert "reduce_precision" in operations(program(CALLS[name], "cuda"))
