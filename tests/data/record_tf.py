"""Records TensorFlow's results for random calls: `python tests/data/record_tf.py > tf.json`.

TensorFlow's own CPU kernels take only channels-last input, so a channels-first call's results come
from the same call on the transposed array.
"""

import importlib
import json
import os
import sys

import numpy as np

FORMATS = {1: ("NWC", "NCW"), 2: ("NHWC", "NCHW"), 3: ("NDHWC", "NCDHW")}


def random_call(rng):
    """A function's name, a channels-last shape, and its arguments in both layouts."""

    def pick(*choices):
        return choices[rng.integers(len(choices))]

    def sizes(low, high):
        each = rng.integers(low, high + 1, rank).tolist()
        same = pick(each[0], each[:1], each, None)
        return (same, same) if same else ([1, *each, 1], [1, 1, *each])

    rank = pick(1, 2, 2, 3)
    shape = [pick(1, 2) if rank < 3 else 1, *rng.integers(3, 9 // rank + 3, rank).tolist(), 2]
    name = pick("max_pool", "avg_pool", f"max_pool{rank}d", f"avg_pool{rank}d", "pool")
    arguments = {"padding": (pick("SAME", "VALID"),) * 2, "data_format": FORMATS[rank]}
    if name == "pool":
        window = rng.integers(2, 4, rank).tolist()
        extra = pick({}, {"strides": [2] * rank}, {"dilations": [2] + [1] * (rank - 1)})
        given = {"window_shape": window, "pooling_type": pick("MAX", "AVG"), **extra}
        return name, shape, arguments | {key: (value, value) for key, value in given.items()}
    arguments |= {"ksize": sizes(2, 3), "strides": sizes(1, 3)}
    if rank == 2 and rng.random() < 0.3:
        name = "max_pool_with_argmax"
        arguments |= {"include_batch_in_index": (pick(False, True),) * 2}
    elif name.startswith("max") and rank < 3 and rng.random() < 0.4:
        pairs = rng.integers(0, 2, (rank, 2)).tolist()
        arguments["padding"] = ([[0, 0], *pairs, [0, 0]], [[0, 0], [0, 0], *pairs])
    return name, shape, arguments


def record(tf, rng):
    name, shape, both = random_call(rng)
    first = int(name != "max_pool_with_argmax" and rng.random() < 0.4)
    arguments = [{key: value[layout] for key, value in both.items()} for layout in (0, 1)]
    # TensorFlow's 3-D max gradient credits every tied cell, so that one gets no ties.
    distinct = len(shape) == 5 and ("max" in name or arguments[0].get("pooling_type") == "MAX")
    x = rng.permutation(np.prod(shape)).reshape(shape) if distinct else rng.integers(-2, 3, shape)
    x = tf.constant(x, tf.float32)
    with tf.GradientTape() as tape:
        tape.watch(x)
        y, *argmax = tf.nest.flatten(getattr(tf.nn, name)(x, **arguments[0]))
    dy = tf.constant(rng.integers(-2, 3, y.shape), tf.float32)
    arrays = {"x": x, "y": y, "dy": dy, "dx": tape.gradient(y, x, dy)}
    case = {"function": name, "arguments": arguments[first]}
    for key, array in (arrays | dict(zip(["argmax"], argmax, strict=False))).items():
        array = np.moveaxis(array.numpy(), -1, 1) if first else array.numpy()
        numbers = [json.loads(f"{number:.5g}") for number in array.ravel()]
        case[key] = {"shape": array.shape, "numbers": numbers}
    return case


def main(count=60):
    os.environ["TF_ENABLE_ONEDNN_OPTS"] = "0"
    tf, rng, cases = importlib.import_module("tensorflow"), np.random.default_rng(0), []
    while len(cases) < int(count):
        try:
            case = record(tf, rng)
        except (ValueError, tf.errors.OpError) as error:
            print(f"refused: {error}", file=sys.stderr)
        else:
            cases += [case] if case["y"]["numbers"] else []
    print("[", ",\n".join(json.dumps(case, separators=",:") for case in cases), "]", sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
