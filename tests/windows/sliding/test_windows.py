"""Sliding windows: their spellings, their borders, and sizes that the generator never draws."""

from functools import partial

import jax
import numpy as np
import pytest

import jaxpool as jp
from tests.generator.calls import Code
from tests.generator.check import check
from tests.generator.draw_calls import chosen_call
from tests.generator.oracle_windows import sliding_along
from tests.helpers import PAD_MODES, assert_close, ints, pick, randomly, scratch_of, tied, train


@pytest.mark.parametrize("mode", PAD_MODES[1:])
@pytest.mark.parametrize(("length", "padding"), [(1, (2, 3)), (4, (3, 4)), (3, (11, 1000))])
def test_padding_is_filled_as_numpy_fills_it(mode, length, padding):
    x = np.arange(1, length + 1)
    padded = jp.sum_pool(x, 1, padding=[padding], pad_mode=mode, axes=0)
    assert_close(padded, np.pad(x, padding, "constant" if mode == "zeros" else mode), 0)


@randomly
def test_output_shape_and_output_lengths(rng):
    pair = ints(rng, 0, 6, 2)
    geometry = {
        "window": int(rng.integers(1, 6)),
        "stride": pick(rng, 1, 2, 3, 7),
        "dilation": pick(rng, 1, 2),
        "padding": pick(rng, "valid", "same", "same_lower", "causal", 1, pair, pair),
        "ceil_mode": pick(rng, False, True),
    }
    lengths = np.arange(-2, 30)
    expected = [len(sliding_along(n, **geometry)) if n > 0 else 0 for n in lengths]
    geometry["padding"] = [geometry["padding"]]
    assert jax.jit(partial(jp.output_lengths, **geometry))(lengths).tolist() == expected
    assert jp.output_shape((3, 29), **geometry, axes=1) == (3, expected[-1])


def test_output_lengths_of_a_narrow_dtype_and_of_a_whole_axis():
    assert jp.output_lengths(np.array([0, 255], np.uint8), 1, padding=3).tolist() == [0, 261]
    assert jp.output_lengths([0, 9], None).tolist() == [0, 1]


def test_output_shape_passes_none_through():
    assert jp.output_shape((None, 16, 16, 3), (2, None)) == (None, 8, 1, 3)


@pytest.mark.parametrize(
    "spelling",
    [
        {"window": [3, 3], "stride": [2, 2], "padding": [1, 1]},
        {"window": np.array([3, 3]), "stride": np.int64(2), "padding": np.ones((2, 2), int)},
        {"window": 3, "stride": 2, "padding": (1, (1, 1)), "axes": (-3, 2)},
        {"window": (3, 3), "stride": np.array(2), "padding": "SAME", "axes": np.array([1, 2])},
    ],
)
def test_spellings_of_one_geometry(spelling):
    x = tied(np.random.default_rng(0), (2, 7, 7, 3))
    assert_close(jp.max_pool(x, **spelling), jp.max_pool(x, (3, 3), stride=2, padding=1), 0)


@pytest.mark.parametrize("op", ["max", "sum", "avg", "lp", "std", "median", "logsumexp", "gem"])
def test_a_window_of_none_spans_its_axis(op):
    pool, x = getattr(jp, f"{op}_pool"), tied(np.random.default_rng(0), (2, 5, 6, 3))
    assert_close(
        pool(x, (None, 2), stride=1, padding=(0, 1)), pool(x, (5, 2), stride=1, padding=(0, 1))
    )
    assert pool(x[:, :0], None, axes=1, empty=4).tolist() == np.full((2, 1, 6, 3), 4).tolist()


def test_one_name_for_the_padding_leaves_out_a_whole_axis():
    x = tied(np.random.default_rng(0), (4, 5, 2))
    expected = jp.max_pool(x, (None, 3), stride=1, padding=(0, (2, 0)))
    for padding in ("causal", ("valid", "causal")):
        assert_close(jp.max_pool(x, (None, 3), stride=1, padding=padding), expected, 0)


def test_absurd_windows_get_their_answer():
    x, huge = np.array([1.0, 5.0, 3.0], np.float32), 10**9
    same = {"stride": 1, "padding": "same", "axes": 0}
    assert_close(jp.max_pool(x, huge, **same), [5, 5, 5])
    assert_close(jp.avg_pool(x, huge, **same), [3, 3, 3])
    assert_close(jp.avg_pool(x, 10 * huge, **same, count_include_pad=True) * 1e10, [9, 9, 9])
    assert_close(jp.sum_pool(x, huge, stride=1, padding="causal", axes=0), [1, 6, 9])
    assert_close(jp.max_pool(x, 3, dilation=huge, **same), x)
    assert_close(jp.fold_pool(x, huge, **same, init=0, apply=jax.numpy.add), [9, 9, 9])
    assert_close(jax.grad(lambda x: jp.max_pool(x, 2, stride=huge, axes=0).sum())(x), [0, 1, 0])
    assert_close(jp.avg_pool(x, 2, stride=10 * huge, padding=4 * huge, axes=0, empty=7), [7])


