"""Checks the arguments that are numbers: the value of an empty window, and a statistic's own."""

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import Tracer

from jaxpool._checks.sizes import Int, is_sequence, parse_int
from jaxpool._dtypes import is_float, limits, would_wrap
from jaxpool._errors import BadTypeError, BadValueError
from jaxpool._geometry import Shape
from jaxpool._inputs import unwrapped
from jaxpool._types import Array
from jaxpool._windows.base import Windows
from jaxpool._windows.sliding import SlidingWindows


def _readable(name: str, value: object) -> Array:
    """A tracer, or else a NumPy array. It is fetched explicitly, for `jax.transfer_guard`."""
    value = unwrapped(name, value)
    return value if isinstance(value, Tracer) else np.asarray(jax.device_get(value))


def _is_real(value: Array) -> bool:
    return jnp.issubdtype(value.dtype, jnp.integer) or jnp.issubdtype(value.dtype, jnp.floating)


def parse_empty(empty: object, dtype: np.dtype) -> jax.Array | np.ndarray | None:
    """The value of a window with no cell, as a scalar of the result's dtype."""
    if empty is None:
        return None
    value = _readable("empty", empty)
    if value.ndim or not (jnp.issubdtype(value.dtype, jnp.number) or value.dtype == np.bool_):
        raise BadTypeError(f"empty must be one number, got {empty!r}.\nPass a scalar, such as 0.")
    if not _holds(dtype, value):
        raise BadValueError(
            f"empty {empty!r} doesn't fit in the result's dtype, {dtype}.\n"
            "Pass a value that does, or convert x to a dtype that has this one."
        )
    return value.astype(dtype)


def _holds(dtype: np.dtype, value: Array) -> bool:
    """Whether the dtype has the value, give or take a float's rounding."""
    if jnp.issubdtype(value.dtype, jnp.complexfloating):
        return jnp.issubdtype(dtype, jnp.complexfloating)
    if isinstance(value, Tracer):
        return True
    number = value.item()
    if not is_float(dtype):
        lowest, highest = limits(dtype)
        return lowest <= number <= highest and number == int(number)
    if np.isfinite(number):
        return abs(number) <= float(jnp.finfo(dtype).max)
    # The smallest floats lack NaN or the infinities.
    return np.array_equal(value.astype(dtype).item(), number, equal_nan=True)


def parse_min_count(min_count: Int, windows: Windows) -> np.ndarray | None:
    """The fewest cells that a window must have, unless that is 1."""
    count = parse_int("min_count", min_count, min_count)
    taps = windows.tap_count if isinstance(windows, SlidingWindows) else None
    if count < 1 or (count > 1 and isinstance(taps, int) and count > taps):
        bounds = "below 1" if taps is None else f"outside 1 to {taps}, the window's size"
        raise BadValueError(
            f"min_count {min_count!r} is {bounds}.\nPass the fewest elements that a window needs."
        )
    return None if count == 1 else np.array(min(count, np.iinfo(np.int32).max), np.int32)


def parse_quantiles(q: object) -> float | tuple[float, ...]:
    """One number from 0 to 1, or several."""
    q = unwrapped("q", q)
    if isinstance(q, Tracer) or not is_sequence(q):
        return parse_static("q", q, 0, 1, "0.5")
    if len(q) == 0:
        raise BadValueError(f"q is {q!r}, which asks for no quantile.\nPass at least one.")
    return tuple(parse_static("q", entry, 0, 1, "0.5") for entry in q)


def parse_static(name: str, value: object, lowest: float, highest: float, example: str) -> float:
    """One real number within these bounds, which is compiled in."""
    number = _readable(name, value)
    if isinstance(number, Tracer):
        raise BadTypeError(
            f"{name} is traced, but must be known at compile time.\nPass a Python number: close "
            "over it, or list the argument in jit's static_argnames."
        )
    if number.ndim or not _is_real(number):
        raise BadTypeError(
            f"{name} must be one real number, got {value!r}.\nPass a scalar, such as {example}."
        )
    if not (lowest <= number <= highest and np.isfinite(number)):
        raise BadValueError(
            f"{name} must be from {lowest} to {highest}, got {value!r}.\n"
            f"Pass a finite number in that range, such as {example}."
        )
    return float(number)


def parse_parameter(
    name: str, given: object, shape: Shape, axes: Shape, *, zero: bool = False
) -> Array:
    """A positive number for each window, as an array with x's axes. It may be learned."""
    value = _readable(name, given)
    if not _is_real(value):
        raise BadTypeError(
            f"{name} must be one real number or an array of them, got {given!r}.\n"
            "Pass a scalar, such as 2.0."
        )
    lengths = (*(1,) * (len(shape) - value.ndim), *value.shape)
    allowed = [1 if axis in axes else length for axis, length in enumerate(shape)]
    if value.ndim > len(shape) or any(
        n not in (1, m) for n, m in zip(lengths, allowed, strict=True)
    ):
        raise BadValueError(
            f"{name} has shape {value.shape}, which does not broadcast to {tuple(allowed)}.\n"
            "Pass a scalar, or an array that broadcasts to x with length 1 on the pooled axes."
        )
    if not isinstance(value, Tracer) and not np.all(
        (value >= 0 if zero else value > 0) & (value < np.inf)
    ):
        bound = "0 or more" if zero else "positive"
        example = "1e-6" if zero else "1.0"
        raise BadValueError(
            f"{name} must be {bound}, got {given!r}.\nPass a finite number, such as {example}."
        )
    value = value if would_wrap(value) is None else value.astype(np.float32)
    return value if value.ndim == 0 else value.reshape(lengths)


def parse_order(p: object, shape: Shape, axes: Shape) -> tuple[float | None, Array | None]:
    """The order of a norm, as a fixed number or else as a parameter."""
    value = _readable("p", p)
    if not isinstance(value, Tracer) and value.ndim == 0 and _is_real(value):
        # A JAX array may be a parameter that changes at every step, and must not compile at each.
        learned = isinstance(unwrapped("p", p), jax.Array)
        if value == np.inf or (value > 0 and not learned):
            return float(value), None
    return None, parse_parameter("p", p, shape, axes)
