"""Images and long series, against the libraries made for them."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jaxpool as jp
from benchmarks.jax_pools import in_mode
from benchmarks.races import Race, assert_same
from benchmarks.timing import Contender, compiled
from benchmarks.workloads import cotangent

Peers = dict[str, Callable[[Any, np.ndarray], Any]]  # by module, a function of it and the input

NAMES = {"cv2": "opencv", "scipy.ndimage": "scipy"}
PHOTO, SERIES, RECORDS = (1080, 1920, 3), (64, 50_000), (24, 30_000)


def _contenders(
    shape: tuple[int, ...], dtype: str, ours: Any, peers: Peers
) -> dict[str, Contender]:
    x = (
        np.random.default_rng(0).random(shape, np.float32) * (256 if dtype == "uint8" else 1)
    ).astype(dtype)
    contenders = {"jaxpool": compiled(ours, jnp.asarray(x))}
    for module, function in peers.items():
        peer = Contender(partial(function, importlib.import_module(module), x))
        assert_same(contenders["jaxpool"].call(), peer.call())
        contenders[NAMES.get(module, module)] = peer
    return contenders


def _race(
    suite: str, name: str, shape: Any, ours: Any, peers: Peers, dtype: str = "float32"
) -> Race:
    return Race(suite, name, "forward", partial(_contenders, shape, dtype, ours, peers))


def _centred(pool: Any, window: Any, **options: Any) -> Any:
    return partial(pool, window=window, stride=1, padding="same", **options)


def _rolling(pool: Any, window: int) -> Any:
    return partial(pool, window=window, stride=1, padding="causal", axes=1)


def _bottleneck(name: str, window: int) -> Peers:
    return {"bottleneck": lambda bn, x: getattr(bn, f"move_{name}")(x, window, min_count=1)}


def _pandas(name: str, window: int, **options: Any) -> Peers:
    def call(pandas: Any, x: np.ndarray) -> np.ndarray:
        rolling = pandas.DataFrame(x.T, copy=False).rolling(window, min_periods=1)
        return getattr(rolling, name)(**options).to_numpy().T

    return {"pandas": call}


def images() -> Iterator[Race]:
    for k in (3, 15, 51):
        dilate: Peers = {"cv2": lambda cv2, x, k=k: cv2.dilate(x, np.ones((k, k), np.uint8))}
        for dtype in ("float32", "uint8"):
            yield _race(
                "images", f"dilate-{k}-{dtype}", PHOTO, _centred(jp.max_pool, (k, k)), dilate, dtype
            )
        blur = _centred(jp.avg_pool, (k, k), pad_mode="reflect")
        yield _race(
            "images", f"blur-{k}", PHOTO, blur, {"cv2": lambda cv2, x, k=k: cv2.blur(x, (k, k))}
        )


def series() -> Iterator[Race]:
    for name, pool in (("max", jp.max_pool), ("mean", jp.avg_pool)):
        for k in (20, 250, 5000):
            yield _race(
                "series", f"move-{name}-{k}", SERIES, _rolling(pool, k), _bottleneck(name, k)
            )


def statistics() -> Iterator[Race]:
    for k, shape in ((3, (1024,) * 2), (5, (1024,) * 2), (9, (512,) * 2), (3, (96,) * 3)):
        peers: Peers = {
            "scipy.ndimage": lambda scipy, x, k=k: scipy.median_filter(x, k, mode="nearest")
        }
        if shape == (1024, 1024):
            peers["cv2"] = lambda cv2, x, k=k: cv2.medianBlur(x, k)
        median = _centred(jp.median_pool, k, axes=range(len(shape)), pad_mode="edge")
        yield _race("statistics", f"median-{'x'.join([str(k)] * len(shape))}", shape, median, peers)
    for shape, dtype in (((600, 800), "uint8"), ((900, 1200), "float32")):
        yield Race("statistics", f"median-3x3-{dtype}", "forward", partial(_bordered, shape, dtype))
    for k in (21, 61, 301, 2001):
        peers = _pandas("median", k) | _bottleneck("median", k)
        yield _race(
            "statistics", f"rolling-median-{k}", RECORDS, _rolling(jp.median_pool, k), peers
        )
    yield Race("statistics", "masked-median-252", "forward", _masked_median)
    yield Race("statistics", "five-quantiles-252", "forward", _five_quantiles)
    for k in (30, 365):
        peers = _pandas("std", k, ddof=0) | _bottleneck("std", k)
        yield _race("statistics", f"rolling-std-{k}", (40, 60_000), _rolling(jp.std_pool, k), peers)
    yield Race("statistics", "patches-32", "train", _patches)
    disk = np.hypot(*np.mgrid[-15:16, -15:16]) <= 15
    peers = {
        "scipy.ndimage": lambda scipy, x: scipy.maximum_filter(x, footprint=disk, mode="constant")
    }
    yield _race(
        "statistics",
        "disk-max-15",
        (1024, 1024),
        _centred(jp.max_pool, 31, axes=(0, 1), footprint=disk),
        peers,
    )
    yield Race("statistics", "blur-3x3", "train", _blur)


def _bordered(shape: tuple[int, ...], dtype: str) -> dict[str, Contender]:
    median = partial(jp.median_pool, window=3, stride=1, axes=(0, 1), method="higher")
    peers: Peers = {"cv2": lambda cv2, x: cv2.medianBlur(x, 3)}
    contenders = _contenders(shape, dtype, partial(median, padding=1, pad_mode="edge"), peers)
    return contenders | {"no border": compiled(median, jnp.ones(shape, dtype))}


def _with_gaps() -> np.ndarray:
    rng = np.random.default_rng(0)
    return np.where(rng.random(RECORDS) < 0.05, np.nan, rng.random(RECORDS)).astype(np.float32)


def _skipping_nan(q: Any, x: jax.Array) -> jax.Array:
    return _rolling(jp.quantile_pool, 252)(x, q=q, where=x == x, min_count=200, empty=-1)


def _masked_median() -> dict[str, Contender]:
    x = _with_gaps()
    frame = importlib.import_module("pandas").DataFrame(x.T)
    ours = compiled(partial(_skipping_nan, 0.5), jnp.asarray(x))
    theirs = Contender(lambda: frame.rolling(252, min_periods=200).median())
    assert_same(ours.call(), theirs.call().fillna(-1).to_numpy().T)
    return {"jaxpool": ours, "pandas": theirs}


def _five_quantiles() -> dict[str, Contender]:
    x, qs = jnp.asarray(_with_gaps()), (0.05, 0.25, 0.5, 0.75, 0.95)
    each = [compiled(partial(_skipping_nan, q), x) for q in qs]
    ours, apart = compiled(partial(_skipping_nan, qs), x), lambda: [one.call() for one in each]
    assert_same(list(ours.call()), apart())
    return {"jaxpool": ours, "five calls": Contender(apart)}


def _patches() -> dict[str, Contender]:
    """Overlapping patches of a series, each projected to a vector."""
    x, weights = jnp.asarray(cotangent((32, 4096, 8))), jnp.asarray(cotangent((32, 16)))
    indices = np.arange(0, 4096 - 31, 16)[:, None] + np.arange(32)
    layers = {
        "jaxpool": lambda x: jnp.einsum(
            "bnck,kd->bncd", jp.windows(x, 32, stride=16, axes=1)[0], weights
        ),
        "indexing": lambda x: jnp.einsum("bnkc,kd->bncd", x[:, indices], weights),
    }
    g = jnp.asarray(cotangent((32, len(indices), 8, 16)))
    contenders = {name: compiled(in_mode(layer, "train"), x, g) for name, layer in layers.items()}
    assert_same(*(contender.call() for contender in contenders.values()))
    return contenders


def _blur() -> dict[str, Contender]:
    def convolution(x: jax.Array) -> jax.Array:
        weights = np.tile(np.outer([1, 2, 1], [1, 2, 1])[..., None, None] / 16, x.shape[-1])
        x = jnp.pad(x, ((0, 0), (1, 1), (1, 1), (0, 0)), "reflect")
        options = {
            "dimension_numbers": ("NHWC", "HWIO", "NHWC"),
            "feature_group_count": x.shape[-1],
        }
        return lax.conv_general_dilated(
            x, jnp.asarray(weights, x.dtype), (2, 2), "VALID", **options
        )

    x, g = (jnp.asarray(cotangent(shape)) for shape in ((8, 56, 56, 128), (8, 28, 28, 128)))
    pools = {"jaxpool": partial(jp.blur_pool, window=(3, 3)), "convolution": convolution}
    contenders = {name: compiled(in_mode(pool, "train"), x, g) for name, pool in pools.items()}
    assert_same(*(contender.call() for contender in contenders.values()))
    return contenders
