"""Calls whose meaning is in doubt, and input that JAX alone would spoil in silence."""

import datetime
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxpool as jp
from jaxpool.compat import torch as compat_torch
from tests.api.test_errors import SLIDING, assert_refuses
from tests.helpers import assert_close, train

ROWS, ROW_IDS = np.array([[1, 2, 4], [10, 20, 40]]), np.array([[0, 0, 1], [0, 1, 1]])
WIDE = np.array([3 * 10**9, 10**9])


@pytest.fixture(autouse=True)
def x64_off():
    with jax.enable_x64(False):
        yield


@pytest.mark.parametrize("ids", [ROW_IDS, ROW_IDS[:1], ROW_IDS[0]])
def test_ids_that_vary_along_another_axis_need_axes(ids):
    for name in ("segment_sum_pool", "segment_avg_pool", "segment_max_pool", "segment_softmax"):
        assert_refuses(name, ValueError, "ids has shape.*\n.*axes", ROWS, ids, 2)
    for name, first in (("std_pool", ROWS), ("windows", ROWS), ("output_shape", ROWS.shape)):
        assert_refuses(name, ValueError, "ids has shape.*\n.*axes", first, jp.Segments(ids, 2))


def test_each_meaning_of_such_ids_has_a_spelling():
    total = partial(jp.segment_sum_pool, ROWS, count=2)
    assert total(ROW_IDS, axes=1).tolist() == [[3, 4], [10, 60]]
    assert total(ROW_IDS, axes=0).tolist() == [[11, 2, 0], [0, 20, 44]]
    assert total(ROW_IDS, axes=(0, 1)).tolist() == [13, 64]
    assert total([1, 0]).tolist() == total([[1], [0]]).tolist() == ROWS[::-1].tolist()


@pytest.mark.parametrize("padding", ["causal", "CAUSAL", ("same", "causal")])
def test_causal_padding_needs_a_stride(padding):
    others = {"blur_pool": (SLIDING["max_pool"][0], {"pad_mode": "edge"})}
    for name, (x, required) in (SLIDING | others).items():
        fix = "needs a stride.*\n.*stride=1"
        assert_refuses(name, ValueError, fix, x, (2, 2), padding=padding, **required)
    assert_refuses("output_lengths", ValueError, "stride", [5], 2, padding="causal")
    assert_refuses("unpool", ValueError, "stride", ROWS, 2, (4, 6), padding=padding, axes=(0, 1))


@pytest.mark.parametrize("mode", ["reflect", "symmetric", "Wrap"])
def test_causal_padding_never_reads_the_future(mode):
    x, fix = np.array([0.0, 0, 8, 0, 0, 0]), "future.*\n.*'ignore', 'zeros' or 'edge'"
    causal = {"stride": 1, "padding": "causal", "axes": 0}
    assert_refuses("max_pool", ValueError, fix, x, 3, **causal, pad_mode=mode)
    assert_refuses("blur_pool", ValueError, fix, x, 3, **causal)
    assert jp.blur_pool(x, 3, **causal, pad_mode="edge").tolist() == [0, 0, 2, 4, 2, 0]
    assert jp.output_shape((6,), 3, stride=2, padding="causal", axes=0) == (3,)
    mixed = {"padding": ("causal", 1), "pad_mode": ("edge", mode), "axes": (0, 1)}
    assert jp.max_pool(ROWS, 2, stride=1, **mixed).shape == (2, 4)


WIDE_CALLS = {
    "weights": (lambda w: jp.avg_pool([10.0, 20], 2, axes=0, weights=w), 12.5),
    "a sum's weights": (lambda w: jp.sum_pool([1.0, 2], 2, axes=0, weights=w), 5e9),
    "a weighted sum": (lambda x: jp.segment_sum_pool(x, [0, 0], 1, weights=[1, 0.5]), 3.5e9),
    "avg": (partial(jp.avg_pool, window=2, axes=0), 2e9),
    "adaptive": (partial(jp.adaptive_avg_pool, size=1, axes=0), 2e9),
    "global": (partial(jp.global_avg_pool, axes=0, keepdims=True), 2e9),
    "segments": (partial(jp.segment_avg_pool, ids=[0, 0], count=1), 2e9),
    "blur": (partial(jp.blur_pool, window=2, axes=0), 2e9),
    "median": (partial(jp.median_pool, window=2, axes=0), 2e9),
    "quantile": (partial(jp.quantile_pool, window=2, q=0.25, axes=0), 1.5e9),
    "lp": (partial(jp.lp_pool, window=2, axes=0, p=1), 4e9),
    "gem": (partial(jp.gem_pool, window=2, axes=0, p=1), 2e9),
    "logsumexp": (partial(jp.logsumexp_pool, window=2, axes=0), 3e9),
    "softmax": (partial(jp.softmax_pool, window=2, axes=0), 3e9),
    "scores": (lambda s: jp.softmax_pool([7, 9], 2, axes=0, scores=s), 7),
    "segment_softmax": (lambda s: jp.segment_softmax(s, [0, 0], 1)[:1], 1),
    "std": (partial(jp.std_pool, window=2, axes=0), 1e9),
    "y": (lambda y: jp.cov_pool([1, -1], y, 2, axes=0), 1e9),
    "roi_align": (lambda x: jp.roi_align(x, [[0, 2]], 1, axes=0)[0], 2e9),
    "temperature": (lambda t: jp.logsumexp_pool([0, 0], 2, axes=0, temperature=t[0]), 2.0794415e9),
}


