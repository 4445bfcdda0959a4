"""Sliding windows: evenly spaced, and all of one size."""

import dataclasses
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.export import is_symbolic_dim

from jaxpool._arrays.slicing import sections, select
from jaxpool._dtypes import widen
from jaxpool._geometry import Footprint, Shape, Sweep, count_taps, spans_of
from jaxpool._planning.binomial import add_binomial
from jaxpool._planning.choices import counts_are_constants, ranks_by_tiles, single_pass
from jaxpool._planning.footprints import add_footprint
from jaxpool._planning.plan import INPUT, Algebra, Builder, Plan, Read
from jaxpool._planning.rule import Rule, scan_order_is_slow
from jaxpool._planning.target import Target
from jaxpool._ranking.base import Ranking
from jaxpool._ranking.one_pass import OnePass
from jaxpool._ranking.rolling import Rolling
from jaxpool._types import Count, PyTree
from jaxpool._windows import counts
from jaxpool._windows.base import Windows
from jaxpool._windows.borders import Border, Borders, sources

_INT = np.dtype(np.int32)


@jax.tree_util.register_static
@dataclass(frozen=True, repr=False)
class SlidingWindows(Windows):
    """Sliding windows.

    Attributes:
        sweeps: The windows along each pooled axis, in scan order.
        padding: The padding that was asked for. Beyond it is ceil mode's overhang.
        pad_modes: What fills the padding of each axis. "ignore" leaves it absent.
        footprint: The taps that exist, if not all do.
    """

    sweeps: tuple[Sweep, ...]
    padding: tuple[tuple[int, int], ...]
    pad_modes: tuple[str, ...]
    footprint: Footprint | None = None

    exchanges_halos = True

    def __repr__(self) -> str:
        window, stride, dilation = (
            "x".join(str(getattr(sweep, name)) for sweep in self.sweeps)
            for name in ("window", "stride", "dilation")
        )
        text = f"window={window}, stride={stride}, padding={self.padding}, axes={self.axes}"
        return text + f", dilation={dilation}" * any(s.dilation > 1 for s in self.sweeps)

    @property
    def dimensions(self) -> tuple[Sweep, ...]:
        return self.sweeps

    @property
    def tap_count(self) -> int:
        return count_taps(self.sweeps) if self.footprint is None else self.footprint.tap_count

    @property
    def most_cells(self) -> int:
        return self.trimmed().tap_count

    @property
    def inside(self) -> bool:
        """Whether every tap is known to be a real cell."""
        return all(sweep.inside for sweep in self.sweeps)

    @property
    def may_be_empty(self) -> bool:
        if self.footprint is not None:
            return not self.inside
        return any(sweep.may_be_empty for sweep in self.sweeps)

    @property
    def borders(self) -> Borders:
        along = map(Border, self.axes, self.padding, self.pad_modes)
        return Borders(border for border in along if border.mode != "ignore")

    @property
    def fills_every_tap(self) -> bool:
        return bool(self.borders) and self._filled().inside

    def tightened(self) -> Self:
        return dataclasses.replace(self, sweeps=tuple(sweep.tightened() for sweep in self.sweeps))

    def trimmed(self) -> Self:
        """The same windows less the taps that never reach a cell, unless their places matter."""
        if self.footprint is not None or self.borders:
            return self.tightened()
        return dataclasses.replace(self, sweeps=tuple(sweep.trimmed() for sweep in self.sweeps))

    def padded(self) -> Self:
        """The same windows, over what `pad` returns."""
        return dataclasses.replace(self, sweeps=tuple(sweep.padded() for sweep in self.sweeps))

    def pad(self, x: jax.Array, fill: PyTree) -> jax.Array:
        """x, cropped and padded to what the windows span."""
        return sections(x, spans_of(self.sweeps), fill)

    def plan(self, shape: Shape, algebra: Algebra, target: Target) -> Plan:
        builder, windows, source = Builder(shape, algebra), self.trimmed(), INPUT
        rule: Rule = target.rule(builder, target, max(self.axes))
        if (copy := rule.padded_copy(windows.sweeps, self.footprint is not None)) is not None:
            windows, source = windows.padded(), builder.add(Read(copy, INPUT))
        windows._add_passes(rule, source)
        return builder.plan()

    def _add_passes(self, rule: Rule, source: int) -> None:
        if self.footprint is None:
            rule.add_sliding(source, self.sweeps)
        else:
            add_footprint(rule.builder, source, self.sweeps, self.footprint, rule.target)

    def ranking(self, target: Target) -> Ranking:
        windows = self.trimmed()
        kernels = single_pass(target, windows.padded().sweeps, self.footprint)
        one_pass = OnePass(target, kernels, windows.pad, windows.inside)
        moving = [
            s for s in windows.sweeps if not (s.inside and s.window == 1 and s.count == s.length)
        ]
        if self.footprint is None and len(moving) == 1 and ranks_by_tiles(target, moving[0]):
            return Rolling(target, moving[0], one_pass)
        return one_pass

    def ties_by_index(self, ndim: int) -> bool:
        return scan_order_is_slow(self.sweeps, ndim)

    def prepare(
        self, target: Target, values: PyTree, factors: PyTree
    ) -> tuple[Self, PyTree, PyTree]:
        if not (borders := self.borders):
            return self, values, factors
        # Widened first, so that the gradients of a cell's copies add up in float32 too.
        values, factors = jax.tree.map(widen, (values, factors))
        values = jax.tree.map(partial(borders.fill, target), values)
        return self._filled(), values, jax.tree.map(partial(borders.extend, constant=1), factors)

    def _filled(self) -> Self:
        """The same windows, over an input whose borders are filled."""
        sweeps, padding = list(self.sweeps), list(self.padding)
        for axis, amounts, _ in self.borders:
            number = self.axes.index(axis)
            length = sweeps[number].length + sum(amounts)
            sweeps[number] = dataclasses.replace(sweeps[number], length=length, start=0)
            padding[number] = (0, 0)
        return type(self)(tuple(sweeps), tuple(padding), ("ignore",) * len(sweeps), self.footprint)

    def input_indices(self, indices: jax.Array) -> jax.Array:
        """A copy in a border stands for the cell that it copies. A zero there stands for none."""
        if not self.borders:
            return indices
        flat, step, real, rest = 0, 1, indices >= 0, indices
        along = zip(self.sweeps, self._filled().sweeps, self.pad_modes, strict=True)
        for sweep, filled, mode in reversed(list(along)):
            rest, at = divmod(rest, jnp.asarray(filled.length).astype(indices.dtype))
            at, length = at + (sweep.start - filled.start), sweep.length
            if mode == "zeros":
                real &= (at >= 0) & (at < length)
            elif mode != "ignore":
                at = sources(at, length, mode)
            flat, step = flat + at * step, step * length
        return select(real, jnp.asarray(flat, indices.dtype), -1)

    def count(self, ndim: int, dtype: np.dtype, target: Target) -> Count | None:
        if self.footprint is not None:
            return self.tap_count if self.inside else None
        along = (self._real_cells(sweep, ndim, target) for sweep in self.sweeps)
        return math.prod(counts.converted(count, dtype) for count in along)  # type: ignore

    def _real_cells(self, sweep: Sweep, ndim: int, target: Target) -> Count:
        constant = counts_are_constants(target, math.prod(s.count for s in self.sweeps))
        return counts.real_cells(sweep, ndim, constant)

    def count_with_padding(
        self,
        ndim: int,
        dtype: np.dtype,
        target: Target,
        present: Count | None,
        count: Callable[[Windows, np.dtype], Count],
    ) -> Count:
        pairs = list(zip(self.sweeps, self.padding, strict=True))
        overhangs = any(counts.taps_of_last(s, after) != s.window for s, (_, after) in pairs)
        if present is None and not overhangs and not is_symbolic_dim(self.tap_count):
            return self.tap_count
        present = count(self, dtype) if present is None else present
        if self.footprint is not None:
            filled = dataclasses.replace(self, pad_modes=("zeros",) * len(pairs))._filled()
            return present + counts.converted(count(filled, _INT) - count(self, _INT), dtype)
        # No two rounded counts are ever subtracted.
        padding, real = 0.0, 1.0
        for sweep, (_, after) in pairs:
            exact = _INT if is_symbolic_dim(sweep.window) or sweep.window < 2**31 else dtype
            both = (
                counts.cells_and_padding(sweep, after, ndim, exact),
                self._real_cells(sweep, ndim, target),
            )
            total, here = (
                jnp.asarray(float(n) if exact != _INT and isinstance(n, int) else n).astype(exact)
                for n in both
            )
            padding = padding * total.astype(dtype) + real * (total - here).astype(dtype)
            real = real * here.astype(dtype)
        return present + jnp.asarray(padding)


@jax.tree_util.register_static
class BinomialWindows(SlidingWindows):
    """Sliding windows whose sums weigh each axis's taps by the binomial distribution."""

    def trimmed(self) -> Self:
        return self.tightened()

    def _add_passes(self, rule: Rule, source: int) -> None:
        add_binomial(rule, source, self.sweeps)
