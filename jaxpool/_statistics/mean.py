"""The mean, with or without weights."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np

from jaxpool._dtypes import is_float, widened
from jaxpool._reductions.mergeable import Cells
from jaxpool._reductions.pooling import Pooling
from jaxpool._statistics.base import Result, Statistic
from jaxpool._types import PyTree


@dataclass(frozen=True)
class Mean(Statistic):
    linear = True
    reads_once = True
    count_padding: bool = False

    def reduce(self, pooling: Pooling, cells: Cells, parameter: PyTree, dtype: np.dtype) -> Result:
        x, wide = cells.x, widened(dtype)
        if cells.weights is not None:
            total = pooling.sum(cells.weights, cells.weights.dtype)
            total = jnp.where(total == np.inf, np.nan, total)  # or the mean could come out as 0
            sums = pooling.weighted_sum(x.astype(wide), cells.weights, total != 0)
            return Result(pooling.over_total(sums, total), total != 0)
        count = pooling.count(jnp.finfo(wide).dtype, with_padding=self.count_padding)
        divisor = count if isinstance(count, int) else count.clip(1)
        return Result(pooling.sum(x, x.dtype if is_float(x.dtype) else dtype, divisor))
