"""What every way of ranking offers."""

import abc
from collections.abc import Sequence

import jax

from jaxpool._geometry import Shape
from jaxpool._types import Number


class Ranking(abc.ABC):
    """Picks cells by rank, counted from each window's least. A window with NaN gives NaN.

    `ranks` holds one rank for each window, or two that are at most 1 apart. A rank that a window
    doesn't have gives any value.
    """

    @abc.abstractmethod
    def select(
        self, x: jax.Array, mask: jax.Array | None, ranks: Sequence[Number]
    ) -> list[jax.Array]:
        """The values at these ranks."""

    @abc.abstractmethod
    def find(
        self, x: jax.Array, mask: jax.Array | None, ranks: Sequence[Number]
    ) -> tuple[list[jax.Array], list[jax.Array]]:
        """The values, and the tap number of the first cell that holds each."""

    @abc.abstractmethod
    def route(self, taps: list[jax.Array], cotangents: list[jax.Array], shape: Shape) -> jax.Array:
        """The gradient of an input of this shape: each cotangent goes to its tap's cell."""
