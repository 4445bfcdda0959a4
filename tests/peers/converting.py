"""Takes a function through jax2onnx and into ONNX Runtime."""

import jax
import numpy as np
import onnx
import onnxruntime
from jax2onnx import to_onnx

import jaxpool.onnx_plugin  # noqa: F401
from tests.helpers import assert_close


class Converted:
    """A function in ONNX Runtime. An input is a shape, or a `ShapeDtypeStruct`."""

    def __init__(self, function, *inputs, **options):
        self.function, self.model = function, to_onnx(function, inputs, **options)
        onnx.checker.check_model(self.model, full_check=True)
        settings = onnxruntime.SessionOptions()
        settings.intra_op_num_threads = 1
        settings.log_severity_level = 3  # errors alone
        self.session = onnxruntime.InferenceSession(self.model.SerializeToString(), settings)
        self.operators = [node.op_type for node in self.model.graph.node]

    def __call__(self, *arrays):
        names = [each.name for each in self.session.get_inputs()]
        return self.session.run(None, dict(zip(names, arrays, strict=True)))

    def optimised(self, path):
        """The operators that ONNX Runtime runs, once it has simplified the graph."""
        settings = onnxruntime.SessionOptions()
        settings.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        settings.optimized_model_filepath = str(path)
        onnxruntime.InferenceSession(self.model.SerializeToString(), settings)
        return [node.op_type for node in onnx.load(path).graph.node]

    def check(self, *arrays, tolerance=1e-5):
        """Compares the values and the dtypes with JAX's."""
        expected = jax.tree.leaves(jax.jit(self.function)(*arrays))
        for found, wanted in zip(self(*arrays), expected, strict=True):
            assert found.dtype == wanted.dtype
            assert_close(found, wanted, tolerance)


def spec(shape, dtype):
    return jax.ShapeDtypeStruct(shape, np.dtype(dtype))
