"""Long windows that barely overlap, as reductions over blocks of one stride each."""

import functools
from dataclasses import dataclass

import jax
import jax.numpy as jnp

from jaxpool._arrays.slicing import ndim_of, select
from jaxpool._kernels.base import Combine, Term, or_filler
from jaxpool._kernels.sliding import Block, Sliding
from jaxpool._types import PyTree, T


@dataclass(frozen=True)
class Blocks(Sliding):
    """Sliding windows, whose program grows with their overlap and not with their length."""

    @property
    def reduction(self) -> str | None:
        return "reduce_window" if self.native else "reduce"

    def fold(
        self,
        term: Term[T],
        combine: Combine[T],
        identity: PyTree,
        cells: PyTree,
        per_window: PyTree = None,
        filler: PyTree = None,
    ) -> T:
        ndim = ndim_of(cells)
        lengths = {s.axis: s.length for s in self.sweeps}
        per_window = jax.tree.map(self._with_phase_axes, per_window)

        def fold_block(block: Block) -> T:
            counted = block.is_tap
            if not all(s.inside for s in self.sweeps):
                plane = jnp.ones([lengths.get(axis, 1) for axis in range(ndim)], bool)
                real = self._view(block, plane, False)
                counted = real if counted is None else counted & real
            held = jax.tree.map(lambda x: self._view(block, x, 0), cells)
            held = held if counted is None else or_filler(counted, held, filler)
            terms = term(block.tap_numbers, held, per_window)
            if counted is not None:
                terms = jax.tree.map(functools.partial(select, counted), terms, identity)
            terms = jax.tree.map(self._over_phases, terms)
            return self._reduce_axes(terms, identity, combine, sorted(self._phase_axes))

        blocks = self._blocks(ndim, origins=[s.start for s in self.sweeps])
        return functools.reduce(combine, map(fold_block, blocks))
