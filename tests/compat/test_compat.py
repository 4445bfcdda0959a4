"""What `jaxpool.compat` can be held to without the libraries that it stands in for."""

import json
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

from jaxpool.compat import flax, onnx, tf, torch, torchvision
from tests.engine.test_lowering import assert_round_trips
from tests.helpers import assert_close, tied, train

DATA = Path(__file__).parents[1] / "data"
TENSORFLOW = json.loads((DATA / "tf.json").read_text())
TORCHVISION = json.loads((DATA / "torchvision.json").read_text())
X = tied(np.random.default_rng(0), (2, 4, 6, 6))
ROIS = np.array([[0, 1, 1, 4, 4]], np.float32)


def recorded(array):
    return np.array(array["numbers"], np.float32).reshape(array["shape"])


@pytest.mark.parametrize("case", TORCHVISION["cases"], ids=lambda case: case["function"])
@pytest.mark.sampled(4)
def test_torchvision_as_recorded(case):
    x, rois = recorded(TORCHVISION["x"]), recorded(TORCHVISION["rois"])
    pool = partial(getattr(torchvision, case["function"]), **case["arguments"])
    found = train(partial(pool, boxes=rois), x, recorded(case["dy"]))
    jax.tree.map(
        partial(assert_close, tolerance=2e-4), found, (recorded(case["y"]), recorded(case["dx"]))
    )


def test_torchvision_takes_a_list_of_boxes():
    x, rois = recorded(TORCHVISION["x"]), recorded(TORCHVISION["rois"])
    listed = [rois[rois[:, 0] == image, 1:] for image in range(2)]
    assert_close(torchvision.roi_pool(x, listed, 2), torchvision.roi_pool(x, rois, 2), 0)


@pytest.mark.parametrize(
    "case",
    TENSORFLOW,
    ids=lambda case: case["function"],
)
@pytest.mark.sampled(3)
def test_tensorflow_as_recorded(case):
    def array(name):
        return recorded(case[name])

    def pool(x):
        y, *argmax = jax.tree.leaves(getattr(tf, case["function"])(x, **case["arguments"]))
        return y, argmax

    @jax.jit
    def results(x):
        y, pull, argmax = jax.vjp(pool, x, has_aux=True)
        return y, *pull(array("dy")), *argmax

    names = [name for name in ("y", "dx", "argmax") if name in case]
    for name, found in zip(names, results(array("x")), strict=True):
        assert_close(found, array(name), 1e-4)


def test_tensorflow_pools_groups_of_channels():
    groups = [1, 1, 1, 3]
    assert_close(tf.max_pool(X, groups, groups, "VALID"), X.reshape(2, 4, 6, 2, 3).max(-1))


def test_tensorflow_names_its_results_and_can_widen_the_indices():
    with jax.enable_x64():
        result = tf.max_pool_with_argmax(X, 2, 2, "VALID", output_dtype=np.int64)
        assert result.argmax.dtype == np.int64
        assert_close(X[0].ravel()[result.argmax[0]], result.output[0])


def test_fractional_pooling_from_a_key():
    pool = partial(torch.fractional_max_pool2d, X, 2, output_ratio=0.5, key=jax.random.key(0))
    values, indices = pool(return_indices=True)
    assert values.shape == (2, 4, 3, 3)
    assert_close(pool(), values)
    chosen = np.take_along_axis(X.reshape(2, 4, -1), np.reshape(indices, (2, 4, -1)), -1)
    assert_close(chosen.reshape(values.shape), values)


