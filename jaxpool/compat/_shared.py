"""Translations that several of the libraries need."""

import math
from collections.abc import Sequence
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np

Sizes: TypeAlias = int | Sequence[int]


def listed(value: Any) -> tuple[Any, ...]:
    """A sequence's entries, or a single value as the only one."""
    return tuple(value) if isinstance(value, tuple | list) or np.ndim(value) else (value,)


def repeated(function: str, name: str, value: Any, count: int) -> tuple[Any, ...]:
    """One entry for each of `count` axes, from that many or from a single one."""
    entries = listed(value)
    if len(entries) not in (1, count):
        raise ValueError(
            f"{function}: {name} {value!r} has length {len(entries)}.\n"
            f"Pass a single value, or one for each of the {count} pooled axes."
        )
    return entries * count if len(entries) == 1 else entries


def across_the_array(
    function: str, indices: jax.Array, shape: Sequence[int], step: int, steps: dict[int, int]
) -> jax.Array:
    """Indices within a plane, `step` apart, plus the position on each other axis times its step."""
    if math.prod(shape) > np.iinfo(np.int32).max:
        if jax.dtypes.canonicalize_dtype(np.int64) != np.int64:
            raise ValueError(
                f"{function}: shape {tuple(shape)} has too many cells for int32 indices.\n"
                "Turn on jax_enable_x64, or pool in pieces."
            )
        indices = indices.astype(np.int64)
    flat = indices * step
    for axis, axis_step in steps.items():
        flat += jax.lax.broadcasted_iota(indices.dtype, indices.shape, axis) * axis_step
    return jnp.where(indices < 0, -1, flat)
