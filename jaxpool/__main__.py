"""A first run: shows where a gradient goes, then checks and times a pool beside stock JAX."""

import statistics
import sys
import time
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxpool

SMALL = [[1, 3, 2, 2], [3, 0, 2, 2], [0, 1, 9, 4], [7, 1, 4, 8]]
STEM_SHAPE = (8, 112, 112, 64)


def _show_routing() -> None:
    x = jnp.array(SMALL, np.float32)
    y, pull = jax.vjp(lambda x: jaxpool.max_pool(x, 2, axes=(0, 1)), x)
    print(f"x =\n{x}\n\njaxpool.max_pool(x, 2, axes=(0, 1)) =\n{y}\n")
    print(f"The gradient goes to each window's first maximum:\n{pull(jnp.ones_like(y))[0]}\n")


def _train(pool: Callable[[jax.Array], jax.Array], x: jax.Array) -> tuple[float, list[jax.Array]]:
    """The median milliseconds for the value and the gradient, and those two."""

    @jax.jit
    def step(x: jax.Array) -> list[jax.Array]:
        y, pull = jax.vjp(pool, x)
        return [y, *pull(y)]

    seconds = []
    for _ in range(12):  # the median leaves out the first call, which compiles
        start = time.perf_counter()
        jax.block_until_ready(step(x))
        seconds.append(time.perf_counter() - start)
    return 1e3 * statistics.median(seconds), step(x)


def _stock(x: jax.Array) -> jax.Array:
    padding = ((0, 0), (1, 1), (1, 1), (0, 0))
    return lax.reduce_window(x, -np.inf, lax.max, (1, 3, 3, 1), (1, 2, 2, 1), padding)


def main() -> None:
    _show_routing()
    device = jax.devices()[0].device_kind
    print(f"ResNet's 3x3/2 max pool of {STEM_SHAPE}, value and gradient, on {device}:", flush=True)
    x = jnp.maximum(np.random.default_rng(0).standard_normal(STEM_SHAPE, np.float32), 0)
    ours, found = _train(lambda x: jaxpool.max_pool(x, (3, 3), stride=2, padding=1), x)
    stock, expected = _train(_stock, x)
    if not all(map(np.allclose, found, expected)):
        sys.exit(f"jaxpool and stock JAX disagree on jax {jax.__version__}. Please report this.")
    print(f"  stock JAX {stock:8.2f} ms\n  jaxpool   {ours:8.2f} ms")
    print(f"The results match, and jaxpool ran at {stock / ours:.1f}x the speed.")


if __name__ == "__main__":
    main()
