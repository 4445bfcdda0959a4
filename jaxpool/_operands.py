"""Checks the arguments that are arrays: the input, the mask and the value of an empty window."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer
from jax.typing import ArrayLike

from jaxpool._dtypes import limits
from jaxpool._errors import BadTypeError, BadValueError


def parse_array(name: str, value: Any) -> jax.Array:
    """A numeric JAX array."""
    arraylike = isinstance(value, jax.Array | np.ndarray | np.generic | int | float | complex)
    if not arraylike and not hasattr(value, "__jax_array__"):
        raise BadTypeError(
            f"{name} must be a JAX or NumPy array, got a {type(value).__name__}.\n"
            f"Convert it with jnp.asarray({name})."
        )
    dtype = getattr(value, "dtype", float)
    if not jnp.issubdtype(dtype, jnp.number) and dtype != np.bool_:
        raise BadTypeError(f"{name} has dtype {dtype}.\nPass an array of numbers or bools.")
    return value if isinstance(value, jax.Array) else jnp.asarray(value)


def parse_real(value: Any) -> jax.Array:
    """The input of a pool that compares values."""
    x = parse_array("x", value)
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        raise BadTypeError(
            f"x has dtype {x.dtype}, and complex numbers have no order.\n"
            "Pool jnp.abs(x) or x.real instead."
        )
    return x


def parse_mask(where: ArrayLike | None, shape: tuple[int, ...]) -> jax.Array | None:
    if where is None:
        return None
    mask = parse_array("where", where)
    if mask.dtype != np.bool_:
        raise BadTypeError(
            f"where has dtype {mask.dtype}, but must be boolean.\nPass where=mask != 0."
        )
    if mask.ndim != len(shape):
        raise BadValueError(
            f"where has shape {mask.shape}, of rank {mask.ndim}, but x has shape {shape}, of rank "
            f"{len(shape)}.\nGive the mask length 1 on the axes that it lacks: for a last channel "
            "axis, where=mask[..., None]."
        )
    if any(m != 1 and m != n for m, n in zip(mask.shape, shape, strict=True)):
        raise BadValueError(
            f"where has shape {mask.shape}, which does not broadcast to x's shape {shape}.\n"
            "Give each of its axes x's length, or 1."
        )
    return mask


def parse_empty(empty: Any, dtype: np.dtype) -> jax.Array | np.ndarray | None:
    """The value of a window with no cell, as a scalar of the result's dtype."""
    if empty is None:
        return None
    value = empty if isinstance(empty, Tracer) else np.asarray(empty)
    if value.ndim or not (jnp.issubdtype(value.dtype, jnp.number) or value.dtype == np.bool_):
        raise BadTypeError(f"empty must be one number, got {empty!r}.\nPass a scalar, such as 0.")
    if not _holds(dtype, value):
        raise BadValueError(
            f"empty {empty!r} is no value of the result's dtype, {dtype}.\n"
            "Pass one that is, or convert x to a dtype that has it."
        )
    return value.astype(dtype)


def _holds(dtype: np.dtype, value: Any) -> bool:
    """Whether the dtype has the value, give or take a float's rounding."""
    if jnp.issubdtype(value.dtype, jnp.complexfloating):
        return jnp.issubdtype(dtype, jnp.complexfloating)
    if isinstance(value, Tracer):
        return True
    number = value.item()
    if jnp.issubdtype(dtype, jnp.inexact):
        return not np.isfinite(number) or abs(number) <= float(jnp.finfo(dtype).max)
    lowest, highest = limits(dtype)
    return lowest <= number <= highest and number == int(number)


def parse_order(p: Any) -> tuple[float | None, jax.Array | None]:
    """The order of a norm, as a fixed number or else as a traced one."""
    value = p if isinstance(p, Tracer) else np.asarray(p)
    if value.ndim or not jnp.isdtype(value.dtype, ("integral", "real floating")):
        raise BadTypeError(f"p must be one real number, got {p!r}.\nPass a scalar, such as 2.0.")
    if isinstance(p, Tracer):
        return None, p
    if not float(value) > 0:
        raise BadValueError(f"p must be positive, got {p!r}.\nUse a number above 0, or jnp.inf.")
    # An array may be a parameter that changes at every step, and must not compile at every step.
    learned = isinstance(p, jax.Array) and np.isfinite(value)
    return (None, p) if learned else (float(value), None)


def parse_key(key: Any) -> jax.Array:
    """One random key, typed or raw."""
    dtype, shape = getattr(key, "dtype", object), getattr(key, "shape", None)
    typed = jnp.issubdtype(dtype, jax.dtypes.prng_key) and shape == ()
    if not typed and not (dtype == np.uint32 and shape in ((2,), (4,))):
        given = repr(key) if shape is None else f"an array of {dtype} with shape {shape}"
        raise BadTypeError(
            f"key must be one JAX random key, got {given}.\nPass jax.random.key(seed) first."
        )
    return key
