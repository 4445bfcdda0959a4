"""The products and the quotients of weighted sums and means.

Plain autodiff would be wrong for both. It would multiply a cell's NaN by the zero cotangent of a
window that passes no gradient, and it would square the total weight, which may overflow.
"""

import functools
from functools import partial

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero

from jaxpool._arrays.division import per_part
from jaxpool._planning.target import Target
from jaxpool._reductions.sums import quotient, read_by
from jaxpool._staging.manual_axes import varying_together
from jaxpool._staging.staged import staged_linear
from jaxpool._types import PyTree
from jaxpool._windows.base import Windows


def _scaled(factor: jax.Array, x: jax.Array) -> jax.Array:
    return per_part(partial(jnp.multiply, factor), x)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def weighted(
    target: Target, windows: Windows, live: jax.Array, x: jax.Array, weights: jax.Array
) -> jax.Array:
    """`weights * x`. A cell that lies in no `live` window gets no derivative."""
    return _scaled(weights, x)


@partial(weighted.defjvp, symbolic_zeros=True)
def _weighted_jvp(target: Target, primals: PyTree, tangents: PyTree) -> PyTree:
    (windows, live, x, weights), (*_, moved_x, moved_weights) = primals, tangents
    y, terms = weighted(target, *primals), []
    shape = windows.output_shape(windows.cell_shape(live.shape))
    read = read_by(jnp.broadcast_to(live, shape), windows, target)
    if not isinstance(moved_x, SymbolicZero):
        terms.append(_scaled(jnp.where(read, weights, 0), moved_x))
    if not isinstance(moved_weights, SymbolicZero):
        terms.append(_scaled(moved_weights, jnp.where(read, x, 0)))
    return y, functools.reduce(lax.add, terms) if terms else jnp.zeros_like(y)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def over_total(target: Target, live: jax.Array, sums: jax.Array, total: jax.Array) -> jax.Array:
    """`sums / total` in the `live` windows."""

    def divided(target: Target, total: jax.Array, sums: jax.Array) -> jax.Array:
        return quotient(sums, total, target)

    operands = varying_together((jnp.where(live, total, 1), sums))
    return staged_linear("divide", divided, divided, target, sums, *operands, smooth=True)


@partial(over_total.defjvp, symbolic_zeros=True)
def _over_total_jvp(target: Target, primals: PyTree, tangents: PyTree) -> PyTree:
    (live, _, total), (_, moved_sums, moved_total) = primals, tangents
    y = over_total(target, *primals)
    terms = [] if isinstance(moved_sums, SymbolicZero) else [moved_sums]
    if not isinstance(moved_total, SymbolicZero):
        terms.append(_scaled(moved_total, -jnp.where(live, y, 0)))
    if not terms:
        return y, jnp.zeros_like(y)
    return y, per_part(lambda x: x / jnp.where(live, total, 1), functools.reduce(lax.add, terms))
