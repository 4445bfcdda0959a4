"""What a plan is made of, and what it must know of a reducer."""

import dataclasses
import math
from dataclasses import dataclass, field
from typing import NamedTuple, TypeAlias

import numpy as np

from jaxpool._dtypes import counting_dtype
from jaxpool._geometry import Shape
from jaxpool._kernels.base import Kernel

INPUT = 0


@dataclass(frozen=True)
class Algebra:
    """How a reducer combines cells.

    Attributes:
        idempotent: Whether a cell may be read twice, as by a maximum.
        ordered: Whether the first of equal cells must stay first.
        monoid: Whether it is one of XLA's own: add, max or min.
        arrays: How many arrays a partial result takes, or reads of each cell it needs.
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
    """A kernel's run over array number `source`."""

    kernel: Kernel
    source: int


@dataclass(frozen=True)
class Pass:
    """The making of one array, from reads in scan order. Pass `i` makes array `i + 1`."""

    reads: tuple[Read, ...]
    shape: Shape

    @property
    def taps(self) -> int:
        return sum(read.kernel.taps for read in self.reads)

    @property
    def tap_dtype(self) -> np.dtype:
        """The smallest dtype for the tap numbers that leaves its highest value free."""
        return counting_dtype(self.taps)

    @property
    def may_be_empty(self) -> bool:
        return any(read.kernel.may_be_empty for read in self.reads)


Plan: TypeAlias = tuple[Pass, ...]


@dataclass
class Builder:
    """Collects the passes of a plan for an input of this shape."""

    shape: Shape
    passes: list[Pass] = field(default_factory=list)

    def shape_of(self, array: int) -> Shape:
        return self.shape if array == INPUT else self.passes[array - 1].shape

    def add(self, *reads: Read) -> int:
        """Adds a pass, and returns the number of the array that it makes."""
        kernel, source = reads[0]
        counts = {along.axis: along.count for along in kernel.windows}
        shape = tuple(counts.get(axis, n) for axis, n in enumerate(self.shape_of(source)))
        self.passes.append(Pass(reads, shape))
        return len(self.passes)

    def elements_after(self, array: int, axis: int) -> int:
        """How many contiguous elements each position of an axis holds."""
        return math.prod(self.shape_of(array)[axis + 1 :])
