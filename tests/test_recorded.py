"""Results recorded from athena's Fortran kernels and from TensorFlow.js's 3-D pool."""

import json
from functools import partial
from pathlib import Path

import numpy as np
import pytest

import jaxpool as jp
from tests.helpers import assert_close, train

DATA = Path(__file__).with_name("data")
CASES = [
    case
    for name in ("athena", "tfjs_pool3d")
    for case in json.loads((DATA / f"{name}.json").read_text())
]


def check_case(pool, case):
    def array(name, shape):
        return np.array([float(number) for number in case[name]], np.float32).reshape(case[shape])

    x = array("x", "shape")
    assert pool(x).shape == tuple(case["out_shape"])
    if "y" in case:
        assert_close(pool(x), array("y", "out_shape"), 1e-3)
    if "dx" in case:
        assert_close(train(pool, x, array("dy", "out_shape"))[1], array("dx", "shape"), 1e-3)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["id"])
def test_recorded(case):
    geometry = {name: case[name] for name in ("window", "stride", "dilation", "padding", "axes")}
    check_case(partial(getattr(jp, f"{case['op']}_pool"), **geometry), case)
