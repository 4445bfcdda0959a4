"""What the CPU gets in place of the accelerators' program."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jax import lax

T = TypeVar("T")


def run_pass(cpu: Callable[..., T], accelerator: Callable[..., T], *operands: Any) -> T:
    """Runs one pass over the data, in the form for the platform that it is lowered for."""
    return lax.platform_dependent(*operands, cpu=fenced(cpu), default=accelerator)


def run_linear_pass(function: Callable[..., T], *operands: Any) -> T:
    """Runs one pass of a pullback, which has the same form on every platform."""
    # Without the checkpoint, reverse mode would write out a mask for every tap.
    function = jax.checkpoint(function, prevent_cse=False)
    return run_pass(function, function, *operands)


def fenced(function: Callable[..., T]) -> Callable[..., T]:
    """Makes XLA:CPU write out the function's operands and results.

    XLA:CPU fuses consecutive passes, and then computes the first again for every tap of the
    second. It drops `optimization_barrier` before it fuses, but never fuses across a conditional,
    and the barrier lasts long enough to hide that this one is always taken. The fence can go when
    the barrier itself holds through fusion.
    """
    traced_once = jax.jit(function, inline=True)

    def never(*operands: Any) -> T:
        return jax.tree.map(jnp.zeros_like, traced_once(*operands))

    return lambda *operands: lax.cond(lax.optimization_barrier(True), traced_once, never, *operands)
