"""Keeps `shard_map`'s types consistent."""

import jax
from jax import lax

from jaxpool._types import T


def varying_together(arrays: T) -> T:
    """Under `shard_map`, marks each array as varying wherever any does, as its cotangent will."""

    def varying(x: jax.Array) -> frozenset[str]:
        return jax.typeof(x).manual_axis_type.varying

    axes = frozenset().union(*map(varying, jax.tree.leaves(arrays)))

    def cast(x: jax.Array) -> jax.Array:
        missing = tuple(sorted(axes - varying(x)))
        return lax.pcast(x, missing, to="varying") if missing else x

    return jax.tree.map(cast, arrays) if axes else arrays
