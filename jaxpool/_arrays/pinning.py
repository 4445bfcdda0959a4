"""Ways to keep XLA from computing one array several times, and rounding it differently each time.

`Target.pin` chooses among them. docs/design.md says which arrays must be pinned.
"""

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxpool._types import T


@jax.jit
def written_out(x: T) -> T:
    """Has XLA write x to memory, with no copy. A pytree's leaves wait for each other.

    XLA never fuses across a call that may not be inlined, and a converter sees only an identity.
    On jax 0.10, XLA:CPU drops `optimization_barrier` before it fuses. The barrier can take over on
    a CPU when the oldest supported jax is 0.12.2.
    """
    with set_xla_metadata(inlineable="false"):
        return _identity(x)


@jax.jit
def _identity(x: T) -> T:
    return jax.tree.map(jnp.copy, x)  # JAX would bypass a call that returns its very arguments


def through_a_branch(x: jax.Array) -> jax.Array:
    """As `written_out`, for a partitioned program. A call would gather shards that are uneven."""
    return lax.cond(lax.optimization_barrier(True), lambda x: x, jnp.zeros_like, x)


def rounded_product(a: jax.Array, b: jax.Array) -> jax.Array:
    """`a * b`, which a sum can't take into a fused multiply-add, in some loops and not in others.

    A product that overflows gives the greatest float.
    """
    product = a * b
    return jnp.minimum(product, jnp.finfo(product.dtype).max)
