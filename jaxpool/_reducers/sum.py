"""The sum, with or without weights."""

from dataclasses import dataclass
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._dtypes import is_float, sum_dtype, widened
from jaxpool._engine.division import per_part
from jaxpool._engine.reducer import Cells, Reducer, Result, Windows


@dataclass(frozen=True)
class Sum(Reducer):
    linear = True

    def result_dtype(self, dtype: np.dtype, weights: np.dtype | None) -> np.dtype:
        if weights is None or is_float(dtype):
            return sum_dtype(dtype)
        with jax.numpy_dtype_promotion("standard"):
            return sum_dtype(jax.dtypes.result_type(dtype, weights))

    def reduce(self, windows: Windows, cells: Cells) -> Result:
        x = weighted(cells)
        return Result(windows.sum(x, x.dtype if is_float(x.dtype) else cells.dtype))


def weighted(cells: Cells) -> jax.Array:
    """Each value times its weight."""
    if cells.weights is None:
        return cells.x
    return per_part(partial(jnp.multiply, cells.weights), cells.x.astype(widened(cells.dtype)))
