"""What every rule does: it orders the axes, groups them into passes, and splits long windows."""

import abc
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from jax.export import is_symbolic_dim

from jaxpool._geometry import Dimension, Sweep
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.bins import GatheredBins
from jaxpool._kernels.slices import Slices
from jaxpool._kernels.whole import Whole
from jaxpool._planning.choices import indexes_flat
from jaxpool._planning.plan import Algebra, Builder, Read
from jaxpool._planning.split import Split, split, split_into_tiles, tile
from jaxpool._planning.target import Target


def _grows(dimension: Dimension) -> bool:
    return not is_symbolic_dim(dimension.length) and dimension.count > dimension.length


def scan_order_is_slow(dimensions: Sequence[Dimension], ndim: int) -> bool:
    """Whether it would grow an axis before it shrinks another, or first gather single elements."""
    growing = [_grows(dimension) for dimension in reversed(dimensions)]
    *others, last = dimensions
    gathers = bool(others) and not isinstance(last, Sweep) and last.axis == ndim - 1
    return gathers or growing != sorted(growing)


@dataclass(frozen=True)
class Rule(abc.ABC):
    """A platform's way to break windows into passes. `last_axis` is the innermost pooled axis."""

    builder: Builder
    target: Target
    last_axis: int

    @property
    def algebra(self) -> Algebra:
        return self.builder.algebra

    @abc.abstractmethod
    def share_a_pass(self, sweeps: tuple[Sweep, ...]) -> bool:
        """Whether the first of these axes should join the pass of the others."""

    @abc.abstractmethod
    def kernel_or_split(self, sweeps: tuple[Sweep, ...], source: int) -> Kernel | Split:
        """How to pool these axes of an array. Axes that share a pass must get a kernel."""

    def slices(self, sweeps: tuple[Sweep, ...]) -> Slices:
        return Slices(sweeps)

    def whole(self, sweeps: tuple[Sweep, ...]) -> Kernel:
        return Whole(sweeps)

    def bins(self, kernel: GatheredBins) -> Kernel:
        return kernel

    def padded_copy(self, sweeps: tuple[Sweep, ...], has_footprint: bool) -> Kernel | None:
        """A kernel that writes the input out with its padding, if the passes should read that."""
        return None

    def flat_gathers(self, axis: int, source: int) -> bool:
        """Whether bins should index the flattened array, where that is possible."""
        return True

    def add_sliding(self, source: int, sweeps: tuple[Sweep, ...]) -> None:
        """Adds the passes for sliding windows."""
        self.add_grid(source, sweeps)

    def add_grid(
        self,
        source: int,
        dimensions: Sequence[Dimension],
        gathered: Callable[[Dimension], GatheredBins] = GatheredBins,
    ) -> None:
        """Adds the passes for sweeps and bins. `gathered` gives a kernel for uneven bins.

        For the first maximum to stay first, the last axis of the scan must go first. Otherwise
        axes that shrink go before those that grow, and then the outermost, which reads fastest.
        """
        whole = tuple(d for d in dimensions if isinstance(d, Sweep) and d.whole)
        if len(whole) == len(dimensions):
            self.builder.add(Read(self.whole(whole), source))
            return
        freely = sorted(dimensions, key=lambda d: (_grows(d), d.axis))
        groups: list[tuple[Dimension, ...]] = []
        for dimension in reversed(dimensions) if self.algebra.ordered else freely:
            joined = (dimension, *groups[-1]) if groups else ()
            sweeps = tuple(
                d for d in joined if isinstance(d, Sweep) and not is_symbolic_dim(d.window)
            )
            if joined and sweeps == joined and self.share_a_pass(sweeps):
                groups[-1] = joined
            else:
                groups.append((dimension,))
        for group in groups:
            sweeps = tuple(d for d in group if isinstance(d, Sweep))
            reads = (
                self._reads(sweeps, source) if sweeps else [self._bins(gathered(group[0]), source)]
            )
            source = self.builder.add(*reads)

    def split(self, sweep: Sweep) -> Split:
        """Into long tiles that neighbouring windows share, or else into a few pieces."""
        if tile(sweep) >= self.target.thresholds.shortest_tile:
            return split_into_tiles(sweep, tile(sweep))
        radix = self.target.thresholds.split_pieces
        levels = max(2, math.ceil(math.log(sweep.window, radix) - 1e-9))
        pieces = max(2, round(sweep.window ** (1 / levels)))
        return split(sweep, pieces, idempotent=self.algebra.idempotent)

    def _bins(self, kernel: GatheredBins, source: int) -> Read:
        dimension = kernel.dimension
        axis, shape = dimension.axis, self.builder.shape_of(source)
        sizes = (shape, (*shape[:axis], dimension.count, *shape[axis + 1 :]))  # in both directions
        flat = all(indexes_flat(self.target, s) for s in sizes) and self.flat_gathers(axis, source)
        unrolled = self.target.thresholds.unrolled_gathers
        return Read(self.bins(replace(kernel, unrolled_taps=unrolled, flat=flat)), source)

    def _reads(self, sweeps: tuple[Sweep, ...], source: int) -> list[Read]:
        """The reads of the pass that completes these windows. It adds the passes before that."""
        sweeps = tuple(sweep.trimmed() for sweep in sweeps)
        if is_symbolic_dim(sweeps[0].window):
            return [Read(self.whole(sweeps), source)]
        choice = self.kernel_or_split(sweeps, source)
        if isinstance(choice, Kernel):
            return [Read(choice, source)]
        middle = self.builder.add(*self._reads((choice.inner,), source))
        rest = self._reads((choice.rest,), source) if choice.rest.window else []
        return self._reads((choice.outer,), middle) + rest
