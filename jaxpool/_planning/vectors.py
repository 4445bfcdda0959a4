"""The rule for CPUs, where time follows whether XLA vectorises each loop."""

import functools
import math

from jax.export import is_symbolic_dim

from jaxpool._geometry import Bins, Geometry, Shape, Sweep
from jaxpool._kernels.arrays import VECTOR
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.blocks import Blocks
from jaxpool._kernels.sliding import MOST_PADDED_COMPARISONS, MOST_PADDED_READS
from jaxpool._kernels.taps import PaddedTaps, Taps
from jaxpool._kernels.whole import Whole
from jaxpool._planning.passes import INPUT, SUM, Algebra
from jaxpool._planning.rule import SHORTEST_TILE, Rule, taps
from jaxpool._planning.split import Split, split, tile
from jaxpool._planning.targets import Target

MOST_TAPS = 9
MOST_STRIDED_TAPS = 16
MOST_BLOCKS = 4
MERGE_RADIX = 7
PASS_COST = 6  # in taps
REST_COST = 2  # in taps, for reading a second array in a pass
WIDE_ROW = 4 * VECTOR  # elements after the last pooled axis
SHORTEST_SUMMED_STRIDE = 128
MOST_PADDED_GROWTH = 1.5  # of a padded copy that every pass then carries
MOST_PASS_GROWTH = 4  # of one that a single pass reads


class ForVectors(Rule):
    """A chain of slices vectorises, and `reduce_window` over a few taps doesn't. So:

    1. Axes share a pass if they have `MOST_TAPS` taps or fewer together, and all are strided. For
       narrow elements, or with less than a vector of them after the last pooled axis, they must
       also be unpadded and not overlap. With a `WIDE_ROW`, they must not all overhang at both ends.
       A monoid's axes also share a pass if they are unpadded and at stride 1.
    2. One axis is a chain of `Taps` up to `MOST_TAPS`, or `MOST_STRIDED_TAPS` with a stride. One
       that compares, and would read through padding too often, pads first.
    3. A longer window that spans up to `MOST_BLOCKS` strides is `Blocks`, which for a monoid is
       `reduce_window`. But a maximum that vectorises is faster split, and so are windows that share
       long tiles, except for a sum with a long stride along the innermost axis.
    4. Any other is split, so that the cost grows with the logarithm of the window. At stride 1,
       pieces that may not overlap are chosen by `_cheapest_split`.
    """

    def share_a_pass(self, sweeps: tuple[Sweep, ...]) -> bool:
        if taps(sweeps) > MOST_TAPS:
            return False
        row = self.builder.elements_after(INPUT, max(self.geometry.axes))
        wide = is_symbolic_dim(row) or row >= WIDE_ROW
        branchy = wide and _overhanging(sweeps) > MOST_PADDED_COMPARISONS
        tiles = all(s.inside and s.extent <= s.stride for s in sweeps)
        vectors = self._vectorises(max(self.geometry.axes), INPUT) and not self.algebra.narrow
        strided = all(sweep.stride > 1 or sweep.window == 1 for sweep in sweeps)
        return (strided and ((vectors and not branchy) or tiles)) or self._reads_plainly(sweeps)

    def kernel_or_split(self, sweeps: tuple[Sweep, ...], source: int) -> Kernel | Split:
        sweep, simple = sweeps[0], self.algebra.arrays == 1
        if taps(sweeps) <= (MOST_STRIDED_TAPS if simple and sweep.stride > 1 else MOST_TAPS):
            return self._taps(sweeps)
        if sweep.whole:
            return self.whole(sweeps)
        vectors, adds = self._vectorises(sweep.axis, source), self.algebra == SUM
        frames = adds and not vectors and sweep.stride >= SHORTEST_SUMMED_STRIDE
        few_blocks = sweep.extent <= MOST_BLOCKS * sweep.stride
        shares_tiles = tile(sweep) >= SHORTEST_TILE and not frames
        if few_blocks and not shares_tiles and not (self.algebra.idempotent and vectors):
            return Blocks(sweeps, native=self.algebra.monoid, fenced=self.target.one_cpu)
        if sweep.stride == 1 and not self.algebra.idempotent:
            return split(sweep, _cheapest_split(sweep.window)[1], idempotent=False)
        return self.split(sweep, MOST_TAPS if simple else MERGE_RADIX)

    def whole(self, sweeps: tuple[Sweep, ...]) -> Kernel:
        static = not any(sweep.symbolic for sweep in sweeps)
        return Whole(sweeps, chunked=self.target.one_cpu and self.algebra.idempotent and static)

    def flat_gathers(self, bins: Bins, source: int) -> bool:
        # They are slower, unless XLA would write out a list of coordinates that several share.
        return not self.algebra.monoid and not self._vectorises(bins.axis, source)

    def _reads_plainly(self, sweeps: tuple[Sweep, ...]) -> bool:
        """Whether a monoid's taps are whole rows, with no padding and no stride."""
        plain = all(not s.symbolic and s.inside and s.stride == 1 for s in sweeps)
        if not (plain and self.algebra.monoid):
            return False
        last = max(sweeps, key=lambda sweep: sweep.axis)
        row = last.count * self.builder.elements_after(INPUT, last.axis)
        return is_symbolic_dim(row) or row >= 2 * VECTOR

    def _taps(self, sweeps: tuple[Sweep, ...]) -> Kernel:
        kernel = Taps(sweeps, fenced=self.target.one_cpu)
        if self.algebra.monoid or not kernel.fenced or any(s.symbolic for s in sweeps):
            return kernel
        copy = _overhanging(sweeps) > MOST_PADDED_COMPARISONS and _growth(sweeps) < MOST_PASS_GROWTH
        return PaddedTaps(sweeps, fenced=True) if copy else kernel

    def _vectorises(self, axis: int, source: int) -> bool:
        row = self.builder.elements_after(source, axis)
        return is_symbolic_dim(row) or row >= VECTOR


