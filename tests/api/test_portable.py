"""What pools trace to inside `portable()`."""

import threading
from functools import cache, partial

import jax
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params

import jaxpool as jp
from tests.every_function import CALLS, VARIANTS
from tests.helpers import assert_close, each, tied, train

X, TANGENT = tied(np.random.default_rng(0), (2, 2, 4, 5, 2))
FOREIGN = {"jaxpool", "cond", "optimization_barrier", "platform_index", "xla_metadata_value"}


def primitives(function):
    def walk(jaxpr):
        for equation in jaxpr.eqns:
            yield equation.primitive.name
            for inner in jaxprs_in_params(equation.params):
                yield from walk(inner)

    return list(walk(jax.make_jaxpr(function)(X).jaxpr))


def modes(name, x):
    return CALLS[name](x), *train(CALLS[name], x), jax.jvp(CALLS[name], (x,), (TANGENT,))[1]


@cache
def usual_modes(name):
    return jax.device_get(jax.jit(partial(modes, name))(X))


@pytest.mark.parametrize("reduce_window", [True, pytest.param(False, marks=pytest.mark.slow)])
@each(CALLS, slow=VARIANTS)
@pytest.mark.sampled(6)
def test_it_traces_plain_operations_and_changes_no_result(name, reduce_window):
    portable = jax.jit(jp.portable(reduce_window=reduce_window)(partial(modes, name)))
    used = set(primitives(portable))
    assert not used & FOREIGN
    assert reduce_window or not any("reduce_window" in name for name in used)
    jax.tree.map(assert_close, portable(X), usual_modes(name))


@pytest.mark.parametrize(
    ("op", "monoid"), [("max", "max"), ("min", "min"), ("sum", "sum"), ("avg", "sum")]
)
@pytest.mark.parametrize(
    "geometry",
    [
        {"window": (2, 2)},
        {"window": (3, 3), "stride": 2, "padding": 1, "ceil_mode": True},
        {"window": (2, 40), "stride": 1, "dilation": (2, 1), "padding": "same"},
        {"window": (4, 5)},
    ],
    ids=["tiles", "ceil", "long", "whole"],
)
def test_a_classic_pool_is_one_reduce_window(op, monoid, geometry):
    pool = jp.portable()(partial(getattr(jp, f"{op}_pool"), **geometry))
    assert [p for p in primitives(pool) if "reduce" in p] == [f"reduce_window_{monoid}"]


@pytest.mark.parametrize("pool", [jp.max_pool, jp.avg_pool])
@pytest.mark.parametrize(
    "geometry", [{"window": (2, 2)}, {"window": (3, 3), "stride": 2, "padding": 1}]
)
def test_a_small_pools_program_is_short(pool, geometry):
    with jp.portable():
        assert len(str(jax.make_jaxpr(partial(pool, **geometry))(X)).splitlines()) < 25


def test_it_nests_and_is_part_of_the_cache_key():
    pool = jax.jit(CALLS["max"])

    def kind():
        return {"jaxpool", "reduce_window_max"} & set(primitives(pool))

    assert kind() == {"jaxpool"}
    with jp.portable():
        with jp.portable(reduce_window=False):
            assert kind() == set()
        assert kind() == {"reduce_window_max"}
        elsewhere = []
        thread = threading.Thread(target=lambda: elsewhere.append(kind()))
        thread.start()
        thread.join()
        assert elsewhere == [{"jaxpool"}]
    assert kind() == {"jaxpool"}


def test_the_backward_pass_stays_portable_after_the_block_ends():
    assert not FOREIGN & set(primitives(partial(train, jp.portable()(CALLS["max"]))))


@pytest.mark.parametrize("reduce_window", [True, False])
def test_nan_is_kept_wherever_the_backend_keeps_it(reduce_window):
    x = np.ones(4096, np.float32)
    x[3] = np.nan
    with jp.portable(reduce_window=reduce_window):
        found = jp.max_pool(x, 4, axes=0)
    stock = jax.lax.reduce_window(x, -np.inf, jax.lax.max, (4,), (4,), "VALID")
    np.testing.assert_array_equal(found, stock if reduce_window else x.reshape(-1, 4).max(1))
