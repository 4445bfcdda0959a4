"""Checks the arguments that are arrays with x's cells: the input, its mask and its weights."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from jaxpool._api.checks.inputs import converted, unwrapped
from jaxpool._api.kinds import Segments
from jaxpool._engine.types import Shape, is_float, saturated, would_wrap
from jaxpool._errors import BadTypeError, BadValueError

# Hints for dtype object, which NumPy gives to labels, to flags with gaps and to mixed tables.
_FOR_OBJECTS = {
    "ids": ": pandas.factorize(ids)[0] numbers the labels",
    "where": ", such as where.fillna(False).astype(bool)",
}
_ROUNDING = 1e-6  # how far below 0 a weight may be, as a share of the largest
_POLE = -5e-8  # just below the cosine of 90 degrees in float32
_POLAR_ROUNDING = 1e-4  # the same share near a pole, where even the largest area is small


def parse_array(name: str, value: Any, *, as_float: bool = False) -> jax.Array:
    """A numeric JAX array, from whatever `jnp.asarray` takes.

    Integers that JAX would wrap round are refused, unless the pool reads them `as_float` anyway.
    """
    value = listed_on_host(name, value)
    dtype = getattr(value, "dtype", np.dtype(float))
    if (not jnp.issubdtype(dtype, jnp.number) and dtype != np.bool_) or _is_duration(dtype):
        hint = (
            _FOR_OBJECTS.get(name, ", such as frame.astype(float)")
            if dtype == np.object_ or name == "ids"
            else ""
        )
        raise BadTypeError(f"{name} has dtype {dtype}.\nPass an array of numbers or bools{hint}.")
    if not dtype.isnative:
        raise BadTypeError(
            f"{name} has dtype {dtype}, whose byte order JAX can't read.\n"
            f"Pass {name}.astype({name}.dtype.newbyteorder())."
        )
    if (wrapped := would_wrap(value)) is not None:
        if not as_float:
            raise BadValueError(
                f"{name} holds {wrapped}, which doesn't fit the 32 bits that JAX gives {dtype} "
                "while x64 is off.\nTurn on jax_enable_x64, "
                f"or pass {name}.astype(float) if float32's 7 digits are enough."
            )
        value = value.astype(np.float32)
    return value if isinstance(value, jax.Array) else converted(name, value, jnp.asarray)


def listed_on_host(name: str, value: object) -> Any:
    """As `unwrapped`, with a list of numbers that are on the host as one NumPy array."""
    value = unwrapped(name, value)
    listed = isinstance(value, list | range | int)
    if listed and not any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)):
        return converted(name, value, np.asarray)
    return value


def _is_duration(dtype: Any) -> bool:
    """NumPy counts timedelta64 among the integers."""
    return jnp.issubdtype(dtype, np.timedelta64)


def parse_real(value: object, name: str = "x", *, as_float: bool = False) -> jax.Array:
    """An array of values that can be compared."""
    x = parse_array(name, value, as_float=as_float)
    if jnp.issubdtype(x.dtype, jnp.complexfloating):
        raise BadTypeError(
            f"{name} has dtype {x.dtype}, and complex numbers have no order.\n"
            f"Pass jnp.abs({name}) or {name}.real instead."
        )
    return x


def parse_summed(x: object, weights: object) -> jax.Array:
    """The input of a sum, whose integers stay integers unless the weights are floats."""
    held = listed_on_host("weights", weights)
    dtypes: list[Any] = [getattr(leaf, "dtype", type(leaf)) for leaf in jax.tree.leaves(held)]
    return parse_array("x", x, as_float=any(map(is_float, dtypes)))


def parse_integers(name: str, value: object) -> jax.Array:
    """An array of integers, which may be given as a list."""
    if isinstance(value, Segments):
        raise BadTypeError(f"{name} is a Segments.\nPass its ids and count as two arguments.")
    given, value = value, unwrapped(name, value)
    if isinstance(value, list | range) and len(value) == 0:
        value = np.zeros(0, np.int32)
    elif isinstance(value, range):
        value = np.asarray(value)
    if getattr(given, "hasnans", False):  # a column of pandas', with NA or NaN
        fix = f"Pass {name}.fillna(-1).astype(int), since -1 stands for none."
        fix = "Drop those rows, or fill them in." if name in ("starts", "stops", "lengths") else fix
        numbers = getattr(getattr(given, "dtype", None), "kind", "O") in "iuf"
        fix = fix if numbers else f"Pass pandas.factorize({name})[0], which numbers the labels."
        raise BadTypeError(f"{name} has missing entries.\n{fix}")
    array = parse_array(name, jax.tree.map(saturated, value))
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


def parse_per_cell(
    name: str, value: object, shape: Shape, axes: Shape, *, as_float: bool = True
) -> jax.Array | None:
    """Weights or scores."""
    if value is None:
        return None
    return _broadcastable(name, name, parse_real(value, name, as_float=as_float), shape, axes)


def refuse_weights_per_tap(weights: object, shape: Shape, window: Shape) -> None:
    """Explains weights that have the window's shape, and don't fit x."""
    held = listed_on_host("weights", weights)
    given = (held if isinstance(held, np.ndarray) else parse_array("weights", held)).shape
    if given == window and (len(given) != len(shape) or not _broadcasts(given, shape)):
        raise BadValueError(
            f"weights has the window's shape {given}, but needs a weight for each element of x, "
            f"whose shape is {shape}.\nTo weigh each position in the window, take "
            "elements, _ = jaxpool.windows(...) and then elements @ weights.ravel()."
        )


def joint_shape(x: jax.Array, y: jax.Array) -> Shape:
    """The shape that the two arrays of a covariance broadcast to."""
    shape = tuple(m if n == 1 else n for n, m in zip(x.shape, y.shape, strict=False))
    if x.ndim != y.ndim or not _broadcasts(y.shape, shape):
        raise BadValueError(
            f"x has shape {x.shape} and y has shape {y.shape}, which don't broadcast axis by axis."
            "\nGive both as many axes, with length 1 on those that one of them lacks: y[:, None]."
        )
    return shape


def check_paired(x: jax.Array, y: jax.Array, axes: Shape) -> None:
    if any(x.shape[axis] != y.shape[axis] for axis in axes):
        raise BadValueError(
            f"x has shape {x.shape} and y has shape {y.shape}, which differ on pooled axes {axes}."
            "\nGive them the same lengths there: only the other axes broadcast."
        )


def _broadcasts(given: Shape, shape: Shape) -> bool:
    return all(m == 1 or m == n for m, n in zip(given, shape, strict=True))


def refuse_negative_weights(weights: object, where: object) -> None:
    """Checks weights that are on the host. Reading others would stall the device.

    It allows for rounding, as in the cosine of 90 degrees in float32. An absent cell may have any
    weight, so a traced mask leaves nothing to check.
    """
    weights, where = (
        unwrapped("weights", weights),
        True if where is None else unwrapped("where", where),
    )
    if weights is None or any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(weights)):
        return
    weights = np.asarray(weights)
    if not (weights < 0).any() or any(isinstance(leaf, Tracer) for leaf in jax.tree.leaves(where)):
        return
    present = np.where(np.asarray(jax.device_get(where)), weights, 0).astype(np.float64)
    least, largest = np.nanmin(present, initial=0), present[np.isfinite(present)].max(initial=0)
    near_a_pole = min(-_POLE, _POLAR_ROUNDING * largest)
    if least < -max(_ROUNDING * largest, near_a_pole):
        raise BadValueError(
            f"weights must not be negative, got {least:g}.\n"
            "Clip them at 0, or use sum_pool, which takes any."
        )


def _broadcastable(name: str, noun: str, array: jax.Array, shape: Shape, axes: Shape) -> jax.Array:
    if array.ndim != len(shape):
        raise BadValueError(
            f"{name} has shape {array.shape}, but needs as many axes as the input, {shape}.\n"
            "Give it length 1 on the axes that it lacks"
            f"{_example(name, noun, array.shape, shape, axes)}."
        )
    if not _broadcasts(array.shape, shape):
        raise BadValueError(
            f"{name} has shape {array.shape}, which does not broadcast to the input's {shape}."
            "\nGive each of its axes the length that it has there, or 1."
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
    key = unwrapped("key", key)
    dtype, shape = getattr(key, "dtype", object), getattr(key, "shape", None)
    typed = jnp.issubdtype(dtype, jax.dtypes.prng_key) and shape == ()
    if not typed and not (dtype == np.uint32 and shape in ((2,), (4,))):
        given = repr(key) if shape is None else f"an array of {dtype} with shape {shape}"
        raise BadTypeError(
            f"key must be one JAX random key, got {given}.\n"
            "Pass one, such as jax.random.key(0), as the first argument."
        )
    return key
