"""Draws a layer, a pool of its output and a reader of that, to be compiled as one program.

XLA may compute the layer again for each loop that reads it, and round it differently each time.
"""

import math
from dataclasses import dataclass, replace
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

import jaxpool as jp
from tests.generator import draw_windows as kinds
from tests.generator import oracle_windows as oracle
from tests.generator.calls import Call, Code, Windows
from tests.generator.draw_data import chance, ints, pick

EMPTY = -776  # which 16 bits hold, and no layer gives


def _in_float32(layer):
    return lambda x, channels: layer(x.astype(np.float32), channels).astype(x.dtype)


def _per_channel(x, channels, low, high):
    shape = [n if axis == channels else 1 for axis, n in enumerate(x.shape)]
    return jnp.linspace(low, high, x.shape[channels]).reshape(shape).astype(x.dtype)


def _layer_norm(x, channels):
    return jax.nn.standardize(x, channels, epsilon=1e-2, algorithm="stable")


def _batch_norm(x, channels):
    others = tuple(axis for axis in range(x.ndim) if axis != channels)
    x = jax.nn.standardize(x, others, epsilon=1e-2)
    return x * _per_channel(x, channels, 0.7, 1.3) + _per_channel(x, channels, -0.3, 0.3)


def _convolution(x, channels):
    rows = jnp.moveaxis(x, channels, -1)
    width = rows.shape[-1]
    kernel = np.random.default_rng(0).standard_normal((3, width, width)) / math.sqrt(3 * width)
    y = jax.lax.conv_general_dilated(
        rows.reshape(1, -1, width),
        jnp.asarray(kernel, x.dtype),
        (1,),
        "SAME",
        dimension_numbers=("NWC", "WIO", "NWC"),
        precision="highest",
    )
    return jnp.moveaxis(y.reshape(rows.shape), -1, channels) + _per_channel(x, channels, -1, 1)


def _blurred(x, channels):
    return jp.avg_pool(x, 3, stride=1, padding="same", axes=channels)


# Each takes x and its axis of channels, and keeps x's shape and dtype.
LAYERS = {
    "tanh": lambda x, _: jnp.tanh(x),
    "standardize": lambda x, channels: jax.nn.standardize(x, channels),
    "standardize in float32": _in_float32(jax.nn.standardize),
    "layer norm": _layer_norm,
    "batch norm": _in_float32(_batch_norm),
    "batch norm, relu": lambda x, channels: jax.nn.relu(_in_float32(_batch_norm)(x, channels)),
    "rms norm": lambda x, channels: x * jax.lax.rsqrt((x * x).mean(channels, keepdims=True) + 0.1),
    "affine": lambda x, channels: x * _per_channel(x, channels, 0.3, 2.9) + 0.7,
    "scale": lambda x, channels: x * _per_channel(x, channels, 0.3, 29),
    "cast": _in_float32(lambda x, _: x / 3 + 0.1),
    "gelu": lambda x, _: jax.nn.gelu(x),
    "silu": lambda x, _: jax.nn.silu(x),
    "gate": lambda x, channels: jnp.tanh(x) * jax.nn.sigmoid(jnp.flip(x, channels)),
    "softmax": lambda x, channels: jax.nn.softmax(x, channels),
    "convolution": _convolution,
    "convolution, gelu": lambda x, channels: jax.nn.gelu(_convolution(x, channels)),
    "pool": _blurred,
    "pool, layer norm": lambda x, channels: _layer_norm(_blurred(x, channels), channels),
}
# These are known to round unevenly in more places than the rest, and so are drawn more often.
_ROUNDS_UNEVENLY = ("standardize", "standardize in float32") * 3
READERS = {
    "nothing": lambda y: (),
    "mean": lambda y: y.mean(0),
    "norm": lambda y: _layer_norm(y, -1),
    "relu": lambda y: jax.nn.relu(y + 0.1),
    "dense": lambda y: y @ jnp.full((y.shape[-1], 4), 0.1, y.dtype),
    "pool": lambda y: jp.max_pool(y, 2, padding="same", axes=0),
}
# How a network may work out the arrays that say which cells a window has, from the layer's output.
DERIVED = {
    "where": lambda h, _: h > 0.5,
    "weights": lambda h, _: jax.nn.relu(h - 0.5),
    "ids": lambda h, ids: ids + jnp.floor(8 * h).astype(ids.dtype) % 2,
    "stops": lambda h, stops: stops + jnp.floor(8 * h).astype(stops.dtype) % 2,
    "indices": lambda h, indices: indices - jnp.floor(8 * h).astype(indices.dtype) % 2,
    "boxes": lambda h, boxes: boxes + jnp.floor(8 * h).astype(boxes.dtype) % 2,
}


