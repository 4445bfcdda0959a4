"""Puts pooled maxima back where they came from."""

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxpool._checks.arrays import parse_array
from jaxpool._checks.sizes import SCATTERING, Ints, parse_sizes, pooled_axes, refuse_growth
from jaxpool._errors import BadTypeError, BadValueError, public
from jaxpool._run.boundary import Layout, launch
from jaxpool._special.unpool import unpool


@public
def max_unpool(
    values: ArrayLike, indices: ArrayLike, size: Ints, *, axes: Ints | None = None
) -> jax.Array:
    """Puts pooled values back at their indices, in an array of zeros.

    Indices that are out of range, -1 included, are skipped. If several values have the same index,
    the last one is kept, and it alone gets a gradient, on every device.

    Args:
        values: The pooled values.
        indices: Integers of the same shape, as
            [`max_pool_with_indices`][jaxpool.max_pool_with_indices] returns them.
        size: The lengths that the pooled axes had before pooling. Take them from that array's
            shape: other lengths put the values in the wrong places, with no error. A single int
            needs `axes`.
        axes: The axes that were pooled. By default the last axis is taken to be the channels, and
            these are the `len(size)` axes before it.

    Examples:
        >>> import jax.numpy as jnp, jaxpool as jp
        >>> values, indices = jp.max_pool_with_indices(jnp.array([1, 9, 4, 2]), 2, axes=0)
        >>> print(jp.max_unpool(values, indices, 4, axes=0))
        [0 9 4 0]
    """
    values, indices = parse_array("values", values), parse_array("indices", indices)
    if not jnp.issubdtype(indices.dtype, jnp.integer):
        raise BadTypeError(
            f"indices has dtype {indices.dtype}, but must hold integers.\n"
            "Pass the values first and the indices second."
        )
    if indices.shape != values.shape:
        raise BadValueError(
            f"indices has shape {indices.shape}, but values has shape {values.shape}.\n"
            "Pass one index for each value."
        )
    pooled = pooled_axes(values.shape, axes, "size", size)
    sizes = parse_sizes("size", size, pooled)
    refuse_growth("size", size, values.shape, dict(zip(pooled, sizes, strict=True)), SCATTERING)
    return launch("max_unpool", unpool, (pooled, sizes), Layout(), values, indices)
