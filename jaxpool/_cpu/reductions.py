"""The kernels whose taps lie along axes, with sums that XLA:CPU can't let drift.

XLA:CPU adds up one axis of an array in memory as a tree. But it may add one term after another if
it has fused the making of the terms into the reduction, or if that has several axes. Up to jax
0.11.0, such a fused reduction can also crash if it has 7 axes.
"""

import functools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import cast

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.pinning import written_out
from jaxpool._arrays.slicing import ndim_of, resized, section, select, sliced, stretched
from jaxpool._cpu.thresholds import CpuThresholds
from jaxpool._dtypes import is_float
from jaxpool._geometry import ceil_div
from jaxpool._kernels.base import Combine, Kernel, Term
from jaxpool._kernels.bins import GatheredBins
from jaxpool._kernels.blocks import Blocks
from jaxpool._kernels.whole import Whole
from jaxpool._planning.target import Target
from jaxpool._staging.staged import staged_linear
from jaxpool._types import PyTree, T

_SAFE_NDIM = 5  # this leaves room for the axes that `vmap` adds later


def combine_nan_apart(combine: Combine[T], terms: Iterable[T]) -> T:
    """`functools.reduce`. A maximum or minimum of floats looks for NaN apart from the comparisons.

    That is up to a third faster than a chain of `lax.max`, each of which passes NaN on by itself.
    """
    every: list[PyTree] = list(terms)
    extreme = combine in (lax.max, lax.min) and jnp.issubdtype(every[0].dtype, jnp.floating)
    if not extreme or len(every) < 3:
        return functools.reduce(combine, every)
    better = lax.gt if combine is lax.max else lax.lt
    best = functools.reduce(lambda a, b: lax.select(better(a, b), a, b), every)
    no_nan = functools.reduce(lax.bitwise_and, map(lax.eq, every, every))
    return cast(T, select(no_nan, best, np.nan))


def _add_up(axes: Sequence[int], target: Target, _: None, terms: jax.Array) -> jax.Array:
    """The sum over these axes, which it keeps."""
    limits, first = cast(CpuThresholds, target.thresholds), min(axes)
    length = terms.shape[first]
    large = isinstance(terms.size, int) and terms.size >= limits.chunked_terms
    if target.one_device and large and length >= 2 * limits.sum_chunks:
        # Chunks add up elementwise, which leaves far fewer terms to write out. A last chunk that
        # needs padding is slower, so a nearby count that divides the length is better.
        near = range(limits.sum_chunks - 2, limits.sum_chunks + 3)
        count = min(near, key=lambda n: (length % n != 0, abs(n - limits.sum_chunks), -n))
        size = ceil_div(length, count)
        chunks = (section(terms, first, start, size, 0) for start in range(0, length, size))
        terms = functools.reduce(lax.add, chunks)
    for axis in sorted(axes):
        terms = written_out(terms).sum(axis, keepdims=True)
    # Or the sum's library call may take in its readers, and write out their terms for the next sum.
    return target.fence(terms)


def _repeat(lengths: Mapping[int, int], target: Target, _: None, x: jax.Array) -> jax.Array:
    return stretched(x, lengths)


@dataclass(frozen=True)
class _AccurateSums(Kernel):
    """Sums and broadcasts are staged as each other's transposes, so forward mode is covered too."""

    target: Target = field(kw_only=True)

    def _at_risk(self, x: jax.Array, lengths: Iterable[int]) -> bool:
        terms = math.prod(lengths)
        long = not isinstance(terms, int) or terms > self.target.thresholds.longest_run
        return is_float(x.dtype) and terms != 1 and (long or x.ndim > _SAFE_NDIM)

    def _reduce_axes(
        self, terms: PyTree, identity: PyTree, combine: Combine[T], axes: Sequence[int]
    ) -> T:
        if combine is not lax.add or not self._at_risk(terms, (terms.shape[a] for a in axes)):
            return super()._reduce_axes(terms, identity, combine, axes)
        y = jax.ShapeDtypeStruct(resized(terms.shape, dict.fromkeys(axes, 1)), terms.dtype)
        pair = partial(_add_up, axes), partial(_repeat, {a: terms.shape[a] for a in axes})
        return cast(T, lax.squeeze(staged_linear("add", *pair, self.target, y, None, terms), axes))

    def _over_axes(self, per_window: T, lengths: Mapping[int, int]) -> T:
        def repeated(x: jax.Array) -> jax.Array:
            if not self._at_risk(x, lengths.values()):
                return x
            y = jax.ShapeDtypeStruct(resized(x.shape, lengths), x.dtype)
            pair = partial(_repeat, lengths), partial(_add_up, list(lengths))
            return staged_linear("repeat", *pair, self.target, y, None, x)

        return jax.tree.map(repeated, per_window)


@dataclass(frozen=True)
class AccurateBlocks(_AccurateSums, Blocks):
    pass


@dataclass(frozen=True)
class AccurateBins(_AccurateSums, GatheredBins):
    pass


@dataclass(frozen=True)
class AccurateWhole(_AccurateSums, Whole):
    def fold(
        self, term: Term[T], combine: Combine[T], identity: PyTree, *arrays: PyTree, **named: PyTree
    ) -> T:
        static = self.target.one_device and not any(sweep.symbolic for sweep in self.sweeps)
        if combine is lax.max and static and not is_float(identity.dtype):
            # XLA:CPU would write out the terms, as only floats have a fused reduction.
            chunked = ChunkedWhole(self.sweeps, cast(CpuThresholds, self.target.thresholds).chunks)
            return chunked.fold(term, combine, identity, *arrays, **named)
        found = super().fold(term, combine, identity, *arrays, **named)
        # Without a fence, XLA simplifies the readers of a maximum in one way for a value and in
        # another for its gradient, and then computes the sums that they share twice.
        return self.target.fence(found) if combine is lax.max else found


@dataclass(frozen=True)
class ChunkedWhole(Whole):
    """For a maximum or minimum, it combines chunks of each axis elementwise.

    That is faster than a reduction, and it keeps NaN.
    """

    chunks: int

    @property
    def reduction(self) -> str | None:
        return None

    def fold(
        self,
        term: Term[T],
        combine: Combine[T],
        identity: PyTree,
        cells: PyTree,
        per_window: PyTree = None,
        filler: PyTree = None,
    ) -> T:
        if combine not in (lax.max, lax.min):  # no other may read a cell twice
            return super().fold(term, combine, identity, cells, per_window)

        def first_terms(arrays: PyTree) -> T:
            return term(arrays[0], arrays[1], per_window)

        arrays, read = (self._tap_numbers(ndim_of(cells)), cells), first_terms
        for sweep in sorted(self.sweeps, key=lambda sweep: sweep.axis):
            length = sweep.length
            while length > 1:
                size = ceil_div(length, self.chunks)
                starts = (min(start, length - size) for start in range(0, length, size))
                cuts = (partial(sliced, ranges={sweep.axis: (s, s + size, 1)}) for s in starts)
                chunks = (read(jax.tree.map(cut, arrays)) for cut in cuts)
                arrays = jax.tree.map(written_out, combine_nan_apart(combine, chunks))
                length, read = size, lambda terms: terms
        return read(arrays)  # type: ignore
