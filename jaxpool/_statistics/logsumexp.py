"""The log-sum-exp, whose parameter is the temperature."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.slicing import select
from jaxpool._dtypes import limits
from jaxpool._reductions.mergeable import Cells, Cotangents, Parts, Summary
from jaxpool._reductions.pooling import Pooling
from jaxpool._statistics.base import MergedStatistic, Result
from jaxpool._types import PyTree


class Exponentials(NamedTuple):
    """The value `shift + temperature * log(total)`."""

    shift: Any
    total: PyTree


class WithTemperature(MergedStatistic[Summary]):
    def reduce(self, pooling: Pooling, cells: Cells, parameter: PyTree, dtype: np.dtype) -> Result:
        # XLA flushes a subnormal temperature to 0, which would give NaN.
        least = jnp.finfo(parameter.dtype).tiny
        temperature = jnp.where(parameter < least, least, parameter)
        temperature = jnp.where(parameter < 0, np.nan, temperature)  # a traced one is not checked
        return super().reduce(pooling, cells, temperature, dtype)


@dataclass(frozen=True)
class LogSumExp(WithTemperature[Exponentials]):
    def default_empty(self, dtype: np.dtype) -> float:
        return limits(dtype)[0]

    def empty_summary(self, dtype: np.dtype) -> Exponentials:
        return Exponentials(-np.inf, 0)

    def summarize(self, cells: Cells) -> Exponentials:
        return Exponentials(cells.x, cells.weights)

    def combine(self, parts: Parts[Exponentials], parameter: PyTree) -> Exponentials:
        shift = parts.greatest(lambda part, _: part.shift)
        return Exponentials(
            shift, parts.total(lambda p, w: relative_total(p, *w), (shift, parameter))
        )

    def finish(self, whole: Exponentials, parameter: PyTree) -> jax.Array:
        return whole.shift + parameter * jnp.log(jnp.where(whole.total == 0, 1, whole.total))

    def finish_vjp(
        self, whole: Exponentials, cotangent: jax.Array, parameter: PyTree, differentiated: bool
    ) -> Cotangents:
        return {"shift": cotangent}

    def combine_vjp(
        self,
        part: Exponentials,
        whole: Exponentials,
        cotangents: Cotangents,
        parameter: PyTree,
    ) -> Cotangents:
        # With the totals held fixed, the shifts carry the whole derivative.
        slope = relative_total(part, whole.shift, parameter) / jnp.where(
            whole.total == 0, 1, whole.total
        )
        return {"shift": jnp.where(part.shift == -np.inf, 0, slope * cotangents["shift"])}


def relative_total(part: PyTree, shift: jax.Array, temperature: jax.Array) -> jax.Array:
    """A part's total, relative to a greater shift."""
    # Halved, so that the difference can't overflow.
    gap = part.shift / 2 - select(shift != -np.inf, shift / 2, 0)
    gap = select(part.shift != np.inf, gap, 0)
    # Far below, the exponential is 0, but the derivative of its argument could be infinite.
    floor = lax.stop_gradient(-1000 * temperature)
    return part.total * lax.exp(select(~(gap <= floor), gap, floor) * (2 / temperature))