@pytest.mark.parametrize("name", WIDE_CALLS)
@pytest.mark.sampled(3)
def test_wide_integers_go_straight_to_float(name):
    call, expected = WIDE_CALLS[name]
    for held in (WIDE, WIDE.astype(np.uint64), WIDE.tolist()):
        assert_close(call(held), [expected])


@pytest.mark.parametrize(
    ("name", "argument", "call"),
    [
        ("max_pool", "x", lambda f: f(WIDE, 2, axes=0)),
        ("min_pool_with_indices", "x", lambda f: f(-WIDE, 2, axes=0)),
        ("global_max_pool", "x", lambda f: f(WIDE.tolist(), axes=0)),
        ("sum_pool", "x", lambda f: f(WIDE, 2, axes=0, weights=[1, 2])),
        ("sum_pool", "weights", lambda f: f([1, 2], 2, axes=0, weights=WIDE)),
        ("median_pool", "x", lambda f: f(WIDE, 2, axes=0, method="lower")),
        ("windows", "x", lambda f: f(WIDE, 2, axes=0)),
        ("fold_pool", "x", lambda f: f(WIDE, 2, axes=0, init=0, apply=jnp.add)),
        ("fold_pool", "init", lambda f: f([1, 2], 2, axes=0, init=WIDE[0], apply=jnp.add)),
        ("unpool", "values", lambda f: f(WIDE, 2, (4,), axes=0)),
        ("max_unpool", "values", lambda f: f(WIDE, [0, 1], 2, axes=0)),
        ("roi_max_pool", "x", lambda f: f(WIDE, [[0, 1]], 1, axes=0)),
    ],
)
def test_wide_integers_are_refused_where_they_would_stay_integers(name, argument, call):
    with pytest.raises(ValueError, match=f"^{name}: {argument} holds -?3000000000.*\n.*x64"):
        call(getattr(jp, name))


def test_wide_integers_stay_with_x64_on_and_wide_indices_are_dropped():
    with jax.enable_x64():
        assert jp.max_pool(WIDE, 2, axes=0).tolist() == [3 * 10**9]
    assert jp.max_unpool([5, 7], np.array([2**32, 1]), 2, axes=0).tolist() == [0, 7]


class Variable:
    """As netCDF's, whose array is a masked one."""

    def __init__(self, array):
        self.array = array

    def __array__(self, dtype=None, copy=None):
        return self.array


def masked(values):
    return np.ma.array(values, mask=np.arange(np.size(values)).reshape(np.shape(values)) == 0)


