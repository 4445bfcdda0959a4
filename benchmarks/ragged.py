"""The shapes of sequence and graph models, against the line of JAX that each pool replaces.

Ids and ends are traced, as they would be in a model.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool as jp
from benchmarks.races import Race, assert_same
from benchmarks.regions import in_jax
from benchmarks.timing import Contender
from benchmarks.workloads import MODES, cotangent

SENTENCES, PATCHES = (8, 2048, 256), 512


class Case(NamedTuple):
    """Both functions take x, and then the arrays that place the windows."""

    ours: Callable[..., jax.Array]
    plain: Callable[..., jax.Array]
    x: np.ndarray
    places: tuple[np.ndarray, ...] = ()


def _integers(*bounds: int, size: Any) -> np.ndarray:
    return np.random.default_rng(1).integers(*bounds, size=size).astype(np.int32)


def _cuts() -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Cuts each sentence into patches: their starts and stops, and each token's patch."""
    (batch, length, _), rng = SENTENCES, np.random.default_rng(1)
    inner = [np.sort(rng.permutation(length - 1)[: PATCHES - 1] + 1) for _ in range(batch)]
    edges = np.pad(inner, ((0, 0), (1, 1)), constant_values=(0, length)).astype(np.int32)
    ids = np.array([np.searchsorted(row, np.arange(length), "right") for row in inner], np.int32)
    return edges[:, :-1, None], edges[:, 1:, None], ids


def _mean_by_id(count: int, x: jax.Array, ids: jax.Array) -> jax.Array:
    add = partial(jax.ops.segment_sum, segment_ids=ids, num_segments=count)
    return (add(x.astype(np.float32)) / add(jnp.ones((len(x), 1))).clip(1)).astype(x.dtype)


def running_mean() -> Case:
    return Case(
        lambda x, stops: jp.avg_pool(x, jp.Ranges(0, stops), axes=1),
        lambda x, stops: x.cumsum(1) / stops[:, None],
        cotangent((8, 1024, 256)),
        (np.arange(1, 1025, dtype=np.int32),),
    )


def spans() -> Case:
    def plain(x: jax.Array, starts: jax.Array, stops: jax.Array) -> jax.Array:
        inside = (jnp.arange(x.shape[1]) >= starts) & (jnp.arange(x.shape[1]) < stops)
        return inside.astype(x.dtype) @ x / (stops - starts)

    starts, lengths = _integers(482, size=(8, 40, 1)), _integers(1, 31, size=(8, 40, 1))[:, ::-1]
    return Case(
        lambda x, starts, stops: jp.avg_pool(x, jp.Ranges(starts, stops), axes=1),
        plain,
        cotangent((8, 512, 384)),
        (starts, starts + lengths),
    )


def patches_max() -> Case:
    plain = jax.vmap(partial(jax.ops.segment_max, num_segments=PATCHES))
    return Case(
        lambda x, starts, stops, _: jp.max_pool(x, jp.Ranges(starts, stops), axes=1),
        lambda x, *places: plain(x, places[2]),
        cotangent(SENTENCES),
        _cuts(),
    )


def patches_unpool() -> Case:
    return Case(
        lambda y, starts, stops, _: jp.unpool(y, jp.Ranges(starts, stops), SENTENCES, axes=1),
        lambda y, *places: jax.vmap(lambda y, ids: y[ids])(y, places[2]),
        cotangent((SENTENCES[0], PATCHES, SENTENCES[2])),
        _cuts(),
    )


def words(dtype: Any) -> Case:
    return Case(
        lambda x, ids: jp.avg_pool(x, jp.Segments(ids[..., None], PATCHES), axes=1),
        jax.vmap(partial(_mean_by_id, PATCHES)),
        cotangent(SENTENCES).astype(dtype),
        _cuts()[2:],
    )


def graphs() -> Case:
    return Case(
        jax.vmap(lambda x, ids: jp.segment_avg_pool(x, ids, 1000)),
        jax.vmap(partial(_mean_by_id, 1000)),
        cotangent((8, 125_000, 32)),
        (_integers(1000, size=(8, 125_000)),),
    )


def nodes_to_edges() -> Case:
    return Case(
        lambda y, ids: jp.unpool(y, jp.Segments(ids, 10_000), (100_000, 64)),
        lambda y, ids: y[ids],
        cotangent((10_000, 64)),
        (_integers(10_000, size=100_000),),
    )


def pillars() -> Case:
    return Case(
        lambda x, ids: jp.segment_avg_pool(x, ids, 214_000),
        partial(_mean_by_id, 214_000),
        cotangent((100_000, 64)),
        (_integers(214_000, size=100_000),),
    )


def percentiles(count: int) -> Case:
    q = np.arange(1, count + 1) / (count + 1)
    return Case(
        lambda x: jp.quantile_pool(x, None, q, axes=0),
        lambda x: jnp.quantile(x, q, 0, keepdims=True),
        cotangent((100_000, 8)),
    )


CASES: dict[str, Callable[[], Case]] = {
    "running-mean": running_mean,
    "spans": spans,
    "patches-max": patches_max,
    "patches-unpool": patches_unpool,
    "words": partial(words, np.float32),
    "words-bf16": partial(words, jnp.bfloat16),
    "graphs": graphs,
    "nodes-to-edges": nodes_to_edges,
    "pillars": pillars,
    "percentiles-49": partial(percentiles, 49),
    "percentiles-99": partial(percentiles, 99),
}


def against_plain(case: Callable[[], Case], mode: str) -> dict[str, Contender]:
    ours, plain, x, places = case()
    found = {"jaxpool": in_jax(ours, mode, x, *places), "plain": in_jax(plain, mode, x, *places)}
    # JAX shares a gradient among equal maxima, and rounds a quantile's rank in float32.
    tolerance = 1e-2 if x.dtype.itemsize < 4 else 1e-3
    assert_same(found["jaxpool"].call(), found["plain"].call(), tolerance, share=0.999)
    return found


def races() -> Iterator[Race]:
    for mode in MODES:
        for name, case in CASES.items():
            yield Race("ragged", name, mode, partial(against_plain, case, mode), most_rounds=5)
