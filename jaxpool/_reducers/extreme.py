"""The greatest and the least value."""

from dataclasses import dataclass

import numpy as np

from jaxpool._dtypes import limits
from jaxpool._engine.reducer import Cells, Reducer, Result, Windows


@dataclass(frozen=True)
class Extreme(Reducer):
    greatest: bool = True

    selects = True

    def result_dtype(self, dtype: np.dtype, weights: np.dtype | None) -> np.dtype:
        return dtype

    def default_empty(self, dtype: np.dtype) -> float:
        return limits(dtype)[0 if self.greatest else 1]

    def reduce(self, windows: Windows, cells: Cells) -> Result:
        best = windows.best(cells.x, greatest=self.greatest, with_indices=self.gives_indices)
        return Result(best[0], indices=best[1])


@dataclass(frozen=True)
class ExtremeWithIndices(Extreme):
    gives_indices = True
