"""How the cost grows with the window and the batch, and what an eager call costs."""

from collections.abc import Iterator
from functools import partial

import jax.numpy as jnp

import jaxpool as jp
from benchmarks import jax_pools, pools
from benchmarks.races import Race
from benchmarks.timing import Contender, compiled
from benchmarks.workloads import Workload, cotangent


def _workloads() -> Iterator[Workload]:
    for op in ("max", "avg"):
        for window in (4, 32, 1024):
            yield Workload(f"{op}-{window}", op, (8, 16384, 16), window, 1, window // 2)
        yield Workload(f"{op}-32x32x32", op, (1, 64, 64, 64, 8), 32, 1, 16)
        yield Workload(f"{op}-stem-batch-80", op, (80, 112, 112, 64), 3, 2, 1)


def _fold(window: int) -> dict[str, Contender]:
    options = {
        "stride": 1,
        "padding": "same",
        "init": 0,
        "apply": lambda total, v: 0.9 * total + v * v,
    }
    x = jnp.asarray(cotangent((8, 4096, 16)))
    return {
        "jaxpool": compiled(
            jax_pools.in_mode(partial(jp.fold_pool, window=(window,), **options), "train"), x, x
        )
    }


def races() -> Iterator[Race]:
    """Rows to compare with each other and with the floor. Other peers would take minutes."""
    every = pools.races("growth", pools.in_each_layout(_workloads()), ["floor"])
    yield from (race for race in every if race.mode == "train")
    for window in (9, 10, 27, 28):
        yield Race("growth", f"fold-{window}", "train", partial(_fold, window), "last")


def _eager(w: Workload) -> dict[str, Contender]:
    x = w.input()

    def hundred(pool: jax_pools.Pool | None) -> Contender:
        assert pool is not None
        return Contender(lambda: [pool(x).block_until_ready() for _ in range(100)])

    return {"jaxpool": hundred(jax_pools.ours(w)), "stock": hundred(jax_pools.stock(w, "forward"))}


def eager() -> Iterator[Race]:
    """A hundred calls on a small array, outside `jit`."""
    for w in pools.in_each_layout([Workload("100-calls", "max", (1, 8, 8, 4), 2, 2)]):
        yield Race("eager", w.name, "forward", partial(_eager, w), w.layout)
