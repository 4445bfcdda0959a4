"""Small windows, written out as one strided slice per tap."""

import functools
import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._geometry import Sweep, ceil_div
from jaxpool._kernels.base import Combine, Kernel, Term, pad, reduce_window, replaced, section


@dataclass(frozen=True)
class Taps(Kernel):
    """Windows over one or more axes, whose program grows with the number of taps.

    Each tap's term is computed first and padded afterwards. A pad with one consumer fuses, where
    one with several is written out to memory; and padding never has to lose a comparison.
    """

    sweeps: tuple[Sweep, ...]

    @property
    def taps(self) -> int:
        return math.prod(sweep.window for sweep in self.sweeps)

    @property
    def hollow(self) -> bool:
        return any(sweep.hollow for sweep in self.sweeps)

    @property
    def unrolled(self) -> bool:
        return True

    def _numbered_taps(self) -> Iterator[tuple[np.ndarray, list[tuple[Sweep, int]]]]:
        """Each tap's number, and where the first window has it along each axis."""
        along = [[(s, s.start + j * s.dilation) for j in range(s.window)] for s in self.sweeps]
        for number, tap in enumerate(itertools.product(*along)):
            yield np.array(number, self.tap_dtype), list(tap)

    def fold(
        self, term: Term, combine: Combine, absent: Any, cells: Any, windows: Any = None
    ) -> Any:
        def real_terms(number: np.ndarray, tap: list[tuple[Sweep, int]]) -> Any:
            read, readers, missing = {}, {}, {}
            for sweep, position in tap:
                first = min(max(ceil_div(-position, sweep.stride), 0), sweep.count)
                stop = min(max(ceil_div(sweep.length - position, sweep.stride), first), sweep.count)
                at = range(position, sweep.length, sweep.stride)[first:stop]
                read[sweep.axis] = (at[0], at[-1] + 1, at.step) if at else (0, 0, 1)
                readers[sweep.axis] = (first, stop, 1)
                missing[sweep.axis] = (first, sweep.count - stop)
            terms = term(number, _sliced(cells, read), _sliced(windows, readers))
            return jax.tree.map(lambda x, fill: pad(x, fill, missing), terms, absent)

        return functools.reduce(combine, itertools.starmap(real_terms, self._numbered_taps()))

    def reduce(self, x: jax.Array, combine: Combine, absent: np.ndarray) -> jax.Array:
        return reduce_window(x, self.sweeps, combine, absent)

    def spread(self, term: Term, windows: Any) -> jax.Array:
        # A tap only reaches cells of one phase, their position modulo the stride. So add up each
        # phase at about the output's size, and interleave the phases: no scatter is needed.
        phases: dict[tuple[int, ...], jax.Array] = {}
        for number, tap in self._numbered_taps():
            share = term(number, windows)
            for sweep, position in tap:
                size = ceil_div(sweep.length, sweep.stride)
                share = section(share, sweep.axis, -(position // sweep.stride), size, 0)
            phase = tuple(position % sweep.stride for sweep, position in tap)
            phases[phase] = phases[phase] + share if phase in phases else share
        return _interleave(phases, self.sweeps)


def _sliced(arrays: Any, ranges: dict[int, tuple[int, int, int]]) -> Any:
    def cut(x: jax.Array) -> jax.Array:
        along = [ranges.get(axis, (0, length, 1)) for axis, length in enumerate(x.shape)]
        return lax.slice(x, *zip(*along, strict=True))

    return jax.tree.map(cut, arrays)


def _interleave(phases: dict[tuple[int, ...], jax.Array], sweeps: tuple[Sweep, ...]) -> jax.Array:
    """The array whose cells of each phase are given. Those of other phases are zero."""
    if not sweeps:
        return phases[()]
    sweep, axis = sweeps[0], sweeps[0].axis
    parts = {
        lead: _interleave({key[1:]: x for key, x in phases.items() if key[0] == lead}, sweeps[1:])
        for lead in sorted({key[0] for key in phases})
    }
    if sweep.stride == 1:
        return parts[0]
    starts = [0, *list(parts)[1:]]
    stops = [*starts[1:], sweep.stride]
    blocks = jnp.concatenate(
        [
            pad(jnp.expand_dims(part, axis + 1), 0, {axis + 1: (lead - start, stop - lead - 1)})
            for (lead, part), start, stop in zip(parts.items(), starts, stops, strict=True)
        ],
        axis + 1,
    )
    shape = blocks.shape[: axis + 1] + blocks.shape[axis + 2 :]
    merged = blocks.reshape(replaced(shape, axis, shape[axis] * sweep.stride))
    return lax.slice_in_dim(merged, 0, sweep.length, axis=axis)
