"""From windows back to their cells, against indexing, jraph, PyTorch Geometric and pandas."""

import importlib
from collections.abc import Callable, Iterator
from datetime import timedelta
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool as jp
from benchmarks.races import Race, assert_same
from benchmarks.regions import in_jax
from benchmarks.timing import Contender
from benchmarks.workloads import MODES, cotangent

EDGES, NODES, GRAPHS = 200_000, 20_000, 4_000
STAMPS, TICKERS = 1_000_000, 10_000


def _ids(count: int) -> np.ndarray:
    return np.random.default_rng(1).integers(count, size=EDGES)


def _in_jax(
    pools: dict[str, Callable[..., jax.Array]], mode: str, *arrays: Any
) -> dict[str, Contender]:
    contenders = {name: in_jax(pool, mode, *arrays) for name, pool in pools.items()}
    assert_same(*(contender.call() for contender in contenders.values()))
    return contenders


def _softmax(mode: str) -> dict[str, Contender]:
    jraph: Any = importlib.import_module("jraph")
    pools = {
        "jaxpool": partial(jp.segment_softmax, count=NODES),
        "jraph": partial(jraph.segment_softmax, num_segments=NODES),
    }
    return _in_jax(pools, mode, cotangent((EDGES, 8)), _ids(NODES))


def _unpooled_segments(mode: str) -> dict[str, Contender]:
    pools = {
        "jaxpool": lambda values, ids: jp.unpool(values, jp.Segments(ids, NODES), (EDGES, 32)),
        "jnp": lambda values, ids: values[ids],
    }
    return _in_jax(pools, mode, cotangent((NODES, 32)), _ids(NODES))


def _unpooled_images(mode: str) -> dict[str, Contender]:
    pools = {
        "jaxpool": lambda values: jp.unpool(values, (2, 2), (8, 112, 112, 64)),
        "jnp": lambda values: jnp.repeat(jnp.repeat(values, 2, 1), 2, 2),
    }
    return _in_jax(pools, mode, cotangent((8, 56, 56, 64)))


def _dense_batch() -> dict[str, Contender]:
    """The ids are sorted, as `to_dense_batch` needs them."""
    torch: Any = importlib.import_module("torch")
    utils: Any = importlib.import_module("torch_geometric.utils")
    x, ids = cotangent((EDGES, 32)), np.sort(_ids(GRAPHS))
    size = int(np.bincount(ids).max())
    tensors = torch.from_numpy(x), torch.from_numpy(ids)
    theirs = Contender(
        lambda: utils.to_dense_batch(*tensors, max_num_nodes=size, batch_size=GRAPHS)
    )
    ours = in_jax(
        lambda x, ids: jp.windows(x, jp.Segments(ids, GRAPHS), max_size=size)[0], "forward", x, ids
    )
    assert_same(ours.call()[0].mT, theirs.call()[0].numpy())
    return {"jaxpool": ours, "torch": theirs}


def _rolling_ends() -> dict[str, Contender]:
    """pandas has no call for the ends alone, so both sides count each window's rows."""
    pandas: Any = importlib.import_module("pandas")
    hours = np.random.default_rng(1).integers(1, 48, STAMPS).reshape(TICKERS, -1).cumsum(1).ravel()
    times, groups = hours.astype("M8[h]").astype("M8[ns]"), np.arange(STAMPS) * TICKERS // STAMPS
    series, span = pandas.Series(np.ones(STAMPS), times), timedelta(days=30)

    def ours() -> np.ndarray:
        ranges: Any = jp.Ranges.rolling(span, times=times, groups=groups)
        return ranges.stops - ranges.starts

    theirs = Contender(lambda: series.groupby(groups).rolling(span).sum().to_numpy())
    assert_same(ours(), theirs.call())
    return {"jaxpool": Contender(ours), "pandas": theirs}


def races() -> Iterator[Race]:
    for mode in MODES:
        yield Race("to-cells", "segment-softmax", mode, partial(_softmax, mode))
        yield Race("to-cells", "unpool-segments", mode, partial(_unpooled_segments, mode))
        yield Race("to-cells", "unpool-2x2", mode, partial(_unpooled_images, mode))
    yield Race("to-cells", "dense-batch", "forward", _dense_batch)
    yield Race("to-cells", "rolling-ranges", "forward", _rolling_ends, most_rounds=2)