@dataclass(frozen=True)
class Fused:
    """A layer, a pool and a reader.

    Attributes:
        layer: A key of `LAYERS`.
        channels: The axis of channels.
        call: The pool. The x of its draws is the layer's input.
        reader: A key of `READERS`.
        derived: A key of `DERIVED`, if that array comes from the layer too.
        within: "checkpoint", "sharding" or None.
        trains_layer: Whether the gradient goes on through the layer.
        origin: An expression that gives this again.
    """

    layer: str
    channels: int
    call: Call
    reader: str = "nothing"
    derived: str | None = None
    within: str | None = None
    trains_layer: bool = False
    origin: str = "fused"

    def __str__(self):
        x = self.call.draws[0]["x"]
        return (
            f"{self.origin}: {self.layer} of {x.dtype}{list(x.shape)} along {self.channels}, then "
            f"{self.call.source}, then {self.reader}. Mode: {self.call.mode}; within: "
            f"{self.within}; derived: {self.derived}."
        )


def sliding(rng, statistic, shape, axes):
    window = pick(rng, 2, 3, 3, 5) if len(axes) > 1 else pick(rng, 2, 3, 9, 24, 101, 600)
    window, stride = min(window, *(shape[axis] for axis in axes)), pick(rng, 1, 2, 2, window)
    if statistic == "fold":
        window = min(window, 40)
    keywords = {"stride": stride, "padding": pick(rng, "valid", "same")}
    keywords |= pick(rng, {}, {}, {}, {}, {"pad_mode": "edge"}, {"dilation": 2})
    return kinds.sliding_windows(statistic, shape, axes, (window,) * len(axes), **keywords)


def whole(rng, statistic, shape, axes):
    return kinds.sliding_windows(statistic, shape, axes, (None,) * len(axes))


