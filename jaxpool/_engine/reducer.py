"""What a statistic must say, and what the engine offers it."""

import abc
from collections.abc import Callable
from typing import ClassVar, Generic, NamedTuple, Protocol, TypeVar

import jax
import numpy as np

from jaxpool._dtypes import mean_dtype, widened
from jaxpool._types import Array, Count, PyTree

Part = TypeVar("Part")


class Result(NamedTuple):
    """`defined` is False for a window that has cells, and still gives `empty`."""

    values: jax.Array
    defined: Array | bool | None = None
    indices: jax.Array | None = None


class Windows(Protocol):
    """The windows of one call, with their mask and their target."""

    def sum(self, x: jax.Array, dtype: np.dtype, divisor: Count = 1) -> jax.Array:
        """Each window's sum over a constant divisor, rounded once. Absent cells must hold 0."""
        ...

    def count(self, dtype: np.dtype, *, with_padding: bool = False) -> Count:
        """How many cells each window holds. It is an int if they all hold as many."""
        ...

    def best(
        self, x: jax.Array, *, greatest: bool, with_indices: bool = False
    ) -> tuple[jax.Array, jax.Array | None]:
        """The first greatest or least value, and its index if asked for."""
        ...

    def ranked(self, x: jax.Array, ranks: tuple[jax.Array | int, ...]) -> tuple[jax.Array, ...]:
        """The values at one rank or two neighbouring ones, counted from the least."""
        ...

    def merge(
        self,
        reducer: "Mergeable[PyTree]",
        x: jax.Array,
        weights: jax.Array | None,
        parameter: jax.Array | None,
    ) -> jax.Array:
        """Lifts each cell, combines them, and finishes each window."""
        ...

    @property
    def most_cells(self) -> int:
        """The most cells that a window can hold."""
        ...

    def presence(self, dtype: np.dtype) -> jax.Array | None:
        """1 for each present cell and 0 for the others, or None if every tap is present."""
        ...


class Cells(NamedTuple):
    """What a reducer is given.

    Attributes:
        x: The values. Absent cells hold 0, unless the reducer `selects`.
        weights: Their weights, which are 0 for absent cells.
        parameter: The reducer's own traced argument, such as lp's `p`.
        dtype: The result's dtype.
    """

    x: jax.Array
    weights: jax.Array | None
    parameter: PyTree
    dtype: np.dtype


class Reducer(abc.ABC):
    """A statistic. It is a frozen value, and part of the compiled program's key."""

    # Whether it picks cells, and so leaves it to the engine to pass over absent ones.
    selects: ClassVar[bool] = False
    gives_indices: ClassVar[bool] = False
    linear: ClassVar[bool] = False  # in x

    def result_dtype(self, dtype: np.dtype, weights: np.dtype | None) -> np.dtype:
        return mean_dtype(dtype)

    def default_empty(self, dtype: np.dtype) -> float:
        """What `reduce` gives for a window with no cell."""
        return 0

    @abc.abstractmethod
    def reduce(self, windows: Windows, cells: Cells) -> Result: ...


class Parts(abc.ABC, Generic[Part]):
    """The parts of every window. A term is elementwise, and sees one part of each at a time."""

    @abc.abstractmethod
    def greatest(self, term: Callable[[Part], jax.Array]) -> jax.Array:
        """The greatest term, or -inf. It has no derivative, and may pass over NaN."""

    @abc.abstractmethod
    def total(self, term: Callable[[Part, PyTree], jax.Array], windows: PyTree = None) -> jax.Array:
        """The sum of `term(part, windows)`, where `windows` is a pytree of per-window arrays."""


class Mergeable(Reducer, Generic[Part]):
    """A statistic whose value for a window follows from a summary of each of its parts.

    A summary, or `Part`, is a named tuple of arrays. The engine cuts long windows into parts, so
    the cost grows with the logarithm of the window.
    """

    @abc.abstractmethod
    def identity(self, dtype: np.dtype) -> Part:
        """The summary of no cell, as numbers."""

    @abc.abstractmethod
    def lift(self, x: jax.Array, weights: jax.Array) -> Part:
        """The summary of one cell. Without weights, they are ones. A field may be None."""

    @abc.abstractmethod
    def combine(self, parts: Parts[Part], parameter: PyTree) -> Part:
        """The summary of several parts together."""

    @abc.abstractmethod
    def finish(self, whole: Part, parameter: PyTree) -> jax.Array:
        """The statistic of a whole window."""

    @abc.abstractmethod
    def share(
        self, part: Part, whole: Part, cotangents: dict[str, jax.Array], parameter: PyTree
    ) -> dict[str, jax.Array]:
        """`combine`'s backward pass: one part's cotangents, from the whole's, by field name.

        A summary may hold more numbers than it needs. Then only some fields need carry cotangents.
        """

    def stand_in(self, whole: Part, least: Callable[[jax.Array], jax.Array]) -> Part | None:
        """What `share` may take in place of a part, which the backward pass then need not keep.

        `least` takes a field of the wholes, and gives each part the least finite value among the
        wholes that it belongs to.
        """
        return None

    def reduce(self, windows: Windows, cells: Cells) -> Result:
        x = cells.x.astype(widened(cells.dtype))
        return Result(windows.merge(self, x, cells.weights, cells.parameter))