@pytest.mark.parametrize("stride", [10**5, 2**31])
@pytest.mark.parametrize("pool", [jp.blur_pool, partial(jp.max_pool, footprint=np.eye(3) > 0)])
def test_a_stride_past_the_array_costs_nothing(pool, stride):
    x, far = tied(np.random.default_rng(0), (8, 8, 1)), partial(pool, window=(3, 3), stride=stride)
    jax.tree.map(assert_close, train(far, x), train(partial(far, stride=8), x))
    assert scratch_of(partial(train, far), x.shape) < 10**4


@pytest.mark.sweep
def test_one_cell_in_the_midst_of_padding():
    y = jp.var_pool(np.ones((1, 1, 1, 1), np.float32), (3000, 3000), stride=1, padding=2999)
    assert y.shape == (1, 3000, 3000, 1)
    assert not y.any()


@pytest.mark.parametrize(
    ("mode", "values", "indices"),
    [("zeros", [0, -1, 0], [-1, 1, -1]), ("wrap", [-2, -1, -2], [3, 1, 3])],
)
def test_a_winner_in_the_padding_has_the_index_of_its_source(mode, values, indices):
    found = jp.max_pool_with_indices([-3, -1, -4, -2], 2, padding=1, pad_mode=mode, axes=0)
    assert [array.tolist() for array in found] == [values, indices]


DISK = np.hypot(*np.mgrid[-9:10, -9:10]) <= 9


@pytest.mark.parametrize("statistic", ["max", "avg"])
@pytest.mark.parametrize("name", ["disk", "speckled"])
@pytest.mark.sampled(4)
def test_large_footprints(name, statistic):
    footprint = DISK if name == "disk" else np.random.default_rng(0).random((11, 12)) < 0.7
    keywords = {"stride": (2, 1), "padding": "same", "footprint": footprint}
    check(chosen_call(statistic, (21, 12, 3), (1, 0), footprint.shape, **keywords), "native")


def test_a_footprint_that_lies_wholly_in_the_padding_of_a_narrow_image():
    geometry = {"stride": (20, 1), "padding": ((9, 0), (1, 1)), "axes": (0, 1), "empty": 7}
    y = jp.max_pool(np.ones((4, 300), np.uint8), 3, footprint=np.eye(3, dtype=bool), **geometry)
    assert_close(y, np.full((1, 300), 7), 0)


@pytest.mark.parametrize("statistic", ["max", "sum"])
def test_the_corners_where_three_filled_borders_meet(statistic):
    borders = {"stride": 1, "padding": (1, 2, 1), "pad_mode": ("edge", "wrap", "reflect")}
    check(chosen_call(statistic, (3, 4, 3, 2), (0, 1, 2), (2, 2, 2), **borders), "native")


def test_an_accelerators_pass_of_many_taps_is_no_long_chain():
    """As a chain of 29 comparisons, this took XLA exponential time."""
    geometry = {"stride": 19, "padding": ((48, 1),), "pad_mode": "symmetric"}
    call = chosen_call(
        "max", (3, 87, 2), (1,), (105,), options={"where": Code("where")}, **geometry
    )
    check(call, "accelerator")


@pytest.mark.parametrize(
    "pool",
    [
        jp.max_pool,
        jp.blur_pool,
        partial(jp.std_pool, padding=1, pad_mode="edge"),
        partial(jp.median_pool, footprint=np.array([True, False, True])),
        lambda *arguments, **keywords: jp.windows(*arguments, **keywords)[0],
    ],
)
def test_a_lone_windows_stride_changes_nothing(pool):
    x = np.array([2, 7, 3], np.float32)
    huge, fitting = (partial(pool, window=3, stride=stride, axes=0) for stride in (10**12, 3))
    jax.tree.map(assert_close, train(huge, x), train(fitting, x))


def test_forward_mode_through_a_strided_volume_with_one_channel(target):
    """On jax 0.10, XLA:CPU may crash in a sum of products that has 7 axes."""
    x = np.random.default_rng(0).random((2, 22, 16, 12, 1), np.float32)
    pool = partial(jp.lp_pool, window=(2, 2, 2))
    assert_close(*jax.jit(lambda x: jax.jvp(pool, (x,), (x,)))(x))  # a norm is in proportion to x
