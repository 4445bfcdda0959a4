"""Quantiles, by NumPy's methods."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._dtypes import mean_dtype, widen, widened
from jaxpool._reductions.mergeable import Cells
from jaxpool._reductions.pooling import Pooling
from jaxpool._statistics.base import Result, Statistic
from jaxpool._statistics.rank_arithmetic import (
    split_into_digits,
    twice_a_known_rank,
    twice_the_rank,
)
from jaxpool._types import Array, PyTree

PICKING = ("lower", "higher", "nearest")
METHODS = ("linear", "midpoint", *PICKING)


@dataclass(frozen=True)
class Quantile(Statistic):
    """For a tuple of `q`, the result has a new first axis."""

    q: float | tuple[float, ...]
    method: str

    picks_cells = True

    @property
    def leading_shape(self) -> tuple[int, ...]:
        return np.shape(self.q)

    def result_dtype(self, cells: Cells) -> np.dtype:
        return cells.x.dtype if self.method in PICKING else mean_dtype(cells.x.dtype)

    def reduce(self, pooling: Pooling, cells: Cells, parameter: PyTree, dtype: np.dtype) -> Result:
        count, wide = pooling.count(np.dtype(np.int32)), widened(mean_dtype(dtype))
        most = pooling.windows.most_cells

        def ranks(count: Array, digits: Array) -> tuple[PyTree, ...]:
            return self._ranks(*twice_the_rank(count, most, digits, wide))

        def read(digits: Array, known: PyTree) -> jax.Array:
            tables = ranks(lax.iota(np.int32, most + 1), digits)[:2]
            own = known or ranks(jnp.asarray(count), digits)
            return self._read(pooling, widen(cells.x), own, tables)

        known = None
        if isinstance(count, int):
            known = self._ranks(*twice_a_known_rank(count, np.array(self.q), wide))
        if not isinstance(self.q, tuple):
            known = known and (int(known[0]), int(known[1]), known[2])
            return Result(read(split_into_digits(self.q), known), count > 0)
        # Whatever doesn't depend on the rank, such as a sort, `vmap` does only once.
        digits = np.stack([split_into_digits(q) for q in self.q])
        return Result(jax.vmap(read)(*jax.tree.map(jnp.asarray, (digits, known))), count > 0)

    def _read(self, pooling: Pooling, x: jax.Array, ranks: PyTree, tables: PyTree) -> jax.Array:
        low, high, fraction = ranks
        if self.method in PICKING or (isinstance(low, int) and low == high):
            return pooling.ranked(x, (low,), tables[:1])[0]
        a, b = (y.astype(fraction.dtype) for y in pooling.ranked(x, (low, high), tables))
        between = (1 - fraction) * a + fraction * b
        # XLA may add the two values first, which overflows where their difference doesn't.
        overflowed = jnp.isinf(between) & jnp.isfinite(b - a)
        between = jnp.where(overflowed, a + fraction * (b - a), between)
        return jnp.where((a == b) | (a != a), a, between)

    def _ranks(self, halves: PyTree, rest: PyTree) -> tuple[PyTree, ...]:
        """The two ranks to read, and the second's weight, from what `twice_the_rank` gives."""
        xp, dtype = jnp if isinstance(halves, jax.Array) else np, rest.dtype
        below, above = (flag.astype(halves.dtype) for flag in (rest < 0, rest > 0))
        low, high = (halves - below) // 2, (halves + above + 1) // 2
        fraction = ((halves - 2 * low).astype(dtype) + rest) / 2
        if self.method == "midpoint":
            fraction = (high - low).astype(dtype) / 2
        elif self.method == "nearest":  # a half goes to the even rank
            rounds_up = xp.where(rest == 0, low % 2 == 1, rest > 0)
            low = high = xp.where(halves % 2 == 0, halves // 2, xp.where(rounds_up, high, low))
        elif self.method in PICKING:
            low = high = low if self.method == "lower" else high
        # Neither weight may round to 0, which would make NaN of an infinite value.
        fraction = xp.clip(fraction, np.finfo(dtype).tiny, 1 - np.finfo(dtype).epsneg).astype(dtype)
        return low.astype(np.int32), high.astype(np.int32), fraction
