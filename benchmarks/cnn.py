"""One whole training step of a small CNN, to show what the gain is worth between convolutions."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from benchmarks import jax_pools
from benchmarks.races import Row, run
from benchmarks.timing import compiled
from benchmarks.workloads import Workload

WORKLOAD = Workload("small-cnn", "cnn", (32, 64, 64, 3))
CLASSES = 10
# Each block is a 3x3 convolution to this many channels, a ReLU, and a max pool.
BLOCKS = (
    (32, {"window": 3, "stride": 2, "padding": 1}),
    (64, {"window": 2, "stride": 2}),
    (64, {"window": 2, "stride": 2}),
)


def _step(
    make_pool: Callable[[Workload], Any], w: Workload, weights: Any, x: jax.Array, labels: jax.Array
) -> tuple[jax.Array, Any]:
    layout = "NHWC" if w.layout == "last" else "NCHW"

    def loss(weights: Any) -> jax.Array:
        h = x
        for kernel, (_, geometry) in zip(weights, BLOCKS, strict=False):
            numbers = (layout, "HWIO", layout)
            h = lax.conv_general_dilated(h, kernel, (1, 1), "SAME", dimension_numbers=numbers)
            h = make_pool(dataclasses.replace(w, op="max", **geometry))(jax.nn.relu(h))
        logits = h.mean(w.axes) @ weights[-1]
        return -jnp.mean(jax.nn.log_softmax(logits) * jax.nn.one_hot(labels, CLASSES))

    value, gradients = jax.value_and_grad(loss)(weights)
    return value, jax.tree.map(lambda weight, slope: weight - 0.1 * slope, weights, gradients)


def measure(w: Workload, rounds: int) -> Row:
    rng = np.random.default_rng(0)
    channels = [w.shape[-1], *(width for width, _ in BLOCKS)]
    shapes = [(3, 3, *channels[i : i + 2]) for i in range(len(BLOCKS))] + [(channels[-1], CLASSES)]
    weights = [jnp.asarray(0.1 * rng.standard_normal(shape, np.float32)) for shape in shapes]
    arguments = weights, jnp.asarray(w.input()), jnp.asarray(rng.integers(CLASSES, size=w.shape[0]))
    pools = {"jaxpool": jax_pools.ours, "stock": partial(jax_pools.stock, mode="train")}
    contenders = {
        name: compiled(partial(_step, pool, w), *arguments) for name, pool in pools.items()
    }
    close = partial(np.testing.assert_allclose, rtol=1e-3, atol=1e-4)
    jax.tree.map(close, contenders["jaxpool"].call(), contenders["stock"].call())
    return run("cnn", w, "train", contenders, rounds, "stock")
