"""What every way of ranking offers."""

import abc
from collections.abc import Sequence
from typing import NamedTuple

import jax

from jaxpool._geometry import Shape
from jaxpool._types import Number


class Ranks(NamedTuple):
    """One rank for each window, or two that are at most 1 apart, counted from the least cell.

    Attributes:
        by_window: The ranks, in ints or in arrays that broadcast to the result.
        by_count: The same as tables, whose entry `m` is the rank in a window of `m` cells.
    """

    by_window: Sequence[Number]
    by_count: Sequence[jax.Array]


class Ranking(abc.ABC):
    """Picks cells by rank. A window with NaN gives NaN, and one with no cell gives any value."""

    @abc.abstractmethod
    def values(self, x: jax.Array, mask: jax.Array | None, ranks: Ranks) -> list[jax.Array]:
        """The values at these ranks."""

    @abc.abstractmethod
    def find(
        self, x: jax.Array, mask: jax.Array | None, ranks: Ranks
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        """The values, and the tap number of the first cell that holds each."""

    @abc.abstractmethod
    def route(self, taps: list[jax.Array], cotangents: list[jax.Array], shape: Shape) -> jax.Array:
        """The gradient of an input of this shape: each cotangent goes to its tap's cell."""
