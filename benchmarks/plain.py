"""Pools over a whole axis or over segments, against the few lines of JAX that would do instead.

Those lines subtract a maximum before `exp`, and take no other care. In training, both sides give
the gradient in x and in any scores.
"""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxpool as jp
from benchmarks.races import Race, assert_same
from benchmarks.regions import in_jax
from benchmarks.timing import Contender
from benchmarks.workloads import MODES, normal

SEQUENCES = {"last": ((32, 512, 384), 1), "first": ((16, 512, 300), 2)}  # the shape, and the axis
EDGES = (100_000, 4, 16)


class Pair(NamedTuple):
    """Two ways to one result. Each takes x, any scores, and then a mask or ids."""

    ours: Callable[..., jax.Array]
    plain: Callable[..., jax.Array]
    scored: bool = False


def along_an_axis(axis: int) -> dict[str, Pair]:
    whole: dict[str, Any] = {"window": None, "axes": axis}
    along: dict[str, Any] = {"axis": axis, "keepdims": True}

    def weighted_std(x: jax.Array, scores: jax.Array, _: jax.Array) -> jax.Array:
        weights = jax.nn.softmax(scores, axis)
        return jnp.sqrt((weights * (x - (weights * x).sum(**along)) ** 2).sum(**along))

    return {
        "masked-mean": Pair(
            lambda x, mask: jp.avg_pool(x, **whole, where=mask),
            lambda x, mask: jnp.where(mask, x, 0).sum(**along) / mask.sum(**along),
        ),
        "std": Pair(lambda x, _: jp.std_pool(x, **whole), lambda x, _: x.std(**along)),
        "masked-attention": Pair(
            lambda x, scores, mask: jp.softmax_pool(x, **whole, scores=scores, where=mask),
            lambda x, scores, mask: (jax.nn.softmax(scores, axis, where=mask) * x).sum(**along),
            scored=True,
        ),
        "weighted-std": Pair(
            lambda x, scores, _: jp.std_pool(x, **whole, weights=jax.nn.softmax(scores, axis)),
            weighted_std,
            scored=True,
        ),
        "logsumexp": Pair(
            lambda x, _: jp.logsumexp_pool(x, **whole), lambda x, _: jax.nn.logsumexp(x, **along)
        ),
        "gem": Pair(
            lambda x, _: jp.gem_pool(x, **whole),
            lambda x, _: (x.clip(1e-6) ** 3).mean(**along) ** (1 / 3),
        ),
    }


def over_segments(count: int) -> dict[str, Pair]:
    add = partial(jax.ops.segment_sum, num_segments=count)

    def mean(x: jax.Array, ids: jax.Array) -> jax.Array:
        return add(x, ids) / add(jnp.ones_like(x[:, :1, :1]), ids).clip(1)

    def attention(x: jax.Array, scores: jax.Array, ids: jax.Array) -> jax.Array:
        powers = jnp.exp(scores - jax.ops.segment_max(lax.stop_gradient(scores), ids, count)[ids])
        return add(powers / add(powers, ids)[ids] * x, ids)

    return {
        "mean": Pair(lambda x, ids: jp.avg_pool(x, jp.Segments(ids, count)), mean),
        "std": Pair(
            lambda x, ids: jp.std_pool(x, jp.Segments(ids, count)),
            lambda x, ids: jnp.sqrt(mean((x - mean(x, ids)[ids]) ** 2, ids)),
        ),
        "attention": Pair(
            lambda x, scores, ids: jp.softmax_pool(x, jp.Segments(ids, count), scores=scores),
            attention,
            scored=True,
        ),
    }


def _contenders(
    pair: Pair, mode: str, shape: tuple[int, ...], channels: int, fixed: Callable[[], np.ndarray]
) -> dict[str, Contender]:
    arrays = [normal(shape, 0)]
    if pair.scored:
        arrays.append(normal((*shape[:channels], 1, *shape[channels + 1 :]), 1))
    contenders = {
        name: in_jax(lambda arrays, last, pool=pool: pool(*arrays, last), mode, arrays, fixed())
        for name, pool in (("jaxpool", pair.ours), ("plain", pair.plain))
    }
    assert_same(*(contender.call() for contender in contenders.values()))
    return contenders


def _mask(shape: tuple[int, ...], axis: int) -> np.ndarray:
    """Sequences that are between half and fully as long as the axis."""
    lengths = np.random.default_rng(1).integers(shape[axis] // 2, shape[axis] + 1, (shape[0], 1))
    return np.expand_dims(np.arange(shape[axis]) < lengths, 3 - axis)


def _ids(rows: int, count: int) -> np.ndarray:
    """In no order. Each segment gets two rows at least, or the plain std's gradient is NaN."""
    rng = np.random.default_rng(1)
    ids = np.concatenate([np.arange(2 * count) // 2, rng.integers(count, size=rows - 2 * count)])
    return rng.permutation(ids).astype(np.int32)


def races(scale: Callable[[int], int]) -> Iterator[Race]:
    """`scale` gives the size to use in place of each batch, number of rows or of segments."""
    for mode in MODES:
        for layout, ((batch, *rest), axis) in SEQUENCES.items():
            shape = (scale(batch), *rest)
            for name, pair in along_an_axis(axis).items():
                arrays = (shape, 3 - axis, partial(_mask, shape, axis))
                yield Race("plain", name, mode, partial(_contenders, pair, mode, *arrays), layout)
        shape = (scale(EDGES[0]), *EDGES[1:])
        for label, count in (("small", scale(10_000)), ("large", 32)):
            for name, pair in over_segments(count).items():
                arrays = (shape, 2, partial(_ids, shape[0], count))
                contenders = partial(_contenders, pair, mode, *arrays)
                yield Race("plain", f"{label}-segments-{name}", mode, contenders)
