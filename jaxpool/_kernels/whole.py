"""One window that is all of its axes, as a plain reduction."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._arrays.slicing import flat_positions, ndim_of
from jaxpool._geometry import Sweep, count_taps
from jaxpool._kernels.base import Combine, Kernel, Term
from jaxpool._types import PyTree, T


@dataclass(frozen=True)
class Whole(Kernel):
    """The one window of `sweeps`, whose lengths may be symbolic."""

    sweeps: tuple[Sweep, ...]

    @property
    def dimensions(self) -> tuple[Sweep, ...]:
        return self.sweeps

    @property
    def tap_count(self) -> int:
        return count_taps(self.sweeps)

    @property
    def may_be_empty(self) -> bool:
        return any(sweep.may_be_empty for sweep in self.sweeps)

    def _tap_numbers(self, ndim: int) -> jax.Array:
        lengths = {sweep.axis: sweep.length for sweep in self.sweeps}
        shape = [lengths.get(axis, 1) for axis in range(ndim)]
        return flat_positions(shape, list(lengths), self.tap_dtype)

    def fold(
        self,
        term: Term[T],
        combine: Combine[T],
        identity: PyTree,
        cells: PyTree,
        per_window: PyTree = None,
        filler: PyTree = None,
    ) -> T:
        axes = sorted(sweep.axis for sweep in self.sweeps)
        terms = term(self._tap_numbers(ndim_of(cells)), cells, per_window)
        reduced = self._reduce_axes(terms, identity, combine, axes)
        return jax.tree.map(lambda x: lax.expand_dims(x, axes), reduced)

    def spread(
        self, term: Term[T], per_window: PyTree, cells: PyTree = None, filler: PyTree = None
    ) -> T:
        taps = self._tap_numbers(ndim_of(per_window))
        per_window = self._over_axes(per_window, {s.axis: s.length for s in self.sweeps})
        return jax.tree.map(
            lambda x: jnp.broadcast_arrays(x, taps)[0], term(taps, cells, per_window)
        )
