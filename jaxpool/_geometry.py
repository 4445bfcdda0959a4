"""Which cells each window reads, as frozen values. docs/design.md defines the terms.

Lengths are typed `int`, but under `jax.export` they may be symbolic, and then can't be compared.
"""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TypeAlias

import jax
import numpy as np
from jax.export import is_symbolic_dim

Shape: TypeAlias = tuple[int, ...]


def ceil_div(a: int, b: int) -> int:
    return (a + b - 1) // b


@dataclass(frozen=True)
class Sweep:
    """Evenly spaced windows along one axis.

    Tap `j < window` of window `i < count` reads position `start + i * stride + j * dilation`.
    Positions in `[0, length)` are real cells, and the others are absent.
    """

    axis: int
    length: int
    count: int
    window: int
    stride: int
    dilation: int
    start: int

    @property
    def extent(self) -> int:
        """The distance that one window spans."""
        return (self.window - 1) * self.dilation + 1

    @property
    def span(self) -> int:
        """The distance that all the windows span."""
        return (self.count - 1) * self.stride + self.extent

    @property
    def symbolic(self) -> bool:
        return is_symbolic_dim(self.length)

    @property
    def inside(self) -> bool:
        """Whether every tap is known to be a real cell."""
        if self.symbolic:
            return (self.start, self.span) == (0, self.length)
        return self.start >= 0 and self.start + self.span <= self.length

    @property
    def whole(self) -> bool:
        """Whether there is one window, and it is the axis."""
        return (self.count, self.start, self.window, self.extent) == (1, 0, *[self.length] * 2)

    @property
    def may_be_empty(self) -> bool:
        """Whether a window may hold no real cell."""
        return self.symbolic or (
            not self.inside
            and (
                self.start + self.extent <= 0
                or self.start + (self.count - 1) * self.stride >= self.length
                or self.dilation > self.length
            )
        )

    @property
    def blocks(self) -> int:
        """About how many windows read each cell."""
        return min(self.window, ceil_div(self.extent, self.stride))

    def taps(self, first: int, count: int) -> "Sweep":
        """The same windows, cut to `count` taps from tap `first` on."""
        return dataclasses.replace(self, window=count, start=self.start + first * self.dilation)

    def readers(self) -> "Sweep":
        """For each cell, the windows that read it. The stride must be 1."""
        start = 1 - self.extent - self.start
        return dataclasses.replace(self, length=self.count, count=self.length, start=start)

    def trimmed(self) -> "Sweep":
        """The same windows, less the leading and trailing taps that never reach a real cell."""
        if self.symbolic or self.whole:
            return self
        last_start = self.start + (self.count - 1) * self.stride
        first = min(max(0, ceil_div(-last_start, self.dilation)), self.window - 1)
        stop = min(self.window, ceil_div(self.length - self.start, self.dilation))
        window = max(1, stop - first)
        dilation = self.dilation if window > 1 else 1
        stride = self.stride if self.count > 1 else (window - 1) * dilation + 1
        sweep = dataclasses.replace(self, window=window, dilation=dilation, stride=stride)
        # Windows that all miss the axis move up to it, so that their positions fit an int32.
        start = min(max(self.start + first * self.dilation, -sweep.span), self.length)
        return dataclasses.replace(sweep, start=start)


def whole_axis(axis: int, length: int) -> Sweep:
    """The one window that is all of an axis."""
    return Sweep(axis, length, 1, length, length, 1, 0)


@dataclass(frozen=True)
class Bins:
    """Adaptive windows along one axis.

    Bin `i < count` is `[floor(i * n / count), ceil((i + 1) * n / count))`. `n` is `length`, or each
    row's own, if `column` names a column of the geometry's table.
    """

    axis: int
    length: int
    count: int
    column: int | None = None

    @property
    def may_be_empty(self) -> bool:
        return self.column is not None


@dataclass(frozen=True)
class Segments:
    """Windows along one axis, where the geometry's table gives each cell's window."""

    axis: int
    length: int
    count: int

    @property
    def may_be_empty(self) -> bool:
        return True


Along: TypeAlias = Sweep | Bins | Segments


@dataclass(frozen=True)
class Footprint:
    """Which of a window's taps exist."""

    shape: Shape
    bits: bytes

    @property
    def array(self) -> np.ndarray:
        return np.frombuffer(self.bits, bool).reshape(self.shape)


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Geometry:
    """The windows of one call. It is a pytree, whose only leaf is `table`.

    Attributes:
        windows: The windows along each pooled axis, in scan order.
        padding: For sliding windows, the padding that was asked for. Beyond it is ceil mode's
            overhang.
        footprint: The taps that exist, if not all do.
        binomial: Whether sums weigh each axis's taps by the binomial distribution.
        table: The integers that `Bins` or `Segments` depend on, which may be traced.
    """

    windows: tuple[Along, ...] = field(metadata={"static": True})
    padding: tuple[tuple[int, int], ...] = field(default=(), metadata={"static": True})
    footprint: Footprint | None = field(default=None, metadata={"static": True})
    binomial: bool = field(default=False, metadata={"static": True})
    table: jax.Array | None = None

    @property
    def sliding(self) -> bool:
        return bool(self.padding)

    @property
    def axes(self) -> Shape:
        return tuple(along.axis for along in self.windows)

    @property
    def sweeps(self) -> tuple[Sweep, ...]:
        return tuple(along for along in self.windows if isinstance(along, Sweep))

    @property
    def taps(self) -> int:
        """How many taps a sliding window has."""
        if self.footprint is not None:
            return int(self.footprint.array.sum())
        return math.prod(sweep.window for sweep in self.sweeps)

    @property
    def may_be_empty(self) -> bool:
        """Whether a window may hold no real cell."""
        if self.footprint is not None:
            return not all(sweep.inside for sweep in self.sweeps)
        return any(along.may_be_empty for along in self.windows)

    def true_lengths(self, bins: Bins) -> jax.Array | None:
        """Each row's own length along the axis of these bins, if they differ."""
        return None if self.table is None or bins.column is None else self.table[:, bins.column]

    def trimmed(self) -> "Geometry":
        """The same windows less the taps that never reach a cell, unless their places matter."""
        if self.footprint is not None or self.binomial:
            return self
        windows = (w.trimmed() if isinstance(w, Sweep) else w for w in self.windows)
        return dataclasses.replace(self, windows=tuple(windows))

    @property
    def spans(self) -> dict[int, tuple[int, int]]:
        """The start and the size of the stretch of each axis that sliding windows span."""
        return {sweep.axis: (sweep.start, sweep.span) for sweep in self.sweeps}

    def inside(self) -> "Geometry":
        """The same windows, over an input that is cut and padded to `spans`."""
        sweeps = (dataclasses.replace(s, length=s.span, start=0) for s in self.sweeps)
        return dataclasses.replace(self, windows=tuple(sweeps))

    def input_shape(self, shape: Sequence[int]) -> Shape:
        """`shape`, with the input's lengths on the pooled axes."""
        return _resized(shape, {along.axis: along.length for along in self.windows})

    def output_shape(self, shape: Sequence[int]) -> Shape:
        """`shape`, with the output's lengths on the pooled axes."""
        return _resized(shape, {along.axis: along.count for along in self.windows})


def _resized(shape: Sequence[int], lengths: dict[int, int]) -> Shape:
    return tuple(lengths.get(axis, length) for axis, length in enumerate(shape))
