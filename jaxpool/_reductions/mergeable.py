"""What a statistic must say, if a window's value follows from summaries of the window's parts."""

import abc
from collections.abc import Callable
from typing import Generic, NamedTuple, TypeAlias, TypeVar

import jax
import jax.numpy as jnp

from jaxpool._types import PyTree

Summary = TypeVar("Summary")
Cotangents: TypeAlias = dict[str, PyTree]  # by the name of a summary's field
PartsTerm: TypeAlias = Callable[[Summary, PyTree], jax.Array]  # (a part, `per_window`)


class Cells(NamedTuple):
    """The arrays with a value for each cell.

    Attributes:
        x: The values.
        y: A second array, such as a softmax's scores.
        weights: The weights.
        lower_limbs: If x or y stands for integers that one float can't hold: for each of the two,
            the list of floats that make up the rest. See `in_limbs`.
    """

    x: jax.Array
    y: PyTree = None
    weights: PyTree = None
    lower_limbs: PyTree = None


class Parts(abc.ABC, Generic[Summary]):
    """The parts of every window. A part is a cell, or several that an earlier pass summarised."""

    @property
    @abc.abstractmethod
    def are_cells(self) -> bool:
        """Whether every part is a single cell."""

    @abc.abstractmethod
    def total(self, term: PartsTerm[Summary], per_window: PyTree = None) -> jax.Array:
        """The sum of the elementwise `term(part, per_window)` over each window's parts.

        The term must get any array of windows through `per_window`, and never close over one.
        """

    @abc.abstractmethod
    def greatest(self, term: PartsTerm[Summary], per_window: PyTree = None) -> jax.Array:
        """As `total`, for the greatest term or -inf. It has no derivative, and may skip NaN."""

    @abc.abstractmethod
    def largest(self, value_of: Callable[[Summary], jax.Array]) -> jax.Array:
        """As `greatest`, for the value of the greatest magnitude, with its sign, or else 0."""

    @abc.abstractmethod
    def count(self, cells_in: Callable[[Summary], jax.Array]) -> jax.Array:
        """As `total`, for whole numbers with no derivative, which need no care against drift."""


class Mergeable(abc.ABC, Generic[Summary]):
    """A summary is a named tuple whose fields are arrays, tuples of arrays or None.

    Long windows are cut into parts, so the cost grows with the logarithm of the window. `parameter`
    is the statistic's own traced argument, such as a temperature.
    """

    @abc.abstractmethod
    def empty_summary(self, dtype: PyTree) -> Summary:
        """The summary of no cell, with one number for each field."""

    @abc.abstractmethod
    def summarize(self, cells: Cells) -> Summary:
        """Each cell's summary, in x's dtype. `cells.weights` is ones if the caller gave none."""

    @abc.abstractmethod
    def combine(self, parts: Parts[Summary], parameter: PyTree) -> Summary:
        """The summary of several parts together."""

    @abc.abstractmethod
    def finish(self, whole: Summary, parameter: PyTree) -> jax.Array:
        """The statistic of a whole window."""

    @property
    def may_be_undefined(self) -> bool:
        """Whether a window with cells may have no value. Only then is `is_defined` called."""
        return False

    def is_defined(self, whole: Summary) -> jax.Array:
        """Whether the window has a value. If not, it gives `empty` and passes no gradient."""
        raise NotImplementedError

    def finish_vjp(
        self, whole: Summary, cotangent: jax.Array, parameter: PyTree, differentiated: bool
    ) -> Cotangents:
        """`finish`'s backward pass. Each field's cotangent has the result's whole shape.

        `differentiated` says that JAX may differentiate the backward pass in turn.
        """
        whole = jax.tree.map(lambda x: jnp.broadcast_to(x, cotangent.shape), whole)
        _, pull = jax.vjp(lambda whole: self.finish(whole, parameter), whole)
        return pull(cotangent)[0]._asdict()

    def combine_vjp(
        self, part: Summary, whole: Summary, cotangents: Cotangents, parameter: PyTree
    ) -> Cotangents:
        """`combine`'s backward pass: one part's cotangents, from those of the whole.

        It is elementwise. Without it, autodiff derives the gradient, which takes more memory. A
        field that it leaves out passes no gradient, and `finish_vjp` must leave that out too, as in
        `LogSumExp`. The derivative in the parameter always comes from autodiff.
        """
        raise NotImplementedError

    def part_from_wholes(
        self, whole: Summary, least: Callable[[jax.Array], jax.Array]
    ) -> Summary | None:
        """A stand-in for a part, which then need not be kept in memory; or None. `Norm` has one.

        `combine_vjp` gets it as the part, and then as the whole of the pass that made that part.
        `least` takes a field of the wholes, and gives each part the least finite value among the
        wholes that it belongs to.
        """
        return None
