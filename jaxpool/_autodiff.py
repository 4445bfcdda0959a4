"""Derivatives of every order and mode, from one hand-written backward pass.

A `custom_vjp` holds the backward pass. Alone it would refuse forward mode, so a `custom_jvp` around
it transposes that pass. Reverse mode transposes it back, and the modes can't disagree.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

# (saved, cotangent of the result) -> cotangent of the input
Pullback: TypeAlias = Callable[[Any, jax.Array], jax.Array]


@partial(jax.custom_vjp, nondiff_argnums=(0,))
def _routed(pullback: Pullback, x: jax.Array, y: jax.Array, saved: Any) -> jax.Array:
    return y


_routed.defvjp(
    lambda pullback, x, y, saved: (y, saved),
    lambda pullback, saved, cotangent: (pullback(saved, cotangent), None, None),
)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def attach(pullback: Pullback, x: jax.Array, y: jax.Array, saved: Any) -> jax.Array:
    """Returns `y`, which was computed from `stop_gradient(x)`, with a derivative in `x`."""
    return y


@attach.defjvp
def _attach_jvp(
    pullback: Pullback, primals: tuple[Any, ...], tangents: tuple[Any, ...]
) -> tuple[jax.Array, jax.Array]:
    # The checkpoint keeps reverse mode from saving anything beside `saved`.
    @partial(jax.checkpoint, prevent_cse=False)
    def push(saved: Any, tangent: jax.Array) -> jax.Array:
        x, y = jnp.zeros_like(tangent), jnp.zeros_like(primals[1])
        _, pull = jax.vjp(lambda x: _routed(pullback, x, y, saved), x)
        return jax.linear_transpose(pull, y)((tangent,))[0]

    floating = jnp.issubdtype(primals[0].dtype, jnp.inexact)
    tangent = push(primals[2], tangents[0]) if floating else _zero_tangent(primals[1])
    return attach(pullback, *primals), tangent


def _zero_tangent(y: jax.Array) -> Any:
    floating = jnp.issubdtype(y.dtype, jnp.inexact)
    return jnp.zeros_like(y) if floating else np.zeros(y.shape, jax.dtypes.float0)


def varying_like(x: jax.Array, other: jax.Array | None) -> jax.Array:
    """`x`, marked under `shard_map` as varying wherever `other` does, as its cotangent will."""
    if other is None or not jnp.issubdtype(x.dtype, jnp.inexact):
        return x
    return x - jnp.zeros_like(other, x.dtype)


def differentiable(
    value: Callable[[jax.Array, Any], jax.Array],
    forward: Callable[[jax.Array, Any], tuple[jax.Array, Any]],
    pullback: Pullback,
) -> Callable[[jax.Array, Any], jax.Array]:
    """A function of `(x, constants)`, differentiable in `x` alone.

    Args:
        value: Computes the result, when no derivative is asked for.
        forward: Computes the result and what `pullback` needs.
        pullback: The backward pass, linear in the cotangent.
    """
    function = jax.custom_jvp(value)

    @function.defjvp
    def _(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[jax.Array, jax.Array]:
        x, constants = primals
        y, saved = forward(lax.stop_gradient(x), constants)
        return _attach_jvp(pullback, (x, y, saved), tangents)

    return function
