"""Boxes and segments, against torchvision, `jax.ops` and PyTorch."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool as jp
from benchmarks.races import Race, assert_same
from benchmarks.timing import Contender, compiled
from benchmarks.workloads import MODES, cotangent, normal

FEATURES = (2, 100, 152, 256)
ROWS, SEGMENTS = 200_000, 2000


def random_boxes(count: int, shape: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
    """Boxes whose sides are from a twentieth to a half of the image's, and their images."""
    rng, lengths = np.random.default_rng(1), np.array(shape[1:3])
    sides = rng.uniform(0.05, 0.5, (count, 2)) * lengths
    starts = rng.random((count, 2)) * (lengths - sides)
    return np.hstack([starts, starts + sides]).astype(np.float32), rng.integers(
        shape[0], size=count
    )


def in_jax(pool: Callable[..., jax.Array], mode: str, x: Any, *others: Any) -> Contender:
    """`others` are traced, as they would be in a model."""
    x, others = jax.device_put((x, others))
    y = jax.eval_shape(pool, x, *others)
    g = normal(y.shape, 2).astype(y.dtype)

    def train(x: Any, g: jax.Array, *others: Any) -> Any:
        y, pull = jax.vjp(lambda x: pool(x, *others), x)
        return y, *pull(g)

    return (
        compiled(train, x, g, *others)
        if mode == "train"
        else compiled(lambda *a: (pool(*a),), x, *others)
    )


def in_pytorch(pool: Callable[[Any], Any], mode: str, x: np.ndarray, ours: Contender) -> Contender:
    """PyTorch gets its own layout: channels first."""
    torch: Any = importlib.import_module("torch")

    def first(array: Any) -> np.ndarray:
        return np.moveaxis(np.array(array), -1, 1).copy()

    found = ours.call()
    tensor = torch.from_numpy(first(x)).requires_grad_(mode == "train")
    g = torch.from_numpy(first(normal(found[0].shape, 2)))

    def call() -> tuple[Any, ...]:
        y = pool(tensor)
        return (y, *torch.autograd.grad(y, tensor, g)) if mode == "train" else (y,)

    # Its float32 bin edges are a cell off for a few sides.
    assert_same(list(map(first, found)), [array.detach().numpy() for array in call()], share=0.99)
    return Contender(call)


def _against_torchvision(
    ours: Any, theirs: str, options: Any, shape: Any, count: int, size: int, mode: str
) -> dict[str, Contender]:
    torch: Any = importlib.import_module("torch")
    x, (boxes, images) = cotangent(shape), random_boxes(count, shape)
    rois = torch.tensor(np.hstack([images[:, None], boxes[:, [1, 0, 3, 2]]]), dtype=torch.float32)
    pool = getattr(importlib.import_module("torchvision.ops"), theirs)
    own = in_jax(lambda x, b, i: ours(x, b, (size, size), batch_indices=i), mode, x, boxes, images)
    return {
        "jaxpool": own,
        "torchvision": in_pytorch(lambda x: pool(x, rois, size, **options), mode, x, own),
    }


def _pyramid(count: int, size: int, mode: str) -> dict[str, Contender]:
    batch, height, width, channels = FEATURES
    xs = [cotangent((batch, height >> n, width >> n, channels)) for n in range(4)]
    boxes, images = random_boxes(count, FEATURES)

    def pyramid(xs: Any, boxes: Any, images: Any, levels: Any) -> jax.Array:
        scales = [2.0**-n for n in range(4)]
        return jp.pyramid_roi_align(
            xs, boxes, (size, size), levels=levels, scales=scales, batch_indices=images
        )

    def single(x: Any, boxes: Any, images: Any) -> jax.Array:
        return jp.roi_align(x, boxes, (size, size), batch_indices=images)

    levels = np.random.default_rng(2).integers(4, size=count)
    return {
        "jaxpool": in_jax(pyramid, mode, xs, boxes, images, levels),
        "one level": in_jax(single, mode, xs[0], boxes, images),
    }


def _segments(op: str, mode: str) -> dict[str, Contender]:
    torch: Any = importlib.import_module("torch")
    x, ids = cotangent((ROWS, 64)), np.random.default_rng(1).integers(SEGMENTS, size=ROWS)

    def stock(x: jax.Array, ids: jax.Array) -> jax.Array:
        if op == "max":
            return jax.ops.segment_max(x, ids, SEGMENTS)
        counts = jax.ops.segment_sum(jnp.ones(ROWS, x.dtype), ids, SEGMENTS)
        return jax.ops.segment_sum(x, ids, SEGMENTS) / jnp.maximum(counts, 1)[:, None]

    index = torch.from_numpy(ids)[:, None].expand(-1, 64)

    def in_torch(x: Any) -> Any:
        reduce = "amax" if op == "max" else "mean"
        return x.new_zeros(SEGMENTS, 64).scatter_reduce(0, index, x, reduce, include_self=False)

    own = in_jax(partial(getattr(jp, f"segment_{op}_pool"), count=SEGMENTS), mode, x, ids)
    return {
        "jaxpool": own,
        "jax.ops": in_jax(stock, mode, x, ids),
        "torch": in_pytorch(in_torch, mode, x, own),
    }


def boxes() -> Iterator[Race]:
    for mode in MODES:
        for count, size in ((512, 7), (128, 14)):
            align = (jp.roi_align, "roi_align", {"sampling_ratio": 2, "aligned": True}, FEATURES)
            yield Race(
                "boxes",
                f"roi-align-{size}",
                mode,
                partial(_against_torchvision, *align, count, size, mode),
            )
            yield Race("boxes", f"pyramid-{size}", mode, partial(_pyramid, count, size, mode))
        adaptive = partial(jp.roi_align, samples=None), "roi_align", {"aligned": True}, FEATURES
        yield Race(
            "boxes",
            "roi-align-adaptive",
            mode,
            partial(_against_torchvision, *adaptive, 512, 7, mode),
        )
        greatest = (jp.roi_max_pool, "roi_pool", {}, (1, 38, 50, 512), 128, 7)
        yield Race("boxes", "roi-max-7", mode, partial(_against_torchvision, *greatest, mode))


def segments() -> Iterator[Race]:
    for op in ("avg", "max"):
        for mode in MODES:
            yield Race("segments", f"segment-{op}", mode, partial(_segments, op, mode))
