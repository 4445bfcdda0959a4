"""The definition of a pool, and the rule for accelerators, where time follows the bytes moved."""

import math

from jax.export import is_symbolic_dim

from jaxpool._geometry import Sweep, count_taps
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.blocks import Blocks
from jaxpool._kernels.slices import Slices
from jaxpool._planning.plan import Read
from jaxpool._planning.rule import Rule
from jaxpool._planning.split import Split


class ForTraffic(Rule):
    """A small window is one pass. A longer one takes more only if that saves reads.

    The cost model counts reads for each element of the input. A pass makes `window / stride` of
    them along each axis, which mostly hit the cache. An array between two passes costs `pass_cost`
    reads for each of its elements, to write it out and read it back. That figure is an estimate,
    and not a timing. One pass is chosen if it costs no more than two, and a kernel can take it.
    """

    def share_a_pass(self, sweeps: tuple[Sweep, ...]) -> bool:
        return self._one_pass(sweeps, sweeps[1:], sweeps[:1]) is not None

    def kernel_or_split(self, sweeps: tuple[Sweep, ...], source: int) -> Kernel | Split:
        first, *others = sweeps
        if others or self._small(sweeps) or first.blocks == 1:
            kernel = self._kernel(sweeps)
            assert kernel is not None
            return kernel
        parts = self.split(first)
        return self._one_pass(sweeps, (parts.inner,), (parts.outer,)) or parts

    def _small(self, sweeps: tuple[Sweep, ...]) -> bool:
        return count_taps(sweeps) <= self.target.thresholds.one_pass_taps

    def _one_pass(
        self, sweeps: tuple[Sweep, ...], first: tuple[Sweep, ...], second: tuple[Sweep, ...]
    ) -> Kernel | None:
        between = 1 / math.prod(sweep.stride for sweep in first)
        written = self.target.thresholds.pass_cost * self.algebra.arrays
        two = _reads(first) + between * (written + _reads(second))
        return self._kernel(sweeps) if self._small(sweeps) or _reads(sweeps) <= two else None

    def _kernel(self, sweeps: tuple[Sweep, ...]) -> Kernel | None:
        limits, native = self.target.thresholds, self.algebra.monoid and self.target.reduce_window
        # One thread would read all of a long window, and add its cells one after another.
        native = native and count_taps(sweeps) <= limits.longest_run
        blocks = math.prod(sweep.blocks for sweep in sweeps)
        if self._small(sweeps):
            return Slices(sweeps, native)
        if all(sweep.whole for sweep in sweeps):
            return self.whole(sweeps)
        if blocks == 1 or (native and blocks <= limits.one_pass_taps):
            return Blocks(sweeps, native)
        if count_taps(sweeps) <= limits.unrolled_slices and self.algebra.arrays == 1:
            return Slices(sweeps, native)
        return Blocks(sweeps) if blocks <= limits.reductions_per_pass else None


class Definition(ForTraffic):
    """A sum, maximum or minimum over sliding windows is one `lax.reduce_window`.

    Every other rule must give what this one gives.
    """

    def add_sliding(self, source: int, sweeps: tuple[Sweep, ...]) -> None:
        if self.algebra.monoid and not is_symbolic_dim(count_taps(sweeps)):
            self.builder.add(Read(Blocks(sweeps, native=True), source))
        else:
            super().add_sliding(source, sweeps)


def _reads(sweeps: tuple[Sweep, ...]) -> float:
    return math.prod(sweep.window / sweep.stride for sweep in sweeps)
