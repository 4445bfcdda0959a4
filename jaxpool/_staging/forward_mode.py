"""Forward mode beside a `custom_vjp`, which alone would refuse it."""

import inspect
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxpool._dtypes import is_float
from jaxpool._types import PyTree


def in_both_modes(
    function: Callable[..., PyTree], static: object, x: jax.Array, *constants: PyTree
) -> PyTree:
    """Calls a `custom_vjp` that is linear near x, with derivatives of every mode and order in x.

    Forward mode is the transpose of the function's own backward pass, so the modes can't disagree.
    """

    def value(x: jax.Array, constants: PyTree) -> PyTree:
        return inspect.unwrap(function)(static, x, *constants)

    if not is_float(x.dtype):
        return value(x, constants)
    call = jax.custom_jvp(value)

    def split(x: jax.Array, constants: PyTree) -> tuple[list[jax.Array], PyTree]:
        y = function(static, x, *constants)
        return [leaf for leaf in jax.tree.leaves(y) if is_float(leaf.dtype)], y

    @partial(call.defjvp, symbolic_zeros=True)
    def _(primals: PyTree, tangents: PyTree) -> PyTree:
        x, constants = primals
        _, pullback, y = jax.vjp(lambda x: split(x, constants), lax.stop_gradient(x), has_aux=True)
        return _with_tangent((x, y, pullback), tangents)

    return call(x, constants)


@jax.custom_jvp
def _near(x: jax.Array, y: PyTree, pullback: PyTree) -> PyTree:
    """`y`, as a function of `x` whose backward pass is the same for every nearby x."""
    return y


def _with_tangent(primals: PyTree, tangents: PyTree) -> PyTree:
    _, y, pullback = primals
    if isinstance(tangents[0], SymbolicZero):
        return _near(*primals), zero_from_primal(y, symbolic_zeros=True)
    floats = [jnp.zeros_like(leaf) for leaf in jax.tree.leaves(y) if is_float(leaf.dtype)]
    pushed = iter(jax.linear_transpose(pullback, floats)((tangents[0],))[0])

    def tangent(leaf: jax.Array) -> PyTree:
        return next(pushed) if is_float(leaf.dtype) else zero_from_primal(leaf, symbolic_zeros=True)

    return _near(*primals), jax.tree.map(tangent, y)


_near.defjvp(_with_tangent, symbolic_zeros=True)