def bins(rng, statistic, shape, axes):
    size = ints(rng, 2, 9, len(axes))
    taps = math.prod(shape[axis] // count + 2 for axis, count in zip(axes, size, strict=True))
    result, cells = kinds.resized(shape, axes, size), partial(oracle.bins, shape, axes, size)
    return Windows(shape, axes, result, f"jp.{{}}_pool(x, jp.Bins({size})", {}, cells, taps)


def segments(rng, statistic, shape, axes, count=None):
    (axis,) = axes = axes[:1]
    count = count or max(shape[axis] // pick(rng, 4, 40, 400), 2)
    result = kinds.resized(shape, axes, [count])
    spelling = f"jp.{{}}_pool(x, jp.Segments(ids, {count})"
    if statistic == "segment_softmax":
        result, spelling = shape, f"jp.segment_softmax(x, ids, {count}"

    def arrays(rng):
        return {"ids": (rng.permutation(shape[axis]) % count).astype(np.int32)}

    cells = partial(oracle.segments, shape, axes)
    return Windows(shape, axes, result, spelling, {}, cells, shape[axis], arrays)


def ranges(rng, statistic, shape, axes, length=None):
    (axis,) = axes = axes[:1]
    step, length = length or pick(rng, 1, 7, 40), length or pick(rng, 5, 40, 200)
    starts = np.arange(0, shape[axis] - 1, step, dtype=np.int32)
    result, cells = kinds.resized(shape, axes, starts.shape), partial(oracle.ranges, shape, axes)
    spelling, ends = "jp.{}_pool(x, jp.Ranges(starts, stops)", {"starts": starts}
    ends["stops"] = starts + length
    return Windows(shape, axes, result, spelling, {}, cells, length, lambda _: ends)


def neighbors(rng, statistic, shape, axes):
    (axis,) = axes = axes[:1]
    count, size = max(shape[axis] // pick(rng, 1, 4, 40), 2), pick(rng, 3, 16, 40)
    result, cells = kinds.resized(shape, axes, [count]), partial(oracle.neighbors, shape, axes)

    def arrays(rng):
        return {"indices": rng.integers(-1, shape[axis], (count, size), np.int32)}

    spelling = "jp.{}_pool(x, jp.Neighbors(indices)"
    return Windows(shape, axes, result, spelling, {}, cells, size, arrays)


def fractional(rng, statistic, shape, axes):
    window, size = (2,) * len(axes), tuple(min(shape[axis] * 2 // 3, 300) for axis in axes)
    spelling = f"jp.fractional_{{}}_pool(key, x, {window}, {size}"
    cells, key = partial(oracle.fractional, shape, axes, window, size), np.uint32([0, 7])
    result = kinds.resized(shape, axes, size)
    return Windows(shape, axes, result, spelling, {}, cells, 4, lambda _: {"key": key})


def boxes(rng, statistic, shape, axes):
    """Boxes inside x, with whole coordinates. Many of their points lie on a cell."""
    size, count = (pick(rng, 3, 5, 7),) * len(axes), 24
    scales, lengths = ((1.0,) * len(axes),), np.array([shape[axis] for axis in axes])
    keywords, cells = {}, partial(oracle.box_bins, shape, axes, size, scales)
    if statistic == "roi_align":
        keywords = {"samples": pick(rng, None, 1, 2, 3), "aligned": pick(rng, False, True)}
        cells = partial(oracle.box_samples, shape, axes, size, scales, *keywords.values())

    def arrays(rng):
        starts = rng.integers(lengths // 2, size=(count, len(axes)))
        sides = rng.integers(2, np.minimum(lengths // 2, 60), starts.shape)
        images = rng.integers(shape[0], size=count, dtype=np.int32)
        return {"boxes": np.float32(np.hstack([starts, starts + sides])), "batch_indices": images}

    spelling = f"jp.{statistic.replace('max', 'max_pool')}(x, boxes, {size}"
    result = (count, *kinds.resized(shape, axes, size)[1:])
    keywords |= {"batch_indices": Code("batch_indices")}
    return Windows(shape, axes, result, spelling, keywords, cells, 900, arrays)


_ANY_WINDOWS = ("max", "max_with_indices", "min", "median", "quantile", "avg", "lp", "gem")
_ANY_WINDOWS += ("logsumexp", "softmax", "std", "var", "corr", "first", "last")
_KINDS = (sliding, segments, ranges, neighbors, bins, whole)
TURNS = [
    *((kind, name) for name in _ANY_WINDOWS for kind in _KINDS),
    *((kind, name) for name in ("max", "max", "median") for kind in (sliding, segments, ranges)),
    (sliding, "fold"),
    (segments, "segment_softmax"),
    (fractional, "max"),
    (fractional, "max_with_indices"),
    (boxes, "roi_max"),
    (boxes, "roi_align"),
    (boxes, "roi_align"),
]


def draw_fused(seed):
    """Consecutive seeds take the pairs of a kind of window and a statistic in turn."""
    rng, windows = np.random.default_rng([seed, 3]), None
    kind, statistic = TURNS[seed % len(TURNS)]
    while windows is None:
        shape, axes, channels = _layout(rng)
        windows = kind(rng, statistic, shape, axes)
    options, derived = _options(rng, statistic), None
    if kind is boxes:
        derived = pick(rng, None, "boxes")
    elif kind is not fractional and statistic not in ("fold", "segment_softmax"):
        options["empty"] = EMPTY
        own = {segments: "ids", ranges: "stops", neighbors: "indices"}.get(kind, "where")
        weights = "weights" if statistic in ("avg", "std", "var") else "where"
        derived = pick(
            rng, *[None] * (1 if statistic in ("first", "last") else 6), "where", own, weights
        )
    if derived in ("where", "weights"):
        options[derived] = Code(derived)
    dtype = pick(rng, *["bfloat16"] * 3, "float16", "float32", "float32")
    call = with_draws(rng, statistic, windows, options, dtype, pick(rng, *["vjp"] * 4, "jvp", None))
    within = pick(rng, None, None, None, "checkpoint", "sharding")
    layer, reader = pick(rng, *LAYERS, *_ROUNDS_UNEVENLY), pick(rng, *READERS)
    return Fused(layer, channels, call, reader, derived, within, chance(rng, 0.3))


def _layout(rng):
    """A batch of sequences or images, of kilobytes or of megabytes."""
    batch, channels = pick(rng, 2, 2, 4), pick(rng, 3, 10, 24, 16, 64)
    cells = max(pick(rng, 10_000, 30_000, 1_000_000) // (batch * channels), 100)
    side = int(math.sqrt(cells) * rng.uniform(1, 1.2))
    lengths = pick(rng, (side * side,), (side, side))
    if chance(rng, 0.3):
        return (batch, channels, *lengths), tuple(range(2, 2 + len(lengths))), 1
    return (batch, *lengths, channels), tuple(range(1, 1 + len(lengths))), 1 + len(lengths)


def _options(rng, statistic):
    temperature = {"temperature": pick(rng, 1, 0.01, 1e-4)}
    return {
        "quantile": {"q": 0.3, "method": pick(rng, "linear", "lower")},
        "lp": {"p": pick(rng, 2, 3, 50, np.inf)},
        "logsumexp": temperature,
        "softmax": temperature | {"scores": Code("scores")},
        "corr": {"y": Code("y")},
        "fold": {"init": Code("jnp.float32(-99)"), "apply": Code("greater")},
    }.get(statistic, {})


def with_draws(rng, statistic, windows, options, dtype, mode="vjp"):
    """A call on noise; on a few values that come again and again; and on constant planes."""
    shape = windows.shape
    windows = replace(windows, keywords={"axes": windows.axes} | windows.keywords)
    plane = kinds.resized(shape, windows.axes, [1] * len(windows.axes))
    few = rng.standard_normal((5, *plane))
    inputs = [
        rng.standard_normal(shape),
        np.choose(rng.integers(5, size=[n // m for n, m in zip(shape, plane, strict=True)]), few),
        np.broadcast_to(few[0], shape),
    ]
    draws = [{"x": x.astype(jnp.dtype(dtype)), **windows.arrays(rng)} for x in inputs]
    return Call(statistic, windows, options, draws, mode)
