"""The greatest and the least value."""

from dataclasses import dataclass

import numpy as np

from jaxpool._dtypes import limits
from jaxpool._reductions.mergeable import Cells
from jaxpool._reductions.pooling import Pooling
from jaxpool._statistics.base import Result, Statistic
from jaxpool._types import PyTree


@dataclass(frozen=True)
class Extreme(Statistic):
    greatest: bool = True

    picks_cells = True
    reads_once = True  # the search for a winner's cell pins x itself

    def result_dtype(self, cells: Cells) -> np.dtype:
        return cells.x.dtype

    def default_empty(self, dtype: np.dtype) -> float:
        return limits(dtype)[0 if self.greatest else 1]

    def reduce(self, pooling: Pooling, cells: Cells, parameter: PyTree, dtype: np.dtype) -> Result:
        best = pooling.extreme(cells.x, greatest=self.greatest, with_indices=self.gives_indices)
        return Result(best.values, indices=best.indices)


@dataclass(frozen=True)
class ExtremeWithIndices(Extreme):
    gives_indices = True