@pytest.mark.parametrize(
    "held",
    [masked, lambda a: Variable(masked(a)), lambda a: list(masked(a))],
    ids=["bare", "wrapped", "listed"],
)
@pytest.mark.parametrize(
    ("argument", "call"),
    [
        ("x", lambda held: jp.avg_pool(held(ROWS), 2, axes=0)),
        ("y", lambda held: jp.cov_pool(ROWS, held(ROWS), 2, axes=0)),
        ("weights", lambda held: jp.sum_pool(ROWS, 2, axes=0, weights=held(ROWS))),
        ("where", lambda held: jp.max_pool(ROWS, 2, axes=0, where=held(ROWS > 1))),
        ("scores", lambda held: jp.softmax_pool(ROWS, 2, axes=0, scores=held(ROWS))),
        ("ids", lambda held: jp.segment_sum_pool(ROWS, held([0, 1]), 2)),
        ("stops", lambda held: jp.sum_pool(ROWS, jp.Ranges(0, held([1, 2])), axes=0)),
        ("lengths", lambda held: jp.sum_pool(ROWS, jp.Bins(1, held([1, 2])), axes=1)),
        ("boxes", lambda held: jp.roi_align(ROWS, held([[0, 1]]), 1, axes=0)),
        ("scale", lambda held: jp.roi_align(ROWS, [[0, 1]], 1, axes=0, scale=held([1]))),
        ("indices", lambda held: jp.max_unpool(ROWS, held(ROWS), 4, axes=0)),
        ("footprint", lambda held: jp.max_pool(ROWS, 2, axes=0, footprint=held([True, True]))),
        ("q", lambda held: jp.quantile_pool(ROWS, 2, held([0.1, 0.5]), axes=0)),
        ("p", lambda held: jp.lp_pool(ROWS, 2, axes=0, p=held([1, 2, 3]))),
        ("times", lambda held: jp.Ranges.rolling(2, times=held([1, 2]))),
        ("groups", lambda held: jp.Ranges.rolling(2, groups=held([1, 2]))),
    ],
)
def test_a_numpy_mask_is_never_dropped(argument, call, held):
    with pytest.raises(TypeError, match=f": {argument} is or holds a NumPy masked array.*\n"):
        call(held)


def test_the_advice_for_a_wrapped_mask_works():
    x = np.asanyarray(Variable(masked([-999, 2])))
    assert jp.avg_pool(x.data, 2, axes=0, where=~np.ma.getmaskarray(x)) == 2


def test_an_array_on_a_gpu_goes_to_jax_and_never_to_numpy(monkeypatch):
    class OnGpu:  # as CuPy's
        __cuda_array_interface__ = None

        def __array__(self, dtype=None, copy=None):
            raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    with pytest.raises(TypeError, match=r"^max_pool: x is a OnGpu that JAX can't turn.*\n"):
        jp.max_pool(OnGpu(), 2, axes=0)
    asarray, x = jnp.asarray, jnp.array([1.0, 3.0])
    monkeypatch.setattr(
        jnp, "asarray", lambda a, *rest, **k: x if isinstance(a, OnGpu) else asarray(a, *rest, **k)
    )
    assert jp.avg_pool(OnGpu(), 2, axes=0, weights=OnGpu()) == 2.5


@pytest.mark.parametrize(
    ("window", "axes", "expected"),
    [
        (jp.Bins((3, 3)), None, (None, 3, 3, 8)),
        (jp.Bins((None, 10**5)), None, (None, None, 10**5, 8)),
        (jp.Bins((2, 2), np.ones((4, 2), int)), None, (None, 2, 2, 8)),
        ((None, None), None, (None, 1, 1, 8)),
        (jp.Segments(np.zeros((5, 6), int), 7), (1, 2), (None, 7, 8)),
        (jp.Ranges.rolling(2, times=[0, 1, 2]), 1, (None, 3, None, 8)),
    ],
)
def test_output_shape_needs_no_length_that_the_answer_lacks(window, axes, expected):
    assert jp.output_shape((None, None, None, 8), window, axes=axes) == expected


def test_the_shape_of_unpool_has_a_limit():
    limit = r"shape \(1000000000000,\) grows.*past the limit"
    assert_refuses("unpool", ValueError, limit, np.ones(1), None, (10**12,), axes=0)


@pytest.mark.parametrize(
    ("pool", "parameter"),
    [(jp.logsumexp_pool, "temperature"), (jp.softmax_pool, "temperature"), (jp.gem_pool, "p")],
)
def test_a_learned_parameter_that_has_gone_negative_gives_nan(pool, parameter):
    pooled = jax.jit(lambda value: pool(jnp.array([1.0, 3.0]), 2, axes=0, **{parameter: value}))
    assert np.isnan(pooled(-0.5)) and np.isfinite(pooled(0.5))


@pytest.mark.parametrize("pool", [jp.avg_pool, jp.var_pool, jp.std_pool])
def test_weights_near_the_greatest_float(pool):
    def pooled(weight):
        return pool(np.float32([0.25, 0.75]), 2, axes=0, weights=np.full(2, weight, np.float32))

    assert_close(pooled(5e37), pooled(1))
    assert np.isnan(pooled(3e38)) and np.isnan(pooled(np.nan))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_weights_that_total_ddof_but_for_rounding_give_empty(dtype):
    scores = np.random.default_rng(0).standard_normal((200, 7), np.float32)
    weights = jax.nn.softmax(scores).astype(dtype)
    pool = partial(jp.var_pool, window=None, axes=1, weights=weights, ddof=1, empty=-1)
    y, gradient = train(pool, scores)
    assert (y == -1).all() and not gradient.any()


