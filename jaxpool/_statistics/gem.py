"""The generalised mean: a p-norm over the count's p-th root."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._dtypes import widened
from jaxpool._reductions.mergeable import Cells, Parts
from jaxpool._reductions.pooling import Pooling
from jaxpool._statistics.base import Result
from jaxpool._statistics.norm import Norm, root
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

    def reduce(self, pooling: Pooling, cells: Cells, parameter: PyTree, dtype: np.dtype) -> Result:
        (p, eps), x = parameter, cells.x.astype(widened(dtype))
        return Result(self.of_magnitudes(pooling, jnp.where(x < eps, eps, x), p))

    def empty_summary(self, dtype: np.dtype) -> Any:
        return CountedPowers(0, 0, 0)

    def summarize(self, cells: Cells) -> Any:
        return CountedPowers(cells.x, cells.weights, cells.weights)

    def combine(self, parts: Parts[Any], parameter: PyTree) -> Any:
        count = parts.count(lambda part: part.count)
        return CountedPowers(*super().combine(parts, parameter), count)

    def finish(self, whole: PyTree, parameter: PyTree) -> jax.Array:
        return root(whole.scale, whole.total / jnp.maximum(whole.count, 1), self.p or parameter)
