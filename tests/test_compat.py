"""What `jaxpool.compat` can be held to without the libraries that it stands in for."""

import json
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pytest

from jaxpool.compat import flax, onnx, tf, torch
from tests.helpers import assert_close, tied

TENSORFLOW = json.loads((Path(__file__).with_name("data") / "tf.json").read_text())
X = tied(np.random.default_rng(0), (2, 4, 6, 6))


@pytest.mark.parametrize(
    "case",
    [pytest.param(c, marks=pytest.mark.slow if i % 3 else ()) for i, c in enumerate(TENSORFLOW)],
    ids=lambda case: case["function"],
)
def test_tensorflow_as_recorded(case):
    def array(name):
        return np.array(case[name]["numbers"], np.float32).reshape(case[name]["shape"])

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
        (torch.max_pool2d, (7,), {}, "window 7 does not fit"),
        (torch.avg_pool2d, ((2, 2, 2),), {}, "kernel_size .* has length 3"),
        (torch.avg_pool2d, (2,), {"divisor_override": 0}, "divisor_override is 0"),
        (torch.lp_pool2d, (0, 2), {}, "norm_type is 0"),
        (torch.max_unpool2d, (X.astype(int), 2), {"output_size": (20, 20)}, "output_size"),
        (torch.fractional_max_pool2d, (2, 3), {}, "key=jax.random.key"),
        (torch.fractional_max_pool2d, (2,), {}, "both None"),
        (torch.fractional_max_pool2d, (2, 3), {"_random_samples": X}, r"shape \(2, 4, 2\)"),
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
    with pytest.raises((TypeError, ValueError), match=f"(?s)pool.*{pattern}"):
        function(X, *args, **kwargs)
