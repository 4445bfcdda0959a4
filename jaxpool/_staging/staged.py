"""Staged operations: functions of a target, which are traced only once the platform is known.

One is a single equation in a jaxpr. So transformations never walk through its taps, and no program
is traced for a platform that it doesn't run on. For a portable target it is traced on the spot.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp

from jaxpool._dtypes import needs_x64
from jaxpool._planning.target import Target
from jaxpool._staging.primitive import Flat, Items, Operation, bind
from jaxpool._types import PyTree, T

Linear: TypeAlias = Callable[[Target, PyTree, PyTree], PyTree]  # (target, constants, x) -> result


class PerItem(NamedTuple):
    """For an operation on any number of independent items, such as boxes. `vmap` adds to them.

    Attributes:
        operands: A prefix of the operands, True for those that list the items along axis 0.
        results: Likewise for the results.
        loops: Whether the operation holds a loop of traced length, which `vmap` makes slow.
    """

    operands: PyTree
    results: PyTree
    loops: bool


def staged(
    name: str,
    function: Callable[..., PyTree],
    target: Target,
    results: PyTree,
    *operands: PyTree,
    per_item: PerItem | None = None,
) -> PyTree:
    """Runs `function(the platform's target, *operands)`.

    `operands` are pytrees. `results` is a pytree of anything with the results' shapes and dtypes.
    """
    if target.portable:
        return function(target, *operands)
    return _run(name, function, target, results, operands, per_item)


def staged_linear(
    name: str,
    function: Linear | None,
    transpose: Linear | None,
    target: Target,
    results: PyTree,
    constants: PyTree,
    x: PyTree,
    *,
    smooth: bool = False,
    per_item: PerItem | None = None,
) -> PyTree:
    """As `staged`, for a `function(target, constants, x)` that is linear in x.

    `transpose(target, constants, cotangent)` is its backward pass. Either may be None, and JAX then
    derives it from the other. `smooth` says that it has derivatives in the constants too.
    """
    function = function or transposed(transpose, results)
    if target.portable:
        return function(target, constants, x)
    back = _flat(transpose or transposed(function, x), jax.tree.structure((constants, results)))
    linear = {"linear": len(jax.tree.leaves(x)), "transpose": back, "smooth": smooth}
    return _run(name, function, target, results, (constants, x), per_item, **linear)


def pinned(target: Target, arrays: T) -> T:
    """`Target.pin` for each array, outside a staged operation. Their cotangents pass freely."""

    def pin(x: jax.Array) -> jax.Array:
        pair = (lambda target, _, x: target.pin(x)), (lambda target, _, cotangent: cotangent)
        return staged_linear("pin", *pair, target, x, None, x)

    return jax.tree.map(pin, arrays)


def fenced(target: Target, arrays: T) -> T:
    """`Target.fence` for each array and later for its cotangent, outside a staged operation."""

    def fence(target: Target, _: None, x: jax.Array) -> jax.Array:
        return target.fence(x)

    return jax.tree.map(lambda x: staged_linear("fence", fence, fence, target, x, None, x), arrays)


def checked_for_nan(y: jax.Array, target: Target) -> jax.Array:
    """Shows a staged result to `checkify`, which looks only at arithmetic. It costs nothing."""
    return y * 1 if jnp.issubdtype(y.dtype, jnp.floating) and not target.portable else y


def _run(
    name: str,
    function: Callable[..., PyTree],
    target: Target,
    results: PyTree,
    operands: PyTree,
    per_item: PerItem | None,
    **linear: Any,
) -> PyTree:
    leaves, structure = jax.tree.flatten(operands)
    items = None
    if per_item is not None:
        flags = jax.tree.broadcast(per_item[:2], (operands, results))
        items = Items(jax.tree.leaves(flags[0]), jax.tree.leaves(flags[1]), per_item.loops)
    x64 = needs_x64((leaves, _specs(results)))
    flat = _flat(function, structure)
    operation = Operation(name, flat, target, _specs(results), x64, items, **linear)
    return jax.tree.unflatten(jax.tree.structure(results), bind(operation, leaves))


def _specs(arrays: PyTree) -> tuple[jax.ShapeDtypeStruct, ...]:
    return tuple(jax.ShapeDtypeStruct(x.shape, x.dtype) for x in jax.tree.leaves(arrays))


def _flat(function: Callable[..., PyTree], structure: Any) -> Flat:
    return lambda target, *arrays: jax.tree.leaves(function(target, *structure.unflatten(arrays)))


def transposed(function: Any, argument: PyTree) -> Linear:
    """The transpose of a linear function whose argument is shaped like this one."""
    specs, structure = _specs(argument), jax.tree.structure(argument)

    def transpose(target: Target, constants: PyTree, cotangent: PyTree) -> PyTree:
        like = jax.tree.leaves(cotangent)[0]
        x = structure.unflatten(jnp.zeros_like(like, spec.dtype, spec.shape) for spec in specs)
        return jax.linear_transpose(functools.partial(function, target, constants), x)(cotangent)[0]

    return transpose
