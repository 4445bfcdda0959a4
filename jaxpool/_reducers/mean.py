"""The mean, with or without weights."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxpool._dtypes import is_float, widened
from jaxpool._engine.division import divide
from jaxpool._engine.reducer import Cells, Reducer, Result, Windows
from jaxpool._reducers.sum import weighted


@dataclass(frozen=True)
class Mean(Reducer):
    linear = True
    count_padding: bool = False

    def reduce(self, windows: Windows, cells: Cells) -> Result:
        x = weighted(cells)
        if cells.weights is not None:
            return over_total(
                windows.sum(x, x.dtype), windows.sum(cells.weights, cells.weights.dtype)
            )
        count = windows.count(
            jnp.finfo(widened(cells.dtype)).dtype, with_padding=self.count_padding
        )
        divisor = count if isinstance(count, int) else count.clip(1)
        return Result(windows.sum(x, x.dtype if is_float(x.dtype) else cells.dtype, divisor))


def over_total(sums: jax.Array, total: jax.Array) -> Result:
    """Weighted sums over their weights' total, which leaves them undefined if it is 0."""
    return Result(divide(sums, jnp.where(total != 0, total, 1)), total != 0)
