"""Statistics over segments and ranges, and those of two arrays."""

import importlib
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool as jp
from benchmarks.races import Race, assert_same
from benchmarks.regions import in_jax, in_pytorch
from benchmarks.timing import Contender, compiled
from benchmarks.workloads import MODES, cotangent

EDGES, NODES, STAMPS = 200_000, 20_000, 1_000_000


def _by_hand(name: str, x: Any, add: Any, greatest: Any, spread: Any, xp: Any) -> Any:
    """A stable statistic from sums and maxima over segments. `spread` gathers them per edge."""
    if name == "std":
        count = add(xp.ones_like(x[:, :1])).clip(1)
        variance = add((x - spread(add(x) / count)) ** 2) / count
        return xp.where(variance > 0, xp.sqrt(xp.where(variance > 0, variance, 1)), 0)
    shift = greatest(x)
    powers = xp.exp(x - spread(shift))
    total = add(powers).clip(1e-30)
    return xp.log(total) + shift if name == "logsumexp" else add(powers * x) / total


def _graph(name: str) -> dict[str, Contender]:
    torch: Any = importlib.import_module("torch")
    x, ids = cotangent((EDGES, 64)), np.random.default_rng(1).permutation(EDGES)
    ids[NODES:] = np.random.default_rng(1).integers(NODES, size=EDGES - NODES)
    ids[:NODES] = np.arange(NODES)  # so that no node is without an edge
    index = torch.from_numpy(ids)

    def stock(x: jax.Array, ids: jax.Array) -> jax.Array:
        add, top = (
            partial(reduce, segment_ids=ids, num_segments=NODES)
            for reduce in (jax.ops.segment_sum, jax.ops.segment_max)
        )
        return _by_hand(
            name, x, add, lambda x: top(jax.lax.stop_gradient(x)), lambda y: y[ids], jnp
        )

    def scatter(reduce: str, x: Any) -> Any:
        start = x.new_zeros(NODES, x.shape[1])
        return start.scatter_reduce(0, index[:, None].expand_as(x), x, reduce, include_self=False)

    def pytorch(x: Any) -> Any:
        add, top = partial(scatter, "sum"), lambda x: scatter("amax", x.detach())
        return _by_hand(name, x, add, top, lambda y: y.index_select(0, index), torch)

    pool = getattr(jp, f"{name}_pool")
    ours = in_jax(lambda x, ids: pool(x, jp.Segments(ids, NODES)), "train", x, ids)
    peers = {
        "jax.ops": in_jax(stock, "train", x, ids),
        "torch": in_pytorch(pytorch, "train", x, ours),
    }
    return {"jaxpool": ours} | peers


def _against_pandas(
    ours: Callable[..., jax.Array], theirs: Callable[[], Any], *arrays: np.ndarray
) -> dict[str, Contender]:
    contender = compiled(ours, *jax.device_put(arrays))
    assert_same(np.nan_to_num(contender.call()), np.nan_to_num(theirs().to_numpy()))
    return {"jaxpool": contender, "pandas": Contender(theirs)}


def _frame(x: np.ndarray, index: Any = None) -> Any:
    return importlib.import_module("pandas").DataFrame(x, index)


def _grouped_median() -> dict[str, Contender]:
    x, ids = cotangent((100_000, 16)), np.random.default_rng(1).integers(1000, size=100_000)
    frame = _frame(x)

    def ours(x: jax.Array, ids: jax.Array) -> jax.Array:
        return jp.median_pool(x, jp.Segments(ids, 1000))

    return _against_pandas(ours, lambda: frame.groupby(ids).median(), x, ids)


def _by_time(name: str, method: str, **options: Any) -> dict[str, Contender]:
    """The windows' starts are found beforehand, which pandas does within its call."""
    x = cotangent((STAMPS, 8))
    milliseconds = np.random.default_rng(1).integers(1, 2000, STAMPS).cumsum()
    starts = np.searchsorted(milliseconds, milliseconds - 500_000, side="right")
    frame, pool = _frame(x, milliseconds.astype("datetime64[ms]")), getattr(jp, f"{name}_pool")
    return _against_pandas(
        lambda x, starts, stops: pool(x, jp.Ranges(starts, stops), axes=0),
        lambda: getattr(frame.rolling("500s"), method)(**options),
        x,
        starts,
        np.arange(1, STAMPS + 1),
    )


def _correlation() -> dict[str, Contender]:
    x, y = cotangent((2, 5000, 100)).cumsum(1)
    first, second = _frame(x), _frame(y)
    ours = partial(jp.corr_pool, window=250, stride=1, padding="causal", axes=0, min_count=250)
    return _against_pandas(ours, lambda: first.rolling(250).corr(second), x, y)


def _zonal_quantiles() -> dict[str, Contender]:
    """Three quantiles of 20 zones, on each of four years' daily maps."""
    maps, q = cotangent((1461, 90, 180)), (0.1, 0.5, 0.9)
    zones = np.random.default_rng(1).integers(20, size=(9, 18)).repeat(10, 0).repeat(10, 1)

    def ours(maps: jax.Array, zones: jax.Array) -> jax.Array:
        return jp.quantile_pool(maps, jp.Segments(zones, 20), q, axes=(1, 2))

    def zone_by_zone() -> np.ndarray:
        return np.stack([np.quantile(maps[:, zones == zone], q, 1) for zone in range(20)], -1)

    contender = compiled(ours, *jax.device_put((maps, zones)))
    assert_same(contender.call(), zone_by_zone())
    return {"jaxpool": contender, "numpy": Contender(zone_by_zone)}


def _attentive(mode: str) -> dict[str, Contender]:
    """The weighted mean and deviation over time, as in speaker recognition."""
    x, scores = cotangent((2, 16, 300, 512))
    inputs = x, np.asarray(jax.nn.softmax(scores, 1))

    def ours(inputs: Any) -> jax.Array:
        x, weights = inputs
        pools = (jp.avg_pool, jp.std_pool)
        return jnp.concatenate([pool(x, None, axes=1, weights=weights) for pool in pools], -1)

    def plain(inputs: Any) -> jax.Array:
        x, weights = inputs
        total = weights.sum(1, keepdims=True)
        mean = (weights * x).sum(1, keepdims=True) / total
        deviation = jnp.sqrt((weights * (x - mean) ** 2).sum(1, keepdims=True) / total)
        return jnp.concatenate([mean, deviation], -1)

    contenders = {"jaxpool": in_jax(ours, mode, inputs), "jnp": in_jax(plain, mode, inputs)}
    assert_same(*(contender.call() for contender in contenders.values()))
    return contenders


def races() -> Iterator[Race]:
    for name in ("std", "logsumexp", "softmax"):
        yield Race("kinds", f"graph-{name}", "train", partial(_graph, name))
    yield Race("kinds", "grouped-median", "forward", _grouped_median)
    yield Race("kinds", "zonal-quantiles", "forward", _zonal_quantiles, most_rounds=2)
    by_time = {
        "mean": partial(_by_time, "avg", "mean"),
        "max": partial(_by_time, "max", "max"),
        "std": partial(_by_time, "std", "std", ddof=0),
        "median": partial(_by_time, "median", "median"),
    }
    for name, contenders in by_time.items():
        yield Race(
            "kinds",
            f"by-time-{name}",
            "forward",
            contenders,
            most_rounds=1 + 2 * (name != "median"),
        )
    yield Race("kinds", "rolling-corr-250", "forward", _correlation)
    for mode in MODES:
        yield Race("kinds", "attentive-mean-std", mode, partial(_attentive, mode))
