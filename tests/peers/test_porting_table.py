"""Each row of the table of calls in docs/porting.md."""

import re
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import equinox
import jax.numpy as jnp
import keras
import numpy as np
import pytest
import torch
from flax import linen
from onnx import helper

import jaxpool as jp
from jaxpool import compat
from tests.helpers import assert_close, tied
from tests.peers.test_compat_onnx import runtime
from tests.test_recorded import CASES, check_case

PAGE = (Path(__file__).parents[2] / "docs/porting.md").read_text("utf-8")
ROWS = re.findall(r"(?m)^\| ([\w.]+) \| (.*) \| `(jp\..*)` \|$", PAGE)
RECORDED = {"TensorFlow.js": "pool3d", "athena": "athena-maxpool3d"}


def in_onnx_runtime(operator, x, **attributes):
    x = np.asarray(x)
    return runtime(helper.make_node(operator, ["x"], ["y"], **attributes), x)(x)[0]


NAMES = {
    "jp": jp,
    "F": torch.nn.functional,
    "nn": linen,
    "eqx": equinox,
    "keras": keras,
    "tf": SimpleNamespace(nn=compat.tf),  # which is held to TensorFlow's recorded results
    **{operator: partial(in_onnx_runtime, operator) for operator in ("MaxPool", "AveragePool")},
}


def test_every_library_has_a_row():
    assert len({library for library, _, _ in ROWS}) == 8


@pytest.mark.parametrize(("library", "theirs", "ours"), [r for r in ROWS if r[0] not in RECORDED])
@pytest.mark.parametrize(
    "sizes", [{"k": 3, "s": 2, "p": 1, "d": 1}, {"k": 4, "s": 3, "p": 2, "d": 2}]
)
def test_a_call_that_runs_here(library, theirs, ours, sizes):
    x = tied(np.random.default_rng(0), (2, 10, 11, 12))
    converted = torch.tensor(x) if library == "PyTorch" else jnp.asarray(x)
    expected = eval(theirs.strip("`"), NAMES | sizes | {"x": converted})
    assert_close(eval(ours, NAMES | sizes | {"x": x}), expected)


@pytest.mark.parametrize(("library", "ours"), [(r[0], r[2]) for r in ROWS if r[0] in RECORDED])
def test_a_recorded_call(library, ours):
    cases = [c for c in CASES if c["id"].startswith(RECORDED[library]) and c["op"] in ours]
    assert cases
    for case in cases:
        sizes = {
            "k": case["window"],
            "s": case["stride"],
            "p": case["padding"],
            "d": case["dilation"],
        }
        check_case(lambda x, sizes=sizes: eval(ours, NAMES | sizes | {"x": x}), case)
