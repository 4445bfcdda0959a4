"""The mean under the softmax of some scores, whose parameter is the temperature."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._reductions.mergeable import Cells, Cotangents, Parts
from jaxpool._statistics.logsumexp import WithTemperature, relative_total
from jaxpool._types import PyTree


class Attention(NamedTuple):
    """A mean, of cells whose weights total `total * exp(shift / temperature)`.

    A cell that is its own score has None for its mean.
    """

    shift: PyTree
    total: PyTree
    mean: PyTree


@dataclass(frozen=True)
class Softmax(WithTemperature[Attention]):
    """The scores are `y`, or else x itself. A cell whose score is -inf counts for nothing."""

    def empty_summary(self, dtype: np.dtype) -> Attention:
        return Attention(-np.inf, 0, 0)

    def summarize(self, cells: Cells) -> Attention:
        if cells.y is None:
            return Attention(cells.x, cells.weights, None)
        return Attention(cells.y, cells.weights, cells.x)

    def combine(self, parts: Parts[Attention], parameter: PyTree) -> Attention:
        def weighted(part: Attention, per_window: PyTree) -> jax.Array:
            return _share(part, *per_window) * _mean(part)

        shift = parts.greatest(lambda part, _: part.shift)
        total = parts.total(lambda part, w: relative_total(part, *w), (shift, parameter))
        return Attention(shift, total, parts.total(weighted, (shift, total, parameter)))

    def finish(self, whole: Attention, parameter: PyTree) -> jax.Array:
        return whole.mean

    @property
    def may_be_undefined(self) -> bool:
        return True

    def is_defined(self, whole: Attention) -> jax.Array:
        return whole.total != 0

    def finish_vjp(
        self, whole: Attention, cotangent: jax.Array, parameter: PyTree, differentiated: bool
    ) -> Cotangents:
        return {"mean": cotangent}

    def combine_vjp(
        self, part: Attention, whole: Attention, cotangents: Cotangents, parameter: PyTree
    ) -> Cotangents:
        # With the totals held fixed, the shifts carry the whole derivative of the weights.
        share = _share(part, whole.shift, whole.total, parameter)
        # Halved, so that the difference can't overflow.
        gap = _mean(part) / 2 - whole.mean / 2
        gap = jnp.where(part.shift < whole.shift - 1000 * parameter, 0, gap)  # whose share is 0
        of_shift = gap * (2 / parameter * cotangents["mean"])
        if "shift" in cotangents:
            of_shift += cotangents["shift"]
        if part.mean is None:
            return {"shift": share * (of_shift + cotangents["mean"])}
        return {"shift": share * of_shift, "mean": share * cotangents["mean"]}


def _share(
    part: Attention, shift: jax.Array, total: jax.Array, temperature: jax.Array
) -> jax.Array:
    return relative_total(part, shift, temperature) / jnp.where(total == 0, 1, total)


def _mean(part: Attention) -> jax.Array:
    return jnp.where(part.shift == -np.inf, 0, part.shift if part.mean is None else part.mean)
