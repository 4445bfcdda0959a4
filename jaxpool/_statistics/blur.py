"""The mean under binomial weights, which the windows apply to every sum."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._arrays.division import per_part
from jaxpool._dtypes import is_float, widened
from jaxpool._reductions.mergeable import Cells, Cotangents, Parts
from jaxpool._reductions.pooling import Pooling
from jaxpool._statistics.base import MergedStatistic, Result, Statistic
from jaxpool._types import PyTree


@dataclass(frozen=True)
class Blur(Statistic):
    """`complete` says that every tap of every window is a present cell."""

    complete: bool

    linear = True
    reads_once = True

    def reduce(self, pooling: Pooling, cells: Cells, parameter: PyTree, dtype: np.dtype) -> Result:
        x, wide = cells.x, widened(dtype)
        if self.complete:
            return Result(pooling.sum(x, x.dtype if is_float(x.dtype) else wide))
        present = pooling.presence(jnp.finfo(wide).dtype)
        total = pooling.sum(present, present.dtype)
        return Result(pooling.sum(x.astype(wide), wide, jnp.where(total == 0, 1, total)))


class WeightedMean(NamedTuple):
    """A mean, of cells whose weights total `mantissa * 2 ** exponent`."""

    exponent: PyTree
    mantissa: PyTree
    mean: PyTree


@dataclass(frozen=True)
class LongBlur(MergedStatistic[WeightedMean]):
    """The same mean, where a window may hold only cells whose weights no float can hold."""

    def reduce(self, pooling: Pooling, cells: Cells, parameter: PyTree, dtype: np.dtype) -> Result:
        def blurred(x: jax.Array) -> jax.Array:
            return pooling.merge(self, Cells(x), None).values

        return Result(per_part(blurred, cells.x.astype(widened(dtype))))

    def empty_summary(self, dtype: np.dtype) -> WeightedMean:
        return WeightedMean(-(2**20), 0, 0)

    def summarize(self, cells: Cells) -> WeightedMean:
        return WeightedMean(0 * cells.weights, cells.weights, cells.x)

    def combine(self, parts: Parts[WeightedMean], parameter: PyTree) -> WeightedMean:
        top = parts.greatest(lambda part, _: part.exponent).clip(
            self.empty_summary(np.dtype(float)).exponent
        )
        total = parts.total(lambda part, top: _share(part, top, 1), top)
        mantissa, shift = jnp.frexp(lax.stop_gradient(total))
        weight = (top + shift.astype(top.dtype), mantissa)
        # Until the windows weigh it, a share may be far above 1. Large values need room for that.
        room = jnp.where(parts.greatest(lambda part, _: abs(part.mean)) > 2.0**64, 2.0**32, 1)
        divisor = (weight[0], mantissa * room)
        mean = parts.total(lambda part, divisor: _share(part, *divisor) * part.mean, divisor)
        return WeightedMean(*weight, mean * room)

    def finish(self, whole: WeightedMean, parameter: PyTree) -> jax.Array:
        return whole.mean

    def combine_vjp(
        self, part: WeightedMean, whole: WeightedMean, cotangents: Cotangents, parameter: PyTree
    ) -> Cotangents:
        return {"mean": _share(part, whole.exponent, whole.mantissa) * cotangents["mean"]}


def _share(part: WeightedMean, exponent: jax.Array, mantissa: jax.Array | int) -> jax.Array:
    """A part's weight over another. The power of two is built from its bits, and so is exact."""
    info = jnp.finfo(exponent.dtype)
    biased = (part.exponent - exponent).clip(info.minexp, info.maxexp - 1) + (info.maxexp - 1)
    power = lax.bitcast_convert_type(biased.astype(f"int{info.bits}") << info.nmant, info.dtype)
    return power * part.mantissa / jnp.where(mantissa == 0, 1, mantissa)
