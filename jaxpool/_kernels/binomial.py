"""Weighs the taps of another kernel by the binomial distribution."""

import dataclasses
import functools
import math
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.export import is_symbolic_dim

from jaxpool._arrays.division import per_part
from jaxpool._dtypes import is_float
from jaxpool._geometry import Sweep
from jaxpool._kernels.base import Combine, Kernel, Tap, Term
from jaxpool._types import PyTree, T


@dataclass(frozen=True)
class Binomial(Kernel):
    """In sums of floats, a window's weights add up to 1. Counts and maxima are not weighed."""

    kernel: Kernel
    sweeps: tuple[Sweep, ...]

    @property
    def dimensions(self) -> tuple[Sweep, ...]:
        return self.sweeps

    @property
    def tap_count(self) -> int:
        return self.kernel.tap_count

    @property
    def overlap(self) -> float:
        return self.kernel.overlap

    @property
    def reduction(self) -> str | None:
        return self.kernel.reduction

    @property
    def spreads_by_blocks(self) -> bool:
        return self.kernel.spreads_by_blocks

    def rounding_to(self, dtype: np.dtype) -> Kernel:
        return dataclasses.replace(self, kernel=self.kernel.rounding_to(dtype))

    def fold(
        self,
        term: Term[T],
        combine: Combine[T],
        identity: PyTree,
        cells: PyTree,
        per_window: PyTree = None,
        filler: PyTree = None,
    ) -> T:
        term = self._weighed(term) if combine is lax.add else term
        return self.kernel.fold(term, combine, identity, cells, per_window, filler)

    def spread(
        self, term: Term[T], per_window: PyTree, cells: PyTree = None, filler: PyTree = None
    ) -> T:
        return self.kernel.spread(self._weighed(term), per_window, cells, filler)

    def _weighed(self, term: Term[T]) -> Term[T]:
        def weigh(tap: Tap, x: jax.Array) -> jax.Array:
            if not is_float(x.dtype):
                return x
            return per_part(lambda part: part * self._weight(tap, part.dtype), x)

        return lambda tap, *arrays: jax.tree.map(functools.partial(weigh, tap), term(tap, *arrays))

    def _weight(self, tap: Tap, dtype: np.dtype) -> Tap:
        sizes = [sweep.window for sweep in self.sweeps]
        if is_symbolic_dim(sizes[0]):
            n, k = jnp.asarray(sizes[0] - 1).astype(dtype), tap.astype(dtype)
            logarithm = lax.lgamma(n + 1) - lax.lgamma(k + 1) - lax.lgamma(n - k + 1)
            return jnp.exp(logarithm - n * math.log(2))
        table = functools.reduce(np.multiply.outer, map(_row, sizes)).ravel().astype(dtype)
        return jnp.take(table, tap, mode="clip") if isinstance(tap, jax.Array) else table[tap]


def _row(size: int) -> np.ndarray:
    """Built outward from the middle, so that it can't overflow."""
    k = np.arange((size - 1) // 2, 0, -1)
    half = np.cumprod([1, *(k / (size - k))])[::-1]
    row = np.concatenate([half, half[: size // 2][::-1]])
    return row / row.sum()
