"""The rule for accelerators, where time follows the bytes that move."""

import math

from jaxpool._geometry import Sweep
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.blocks import Blocks
from jaxpool._kernels.taps import Taps
from jaxpool._planning.rule import Rule, taps
from jaxpool._planning.split import Split

PASS_COST = 9
SMALL = 27  # taps
MOST_UNROLLED = 64  # taps
MOST_REDUCTIONS = 4
RADIX = 16


class ForTraffic(Rule):
    """A window of up to `SMALL` taps is one pass. A longer one takes more only if that saves reads.

    The cost model counts reads for each element of the input. A pass makes `window / stride` of
    them along each axis, which mostly hit the cache. An array between two passes costs `PASS_COST`
    reads for each of its elements, to write it out and read it back. That figure is an estimate,
    and not a timing. One pass is chosen if it costs no more than two, and a kernel can take it.
    """

    def share_a_pass(self, sweeps: tuple[Sweep, ...]) -> bool:
        return self._one_pass(sweeps, sweeps[1:], sweeps[:1]) is not None

    def kernel_or_split(self, sweeps: tuple[Sweep, ...], source: int) -> Kernel | Split:
        first, *others = sweeps
        if others or taps(sweeps) <= SMALL or first.blocks == 1:
            kernel = self._kernel(sweeps)
            assert kernel is not None
            return kernel
        parts = self.split(first, RADIX)
        return self._one_pass(sweeps, (parts.inner,), (parts.outer,)) or parts

    def _one_pass(
        self, sweeps: tuple[Sweep, ...], first: tuple[Sweep, ...], second: tuple[Sweep, ...]
    ) -> Kernel | None:
        between = 1 / math.prod(sweep.stride for sweep in first)
        two = _reads(first) + between * (PASS_COST * self.algebra.arrays + _reads(second))
        return self._kernel(sweeps) if taps(sweeps) <= SMALL or _reads(sweeps) <= two else None

    def _kernel(self, sweeps: tuple[Sweep, ...]) -> Kernel | None:
        native = self.algebra.monoid and self.target.reduce_window
        blocks = math.prod(sweep.blocks for sweep in sweeps)
        if taps(sweeps) <= SMALL:
            return Taps(sweeps, native)
        if all(sweep.whole for sweep in sweeps):
            return self.whole(sweeps)
        if blocks == 1 or (native and blocks <= SMALL):
            return Blocks(sweeps, native)
        if taps(sweeps) <= MOST_UNROLLED and self.algebra.arrays == 1:
            return Taps(sweeps, native)
        return Blocks(sweeps) if blocks <= MOST_REDUCTIONS else None


def _reads(sweeps: tuple[Sweep, ...]) -> float:
    return math.prod(sweep.window / sweep.stride for sweep in sweeps)
