"""The mean under the geometry's binomial weights."""

from dataclasses import dataclass

import jax.numpy as jnp

from jaxpool._dtypes import is_float, widened
from jaxpool._engine.reducer import Cells, Reducer, Result, Windows
from jaxpool._reducers.mean import over_total


@dataclass(frozen=True)
class Blur(Reducer):
    linear = True

    def reduce(self, windows: Windows, cells: Cells) -> Result:
        x, wide = cells.x, widened(cells.dtype)
        present = windows.presence(jnp.finfo(wide).dtype)
        if present is None:
            return Result(windows.sum(x, x.dtype if is_float(x.dtype) else wide))
        return over_total(windows.sum(x.astype(wide), wide), windows.sum(present, present.dtype))
