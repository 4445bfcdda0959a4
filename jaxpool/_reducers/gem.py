"""The generalised mean: a p-norm over the count's p-th root."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._dtypes import widened
from jaxpool._engine.reducer import Cells, Parts, Result, Windows
from jaxpool._reducers.norm import Norm, root
from jaxpool._types import PyTree


class CountedPowers(NamedTuple):
    scale: Any
    total: PyTree
    count: Any


@dataclass(frozen=True)
class GeneralisedMean(Norm):
    """Its parameter is `(p, eps)`, where `p` is None if it is fixed."""

    @property
    def compact(self) -> bool:
        return False  # the norm may overflow where the mean doesn't

    def reduce(self, windows: Windows, cells: Cells) -> Result:
        (p, eps), x = cells.parameter, cells.x.astype(widened(cells.dtype))
        return Result(self.of_magnitudes(windows, jnp.where(x < eps, eps, x), p))

    def identity(self, dtype: np.dtype) -> Any:
        return CountedPowers(0, 0, 0)

    def lift(self, x: jax.Array, weights: jax.Array) -> Any:
        return CountedPowers(x, weights, weights)

    def combine(self, parts: Parts[Any], parameter: PyTree) -> Any:
        count = parts.total(lambda part, _: part.count)
        return CountedPowers(*super().combine(parts, parameter), count)

    def finish(self, whole: PyTree, parameter: PyTree) -> jax.Array:
        return root(whole.scale, whole.total / jnp.maximum(whole.count, 1), self.p or parameter)
