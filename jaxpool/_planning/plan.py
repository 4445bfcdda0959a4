"""What a plan is made of, and what it must know of a reduction."""

import dataclasses
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from jaxpool._arrays.slicing import resized
from jaxpool._dtypes import counting_dtype
from jaxpool._geometry import Dimension, Shape
from jaxpool._kernels.base import Kernel
from jaxpool._kernels.slices import Copy

INPUT = 0


@dataclass(frozen=True)
class Algebra:
    """What the planner must know of the way that a reduction combines cells.

    Attributes:
        idempotent: Whether a cell may be read twice, as by a maximum.
        ordered: Whether the first of equal cells must stay first.
        monoid: Whether it is one of XLA's own: add, max or min.
        arrays: How many arrays a partial result takes. A sum's takes one.
        narrow: Whether the input's elements have fewer than 32 bits.
    """

    idempotent: bool = False
    ordered: bool = False
    monoid: bool = False
    arrays: int = 1
    narrow: bool = False

    def on(self, dtype: np.dtype) -> "Algebra":
        return dataclasses.replace(self, narrow=dtype.itemsize < 4)


SUM = Algebra(monoid=True)
EXTREME = Algebra(idempotent=True, monoid=True)
FIRST = Algebra(idempotent=True, ordered=True)
ANY_ORDER = Algebra(idempotent=True)


class Read(NamedTuple):
    """A kernel's run over array number `source`.

    With `joined`, it runs over that many arrays from `source` on, laid end to end along its axis.
    """

    kernel: Kernel
    source: int
    joined: int = 1


@dataclass(frozen=True)
class Pass:
    """The making of one array, from reads in scan order. Pass `i` makes array `i + 1`.

    With several `turns`, it reads the array before it joined to its own, and runs that many times.
    Each turn settles one more level of a tree, and the program holds only one.
    """

    reads: tuple[Read, ...]
    shape: Shape
    turns: int = 1

    @property
    def tap_count(self) -> int:
        return sum(read.kernel.tap_count for read in self.reads)

    @property
    def tap_dtype(self) -> np.dtype:
        """The smallest dtype for the tap numbers that leaves its highest value free."""
        return counting_dtype(self.tap_count)

    @property
    def may_be_empty(self) -> bool:
        return any(read.kernel.may_be_empty for read in self.reads)

    @property
    def copies(self) -> bool:
        """Whether it only pads or crops."""
        return isinstance(self.reads[0].kernel, Copy)


class Visit(NamedTuple):
    """One read of the pass that makes array `result`. Its taps are numbered from `first_tap`."""

    kernel: Kernel
    sources: range
    result: int
    first_tap: int


@dataclass(frozen=True)
class Plan:
    """The passes that pool an input of this shape. The last makes the result."""

    shape: Shape
    algebra: Algebra
    passes: tuple[Pass, ...]

    def visits(self, result: int) -> list[Visit]:
        """The reads of the pass that makes this array."""
        visits, first_tap = [], 0
        for kernel, source, joined in self.passes[result - 1].reads:
            visits.append(Visit(kernel, range(source, source + joined), result, first_tap))
            first_tap += kernel.tap_count
        return visits

    @property
    def outline(self) -> list[list[tuple[int, Sequence[Dimension]]]]:
        """Which array each read takes, and its windows there: all that a tap number depends on."""
        return [[(r.source, r.kernel.dimensions) for r in step.reads] for step in self.passes]

    @property
    def is_one_reduction(self) -> bool:
        """Whether it is one reduction or scatter that reads each cell about once."""
        (kernel, *_), *others = (read for step in self.passes for read in step.reads)
        return not others and kernel.reduction in ("reduce", "scatter") and kernel.overlap == 1

    @property
    def may_waste_results(self) -> bool:
        """Whether a pass may combine cells into an element that no later pass reads."""
        combined = [n for n, step in enumerate(self.passes[:-1], 1) if not step.copies]
        return not all(any(v.kernel.covers for v in self.readers(array)) for array in combined)

    def reads_cells(self, visit: Visit) -> bool:
        """Whether it reads the input, or a padded copy of that."""
        return visit.sources[0] == INPUT or self.passes[visit.sources[0] - 1].copies

    def readers(self, array: int) -> list[Visit]:
        """The visits that read this array."""
        later = range(array + 1, len(self.passes) + 1)
        return [v for result in later for v in self.visits(result) if array in v.sources]


@dataclass
class Builder:
    """Collects the passes of a plan."""

    shape: Shape
    algebra: Algebra
    passes: list[Pass] = field(default_factory=list)

    def shape_of(self, array: int) -> Shape:
        return self.shape if array == INPUT else self.passes[array - 1].shape

    def add(self, *reads: Read, turns: int = 1) -> int:
        """Adds a pass, and returns the number of the array that it makes."""
        counts = {dimension.axis: dimension.count for dimension in reads[0].kernel.dimensions}
        self.passes.append(Pass(reads, resized(self.shape_of(reads[0].source), counts), turns))
        return len(self.passes)

    def elements_after(self, array: int, axis: int) -> int:
        """How many contiguous elements each position of an axis holds."""
        return math.prod(self.shape_of(array)[axis + 1 :])

    def plan(self) -> Plan:
        return Plan(self.shape, self.algebra, tuple(self.passes))
