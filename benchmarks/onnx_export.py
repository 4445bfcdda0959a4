"""Times pools in ONNX Runtime, converted by jax2onnx from jaxpool and from Flax.

Run it with `python -m benchmarks.onnx_export`.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import onnxruntime
from flax import nnx
from jax2onnx import to_onnx

import jaxpool as jp
import jaxpool.onnx_plugin

SHAPE = (8, 56, 56, 64)
ROUNDS = 200
POOLS = [
    ("max", 3, 2, "SAME"),
    ("max", 2, 2, "VALID"),
    ("avg", 3, 1, "SAME"),
    ("avg", 2, 2, "VALID"),
]


def load(function: Callable[..., Any], x: np.ndarray) -> Callable[[], Any]:
    model: Any = to_onnx(function, [("B", *x.shape[1:])])
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    return partial(session.run, None, {session.get_inputs()[0].name: x})


def in_flax(name: str, k: int, s: int, padding: str, x: Any) -> Any:
    """Looks the function up late, since jax2onnx replaces it while it converts."""
    return getattr(nnx, f"{name}_pool")(x, window_shape=(k, k), strides=(s, s), padding=padding)


def in_jaxpool(name: str, k: int, s: int, padding: str, x: Any) -> Any:
    pool = jp.max_pool if name == "max" else partial(jp.avg_pool, count_include_pad=True)
    return pool(x, (k, k), stride=s, padding=padding)


def main() -> None:
    x = np.random.default_rng(0).standard_normal(SHAPE, np.float32)
    print("| Pool | jaxpool, ms | Flax, ms | Ratio |\n|---|---|---|---|")
    for pool in POOLS:
        runs = [load(partial(library, *pool), x) for library in (in_jaxpool, in_flax)]
        np.testing.assert_allclose(runs[0](), runs[1](), atol=1e-5)
        times: list[list[float]] = [[], []]
        for _ in range(ROUNDS):  # in turns, so that both meet the same load
            for run, each in zip(runs, times, strict=True):
                start = time.perf_counter()
                run()
                each.append(1000 * (time.perf_counter() - start))
        ours, theirs = map(statistics.median, times)
        name, k, s, padding = pool
        label = f"{name} {k}x{k}, stride {s}, {padding.lower()}"
        print(f"| {label} | {ours:.2f} | {theirs:.2f} | {ours / theirs:.2f} |")


if __name__ == "__main__":
    main()
