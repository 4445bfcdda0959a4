"""What every rule does: it orders the axes, groups them into passes, and splits long windows."""

import abc
import math
from dataclasses import dataclass

from jax.export import is_symbolic_dim

from jaxpool._geometry import Along, Bins, Geometry, Segments, Sweep
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.scatter import Scatter
from jaxpool._kernels.table import Table
from jaxpool._kernels.whole import Whole
from jaxpool._planning.passes import Algebra, Builder, Read
from jaxpool._planning.split import Split, split, split_into_tiles, tile
from jaxpool._planning.targets import Target

SHORTEST_TILE = 10


def taps(sweeps: tuple[Sweep, ...]) -> int:
    return math.prod(sweep.window for sweep in sweeps)


def grows(along: Along) -> bool:
    return not is_symbolic_dim(along.length) and along.count > along.length


@dataclass(frozen=True)
class Rule(abc.ABC):
    builder: Builder
    geometry: Geometry
    algebra: Algebra
    target: Target

    @abc.abstractmethod
    def share_a_pass(self, sweeps: tuple[Sweep, ...]) -> bool:
        """Whether the first of these axes should join the pass of the others."""

    @abc.abstractmethod
    def kernel_or_split(self, sweeps: tuple[Sweep, ...], source: int) -> Kernel | Split:
        """How to pool these axes of an array. Axes that share a pass must get a kernel."""

    def whole(self, sweeps: tuple[Sweep, ...]) -> Kernel:
        return Whole(sweeps)

    def flat_gathers(self, bins: Bins, source: int) -> bool:
        """Whether to index the flattened array, where that is possible."""
        return True

    def add_all(self, source: int) -> None:
        """Adds the passes for every axis.

        For the first maximum to stay first, the last axis of the scan must go first. Otherwise
        axes that shrink go before those that grow, and then the outermost, which reads fastest.
        """
        windows = self.geometry.windows
        freely = sorted(windows, key=lambda along: (grows(along), along.axis))
        groups: list[tuple[Along, ...]] = []
        for along in reversed(windows) if self.algebra.ordered else freely:
            joined = (along, *groups[-1]) if groups else ()
            sweeps = tuple(
                w for w in joined if isinstance(w, Sweep) and not is_symbolic_dim(w.window)
            )
            if joined and sweeps == joined and self.share_a_pass(sweeps):
                groups[-1] = joined
            else:
                groups.append((along,))
        for group in groups:
            source = self.builder.add(*self._reads(group, source))

    def split(self, sweep: Sweep, radix: int) -> Split:
        """Into long tiles that neighbouring windows share, or else into about `radix` pieces."""
        if tile(sweep) >= SHORTEST_TILE:
            return split_into_tiles(sweep, tile(sweep))
        levels = max(2, math.ceil(math.log(sweep.window, radix) - 1e-9))
        pieces = max(2, round(sweep.window ** (1 / levels)))
        return split(sweep, pieces, idempotent=self.algebra.idempotent)

    def _reads(self, windows: tuple[Along, ...], source: int) -> list[Read]:
        """The reads of the pass that completes these windows. It adds the passes before that."""
        first, table = windows[0], self.geometry.table
        if isinstance(first, Bins):
            flat = self.target.one_device and self.flat_gathers(first, source)
            return [Read(Table(first, self.geometry.true_lengths(first), flat), source)]
        if isinstance(first, Segments):
            assert table is not None
            return [Read(Scatter(first, table), source)]
        sweeps = tuple(along.trimmed() for along in windows if isinstance(along, Sweep))
        choice = (
            Whole(sweeps) if is_symbolic_dim(first.window) else self.kernel_or_split(sweeps, source)
        )
        if isinstance(choice, Kernel):
            return [Read(choice, source)]
        middle = self.builder.add(*self._reads((choice.inner,), source))
        rest = self._reads((choice.rest,), source) if choice.rest.window else []
        return self._reads((choice.outer,), middle) + rest
