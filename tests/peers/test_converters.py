"""A CNN with jaxpool's pools, through jax2onnx without the plugin and into ONNX Runtime."""

import jax
import numpy as np
import onnxruntime
import pytest
from jax2onnx import to_onnx
from jax2onnx.plugins.plugin_system import PLUGIN_REGISTRY

import jaxpool as jp
from tests.helpers import assert_close

RNG = np.random.default_rng(0)
KERNELS = [0.3 * RNG.standard_normal((3, 3, n, 8), np.float32) for n in (3, 8)]
X = RNG.standard_normal((2, 24, 24, 3), np.float32)


@pytest.mark.parametrize("traced_before", [False, True])
def test_jax2onnx(traced_before, monkeypatch):
    monkeypatch.delitem(PLUGIN_REGISTRY, "jaxpool_sealed", raising=False)  # other tests import it

    def convolve(x, kernel):
        numbers = ("NHWC", "HWIO", "NHWC")
        return jax.nn.relu(
            jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=numbers)
        )

    @jax.jit
    def network(x):
        x = jp.max_pool(convolve(x, KERNELS[0]), (3, 3), stride=2, padding=1)
        x = jp.avg_pool(convolve(x, KERNELS[1]), (3, 3), stride=1, padding="same")
        x = jp.max_pool(jp.avg_pool(x, (2, 2)), (2, 2))
        return x, jp.global_avg_pool(x, axes=(1, 2)), jp.global_max_pool(x, axes=(1, 2))

    if traced_before:
        network(X)
    with jp.portable(reduce_window=False):
        model = to_onnx(network, [X.shape])
    session = onnxruntime.InferenceSession(model.SerializeToString())
    found = session.run(None, {session.get_inputs()[0].name: X})
    jax.tree.map(assert_close, tuple(found), network(X))