@pytest.mark.parametrize(
    ("function", "args", "kwargs", "pattern"),
    [
        (torch.max_pool1d, (2,), {}, r"input has shape \(2, 4, 6, 6\)"),
        (torch.max_pool2d, (2,), {"padding": 2}, "not within half of kernel_size"),
        (torch.max_pool2d, (2,), {"padding": "same"}, "padding 'same'"),
        (torch.max_pool2d, (7,), {}, "kernel_size 7 does not fit"),
        (torch.avg_pool2d, ((2, 2, 2),), {}, "kernel_size .* has length 3"),
        (torch.avg_pool2d, (2,), {"divisor_override": 0}, "divisor_override is 0"),
        (torch.lp_pool2d, (0, 2), {}, "norm_type is 0"),
        (torch.max_unpool2d, (X.astype(int), 2), {"output_size": (20, 20)}, "output_size"),
        (torch.fractional_max_pool2d, (2, 3), {}, "key=jax.random.key"),
        (torch.fractional_max_pool2d, (2,), {}, "both None"),
        (torch.fractional_max_pool2d, (2, 3), {"_random_samples": X}, r"shape \(2, 4, 2\)"),
        (torch.adaptive_avg_pool2d, (-1,), {}, "output_size must be positive"),
        (
            torch.fractional_max_pool2d,
            (2, 6),
            {"_random_samples": np.ones((2, 4, 2))},
            "output_size 6 with kernel_size 2",
        ),
        (torch.max_unpool2d, (X.astype(int), 2), {"output_size": (14, 14)}, "one stride.*dilated"),
        (torchvision.roi_align, (ROIS[:, 1:], 2), {}, r"boxes has shape \(1, 4\)"),
        (torchvision.roi_pool, ([ROIS], 2), {}, r"shapes \[\(1, 5\)\]"),
        (torchvision.roi_pool, (ROIS, 2, 0), {}, "spatial_scale must be positive"),
        (flax.max_pool, ((9, 2),), {}, "window_shape 9 does not fit"),
        (flax.avg_pool, ((2, 2), (0, 1)), {}, "strides must be positive"),
        (tf.max_pool2d, (9, 1, "VALID"), {}, "ksize 9 does not fit"),
        (
            onnx.max_unpool,
            (X.astype(int),),
            {"kernel_shape": [0, 2]},
            "kernel_shape must be positive",
        ),
        (
            onnx.max_unpool,
            (X.astype(int),),
            {"kernel_shape": [2, 2], "strides": [0, 1]},
            "strides must be positive",
        ),
        (
            onnx.max_unpool,
            (X.astype(int),),
            {"kernel_shape": [2, 2], "pads": [-1] * 4},
            "pads must not be negative",
        ),
        (onnx.roi_align, (ROIS[:, 1:], [0]), {"mode": "min"}, "mode 'min' is unknown"),
        (onnx.max_roi_pool, (ROIS,), {"pooled_shape": [0, 1]}, "pooled_shape must be positive"),
        (flax.max_pool, (2,), {}, "window_shape must be a sequence"),
        (flax.avg_pool, ((2, 2),), {"padding": (1, 1)}, "none of Flax's"),
        (flax.max_pool, ((2, 2),), {"padding": "CAUSAL"}, "none of Flax's"),
        (tf.max_pool3d, (2, 2, "VALID"), {}, "3 spatial axes"),
        (tf.max_pool2d, (2, 2, "same"), {}, "none of TensorFlow's"),
        (tf.avg_pool2d, (2, 2, [[0, 0], [1, 1], [1, 1], [0, 0]]), {}, "none of TensorFlow's"),
        (tf.max_pool2d, (2, 2, [[1, 0], [1, 1], [1, 1], [0, 0]]), {}, "none of TensorFlow's"),
        (tf.max_pool2d, ([2, 2, 2, 1], 2, "VALID"), {}, "pools the batch"),
        (tf.max_pool2d, ([2, 2, 2], 2, "VALID"), {}, "has length 3"),
        (tf.avg_pool, (2, 2, "VALID", "NCW"), {}, "data_format 'NCW'"),
        (tf.pool, ([2, 2], "SUM"), {}, "pooling_type 'SUM'"),
        (tf.max_pool_with_argmax, (2, 2, "VALID", "NCHW"), {}, "Use 'NHWC'"),
        (onnx.max_pool, (), {"kernel_shape": [2]}, "Pass 2 ints"),
        (onnx.max_pool, (), {"kernel_shape": [2, 2], "pads": [1, 1]}, "Pass 4 ints"),
        (onnx.max_pool, (), {"kernel_shape": [2, 2], "storage_order": 2}, "storage_order"),
        (onnx.lp_pool, (), {"kernel_shape": [2, 2], "auto_pad": b"SAME"}, "'SAME' is unknown"),
        (
            onnx.average_pool,
            (),
            {"kernel_shape": [2, 2], "auto_pad": "VALID", "pads": [1] * 4},
            "contradicts",
        ),
    ],
)
def test_refusals(function, args, kwargs, pattern):
    with pytest.raises((TypeError, ValueError), match=f"(?s)^{function.__name__}: .*{pattern}"):
        function(X, *args, **kwargs)


