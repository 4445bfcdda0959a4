"""Checks the arguments that are arrays with x's cells: the input, its mask and its weights."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxpool._errors import BadTypeError, BadValueError
from jaxpool._geometry import Shape


def unwrapped(value: object) -> Any:
    """The array behind anything that JAX takes as one, such as Flax's `nnx.Param`."""
    convert = None if isinstance(value, jax.Array) else getattr(value, "__jax_array__", None)
    return value if convert is None else convert()


def parse_array(name: str, value: object) -> jax.Array:
    """A numeric JAX array."""
    value = unwrapped(value)
    if not isinstance(value, jax.Array | np.ndarray | np.generic | int | float | complex):
        raise BadTypeError(
            f"{name} must be a JAX or NumPy array, got a {type(value).__name__}.\n"
            f"Convert it with jnp.asarray({name})."
        )
    dtype = getattr(value, "dtype", float)
    if not jnp.issubdtype(dtype, jnp.number) and dtype != np.bool_:
        raise BadTypeError(f"{name} has dtype {dtype}.\nPass an array of numbers or bools.")
    return value if isinstance(value, jax.Array) else jnp.asarray(value)


def parse_real(value: object, name: str = "x") -> jax.Array:
    """An array of values that can be compared."""
    x = parse_array(name, value)
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        raise BadTypeError(
            f"{name} has dtype {x.dtype}, and complex numbers have no order.\n"
            f"Pass jnp.abs({name}) or {name}.real instead."
        )
    return x


def parse_integers(name: str, value: object) -> jax.Array:
    """An array of integers, which may be given as a list."""
    if isinstance(value, list | tuple | range):
        value = jnp.asarray(value, None if len(value) else np.int32)
    if isinstance(value, np.ndarray) and value.dtype.kind in "iu":
        # Without x64, JAX would wrap a large one round, maybe into range.
        limits = np.iinfo(jax.dtypes.canonicalize_dtype(value.dtype))
        value = value.clip(limits.min, limits.max)
    array = parse_array(name, value)
    if not jnp.issubdtype(array.dtype, jnp.integer):
        raise BadTypeError(
            f"{name} has dtype {array.dtype}, but must hold integers.\n"
            f"Check the order of the arguments, or pass {name}.astype(int)."
        )
    return array


def parse_mask(where: object, shape: Shape, axes: Shape) -> jax.Array | None:
    if where is None:
        return None
    mask = parse_array("where", where)
    if mask.dtype != np.bool_:
        raise BadTypeError(
            f"where has dtype {mask.dtype}, but must be boolean.\nPass where=mask != 0."
        )
    return _broadcastable("where", "mask", mask, shape, axes)


def parse_weights(weights: object, shape: Shape, axes: Shape) -> jax.Array | None:
    if weights is None:
        return None
    return _broadcastable("weights", "weights", parse_real(weights, "weights"), shape, axes)


def refuse_negative_weights(weights: object, where: object) -> None:
    """Checks weights that are on the host. Reading others would stall the device."""
    if isinstance(weights, np.ndarray) and isinstance(where, np.ndarray | None):
        negative = (weights < 0) & (True if where is None else where)
        if negative.any():
            raise BadValueError(
                f"weights must not be negative, got {np.nanmin(weights)}.\n"
                "Clip them at 0, or use sum_pool, which takes any."
            )


def _broadcastable(name: str, noun: str, array: jax.Array, shape: Shape, axes: Shape) -> jax.Array:
    if array.ndim != len(shape):
        raise BadValueError(
            f"{name} has shape {array.shape}, of rank {array.ndim}, but x has shape {shape}, of "
            f"rank {len(shape)}.\nGive it length 1 on the axes that it lacks"
            f"{_example(name, noun, array.shape, shape, axes)}."
        )
    if any(m != 1 and m != n for m, n in zip(array.shape, shape, strict=True)):
        raise BadValueError(
            f"{name} has shape {array.shape}, which does not broadcast to x's shape {shape}.\n"
            "Give each of its axes x's length, or 1."
        )
    return array


def _example(name: str, noun: str, given: Shape, shape: Shape, axes: Shape) -> str:
    """How to index an array that has the pooled axes, and the first few of the others."""
    others = [axis for axis in range(len(shape)) if axis not in axes]
    kept = sorted([*axes, *others[: max(len(given) - len(axes), 0)]])
    if len(kept) != len(given) or any(
        n not in (1, shape[a]) for a, n in zip(kept, given, strict=True)
    ):
        return ""
    index = ", ".join(":" if axis in kept else "None" for axis in range(len(shape)))
    index = "..., None" if kept == list(range(len(shape) - 1)) else index
    return f": {name}={noun}[{index}]"


def parse_key(key: jax.Array) -> jax.Array:
    """One random key, typed or raw."""
    key = unwrapped(key)
    dtype, shape = getattr(key, "dtype", object), getattr(key, "shape", None)
    typed = jnp.issubdtype(dtype, jax.dtypes.prng_key) and shape == ()
    if not typed and not (dtype == np.uint32 and shape in ((2,), (4,))):
        given = repr(key) if shape is None else f"an array of {dtype} with shape {shape}"
        raise BadTypeError(
            f"key must be one JAX random key, got {given}.\nPass jax.random.key(seed) first."
        )
    return key
