"""Runs a reducer over segments."""

import math

import jax
import jax.numpy as jnp

from jaxpool._dtypes import index_dtype
from jaxpool._engine.boundary import Layout, launch
from jaxpool._engine.integers import in_range
from jaxpool._engine.pool import Operands, Options, run
from jaxpool._geometry import Geometry, Segments, Shape
from jaxpool._planning.targets import Target


def pool_segments(
    name: str,
    options: Options,
    x: jax.Array,
    axes: Shape,
    ids: jax.Array,
    count: int,
    operands: Operands,
) -> jax.Array:
    sources = (
        None if a == min(axes) else a for a in range(x.ndim) if a == min(axes) or a not in axes
    )
    return launch(name, _run, (options, axes, count), Layout(tuple(sources)), x, ids, operands)


def _run(
    options: Options,
    axes: Shape,
    count: int,
    target: Target | None,
    x: jax.Array,
    ids: jax.Array,
    operands: Operands,
) -> jax.Array:
    def merged(array: jax.Array) -> jax.Array:
        shape = [x.shape[a] if a in axes else n for a, n in enumerate(array.shape)]
        return merge_axes(jnp.broadcast_to(array, shape), axes)

    mask, weights = jax.tree.map(merged, (operands.mask, operands.weights))
    table = in_range(ids.reshape(ids.size), count, index_dtype([count]))
    if weights is not None:  # what a dropped cell holds must not reach its weight's gradient
        kept = (table < count).reshape(
            [ids.size if a == min(axes) else 1 for a in range(weights.ndim)]
        )
        mask = kept if mask is None else mask & kept
    geometry = Geometry((Segments(min(axes), ids.size, count),), table=table)
    return run(options, target, merged(x), geometry, operands._replace(mask=mask, weights=weights))


def merge_axes(x: jax.Array, axes: Shape) -> jax.Array:
    """Merges axes in scan order into one, where the lowest is: usually nothing has to move."""
    first, others = min(axes), [n for axis, n in enumerate(x.shape) if axis not in axes]
    shape = (*others[:first], math.prod(x.shape[axis] for axis in axes), *others[first:])
    return jnp.moveaxis(x, axes, tuple(range(first, first + len(axes)))).reshape(shape)
