"""Quantiles, by NumPy's methods."""

from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import is_symbolic_dim

from jaxpool._dtypes import mean_dtype, widen, widened
from jaxpool._engine.reducer import Cells, Reducer, Result, Windows
from jaxpool._types import Count

PICKING = ("lower", "higher", "nearest")
METHODS = ("linear", "midpoint", *PICKING)
_LARGEST_TABLE = 2**16


@dataclass(frozen=True)
class Quantile(Reducer):
    q: float
    method: str

    selects = True

    def result_dtype(self, dtype: np.dtype, weights: np.dtype | None) -> np.dtype:
        return dtype if self.method in PICKING else mean_dtype(dtype)

    def reduce(self, windows: Windows, cells: Cells) -> Result:
        count, wide = windows.count(np.dtype(np.int32)), widened(mean_dtype(cells.dtype))
        low, high, fraction = self._ranks(count, windows.most_cells, wide)
        if self.method in PICKING or (isinstance(low, int) and low == high):
            return Result(windows.ranked(widen(cells.x), (low,))[0], count > 0)
        a, b = (y.astype(wide) for y in windows.ranked(widen(cells.x), (low, high)))
        return Result(
            jnp.where((a == b) | (a != a), a, (1 - fraction) * a + fraction * b), count > 0
        )

    def _ranks(self, count: Count, most: int, dtype: np.dtype) -> tuple[Any, Any, Any]:
        """The two ranks to read, and the second's weight. They are worked out in float64."""
        if isinstance(count, int):
            low, high, fraction = self._in_float64(np, np.array(count), dtype)
            return int(low), int(high), fraction
        if not is_symbolic_dim(most) and most <= _LARGEST_TABLE:
            tables = self._in_float64(np, np.arange(most + 1), dtype)
            low, high, fraction = (jnp.take(table, count, mode="clip") for table in tables)
            return low, high, fraction
        with jax.enable_x64():
            return self._in_float64(jnp, count, dtype)

    def _in_float64(self, xp: Any, count: Any, dtype: np.dtype) -> tuple[Any, Any, Any]:
        rank = xp.maximum(count - 1, 0).astype(np.float64) * self.q
        low, high = xp.floor(rank), xp.ceil(rank)
        fraction = (high - low) / 2 if self.method == "midpoint" else rank - low
        if self.method in PICKING:
            low = high = {"lower": low, "higher": high, "nearest": xp.round(rank)}[self.method]
        # Neither weight may round to 0, which would make NaN of an infinite value.
        fraction = xp.clip(fraction, float(np.finfo(dtype).tiny), 1 - float(np.finfo(dtype).epsneg))
        return low.astype(np.int32), high.astype(np.int32), fraction.astype(dtype)
