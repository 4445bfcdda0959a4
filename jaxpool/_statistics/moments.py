"""Variance, standard deviation, covariance and correlation, from moments about the mean."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import select
from jaxpool._dtypes import common_dtype, mean_dtype
from jaxpool._reductions.mergeable import Cells, Cotangents, Parts
from jaxpool._statistics.base import MergedStatistic
from jaxpool._types import PyTree

_MAGNIFIER = 2.0**20


class Moments(NamedTuple):
    """The moments of one or two variables, about a point near the mean of each.

    They are averages and not sums, so that they fit wherever the squares do. A single cell has None
    for its moments, which are 0.

    Attributes:
        weight: The total weight.
        centres: For each variable, the point.
        firsts: For each variable, the average of `x - centre`.
        seconds: For each pair of variables, the average product of those differences.
    """

    weight: PyTree
    centres: PyTree
    firsts: PyTree
    seconds: PyTree


@dataclass(frozen=True)
class _OfMoments(MergedStatistic[Moments]):
    weighted: bool

    pairs: ClassVar[tuple[tuple[int, int], ...]]  # whose second moments it needs

    def result_dtype(self, cells: Cells) -> np.dtype:
        return mean_dtype(common_dtype(*(x.dtype for x in jax.tree.leaves((cells.x, cells.y)))))

    def empty_summary(self, dtype: np.dtype) -> Moments:
        return Moments(0, jnp.finfo(dtype).min, 0, 0)

    def summarize(self, cells: Cells) -> Moments:
        return Moments(cells.weights, tuple(jax.tree.leaves((cells.x, cells.y))), None, None)

    def combine(self, parts: Parts[Moments], parameter: PyTree) -> Moments:
        if self.weighted:
            weight = parts.total(lambda part, _: part.weight)
        else:
            weight = parts.count(lambda part: part.weight)
        unit, variables = 1 / _divisor(weight), range(1 + max(map(max, self.pairs)))
        centres, firsts, scales = zip(
            *(self._centre(parts, i, weight, unit) for i in variables), strict=True
        )
        seconds = []
        for number, (i, j) in enumerate(self.pairs):
            per_window = (unit, scales[i] * scales[j], centres[i], centres[j])
            seconds.append(parts.total(partial(self._second, number), per_window) / per_window[1])
        return Moments(weight, centres, firsts, tuple(seconds))

    def _centre(self, parts: Parts[Moments], i: int, weight: jax.Array, unit: jax.Array) -> PyTree:
        """One variable's centre and first moment, and a factor for its differences."""
        # Starting from one of the values makes the centre of a constant window that very value.
        start = parts.greatest(partial(self._start, i), weight == 0 if self.weighted else None)
        start = jnp.maximum(start, jnp.finfo(start.dtype).min)
        offset = parts.total(partial(self._first, i), (unit, start))
        centre = lax.stop_gradient(start + offset)
        if self.weighted:  # a value with a tiny weight may lie so far out that `offset` is rough
            first = parts.total(partial(self._first, i), (unit, centre))
        else:
            first = offset - (centre - start)
        # A cell's share of a tiny average would underflow. `offset` tells whether it is tiny.
        scale = jnp.ones((1,) * centre.ndim, centre.dtype)
        if parts.are_cells:
            scale = select(abs(offset) >= 1 / _MAGNIFIER, scale, _MAGNIFIER)
        return centre, first, scale

    def _start(self, i: int, part: Moments, weightless: jax.Array) -> jax.Array:
        """A part's centre, or -inf if it has no weight and another part of its window has."""
        if not self.weighted:
            return part.centres[i]
        # This sum fuses into a maximum, where a choice between the two would be written out.
        zeros = jnp.zeros_like(part.weight)
        return part.centres[i] + select((part.weight > 0) | weightless, zeros, -np.inf)

    def _first(self, i: int, part: Moments, per_window: PyTree) -> jax.Array:
        """A part's term of a first moment, where `unit` is 1 over the window's weight."""
        unit, centre = per_window
        moved = part.weight * unit * (part.centres[i] - centre)
        return moved if part.firsts is None else moved + self._share(part, unit) * part.firsts[i]

    def _second(self, number: int, part: Moments, per_window: PyTree) -> jax.Array:
        """A part's term of one second moment, times `scale`."""
        (i, j), (unit, scale, *centres) = self.pairs[number], per_window
        gap_i, gap_j = part.centres[i] - centres[0], part.centres[j] - centres[1]
        if part.firsts is None:
            return part.weight * unit * scale * gap_i * gap_j
        own = part.seconds[number] + part.firsts[i] * gap_j + part.firsts[j] * gap_i
        return part.weight * unit * gap_i * gap_j + self._share(part, unit) * own

    def _share(self, part: Moments, unit: jax.Array) -> jax.Array:
        """What turns a part's averages into its window's.

        A part of weight 0 has moments of 0, but they still pass on the gradient of its weights.
        """
        return (_divisor(part.weight) if self.weighted else part.weight) * unit

    def combine_vjp(
        self, part: Moments, whole: Moments, cotangents: Cotangents, parameter: PyTree
    ) -> Cotangents:
        unit = 1 / _divisor(whole.weight)
        gaps = [a - b for a, b in zip(part.centres, whole.centres, strict=True)]
        firsts = list(cotangents["firsts"])
        of_weight = sum(gap * first for gap, first in zip(gaps, firsts, strict=True))
        for (i, j), second in zip(self.pairs, cotangents["seconds"], strict=True):
            firsts[i] += gaps[j] * second
            firsts[j] += gaps[i] * second
            of_weight += gaps[i] * (gaps[j] * second)
        if part.firsts is None:
            found = {"centres": tuple(part.weight * unit * first for first in firsts)}
        else:
            scaled = partial(jax.tree.map, partial(jnp.multiply, _divisor(part.weight) * unit))
            found = {"firsts": scaled(tuple(firsts)), "seconds": scaled(cotangents["seconds"])}
        return (
            found | {"weight": cotangents["weight"] + of_weight * unit} if self.weighted else found
        )

    def central_moments(self, whole: Moments) -> list[jax.Array]:
        """For each pair, the second moment about the mean itself."""
        # The ratio is 1, but carries the derivative of the weight.
        ratio = (
            select(whole.weight != 0, whole.weight / _divisor(whole.weight), 1)
            if self.weighted
            else 1
        )
        moments = []
        for (i, j), second in zip(self.pairs, whole.seconds, strict=True):
            moment = second - whole.firsts[i] * (whole.firsts[j] / ratio)
            if i == j:  # rounding may leave it below 0
                moment -= lax.stop_gradient(jnp.minimum(moment, 0))
            moments.append(moment)
        return moments