def sizes(ranges):
    return (ranges.stops - ranges.starts).tolist()


@pytest.mark.parametrize("times", [None, np.arange(4)])
@pytest.mark.parametrize(
    ("groups", "message"),
    [
        (list("abab"), "group 'a' are not all together.*row 2.\nSort"),
        (jnp.array([0, 1, 1, 0]), "group 0 are not all together"),
        ([-1.0, 2, -1, 3], "group -1.0 are not all together"),
        (np.array([1, np.nan, np.nan, 2]), "missing entries.*\nDrop"),
        (["a", np.nan, "b", "b"], "missing entries"),
        (["a", None, "b", "b"], "missing entries"),
        (np.array(["2024", "NaT", "2025", "2025"], "M8[Y]"), "missing entries"),
    ],
)
def test_concrete_groups_must_be_sorted_and_complete(groups, message, times):
    with pytest.raises(ValueError, match=f"^Ranges.rolling: .*{message}"):
        jp.Ranges.rolling(2, times=times, groups=groups)


@pytest.mark.parametrize("times", [None, np.arange(6)])
def test_padding_may_come_back(times):
    ranges = jp.Ranges.rolling(2, times=times, groups=[-1, 0, 0, -1, -1, 1])
    assert sizes(ranges) == [1, 1, 2, 1, 2, 1]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("center", [False, True])
@pytest.mark.parametrize("closed", ["right", "left", "both", "neither"])
def test_a_row_within_rounding_of_an_end_lies_on_it(closed, center, dtype):
    steps, options = np.arange(201), {"closed": closed, "center": center}
    for times in (steps / 10, steps * 0.1 + 1000, np.linspace(-10, 10, 201)):
        for count in (1, 2, 6):
            found = jp.Ranges.rolling(count / 10, times=times.astype(dtype), **options)
            expected = jp.Ranges.rolling(count, times=steps, **options)
            assert (found.starts.tolist(), sizes(found)) == (
                expected.starts.tolist(),
                sizes(expected),
            )


def test_whole_numbers_and_distinct_times_are_not_rounded():
    assert sizes(jp.Ranges.rolling(3, times=np.float32(2**23 + np.arange(5)))) == [1, 2, 3, 3, 3]
    assert sizes(jp.Ranges.rolling(0.1, times=[1.0, 1.1 - 1e-13])) == [1, 2]


def test_rolling_ranges_know_their_number_of_rows():
    ranges, message = jp.Ranges.rolling(2, times=np.arange(6)), "for 6 rows, but axis 0.* has 4.\n"
    pool = partial(jp.sum_pool, axes=0)
    for call in (pool, jax.jit(pool)):
        with pytest.raises(ValueError, match=message):
            call(np.ones(4), ranges)
    with pytest.raises(ValueError, match=message):
        jax.jit(lambda g: pool(np.ones(4), jp.Ranges.rolling(2, groups=g)))(np.zeros(6, int))
    assert pool(np.ones(6), jax.tree.map(lambda ends: ends[::3], ranges)).tolist() == [1, 2]


HOURS = [datetime.timedelta(hours=n) for n in (0, 1, 3)]


@pytest.mark.parametrize(
    ("span", "times", "expected"),
    [
        (np.array(2), [0, 1, 3], [1, 2, 1]),
        (jnp.array(2), None, [1, 2, 2]),
        (np.array(np.timedelta64(2, "h")), HOURS, [1, 2, 1]),
        (datetime.timedelta(hours=2), HOURS, [1, 2, 1]),
        (datetime.timedelta.max, np.array([0, 1, 10**18], "M8[ns]"), [1, 2, 3]),
    ],
)
def test_every_way_to_give_a_span(span, times, expected):
    assert sizes(jp.Ranges.rolling(span, times=times, groups=[0, 0, 0])) == expected


@pytest.mark.parametrize(
    "pool",
    [
        lambda x: compat_torch.avg_pool2d(x, (1, 2), divisor_override=2),
        lambda x: compat_torch.lp_pool2d(x, 1, (1, 2)) / 2,
    ],
)
def test_compat_does_not_wrap_wide_integers_either(pool):
    np.testing.assert_allclose(pool(np.array([[[3 * 10**9, 10**9]]])), [[[2e9]]], rtol=1e-6)
    with pytest.raises(TypeError, match="pool2d: input is or holds a NumPy masked array"):
        pool(masked([[[-999.0, 2]]]))
