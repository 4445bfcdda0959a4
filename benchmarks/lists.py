"""Pools over lists of neighbours and `last_pool`, against gathers in plain JAX and PyTorch."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool as jp
from benchmarks.races import Race, assert_same
from benchmarks.ragged import Case, against_plain
from benchmarks.timing import Contender
from benchmarks.workloads import MODES, cotangent, normal

POOLS = {"max": jp.max_pool, "mean": jp.avg_pool, "std": jp.std_pool, "sum": jp.sum_pool}


def clouds(name: str) -> Case:
    return Case(
        lambda x, lists: POOLS[name](x, jp.Neighbors(lists[:, :, None]), axes=1),
        jax.vmap(lambda x, lists: getattr(jnp, name)(x[lists], 1)),
        cotangent((8, 4096, 128)),
        (np.random.default_rng(1).integers(4096, size=(8, 1024, 32), dtype=np.int32),),
    )


def bags(name: str, skewed: bool) -> Case:
    """If `skewed`, the tokens follow Zipf's law, so a few rows are in nearly every bag."""
    rng, size = np.random.default_rng(1), (4096, 40)
    tokens = rng.zipf(1.1, size) % 100_000 if skewed else rng.integers(100_000, size=size)
    return Case(
        lambda table, bags: POOLS[name](table, jp.Neighbors(bags), axes=0),
        lambda table, bags: getattr(jnp, name)(table[bags], 1),
        cotangent((100_000, 64)),
        (tokens.astype(np.int32),),
    )


def last_token(shape: tuple[int, int, int]) -> Case:
    def plain(x: jax.Array, is_token: jax.Array) -> jax.Array:
        last = jnp.where(is_token, jnp.arange(shape[1]), 0).max(1)
        return jnp.take_along_axis(x, last[:, None, None], 1)

    lengths = np.random.default_rng(1).integers(1, shape[1], (shape[0], 1))
    return Case(
        lambda x, is_token: jp.last_pool(x, None, axes=1, where=is_token[..., None]),
        plain,
        cotangent(shape),
        (np.arange(shape[1]) < lengths,),
    )


def _with_embedding_bag(name: str, skewed: bool, mode: str) -> dict[str, Contender]:
    torch: Any = importlib.import_module("torch")
    case = bags(name, skewed)
    found = against_plain(lambda: case, mode)
    table = torch.tensor(np.array(case.x), requires_grad=mode == "train")
    tokens, g = torch.tensor(case.places[0]), torch.tensor(np.array(normal((4096, 64), 2)))

    def call() -> tuple[Any, ...]:
        y = torch.nn.functional.embedding_bag(tokens, table, mode=name)
        return (y, *torch.autograd.grad(y, table, g)) if mode == "train" else (y,)

    assert_same(list(found["jaxpool"].call()), [y.detach().numpy() for y in call()], share=0.999)
    return found | {"eager": Contender(call)}


def races() -> Iterator[Race]:
    cases: dict[str, Callable[[], Case]] = {
        **{f"clouds-{name}": partial(clouds, name) for name in ("max", "mean", "std")},
        "last-token": partial(last_token, (32, 512, 384)),
        "last-token-long": partial(last_token, (4, 8192, 1024)),
    }
    for mode in MODES:
        for label, case in cases.items():
            yield Race("lists", label, mode, partial(against_plain, case, mode))
        for name, skewed in (("sum", False), ("mean", False), ("max", False), ("mean", True)):
            label = f"bags-{name}{'-zipf' * skewed}"
            yield Race("lists", label, mode, partial(_with_embedding_bag, name, skewed, mode))
