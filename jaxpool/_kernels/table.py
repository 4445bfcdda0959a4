"""Adaptive bins, whose uneven edges are looked up in a table."""

import functools
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._geometry import Bins
from jaxpool._kernels.base import Combine, Kernel, Term, replaced

_MOST_UNROLLED = 16


def bin_edges(length: int, count: int) -> tuple[np.ndarray, np.ndarray]:
    """Where each of `count` bins over `length` cells starts, and where it stops."""
    scaled = np.arange(count + 1, dtype=np.int64) * length
    return scaled[:-1] // count, -(-scaled[1:] // count)


@dataclass(frozen=True)
class Table(Kernel):
    """Bins over one axis. Both directions gather, so neither needs a scatter."""

    bins: Bins

    @property
    def taps(self) -> int:
        starts, stops = bin_edges(self.bins.length, self.bins.count)
        return int(np.max(stops - starts))

    @property
    def unrolled(self) -> bool:
        return self.taps <= _MOST_UNROLLED

    def fold(
        self, term: Term, combine: Combine, absent: Any, cells: Any, windows: Any = None
    ) -> Any:
        starts, stops = bin_edges(self.bins.length, self.bins.count)
        table = _table(starts, stops)
        taps = table - starts[:, None]
        return self._fold_rows(table, stops - starts, taps, term, combine, absent, cells, windows)

    def spread(self, term: Term, windows: Any) -> jax.Array:
        # The bins that hold a cell are that cell's own bin, with the two lengths swapped.
        firsts, stops = bin_edges(self.bins.count, self.bins.length)
        table = _table(firsts, stops)
        starts, _ = bin_edges(self.bins.length, self.bins.count)
        taps = np.arange(self.bins.length)[:, None] - starts[table]
        zero = np.zeros((), jax.tree.leaves(windows)[0].dtype)
        return self._fold_rows(
            table,
            stops - firsts,
            taps,
            lambda tap, read, _: term(tap, read),
            lax.add,
            zero,
            windows,
        )

    def _fold_rows(
        self,
        table: np.ndarray,
        widths: np.ndarray,
        taps: np.ndarray,
        term: Term,
        combine: Combine,
        absent: Any,
        gathered: Any,
        per_row: Any = None,
    ) -> Any:
        """Combines the terms of the first `widths[i]` positions in each row `i` of the table."""
        axis = self.bins.axis
        ones = (1,) * jax.tree.leaves(gathered)[0].ndim
        counted = np.arange(table.shape[1]) < widths[:, None]

        def terms(columns: int | slice, per_row: Any) -> Any:
            at = table[:, columns].astype(np.int32)
            shape = replaced(ones, axis, *at.shape)
            read = jax.tree.map(lambda x: _take(x, at, axis), gathered)
            found = term(taps[:, columns].astype(self.tap_dtype).reshape(shape), read, per_row)
            keep = counted[:, columns].reshape(shape)
            return jax.tree.map(lambda x, fill: jnp.where(keep, x, fill), found, absent)

        if table.shape[1] <= _MOST_UNROLLED:
            return functools.reduce(combine, (terms(j, per_row) for j in range(table.shape[1])))
        per_row = jax.tree.map(lambda x: jnp.expand_dims(x, axis + 1), per_row)
        return lax.reduce(terms(slice(None), per_row), absent, combine, (axis + 1,))


def _table(starts: np.ndarray, stops: np.ndarray) -> np.ndarray:
    """The positions in each range, with the last repeated to make the rows equally long."""
    return np.minimum(starts[:, None] + np.arange(np.max(stops - starts)), stops[:, None] - 1)


def _take(x: jax.Array, at: np.ndarray, axis: int) -> jax.Array:
    """`jnp.take`, with the leading axes as batch axes: XLA would otherwise transpose the result."""
    shape = (*x.shape[:axis], at.size, *(1,) * (x.ndim - axis - 1))
    indices = lax.broadcast_in_dim(at.ravel(), shape, (axis,))
    taken = jnp.take_along_axis(x, indices, axis, "promise_in_bounds", wrap_negative_indices=False)
    return taken.reshape(replaced(x.shape, axis, *at.shape))
