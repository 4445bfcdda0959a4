"""Long windows that barely overlap, as reductions over blocks of one stride each."""

import functools
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._geometry import Sweep
from jaxpool._kernels.base import (
    Combine,
    Kernel,
    Term,
    pad,
    positions,
    reduce_window,
    replaced,
    section,
)


@dataclass(frozen=True)
class Blocks(Kernel):
    """Windows over one axis, whose program grows with their overlap and not with their length.

    It never compares the axis's length with anything, so that length may be symbolic.
    """

    sweep: Sweep

    @property
    def taps(self) -> int:
        return self.sweep.window

    @property
    def hollow(self) -> bool:
        return self.sweep.hollow

    def _blocks(self, rank: int) -> Iterator[tuple[int, jax.Array, jax.Array]]:
        """Each block of a window that has taps, its cells' tap numbers, and which are taps."""
        sweep = self.sweep
        within = positions(rank + 1, sweep.axis + 1, sweep.stride)
        tap = 0
        while tap < sweep.window:
            block = tap * sweep.dilation // sweep.stride
            offset = within + block * sweep.stride
            is_tap = (offset % sweep.dilation == 0) & (offset < sweep.extent)
            yield block, (offset // sweep.dilation).astype(self.tap_dtype), is_tap
            tap = -(-(block + 1) * sweep.stride // sweep.dilation)

    def fold(
        self, term: Term, combine: Combine, absent: Any, cells: Any, windows: Any = None
    ) -> Any:
        sweep, axis = self.sweep, self.sweep.axis
        rank = jax.tree.leaves(cells)[0].ndim
        real = jnp.ones(replaced((1,) * rank, axis, sweep.length), bool)
        windows = jax.tree.map(lambda x: jnp.expand_dims(x, axis + 1), windows)

        def fold_block(block: int, taps: jax.Array, is_tap: jax.Array) -> Any:
            def view(x: jax.Array) -> jax.Array:
                start = sweep.start + block * sweep.stride
                x = section(x, axis, start, sweep.count * sweep.stride, 0)
                return x.reshape(replaced(x.shape, axis, sweep.count, sweep.stride))

            counted = is_tap & view(real)
            terms = term(taps, jax.tree.map(view, cells), windows)
            terms = jax.tree.map(lambda x, fill: jnp.where(counted, x, fill), terms, absent)
            return lax.reduce(terms, absent, combine, (axis + 1,))

        return functools.reduce(combine, (fold_block(*block) for block in self._blocks(rank)))

    def reduce(self, x: jax.Array, combine: Combine, absent: np.ndarray) -> jax.Array:
        return reduce_window(x, [self.sweep], combine, absent)

    def spread(self, term: Term, windows: Any) -> jax.Array:
        sweep, axis = self.sweep, self.sweep.axis
        shape = jax.tree.leaves(windows)[0].shape
        windows = jax.tree.map(lambda x: jnp.expand_dims(x, axis + 1), windows)
        last = (sweep.extent - 1) // sweep.stride
        shares = (
            pad(jnp.where(is_tap, term(taps, windows), 0), 0, {axis: (block, last - block)})
            for block, taps, is_tap in self._blocks(len(shape))
        )
        total = functools.reduce(lax.add, shares)
        total = total.reshape(replaced(shape, axis, (sweep.count + last) * sweep.stride))
        return section(total, axis, -sweep.start, sweep.length, 0)
