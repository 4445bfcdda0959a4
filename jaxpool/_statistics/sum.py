"""The sum, with or without weights."""

from dataclasses import dataclass

import numpy as np

from jaxpool._dtypes import common_dtype, is_float, sum_dtype, widened
from jaxpool._reductions.mergeable import Cells
from jaxpool._reductions.pooling import Pooling
from jaxpool._statistics.base import Result, Statistic
from jaxpool._types import PyTree


@dataclass(frozen=True)
class Sum(Statistic):
    linear = True
    reads_once = True
    signed_weights = True

    def result_dtype(self, cells: Cells) -> np.dtype:
        if cells.weights is None or is_float(cells.x.dtype):
            return sum_dtype(cells.x.dtype)
        return sum_dtype(common_dtype(cells.x.dtype, cells.weights.dtype))

    def reduce(self, pooling: Pooling, cells: Cells, parameter: PyTree, dtype: np.dtype) -> Result:
        x = cells.x
        if cells.weights is not None:
            return Result(pooling.weighted_sum(x.astype(widened(dtype)), cells.weights))
        return Result(pooling.sum(x, x.dtype if is_float(x.dtype) else dtype))
