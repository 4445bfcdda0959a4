"""The programs that XLA compiles for an H100. They need the extra `traffic`, and no GPU."""

import re
from functools import partial

import jax
import pytest

import jaxpool as jp
from benchmarks import jax_pools, traffic
from benchmarks.workloads import Workload
from tests.every_function import CALLS
from tests.helpers import each, train

pytestmark = pytest.mark.h100


@each(CALLS)
def test_every_function_compiles(name):
    def every_dtype(single, half, small):
        return train(CALLS[name], single), train(CALLS[name], half), CALLS[name](small)

    specs = (
        jax.ShapeDtypeStruct((2, 4, 5, 8), dtype) for dtype in ("float32", "bfloat16", "uint8")
    )
    assert traffic.compile_for_h100(every_dtype, *specs).memory_analysis().output_size_in_bytes > 0


@pytest.mark.parametrize("layout", ["last", "first"])
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize("op", ["max", "avg"])
@pytest.mark.parametrize(
    "geometry",
    [
        {"shape": (16, 57, 61, 48), "window": 3, "stride": 2, "padding": 1, "ceil_mode": True},
        {"shape": (16, 40, 44, 48), "window": 5, "stride": 1, "padding": 2},
        {"shape": (4, 17, 30, 30, 32), "window": 3, "stride": 2, "padding": 1},
        {"shape": (32, 3001, 24), "window": 9, "stride": 4, "dilation": 2},
    ],
    ids=["3x3", "5x5", "3x3x3", "9"],
)
def test_a_small_window_moves_each_byte_about_once(geometry, op, dtype, layout):
    w = Workload("", op, **geometry, dtype=dtype, layout=layout)
    forward, training = (
        traffic.of_workload(w, mode, jax_pools.ours(w)) for mode in ("forward", "train")
    )
    assert (forward.kernels, round(forward.over_least, 1)) == (1, 1)
    assert training.kernels <= 2
    assert training.over_least <= (1.25 if dtype == "float32" else 1.5)


def test_unpooling_scatters_only_32_bit_integers():
    """Those have an atomic maximum, and narrower ones would need a compare-and-swap loop."""
    specs = (jax.ShapeDtypeStruct((2, 8, 8, 8), dtype) for dtype in ("bfloat16", "int32"))
    text = traffic.compile_for_h100(partial(jp.max_unpool, size=(16, 16)), *specs).as_text()
    assert set(re.findall(r"= (\w+)\[\S* scatter\(", text)) == {"s32"}


@pytest.mark.parametrize(
    ("kind", "name", "most"),
    [
        *(("segments", *pair) for pair in {"avg": 18, "std": 25, "softmax": 25}.items()),
        *(("ranges", *pair) for pair in {"avg": 200, "max": 200, "std": 400}.items()),
    ],
)
def test_a_training_step_launches_few_kernels(kind, name, most):
    assert traffic.of_kind(name, kind, "train").launches <= most


@pytest.mark.parametrize("pool", [jp.max_pool, jp.median_pool])
def test_the_gradient_over_segments_scatters_no_narrow_integers(pool):
    def function(x, ids):
        return train(lambda x: pool(x, jp.Segments(ids, 50)), x)

    specs = jax.ShapeDtypeStruct((1000, 8), "float32"), jax.ShapeDtypeStruct((1000,), "int32")
    text = traffic.compile_for_h100(function, *specs).as_text()
    assert set(re.findall(r"= [a-z]+(\d+)\[\S* scatter\(", text)) == {"32"}


def test_uneven_bins_with_channels_first_take_a_kernel_for_each_axis():
    """As one kernel, their reads don't coalesce, and an H100 takes twenty times as long."""
    w = Workload("", "adaptive_avg", (16, 45, 61, 48), size=6, layout="first")
    assert traffic.of_workload(w, "forward", jax_pools.ours(w)).kernels >= 2


@pytest.mark.parametrize("axis", [1, 2])
@pytest.mark.parametrize("pool", [jp.std_pool, jp.gem_pool, jp.logsumexp_pool])
def test_a_whole_axis_is_read_about_once(pool, axis):
    x, most = jax.ShapeDtypeStruct((64, 500, 300), "float32"), 1.1
    most = 2.1 if (pool, axis) == (jp.std_pool, 1) else most
    assert traffic.count(partial(pool, window=None, axes=axis), x).over_least <= most


def test_a_running_mean_moves_few_bytes():
    specs = jax.ShapeDtypeStruct((64, 1024, 256), "float32"), jax.ShapeDtypeStruct((1024,), "int32")
    found = traffic.count(lambda x, stops: jp.avg_pool(x, jp.Ranges(0, stops), axes=1), *specs)
    assert found.over_least <= 4


def test_segments_scatter_their_cells_in_float32():
    """Only the partial sums of crowded segments add in float64, and those are few."""
    specs = jax.ShapeDtypeStruct((100_000, 8), "float32"), jax.ShapeDtypeStruct((100_000,), "int32")
    text = traffic.compile_for_h100(partial(jp.segment_sum_pool, count=9000), *specs).as_text()
    assert max(map(int, re.findall(r"f64\[(\d+)", text))) < 2000
