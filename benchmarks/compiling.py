"""How long a first call takes. The time of each contender here is that of compiling it."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool as jp
from benchmarks.races import Race
from benchmarks.regions import FEATURES
from benchmarks.timing import Contender


def _compiling(function: Callable[..., Any], *arguments: Any) -> Contender:
    def afresh() -> None:
        jax.clear_caches()
        jax.jit(function).lower(*arguments).compile()

    return Contender(afresh)


def _floats(*shape: int) -> jax.ShapeDtypeStruct:
    return jax.ShapeDtypeStruct(shape, np.float32)


def _rolling(pool: Any, window: int) -> dict[str, Contender]:
    rolling = partial(pool, window=window, stride=1, padding="causal", axes=1)
    return {"jaxpool": _compiling(rolling, _floats(24, 30_000))}


def _constant_mask() -> dict[str, Contender]:
    land = np.random.default_rng(0).random((721, 1440)) < 0.3

    def loss(x: jax.Array, mask: Any) -> jax.Array:
        return jp.std_pool(x, 3, stride=1, padding="same", axes=(0, 1), where=mask).sum()

    return {
        "jaxpool": _compiling(jax.grad(partial(loss, mask=land)), _floats(*land.shape)),
        "argument": _compiling(jax.grad(loss), _floats(*land.shape), land),
    }


def _over_ranges(pool: Callable[..., jax.Array]) -> dict[str, Contender]:
    def loss(x: jax.Array, starts: jax.Array, stops: jax.Array) -> jax.Array:
        return pool(x, jp.Ranges(starts, stops), axes=0).sum()

    ends = jax.ShapeDtypeStruct((100_000,), np.int32)
    return {"jaxpool": _compiling(jax.value_and_grad(loss), _floats(100_000, 8), ends, ends)}


def _plain_align(x: jax.Array, boxes: jax.Array, images: jax.Array, size: int) -> jax.Array:
    """RoIAlign with 2 samples, as four gathers."""
    steps = (jnp.arange(2 * size) + 0.5) / (2 * size)
    at = [
        boxes[:, n, None] - 0.5 + steps * (boxes[:, n + 2] - boxes[:, n])[:, None] for n in (0, 1)
    ]
    at = [points.clip(0, length - 1) for points, length in zip(at, x.shape[1:], strict=False)]
    total = jnp.zeros(())
    for down, right in itertools.product((0, 1), repeat=2):
        rows, columns = jnp.floor(at[0])[:, :, None] + down, jnp.floor(at[1])[:, None] + right
        weights = (1 - abs(at[0][:, :, None] - rows)) * (1 - abs(at[1][:, None] - columns))
        total += (
            weights[..., None] * x[images[:, None, None], rows.astype(int), columns.astype(int)]
        )
    return total.reshape(len(boxes), size, 2, size, 2, -1).mean((2, 4))


def _detection_heads() -> dict[str, Contender]:
    batch, height, width, channels = FEATURES
    xs = [_floats(batch, height >> n, width >> n, channels) for n in range(4)]
    numbers = jax.ShapeDtypeStruct((512,), np.int32)

    def ours(xs: Any, boxes: Any, images: Any, levels: Any, size: int) -> jax.Array:
        options = {"levels": levels, "scales": [2.0**-n for n in range(4)], "batch_indices": images}
        return jp.pyramid_roi_align(xs, boxes, (size, size), **options)

    def plain(xs: Any, boxes: Any, images: Any, levels: Any, size: int) -> jax.Array:
        each = [_plain_align(x, boxes / 2**n, images, size) for n, x in enumerate(xs)]
        return jnp.select([(levels == n)[:, None, None, None] for n in range(4)], each)

    def step(align: Any) -> Contender:
        def loss(xs: Any, *boxes: jax.Array) -> jax.Array:
            few = [array[:128] for array in boxes]
            return (align(xs, *boxes, 7) ** 2).sum() + (align(xs, *few, 14) ** 2).sum()

        return _compiling(jax.value_and_grad(loss), xs, _floats(512, 4), numbers, numbers)

    return {"jaxpool": step(ours), "gathers": step(plain)}


def races() -> Iterator[Race]:
    race = partial(Race, "compiling", most_rounds=2)
    for name, windows in (("std", (30,)), ("median", (21, 301))):
        for window in windows:
            pool = getattr(jp, f"{name}_pool")
            yield race(f"rolling-{name}-{window}", "forward", partial(_rolling, pool, window))
    yield race("ranges-std", "train", partial(_over_ranges, jp.std_pool))
    correlation = partial(_over_ranges, lambda x, *w, **axes: jp.corr_pool(x, x * x, *w, **axes))
    yield race("ranges-corr", "train", correlation)
    yield race("constant-mask", "train", _constant_mask)
    yield race("detection-heads", "train", _detection_heads)