@dataclass(frozen=True)
class Covariance(_OfMoments):
    ddof: float

    pairs = ((0, 1),)

    @property
    def may_be_undefined(self) -> bool:
        return self.weighted or self.ddof >= 1

    def is_defined(self, whole: Moments) -> jax.Array:
        return whole.weight > self.ddof

    def finish(self, whole: Moments, parameter: PyTree) -> jax.Array:
        return self._after_ddof(whole, self.central_moments(whole)[0], lambda share: share)

    def _after_ddof(
        self, whole: Moments, y: jax.Array, power: Callable[[jax.Array], jax.Array]
    ) -> jax.Array:
        """y over a power of the share of the weight that is left after `ddof`."""
        if not (self.weighted or self.ddof):
            return y
        left = (whole.weight - self.ddof) / _divisor(whole.weight)
        return y / power(select(self.is_defined(whole), left, 1))


@dataclass(frozen=True)
class Variance(Covariance):
    pairs = ((0, 0),)


@dataclass(frozen=True)
class StandardDeviation(Variance):
    def finish(self, whole: Moments, parameter: PyTree) -> jax.Array:
        # The variance itself may overflow.
        return self._after_ddof(whole, _root(self.central_moments(whole)[0]), lax.sqrt)


@dataclass(frozen=True)
class Correlation(_OfMoments):
    pairs = ((0, 0), (1, 1), (0, 1))

    @property
    def may_be_undefined(self) -> bool:
        return True

    def is_defined(self, whole: Moments) -> jax.Array:
        xx, yy, xy = self.central_moments(whole)
        return (whole.weight > 0) & (((xx != 0) & (yy != 0)) | (xy != xy))

    def finish(self, whole: Moments, parameter: PyTree) -> jax.Array:
        xx, yy, xy = self.central_moments(whole)
        for variance in (xx, yy):
            # The second factor is 1. Derivatives that go through it don't underflow on the way.
            variance = jnp.where(variance == 0, 1, variance)
            fixed = lax.stop_gradient(variance)
            xy = xy / jnp.sqrt(fixed) / jnp.sqrt(variance / fixed)
        return xy + lax.stop_gradient(xy.clip(-1, 1) - xy)


def _divisor(weight: jax.Array) -> jax.Array:
    """What turns a part's sums into its averages. It counts as a constant."""
    return lax.stop_gradient(select(weight != 0, weight, 1))


def _root(x: jax.Array) -> jax.Array:
    """The square root, whose derivative at 0 is 0."""
    return select(x != 0, lax.sqrt(select(x != 0, x, 1)), 0)
