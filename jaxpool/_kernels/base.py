"""What every kernel offers."""

import abc
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import ClassVar, TypeAlias, cast

import jax
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxpool._arrays.slicing import select, stretched
from jaxpool._dtypes import counting_dtype, is_float
from jaxpool._geometry import Dimension, Sweep
from jaxpool._types import PyTree, T

Tap: TypeAlias = jax.Array | np.ndarray
# Elementwise: (tap number, a pytree of cells, a pytree of windows) -> a pytree of arrays.
Term: TypeAlias = Callable[[Tap, PyTree, PyTree], T]
# Elementwise, associative and commutative.
Combine: TypeAlias = Callable[[T, T], T]
Monoid: TypeAlias = Combine[jax.Array]  # `lax.add`, `lax.max` or `lax.min`


def or_filler(real: ArrayLike, cells: PyTree, filler: PyTree) -> PyTree:
    """The cells, with `filler` in place of those that a window doesn't hold.

    Selecting a term afterwards is not enough: reverse mode would multiply their NaN by 0.
    """
    return cells if filler is None else jax.tree.map(partial(select, real), cells, filler)


class Kernel(abc.ABC):
    """One way to visit the cells of each window.

    *Cell* arrays have the input's lengths on the pooled axes, and *window* arrays the output's. On
    the other axes they need only broadcast. A window's taps are numbered in scan order. A kernel
    that can't keep a part of this contract raises `NotImplementedError`.
    """

    standard_monoids_only: ClassVar[bool] = False  # whether `combine` must be a `Monoid`
    gathers: ClassVar[bool] = False  # whether it reads cells by gathers, and not by slices
    broadcasts_windows: ClassVar[bool] = False  # whether window arrays may have length 1 throughout

    @property
    @abc.abstractmethod
    def dimensions(self) -> Sequence[Dimension]:
        """The axes that it pools."""

    @property
    @abc.abstractmethod
    def tap_count(self) -> int:
        """The most taps that a window has."""

    @property
    def may_be_empty(self) -> bool:
        """Whether a window may hold no real cell."""
        return True

    @property
    def covers(self) -> bool:
        """Whether every cell is known to lie in a window."""
        return all(isinstance(along, Sweep) and along.covers for along in self.dimensions)

    @property
    def overlap(self) -> float:
        """About how many windows read each cell."""
        return 1

    @property
    def reduction(self) -> str | None:
        """The XLA reduction that `reduce` is made of, if it is not elementwise."""
        return "reduce"

    @property
    def spreads_by_blocks(self) -> bool:
        """Whether `spread` ends by merging blocks of one stride each into the axis."""
        return False

    @property
    def tap_dtype(self) -> np.dtype:
        return counting_dtype(self.tap_count)

    @abc.abstractmethod
    def fold(
        self,
        term: Term[T],
        combine: Combine[T],
        identity: PyTree,
        cells: PyTree,
        per_window: PyTree = None,
        filler: PyTree = None,
    ) -> T:
        """Combines the terms of each window's real cells. `identity` is made of NumPy scalars.

        `term` may be given other cells too, and its result there is dropped. With a `filler`, it
        gets that in their place.
        """

    @abc.abstractmethod
    def spread(
        self, term: Term[T], per_window: PyTree, cells: PyTree = None, filler: PyTree = None
    ) -> T:
        """Adds up, for each cell, the terms of the windows that read it: `fold`'s transpose.

        Where a window has no such cell, `term` may be given `filler` in place of `cells`, or zeros
        in place of `per_window`. For those zeros it must give 0.
        """

    def rounding_to(self, dtype: np.dtype) -> "Kernel":
        """A kernel whose `spread` may give this dtype, if its result is written out anyway."""
        return self

    def reduce(self, x: jax.Array, monoid: Monoid, identity: np.ndarray) -> jax.Array:
        """Combines the values themselves."""
        return self.fold(lambda tap, x, _: x, monoid, identity, x)

    def _reduce_axes(
        self, terms: T, identity: PyTree, combine: Combine[T], axes: Sequence[int]
    ) -> T:
        """How `fold` combines taps that lie along axes."""
        spare = _spare_axes(terms, axes) if combine is lax.add else []
        if not spare:
            return lax.reduce(terms, identity, combine, axes)
        total = lax.reduce_sum(lax.squeeze(cast(jax.Array, terms), spare), _without(spare, axes))
        return cast(T, lax.expand_dims(total, _without(axes, spare)))

    def _over_axes(self, per_window: T, lengths: Mapping[int, int]) -> T:
        """How `spread` hands window arrays to taps along such axes. Mostly `term` broadcasts them.

        Forward mode transposes that into a sum.
        """

        def repeated(x: jax.Array) -> jax.Array:
            if not (lengths and (spare := _spare_axes(x, list(lengths)))):
                return x
            moved = dict(zip(_without(spare, list(lengths)), lengths.values(), strict=True))
            return lax.expand_dims(stretched(lax.squeeze(x, spare), moved), spare)

        return jax.tree.map(repeated, per_window)


def _spare_axes(x: PyTree, summed: Sequence[int]) -> list[int]:
    """The axes of length 1 to take out of a sum over others.

    Up to jax 0.11.0, XLA:CPU crashes in a sum of products that has 7 axes, one of them of length 1
    (jax-ml/jax#40412).
    """
    at_risk = is_float(x.dtype) and x.ndim >= 7
    return [a for a, n in enumerate(x.shape) if at_risk and n == 1 and a not in summed]


def _without(removed: Sequence[int], axes: Sequence[int]) -> list[int]:
    """Where these axes are, once others are removed."""
    return [axis - sum(other < axis for other in removed) for axis in axes]
