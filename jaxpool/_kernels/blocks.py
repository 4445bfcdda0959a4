"""Long windows that barely overlap, as reductions over blocks of one stride each."""

import functools
from dataclasses import dataclass
from typing import TypeVar

import jax
import jax.numpy as jnp
from jax import lax

from jaxpool._kernels.arrays import rank_of, select
from jaxpool._kernels.base import Combine, Term
from jaxpool._kernels.sliding import Block, Sliding
from jaxpool._types import PyTree

T = TypeVar("T")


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
        windows: PyTree = None,
    ) -> T:
        rank = rank_of(cells)
        lengths = {s.axis: s.length for s in self.sweeps}
        windows = jax.tree.map(self._with_phase_axes, windows)

        def fold_block(block: Block) -> T:
            counted = block.is_tap
            if not all(s.inside for s in self.sweeps):
                plane = jnp.ones([lengths.get(axis, 1) for axis in range(rank)], bool)
                real = self._view(block, plane, False)
                counted = real if counted is None else counted & real
            terms = term(
                block.taps, jax.tree.map(lambda x: self._view(block, x, 0), cells), windows
            )
            if counted is not None:
                terms = jax.tree.map(functools.partial(select, counted), terms, identity)
            terms = jax.tree.map(self._over_phases, terms)
            return lax.reduce(terms, identity, combine, sorted(self._phase_axes))

        blocks = self._blocks(rank, origins=[s.start for s in self.sweeps])
        return functools.reduce(combine, map(fold_block, blocks))
