"""The variance and the standard deviation, from moments about a point near the mean."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._dtypes import widened
from jaxpool._engine.reducer import Cells, Mergeable, Parts, Result, Windows
from jaxpool._types import PyTree


class Moments(NamedTuple):
    """The sums of `w`, `w * (x - centre)` and `w * (x - centre) ** 2`. None is 0."""

    centre: Any
    weight: Any
    first: Any
    second: Any


@dataclass(frozen=True)
class Variance(Mergeable[Moments]):
    ddof: float
    weighted: bool
    root: bool = False

    def reduce(self, windows: Windows, cells: Cells) -> Result:
        weights = cells.weights
        total = (
            windows.count(widened(cells.dtype))
            if weights is None
            else windows.sum(weights, weights.dtype)
        )
        return super().reduce(windows, cells)._replace(defined=total > self.ddof)

    def identity(self, dtype: np.dtype) -> Moments:
        return Moments(jnp.finfo(dtype).min, 0, 0, 0)

    def lift(self, x: jax.Array, weights: jax.Array) -> Moments:
        return Moments(x, weights, None, None)

    def combine(self, parts: Parts[Moments], parameter: PyTree) -> Moments:
        weight = parts.total(lambda part, _: part.weight)
        # Starting from one of the values makes the centre of a constant window that very value.
        start = parts.greatest(lambda part: part.centre)
        if self.weighted:
            heavy = parts.greatest(lambda part: jnp.where(part.weight > 0, part.centre, -np.inf))
            start = jnp.where(weight > 0, heavy, start)
        start = jnp.maximum(start, jnp.finfo(start.dtype).min)
        first = parts.total(_first, start)
        centre = lax.stop_gradient(start + first / jnp.where(weight == 0, 1, weight))
        # A value with a tiny weight may lie so far out that the sum about it has lost the others.
        first = parts.total(_first, centre) if self.weighted else first - weight * (centre - start)
        return Moments(centre, weight, first, parts.total(_second, centre))

    def finish(self, whole: Moments, parameter: PyTree) -> jax.Array:
        mean = whole.first / jnp.where(whole.weight == 0, 1, whole.weight)
        squares = whole.second - whole.first * mean
        squares -= lax.stop_gradient(jnp.minimum(squares, 0))  # rounding may leave it below 0
        variance = squares / jnp.where(whole.weight > self.ddof, whole.weight - self.ddof, 1)
        if not self.root:
            return variance
        return jnp.where(variance == 0, 0, jnp.sqrt(jnp.where(variance == 0, 1, variance)))

    def share(
        self, part: Moments, whole: Moments, cotangents: dict[str, jax.Array], parameter: PyTree
    ) -> dict[str, jax.Array]:
        gap, second = part.centre - whole.centre, cotangents["second"]
        first = cotangents["first"] + gap * (2 * second)
        cell = part.first is None
        shares = {"centre": part.weight * first} if cell else {"first": first, "second": second}
        if self.weighted:
            shares["weight"] = cotangents["weight"] + gap * (cotangents["first"] + gap * second)
        return shares


def _first(part: Moments, centre: jax.Array) -> jax.Array:
    moved = part.weight * (part.centre - centre)
    return moved if part.first is None else part.first + moved


def _second(part: Moments, centre: jax.Array) -> jax.Array:
    if part.first is None:
        return _first(part, centre) * (part.centre - centre)
    return part.second + (part.first + _first(part, centre)) * (part.centre - centre)
