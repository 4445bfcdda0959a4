"""The rule for CPUs, where time follows whether XLA vectorises each loop."""

import functools
import math
from typing import cast

from jax.export import is_symbolic_dim

from jaxpool._cpu.kernels import CpuBlocks, CpuCopy, CpuSlices, PaddedSlices
from jaxpool._cpu.reductions import AccurateBins, AccurateBlocks, AccurateWhole, ChunkedWhole
from jaxpool._cpu.thresholds import CpuThresholds
from jaxpool._geometry import Sweep, count_taps
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.bins import GatheredBins
from jaxpool._kernels.slices import Copy, Slices
from jaxpool._planning.plan import INPUT
from jaxpool._planning.rule import Rule
from jaxpool._planning.split import Split, split, tile


class ForVectors(Rule):
    """A chain of slices vectorises, and `reduce_window` over a few taps doesn't. So:

    1. Axes share a pass if they have few taps together, and all are strided. For narrow elements,
       or with less than a vector of them after the last pooled axis, they must also be unpadded and
       not overlap. A monoid's axes also share a pass if they are unpadded and at stride 1.
    2. A short window along one axis is a chain of slices. One that compares, and would read through
       padding too often, pads first.
    3. A longer window that spans a few strides is `Blocks`, which for a monoid is `reduce_window`
       unless a sum would drift. But a maximum that vectorises is faster split, and so are windows
       that share long tiles.
    4. Any other is split, so that the cost grows with the logarithm of the window. At stride 1,
       pieces that may not overlap are chosen by `_cheapest_split`.

    The tuned kernels hold fences that XLA can't partition, so a sharded program gets plain ones.
    """

    @property
    def limits(self) -> CpuThresholds:
        return cast(CpuThresholds, self.target.thresholds)

    def share_a_pass(self, sweeps: tuple[Sweep, ...]) -> bool:
        if count_taps(sweeps) > self.limits.one_pass_taps:
            return False
        tiles = all(s.inside and s.extent <= s.stride for s in sweeps)
        vectors = self._vectorises(self.last_axis, INPUT) and not self.algebra.narrow
        strided = all(sweep.stride > 1 or sweep.window == 1 for sweep in sweeps)
        return (strided and (vectors or tiles)) or self._reads_plainly(sweeps)

    def kernel_or_split(self, sweeps: tuple[Sweep, ...], source: int) -> Kernel | Split:
        sweep, limits, algebra = sweeps[0], self.limits, self.algebra
        strided = algebra.arrays == 1 and sweep.stride > 1
        if count_taps(sweeps) <= (limits.strided_taps if strided else limits.one_pass_taps):
            if self.target.one_device and not algebra.monoid and self._branches(sweeps):
                return PaddedSlices(sweeps, limits=limits)
            return self.slices(sweeps)
        if sweep.whole:
            return self.whole(sweeps)
        few_blocks = sweep.extent <= limits.reductions_per_pass * sweep.stride
        compares_vectors = algebra.idempotent and self._vectorises(sweep.axis, source)
        if few_blocks and tile(sweep) < limits.shortest_tile and not compares_vectors:
            native = algebra.monoid and (algebra.idempotent or sweep.window <= limits.longest_run)
            if self.target.one_device:
                return CpuBlocks(sweeps, native, limits=limits, target=self.target)
            return AccurateBlocks(sweeps, native, target=self.target)
        if sweep.stride == 1 and not algebra.idempotent:
            return split(sweep, _cheapest_split(sweep.window, limits)[1], idempotent=False)
        return self.split(sweep)

    def slices(self, sweeps: tuple[Sweep, ...]) -> Slices:
        return CpuSlices(sweeps, limits=self.limits) if self.target.one_device else Slices(sweeps)

    def whole(self, sweeps: tuple[Sweep, ...]) -> Kernel:
        static = not any(sweep.symbolic for sweep in sweeps)
        chunked = self.target.one_device and self.algebra.idempotent and static
        if chunked:
            return ChunkedWhole(sweeps, self.limits.chunks)
        return AccurateWhole(sweeps, target=self.target)

    def bins(self, kernel: GatheredBins) -> Kernel:
        return AccurateBins(**vars(kernel), target=self.target)

    def padded_copy(self, sweeps: tuple[Sweep, ...], has_footprint: bool) -> Kernel | None:
        """XLA:CPU doesn't vectorise a loop with many masked reads, or any of narrow elements."""
        algebra, limits = self.algebra, self.limits
        if not (algebra.monoid or algebra.arrays > 1) or any(s.symbolic for s in sweeps):
            return None
        row = self.builder.elements_after(INPUT, self.last_axis)
        # With few channels, a copy and one pass beat two masked passes.
        one_pass = (
            len(sweeps) > 1
            and count_taps(sweeps) <= limits.one_pass_taps
            and all(s.stride == s.dilation == 1 for s in sweeps)
            and not is_symbolic_dim(row)
            and row <= limits.few_channels
        )

        most = limits.padded_reads if algebra.idempotent else limits.padded_sum_taps

        def slow(sweep: Sweep) -> bool:
            innermost = self.builder.elements_after(INPUT, sweep.axis) == 1
            many = innermost and sweep.window > most
            return sweep.stride == 1 and (algebra.narrow or many)

        always = one_pass or algebra.arrays > 1 or has_footprint
        growth = math.prod(s.span / s.length for s in sweeps)
        if growth >= limits.padded_growth or not any(
            always or slow(s) for s in sweeps if not s.inside
        ):
            return None
        spans = tuple(Sweep(s.axis, s.length, s.span, 1, 1, 1, s.start) for s in sweeps)
        return CpuCopy(spans, limits=limits) if self.target.one_device else Copy(spans)

    def flat_gathers(self, axis: int, source: int) -> bool:
        # They are slower, unless XLA would write out a list of coordinates that several share.
        return not self.algebra.monoid and not self._vectorises(axis, source)

    def _reads_plainly(self, sweeps: tuple[Sweep, ...]) -> bool:
        """Whether a monoid's taps are whole rows, with no padding and no stride."""
        plain = all(not s.symbolic and s.inside and s.stride == 1 for s in sweeps)
        if not (plain and self.algebra.monoid):
            return False
        last = max(sweeps, key=lambda sweep: sweep.axis)
        row = last.count * self.builder.elements_after(INPUT, last.axis)
        return is_symbolic_dim(row) or row >= 2 * self.limits.vector

    def _branches(self, sweeps: tuple[Sweep, ...]) -> bool:
        """Whether too many taps, counted axis by axis, lie in the padding for some window."""
        if any(s.symbolic for s in sweeps):
            return False
        padded = sum(not s.cut(j, 1).inside for s in sweeps for j in range(s.window))
        return padded > self.limits.padded_comparisons

    def _vectorises(self, axis: int, source: int) -> bool:
        row = self.builder.elements_after(source, axis)
        return is_symbolic_dim(row) or row >= self.limits.vector


@functools.cache
def _cheapest_split(window: int, limits: CpuThresholds) -> tuple[int, int]:
    """The least cost in taps of a window at stride 1, and the number of pieces that has it.

    Ties go to more pieces, since the shortest ones are those that read through the padding.
    """
    if window <= limits.one_pass_taps:
        return window, 1

    def cost(pieces: int) -> int:
        each, rest = divmod(window, pieces)
        return _cheapest_split(each, limits)[0] + limits.pass_cost + pieces + rest

    pieces = min(range(limits.one_pass_taps, 1, -1), key=cost)
    return cost(pieces), pieces
