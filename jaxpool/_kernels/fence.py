"""Keeps XLA:CPU from fusing the making of an array into its readers."""

from typing import TypeVar

import jax
from jax.experimental.xla_metadata import set_xla_metadata

T = TypeVar("T")


@jax.jit
def written_out(x: T) -> T:
    """Has XLA write x to memory, with no copy. A pytree's leaves wait for each other.

    XLA:CPU fuses consecutive passes, and then computes the first again for every tap of the second.
    On jax 0.10 it drops `optimization_barrier` before it fuses, but it never fuses across a call
    that may not be inlined. The barrier can take over when the oldest supported jax is 0.12.2.
    """
    # The inner mark lands on no operation here. It marks the call when this is transposed.
    return _marked(_identity(_marked(x)))


def _marked(x: T) -> T:
    return jax.tree.map(lambda leaf: set_xla_metadata(leaf, inlineable="false"), x)


@jax.jit
def _identity(x: T) -> T:
    return x
