"""Ranks long windows that slide along one axis, in a time that hardly grows with their length."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import positions, replaced, section, select
from jaxpool._dtypes import is_float
from jaxpool._geometry import Shape, Sweep, ceil_div
from jaxpool._planning.choices import finds_ranks_by_wavelet
from jaxpool._planning.target import Target
from jaxpool._ranking.base import Ranking, Ranks
from jaxpool._ranking.keys import from_keys, key_limits, to_keys
from jaxpool._ranking.one_pass import OnePass
from jaxpool._ranking.tiles import Shared, cut_into_tiles, rank_tiles, sort_tiles
from jaxpool._ranking.wavelet import Wavelet
from jaxpool._types import PyTree


@dataclass(frozen=True)
class Rolling(Ranking):
    """The values come from `tiles`. The gradient's cells come from `one_pass` or a `Wavelet`."""

    target: Target
    sweep: Sweep
    one_pass: OnePass

    def values(self, x: jax.Array, mask: jax.Array | None, ranks: Ranks) -> list[jax.Array]:
        (nan, absent), window = key_limits(x.dtype), self.sweep.window
        present = jnp.broadcast_to(True if mask is None else mask, x.shape)
        keys = cut_into_tiles(self._rows(to_keys(x, mask), absent), window, absent)
        present = cut_into_tiles(self._rows(present, False), window, False)

        def sort(tiles: tuple[jax.Array, jax.Array]) -> tuple[Shared, Shared]:
            return sort_tiles(self.target, Shared(tiles[0], tiles[1].astype(np.int32)))

        def search(shared: tuple[Shared, Shared], tables: PyTree) -> list[jax.Array]:
            least, *found = rank_tiles(self.target, *shared, tables)
            return [select(least != nan, key, nan) for key in found] if is_float(x.dtype) else found

        found = self.target.search_tiles(sort, search, (keys, present), ranks.by_count)
        rows = (lax.collapse(jnp.moveaxis(key, 0, -1), -2) for key in found)
        return [from_keys(self._windows(row), x.dtype) for row in rows]

    def find(
        self, x: jax.Array, mask: jax.Array | None, ranks: Ranks
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        if not finds_ranks_by_wavelet(self.target, self.sweep.window):
            values = self.values(x, mask, ranks)
            return values, self.one_pass.holders(x, mask, values)
        present = jnp.broadcast_to(True if mask is None else mask, x.shape)
        wavelet = self._wavelet(x.ndim)
        values, at = wavelet.find(self._by_phase(x, 0), self._by_phase(present, False), ranks)
        return values, [position - wavelet.starts for position in at]

    def route(self, taps: list[jax.Array], cotangents: list[jax.Array], shape: Shape) -> jax.Array:
        if not finds_ranks_by_wavelet(self.target, self.sweep.window):
            return self.one_pass.route(taps, cotangents, shape)
        wavelet, x = self._wavelet(len(shape)), jnp.zeros_like(cotangents[0], shape=shape)
        at = [tap.astype(np.int32) + wavelet.starts for tap in taps]
        laid_out = replaced(shape, self.sweep.axis, self._length * self.sweep.dilation)
        gradient = wavelet.route(at, cotangents, laid_out)
        return jax.linear_transpose(lambda x: self._by_phase(x, 0), x)(gradient)[0]

    @property
    def _length(self) -> int:
        return ceil_div(self.sweep.span, self.sweep.dilation)

    def _rows(self, x: jax.Array, fill: PyTree) -> jax.Array:
        """x with its padding, as one row for each phase of the dilation, on two last axes."""
        axis, dilation = self.sweep.axis, self.sweep.dilation
        x = jnp.moveaxis(
            section(x, axis, self.sweep.start, self._length * dilation, fill), axis, -1
        )
        return x.reshape(*x.shape[:-1], self._length, dilation).swapaxes(-1, -2)

    def _windows(self, rows: jax.Array) -> jax.Array:
        """Our windows' results, from those of every window of each row."""
        stop = (self.sweep.count - 1) * self.sweep.stride + 1
        every = lax.collapse(rows.swapaxes(-1, -2), -2)
        return jnp.moveaxis(every[..., : stop : self.sweep.stride], -1, self.sweep.axis)

    def _by_phase(self, x: jax.Array, fill: PyTree) -> jax.Array:
        """The rows end to end, along the pooled axis. Each window is then a range."""
        return jnp.moveaxis(lax.collapse(self._rows(x, fill), -2), -1, self.sweep.axis)

    def _wavelet(self, ndim: int) -> Wavelet:
        sweep = self.sweep
        place, phase = divmod(
            positions(ndim, sweep.axis, sweep.count) * sweep.stride, sweep.dilation
        )
        starts = phase * self._length + place
        return Wavelet(self.target, sweep.axis, starts, starts + sweep.window)
