"""`compat.onnx` against ONNX's node tests and ONNX Runtime."""

import importlib
import re

import jax
import numpy as np
import onnxruntime
import pytest
from onnx import TensorProto, helper
from onnx.backend.test.case import node as node_tests

from jaxpool.compat import onnx as compat
from tests.every_function import BOXES
from tests.helpers import assert_close, ints, pick, randomly, tied, train

# Importing an operator's module builds its cases. MaxRoiPool has none.
for name in sorted(set(compat.__all__) - {"max_roi_pool"}):
    importlib.import_module(f"{node_tests.__name__}.{name.replace('_', '')}")
NODE_TESTS = {case.name: case for case in node_tests._NodeTestCases}
# Its divisor counts ceil mode's overhang, where ONNX Runtime's and PyTorch's don't.
DISPUTED = "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True"


def run(node, *inputs):
    """Runs a node as an importer of ONNX models would."""
    function = getattr(compat, re.sub("(?<=.)(?=[A-Z])", "_", node.op_type).lower())
    attributes = {a.name: helper.get_attribute_value(a) for a in node.attribute}
    if len(node.output) == 2:
        return function(*inputs, **attributes, return_indices=True)
    return (function(*inputs, **attributes),)


def runtime(node, *inputs, opset=22):
    """The node as a function in ONNX Runtime."""
    declared = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
        for name, x in zip(node.input, inputs, strict=True)
    ]
    types = zip(node.output, (TensorProto.FLOAT, TensorProto.INT64), strict=False)
    outputs = [helper.make_tensor_value_info(name, dtype, None) for name, dtype in types]
    graph = helper.make_graph([node], "pool", declared, outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=10)
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 3
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return lambda *inputs: session.run(None, dict(zip(node.input, inputs, strict=True)))


def test_all_the_node_tests_are_found():
    assert DISPUTED in NODE_TESTS
    assert len(NODE_TESTS) >= 66


@pytest.mark.parametrize("name", NODE_TESTS)
def test_node(name):
    (node,), ((inputs, expected),) = NODE_TESTS[name].model.graph.node, NODE_TESTS[name].data_sets
    if name == DISPUTED:
        expected = runtime(node, *inputs)(*inputs)
    for found, wanted in zip(run(node, *inputs), expected, strict=True):
        assert_close(found, wanted, 1e-3)


def random_attributes(rng, rank):
    attributes = {"kernel_shape": ints(rng, 2, 3, rank)}
    attributes |= pick(rng, {}, {"strides": ints(rng, 1, 2, rank)}, {"strides": (2,) * rank})
    if rng.random() < 0.3:  # ONNX Runtime ignores the dilation when it works out `auto_pad`
        return attributes | {"auto_pad": pick(rng, "VALID", "SAME_UPPER", "SAME_LOWER")}
    attributes |= pick(rng, {}, {"dilations": ints(rng, 1, 2, rank)})
    return attributes | {"pads": ints(rng, 0, 1, 2 * rank), "ceil_mode": pick(rng, 0, 1)}


def random_input(rng):
    rank = pick(rng, 1, 2, 3)
    return rank, tied(rng, (*ints(rng, 1, 2, 2), *ints(rng, 5, 7, rank)))


@randomly
def test_max_pool(rng):
    rank, x = random_input(rng)
    attributes = random_attributes(rng, rank)
    for order in (1, 0):
        node = helper.make_node("MaxPool", ["x"], ["y", "i"], **attributes, storage_order=order)
        values, indices = runtime(node, x)(x)
        jax.tree.map(assert_close, run(node, x), (values, indices))
    # ONNX has no gradients, but its indices say where they go.
    cotangent = tied(rng, values.shape)
    expected = np.bincount(indices.ravel(), cotangent.ravel(), x.size).reshape(x.shape)
    assert_close(train(lambda x: compat.max_pool(x, **attributes), x, cotangent)[1], expected)


@randomly
def test_average_pool(rng):
    rank, x = random_input(rng)
    attributes = random_attributes(rng, rank) | {"count_include_pad": pick(rng, 0, 1)}
    node = helper.make_node("AveragePool", ["x"], ["y"], **attributes)
    theirs, tangent = runtime(node, x), tied(rng, x.shape)
    found = jax.jit(lambda x: jax.jvp(lambda x: run(node, x)[0], (x,), (tangent,)))(x)
    jax.tree.map(assert_close, found, (*theirs(x), *theirs(tangent)))  # it is linear


