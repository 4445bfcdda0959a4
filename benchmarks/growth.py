"""How the cost grows with the window and the batch, and what an eager call costs."""

import dataclasses
from collections.abc import Iterator

import jax.numpy as jnp

from benchmarks import jax_pools
from benchmarks.races import Row, run
from benchmarks.timing import Contender
from benchmarks.workloads import Workload

EAGER = Workload("eager-x100", "max", (1, 8, 8, 4), window=2, stride=2)


def workloads() -> Iterator[Workload]:
    """Rows to compare with each other. They are run without peers, which would take minutes."""
    for op in ("max", "avg"):
        for window in (4, 8, 32, 128, 256, 1000, 1024):
            yield Workload(f"{op}-{window}", op, (8, 16384, 16), window, 1, window // 2)
        yield Workload(f"{op}-32x32x32", op, (1, 64, 64, 64, 8), 32, 1, 16)
        stem = Workload(f"{op}-stem", op, (8, 112, 112, 64), 3, 2, 1)
        for batch in (8, 16, 80):
            shape = (batch, *stem.shape[1:])
            yield dataclasses.replace(stem, name=f"{stem.name}-batch-{batch}", shape=shape)


def measure_eager(w: Workload, rounds: int) -> Row:
    """A hundred calls on a small array, outside `jit`."""
    x = jnp.asarray(w.input())

    def hundred(pool: jax_pools.Pool | None) -> Contender:
        assert pool is not None
        return Contender(lambda: [pool(x).block_until_ready() for _ in range(100)])

    pools = {"jaxpool": jax_pools.ours(w), "stock": jax_pools.stock(w, "forward")}
    return run("eager", w, "forward", {name: hundred(p) for name, p in pools.items()}, rounds)
