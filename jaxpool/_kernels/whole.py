"""One window that is all of its axes, as a plain reduction."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._kernels.base import Combine, Kernel, Term, flat_positions


@dataclass(frozen=True)
class Whole(Kernel):
    """The one window over `axes`, in scan order, which have these `lengths`."""

    axes: tuple[int, ...]
    lengths: tuple[int, ...]

    @property
    def taps(self) -> int:
        return math.prod(self.lengths)

    def _tap_numbers(self, arrays: Any) -> jax.Array:
        lengths = dict(zip(self.axes, self.lengths, strict=True))
        shape = [lengths.get(axis, 1) for axis in range(jax.tree.leaves(arrays)[0].ndim)]
        return flat_positions(shape, self.axes, self.tap_dtype)

    def fold(
        self, term: Term, combine: Combine, absent: Any, cells: Any, windows: Any = None
    ) -> Any:
        terms = term(self._tap_numbers(cells), cells, windows)
        reduced = lax.reduce(terms, absent, combine, sorted(self.axes))
        return jax.tree.map(lambda x: jnp.expand_dims(x, self.axes), reduced)

    def spread(self, term: Term, windows: Any) -> jax.Array:
        taps = self._tap_numbers(windows)
        return jnp.broadcast_arrays(term(taps, windows), taps)[0]