@pytest.mark.parametrize(
    ("attributes", "pads"),
    [
        ({"kernel_shape": [3], "dilations": [2]}, [2, 2]),
        ({"kernel_shape": [1], "strides": [5]}, [0, 0]),
    ],
    ids=["dilated", "stride above the kernel"],
)
@pytest.mark.parametrize("operator", ["MaxPool", "AveragePool"])
def test_auto_pad_follows_the_specification(operator, attributes, pads):
    x = np.arange(10, dtype=np.float32).reshape(1, 1, 10)
    automatic, explicit = (
        helper.make_node(operator, ["x"], ["y"], **attributes, **padding)
        for padding in ({"auto_pad": "SAME_UPPER"}, {"pads": pads})
    )
    assert_close(*run(automatic, x), *runtime(explicit, x)(x))


@randomly
def test_lp_pool(rng):
    rank, x = random_input(rng)
    attributes = random_attributes(rng, rank) | pick(rng, {}, {"p": 1}, {"p": 3})
    node = helper.make_node("LpPool", ["x"], ["y"], **attributes)
    assert_close(*run(node, x), *runtime(node, x)(x))


@pytest.mark.parametrize(
    ("operator", "attributes"),
    [
        ("GlobalMaxPool", {}),
        ("GlobalAveragePool", {}),
        ("GlobalLpPool", {}),
        ("GlobalLpPool", {"p": 3}),
    ],
)
@pytest.mark.parametrize("shape", [(2, 3, 11), (1, 2, 3, 4, 5)])
def test_global_pools(operator, attributes, shape):
    x, node = (
        tied(np.random.default_rng(0), shape),
        helper.make_node(operator, ["x"], ["y"], **attributes),
    )
    assert_close(*run(node, x), *runtime(node, x, opset=21)(x))


@randomly
def test_max_unpool(rng):
    rank = pick(rng, 1, 2, 3)
    window, pads = ints(rng, 2, 3, rank), ints(rng, 0, 1, 2 * rank)
    attributes = {"kernel_shape": window, "strides": ints(rng, 2, 3, rank), "pads": pads}
    node = helper.make_node("MaxUnpool", ["x", "i"], ["y"], **attributes)
    x = tied(rng, (2, 2, *ints(rng, 2, 4, rank)))
    indices = rng.integers(x.size, size=x.shape)
    assert_close(*run(node, x, indices), *runtime(node, x, indices, opset=21)(x, indices))


@pytest.mark.parametrize("mode", ["avg", "max"])
@pytest.mark.parametrize("coordinates", ["half_pixel", "output_half_pixel"])
@pytest.mark.parametrize("ratio", [-1, 0, 2])
def test_roi_align(mode, coordinates, ratio):
    sizes = {"output_height": 2, "output_width": 3, "sampling_ratio": ratio, "spatial_scale": 0.5}
    node = helper.make_node(
        "RoiAlign",
        ["x", "r", "b"],
        ["y"],
        mode=mode,
        coordinate_transformation_mode=coordinates,
        **sizes,
    )
    inputs = tied(np.random.default_rng(0), (2, 3, 5, 6)), 3 * BOXES, np.array([1, 0, 1])
    found = run(node, *inputs)
    # Exporters write -1 where ONNX says 0, and ONNX Runtime refuses it.
    next(a for a in node.attribute if a.name == "sampling_ratio").i = max(ratio, 0)
    assert_close(*found, *runtime(node, *inputs, opset=21)(*inputs), 1e-4)


def test_max_roi_pool():
    node = helper.make_node("MaxRoiPool", ["x", "r"], ["y"], pooled_shape=[2, 3], spatial_scale=0.5)
    inputs = tied(np.random.default_rng(0), (2, 3, 5, 6)), np.insert(3 * BOXES, 0, [1, 0, 1], 1)
    assert_close(*run(node, *inputs), *runtime(node, *inputs, opset=21)(*inputs), 0)