def test_tensorflows_own_spellings():
    int64 = SimpleNamespace(as_numpy_dtype=np.int64)  # as tf.int64 is
    found = tf.max_pool_with_argmax(X, 2, 2, b"SAME", b"NHWC", output_dtype=int64)
    jax.tree.map(assert_close, found, tf.max_pool_with_argmax(X, 2, 2, "SAME"))


def test_unpooling_to_the_wrong_size_is_refused():
    x = np.arange(25, dtype=np.float32).reshape(1, 5, 5)
    pooled = torch.max_pool2d(x, 2, return_indices=True)
    with pytest.raises(ValueError, match=r"(?s)max_unpool2d: indices holds 18.*output_size"):
        torch.max_unpool2d(*pooled, 2)
    assert torch.max_unpool2d(*pooled, 2, output_size=(5, 5))[0, 3, 3] == 18


@pytest.mark.parametrize(("p", "value", "slope"), [(np.inf, 3, [1, 0]), (-np.inf, 2, [0, 1])])
def test_a_traced_infinite_norm_type(p, value, slope):
    x = np.array([[3, 2]], np.float32)
    y, gradient = jax.jit(lambda p: train(lambda x: torch.lp_pool1d(x, p, 2), x))(p)
    assert (y.item(), gradient.tolist()) == (value, [slope])


def test_narrow_random_samples_choose_the_same_windows():
    x, samples = (
        np.arange(300, dtype=np.float32).reshape(1, 1, 1, 300),
        jax.numpy.full((1, 1, 2), 0.375, "bfloat16"),
    )
    pool = partial(torch.fractional_max_pool2d, x, (1, 2), (1, 211))
    assert_close(pool(_random_samples=samples), pool(_random_samples=samples.astype(np.float32)), 0)


def onnx_round_trip(x):
    attributes = {"kernel_shape": [2, 2], "strides": [2, 2]}
    return onnx.max_unpool(*onnx.max_pool(x, **attributes, return_indices=True), **attributes)


def with_indices(results):
    return results[0] * results[1].astype(results[0].dtype)


@pytest.mark.parametrize(
    ("pool", "symbolic"),
    [
        (onnx_round_trip, "b, 4, 6, 6"),
        (
            lambda x: with_indices(onnx.max_pool(x, kernel_shape=[2, 2], return_indices=True)),
            "b, 4, 6, 6",
        ),
        (
            lambda x: with_indices(
                tf.max_pool_with_argmax(x, 2, 2, "SAME", include_batch_in_index=True)
            ),
            "b, 4, 6, 6",
        ),
        (lambda x: flax.avg_pool(x, x.shape[1:3]), "b, h, w, 6"),
        (onnx.global_lp_pool, "b, 4, h, w"),
    ],
)
@pytest.mark.sampled(3)
def test_symbolic_shapes(pool, symbolic):
    assert_round_trips(pool, symbolic, (3, 4, 6, 6))
