"""Which cells each window reads: frozen, hashable values that know nothing of arrays.

Lengths are typed `int`, but under `jax.export` they may be symbolic, and then can't be compared.
"""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

from jax.export import is_symbolic_dim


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
        return not self.symbolic and self.start >= 0 and self.start + self.span <= self.length

    @property
    def whole(self) -> bool:
        """Whether there is one window, and it is the axis."""
        return (self.count, self.start, self.window, self.extent) == (1, 0, *[self.length] * 2)

    @property
    def hollow(self) -> bool:
        """Whether a window may hold no real cell."""
        return not self.inside and (
            self.symbolic
            or self.start + self.extent <= 0
            or self.start + (self.count - 1) * self.stride >= self.length
            or self.dilation > self.length
        )

    def trimmed(self) -> "Sweep":
        """The same windows, less the leading and trailing taps that never reach a real cell."""
        if self.symbolic:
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


@dataclass(frozen=True)
class Bins:
    """Adaptive windows along one axis.

    Bin `i < count` is `[floor(i * length / count), ceil((i + 1) * length / count))`.
    """

    axis: int
    length: int
    count: int


@dataclass(frozen=True)
class Geometry:
    """The windows of one call, axis by axis in scan order."""

    windows: tuple[Sweep | Bins, ...]

    @property
    def axes(self) -> tuple[int, ...]:
        return tuple(along.axis for along in self.windows)

    def output_shape(self, shape: Sequence[int]) -> tuple[int, ...]:
        counts = {along.axis: along.count for along in self.windows}
        return tuple(counts.get(axis, length) for axis, length in enumerate(shape))


@dataclass(frozen=True)
class Sliding(Geometry):
    """Sliding windows, with the padding that was asked for: beyond it is ceil mode's overhang."""

    windows: tuple[Sweep, ...]
    padding: tuple[tuple[int, int], ...]