def pads_first(geometry: Geometry, shape: Shape, algebra: Algebra, target: Target) -> bool:
    """Whether to write the input out with its padding, so that no later read needs a mask.

    XLA:CPU stops vectorising a loop whose masked reads are of narrow elements, or are many.
    """
    sweeps = geometry.sweeps
    if target.rule != "vectors" or not geometry.sliding or any(s.symbolic for s in sweeps):
        return False
    row = math.prod(shape[max(geometry.axes) + 1 :])
    # With few channels, a copy and one pass beat two masked passes.
    one_pass = (
        algebra.monoid
        and len(sweeps) > 1
        and taps(sweeps) <= MOST_TAPS
        and all(s.stride == s.dilation == 1 for s in sweeps)
        and not is_symbolic_dim(row)
        and row < WIDE_ROW
    )
    always = one_pass or algebra.arrays > 1 or geometry.footprint is not None
    # A sum's masked reads are cheap, with AVX-512 above all, so two passes of them beat the copy.
    near = MOST_PADDED_READS**2 if algebra == SUM else MOST_PADDED_READS

    def slow(sweep: Sweep) -> bool:
        most = near if sweep.dilation < VECTOR else MOST_PADDED_COMPARISONS
        long_row = math.prod(shape[sweep.axis + 1 :]) == 1 and sweep.window > most
        return always or (sweep.stride == 1 and (algebra.narrow or long_row))

    return _growth(sweeps) < MOST_PADDED_GROWTH and any(slow(s) for s in sweeps if not s.inside)


@functools.cache
def _cheapest_split(window: int) -> tuple[int, int]:
    """The least cost in taps of a window at stride 1, and the number of pieces that has it.

    Ties go to more pieces, since the shortest ones are those that read through the padding.
    """
    if window <= MOST_TAPS:
        return window, 1

    def cost(pieces: int) -> int:
        each, rest = divmod(window, pieces)
        return _cheapest_split(each)[0] + PASS_COST + pieces + (rest + REST_COST if rest else 0)

    pieces = min(range(MOST_TAPS, 1, -1), key=cost)
    return cost(pieces), pieces


def _growth(sweeps: tuple[Sweep, ...]) -> float:
    """The size of an array with its padding, over that without."""
    return math.prod(s.span / s.length for s in sweeps)


def _overhanging(sweeps: tuple[Sweep, ...]) -> int:
    """How many taps, counted axis by axis, lie in the padding for some window."""
    return sum(not s.taps(j, 1).inside for s in sweeps for j in range(s.window))
