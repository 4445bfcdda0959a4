"""What every kernel offers, and the array operations that kernels share."""

import abc
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import jax
import numpy as np
from jax import lax
from jax.core import max_dim
from jax.export import is_symbolic_dim

from jaxpool._dtypes import counting_dtype
from jaxpool._geometry import Sweep

# Elementwise: (tap number, *arrays) -> array, or a tuple of arrays.
Term: TypeAlias = Callable[..., Any]
# Elementwise, associative and commutative: (term, term) -> term.
Combine: TypeAlias = Callable[[Any, Any], Any]


class Kernel(abc.ABC):
    """One pass of windows over an array.

    *Cell* arrays have the input's lengths on the pooled axes, and *window* arrays the output's. On
    the other axes they need only broadcast. A window's taps are numbered in scan order.
    """

    @property
    @abc.abstractmethod
    def taps(self) -> int:
        """The most taps that a window has."""

    @property
    def hollow(self) -> bool:
        """Whether a window may hold no real cell."""
        return False

    @property
    def unrolled(self) -> bool:
        """Whether `fold` is a chain of elementwise operations, with no XLA reduction."""
        return False

    @property
    def tap_dtype(self) -> np.dtype:
        """The smallest dtype for the tap numbers that leaves its highest value free."""
        return counting_dtype(self.taps)

    @abc.abstractmethod
    def fold(
        self, term: Term, combine: Combine, absent: Any, cells: Any, windows: Any = None
    ) -> Any:
        """Combines `term(tap, cells, windows)` over the real cells of each window.

        `cells` and `windows` are pytrees. `absent` is the identity of `combine`, as NumPy scalars.
        """

    @abc.abstractmethod
    def spread(self, term: Term, windows: Any) -> jax.Array:
        """Adds up `term(tap, windows)`, for each cell, over the windows that read it."""

    def reduce(self, x: jax.Array, combine: Combine, absent: np.ndarray) -> jax.Array:
        """Combines the values themselves, by XLA's own operation where there is one."""
        return self.fold(lambda tap, x, _: x, combine, absent, x)

    def reduce_on_cpu(self, x: jax.Array, combine: Combine, absent: np.ndarray) -> jax.Array:
        """As `reduce`. On CPU an unrolled chain vectorises, and `reduce_window` does not."""
        reduce = Kernel.reduce if self.unrolled else type(self).reduce
        return reduce(self, x, combine, absent)


def replaced(values: Sequence[Any], axis: int, *new: Any) -> tuple[Any, ...]:
    """The sequence, with its entry for `axis` replaced by any number of new ones."""
    return (*values[:axis], *new, *values[axis + 1 :])


def positions(rank: int, axis: int, length: int, dtype: Any = np.int32) -> jax.Array:
    """0, 1, 2... along one axis, ready to broadcast over the others."""
    return lax.broadcasted_iota(dtype, replaced((1,) * rank, axis, length), axis)


def flat_positions(shape: Sequence[int], axes: Sequence[int], dtype: Any) -> jax.Array:
    """Each cell's row-major position over `axes`, ready to broadcast over the others."""
    flat = positions(len(shape), axes[0], shape[axes[0]], dtype)
    for axis in axes[1:]:
        length = jax.numpy.asarray(shape[axis]).astype(dtype)
        flat = flat * length + positions(len(shape), axis, shape[axis], dtype)
    return flat


def pad(x: jax.Array, fill: Any, amounts: dict[int, tuple[int, int]]) -> jax.Array:
    """Pads the given axes.

    Amounts are never negative: XLA mishandles a cropping pad next to a `reduce_window`
    (openxla/xla#48715 and #48719), so crop with slices.
    """
    if all(pair == (0, 0) for pair in amounts.values()):
        return x
    config = [(*amounts.get(axis, (0, 0)), 0) for axis in range(x.ndim)]
    return lax.pad(x, np.array(fill, x.dtype), config)


def section(x: jax.Array, axis: int, start: int, size: int, fill: Any) -> jax.Array:
    """Positions `[start, start + size)` of an axis, with `fill` where they fall outside it."""
    length = x.shape[axis]
    if any(map(is_symbolic_dim, (length, start, size))):
        # With more padding than it needs, JAX can prove that the slice is in bounds.
        skipped = max_dim(start, 0)
        x = pad(x, fill, {axis: (max_dim(-start, 0), skipped + size)})
        return lax.slice_in_dim(x, skipped, skipped + size, axis=axis)
    first, stop = (min(max(position, 0), length) for position in (start, start + size))
    before = min(max(-start, 0), size)
    x = lax.slice_in_dim(x, first, stop, axis=axis)
    return pad(x, fill, {axis: (before, size - before - (stop - first))})


def reduce_window(
    x: jax.Array, sweeps: Sequence[Sweep], combine: Combine, absent: np.ndarray
) -> jax.Array:
    """`lax.reduce_window` over the given windows."""
    window, stride, dilation = ([1] * x.ndim for _ in range(3))
    padding = [(0, 0)] * x.ndim
    for sweep in sweeps:
        axis = sweep.axis
        window[axis], stride[axis], dilation[axis] = sweep.window, sweep.stride, sweep.dilation
        if sweep.symbolic:
            # One window too many keeps the length provably positive.
            x = section(x, axis, sweep.start, sweep.span + sweep.stride, absent)
        else:
            x = lax.slice_in_dim(x, min(max(sweep.start, 0), sweep.length), None, axis=axis)
            before = max(-sweep.start, 0)
            padding[axis] = (before, max(sweep.span - before - x.shape[axis], 0))
    y = lax.reduce_window(x, absent, combine, window, stride, padding, window_dilation=dilation)
    for sweep in sweeps:
        y = lax.slice_in_dim(y, 0, sweep.count, axis=sweep.axis)
    return y
