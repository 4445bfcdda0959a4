"""What sliding, adaptive and global pools share: the mask, the dtypes and empty windows."""

from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.typing import ArrayLike

from jaxpool._arguments import refuse_absurd_padding
from jaxpool._autodiff import varying_like
from jaxpool._boundary import fill_padding
from jaxpool._dtypes import limits, mean_dtype, sum_dtype, widen, widened
from jaxpool._first_max import extreme, greatest_with_indices
from jaxpool._geometry import Geometry, Sliding
from jaxpool._launch import launch
from jaxpool._norms import window_norm
from jaxpool._operands import parse_empty, parse_mask
from jaxpool._sums import count_cells, count_with_padding, window_sum

Kind: TypeAlias = Literal["max", "min", "max_with_indices", "sum", "avg", "lp"]


@dataclass(frozen=True)
class Reduction:
    """What to compute over each window."""

    kind: Kind
    pad_modes: tuple[str, ...] = ()
    count_include_pad: bool = False
    p: float | None = None  # None if it is traced
    squeeze: bool = False

    def result_dtype(self, dtype: np.dtype) -> np.dtype:
        if self.kind in ("avg", "lp"):
            return mean_dtype(dtype)
        return sum_dtype(dtype) if self.kind == "sum" else dtype


def pool(
    reduction: Reduction,
    geometry: Geometry,
    x: jax.Array,
    where: ArrayLike | None,
    empty: ArrayLike | None,
    p: jax.Array | None = None,
) -> Any:
    """Checks the mask and the empty value, and runs the pool."""
    mask = parse_mask(where, x.shape)
    fill = parse_empty(empty, reduction.result_dtype(x.dtype))
    halos, dropped = isinstance(geometry, Sliding), geometry.axes if reduction.squeeze else ()
    return launch(_pool, (reduction, geometry), x, mask, fill, p, halos=halos, dropped=dropped)


def _pool(
    reduction: Reduction,
    geometry: Geometry,
    x: jax.Array,
    mask: jax.Array | None,
    empty: jax.Array | None,
    p: jax.Array | None,
) -> Any:
    if isinstance(geometry, Sliding):
        refuse_absurd_padding(geometry, reduction.pad_modes)
    dtype = reduction.result_dtype(x.dtype)
    x = lax.convert_element_type(x, x.dtype)  # drops a weak type
    if mask is not None:
        shape = [x.shape[a] if a in geometry.axes else n for a, n in enumerate(mask.shape)]
        x, mask = varying_like(x, mask), jnp.broadcast_to(mask, shape)
    if set(reduction.pad_modes) - {"ignore"}:
        assert isinstance(geometry, Sliding)
        # Widened first, so that the gradients of a cell's copies add up in float32 too.
        x, mask, geometry = fill_padding(widen(x), mask, geometry, reduction.pad_modes)

    if x.size == 0:
        y, indices = _no_cells(reduction, geometry.output_shape(x.shape), dtype, empty)
    else:
        y, indices = _reduce(reduction, geometry, x, mask, p, dtype)
        if empty is not None:
            y = jnp.where(count_cells(geometry, mask, x.ndim, np.float32) > 0, y, empty)
    return (y, indices) if reduction.kind == "max_with_indices" else y


def _reduce(
    reduction: Reduction,
    geometry: Geometry,
    x: jax.Array,
    mask: jax.Array | None,
    p: jax.Array | None,
    dtype: np.dtype,
) -> tuple[jax.Array, jax.Array | None]:
    """Each window's value, which is the default for an empty one, and its index if asked for."""
    if reduction.kind == "max_with_indices":
        return greatest_with_indices(x, mask, geometry)
    if reduction.kind in ("max", "min"):
        return extreme(x, mask, geometry, reduction.kind == "max").astype(dtype), None

    if mask is not None:
        x = jnp.where(mask, x, np.zeros((), x.dtype))
    wide = widened(dtype)
    if reduction.kind == "lp":
        order = reduction.p if p is None else p.astype(wide)
        assert order is not None
        return window_norm(x.astype(wide), geometry, order).astype(dtype), None

    divisor = None
    if reduction.kind == "avg":
        count: Any = count_with_padding if reduction.count_include_pad else count_cells
        divisor = jnp.maximum(count(geometry, mask, x.ndim, jnp.finfo(wide).dtype), 1)
    floating = jnp.issubdtype(x.dtype, jnp.inexact)
    return window_sum(x, geometry, x.dtype if floating else dtype, divisor).astype(dtype), None


def _no_cells(
    reduction: Reduction, shape: tuple[int, ...], dtype: np.dtype, empty: Any
) -> tuple[jax.Array, jax.Array]:
    if empty is None:
        ordered = reduction.kind in ("max", "min", "max_with_indices")
        empty = limits(dtype)[reduction.kind == "min"] if ordered else 0
    return jnp.full(shape, empty, dtype), jnp.full(shape, -1, np.int32)
