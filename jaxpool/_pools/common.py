"""The options that many pools share, checked once."""

import jax
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_mask, parse_weights, refuse_negative_weights
from jaxpool._checks.numbers import parse_empty, parse_min_count
from jaxpool._checks.sizes import Int
from jaxpool._checks.windows import PadMode, parse_pad_mode
from jaxpool._engine.pool import Operands, Options, pool
from jaxpool._engine.reducer import Reducer
from jaxpool._geometry import Geometry, Shape
from jaxpool._reducers.sum import Sum
from jaxpool._types import Pooled, PyTree


def parse_operands(
    reducer: Reducer,
    x: jax.Array,
    axes: Shape,
    where: ArrayLike | None,
    empty: ArrayLike | None,
    weights: ArrayLike | None = None,
) -> Operands:
    mask, factors = parse_mask(where, x.shape, axes), parse_weights(weights, x.shape, axes)
    if not isinstance(reducer, Sum):
        refuse_negative_weights(weights, where)
    dtype = reducer.result_dtype(x.dtype, None if factors is None else factors.dtype)
    return Operands(mask, factors, parse_empty(empty, dtype))


def slide(
    name: str,
    reducer: Reducer,
    x: jax.Array,
    geometry: Geometry,
    pad_mode: PadMode,
    where: ArrayLike | None,
    empty: ArrayLike | None,
    min_count: Int = 1,
    weights: ArrayLike | None = None,
    parameter: PyTree = None,
) -> Pooled:
    """Checks what is left of a sliding pool's arguments, and runs it."""
    modes = parse_pad_mode(pad_mode, geometry, x.shape)
    options = Options(reducer, modes, parse_min_count(min_count, geometry))
    operands = parse_operands(reducer, x, geometry.axes, where, empty, weights)
    return pool(name, options, x, geometry, operands._replace(parameter=parameter))
