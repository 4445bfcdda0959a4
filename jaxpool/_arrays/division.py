"""Division that is correctly rounded, so that the mean of a constant is that constant."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxpool._types import Count


def per_part(function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Scales x's real and imaginary parts apart: complex arithmetic would mix their infs."""
    return lax.complex(function(x.real), function(x.imag)) if jnp.iscomplexobj(x) else function(x)


def divide(
    x: jax.Array, divisor: Count, *, linear: bool = True, correct: bool = False
) -> jax.Array:
    """`x / divisor`, for a real divisor that broadcasts to x.

    Args:
        x: The dividend.
        divisor: The divisor.
        linear: Whether JAX must see that this is linear in x. A converter can then fold the divisor
            to a constant, too. It is faster without.
        correct: Whether to correct a float32 quotient, which CUDA gets wrong by a bit or two.
    """
    if isinstance(divisor, int) and divisor.bit_count() == 1:
        return x if divisor == 1 else per_part(lambda x: x / float(divisor), x)
    dtype = jnp.finfo(x.dtype).dtype
    # XLA turns a division by a constant or a broadcast into a product with its rounded reciprocal.
    # These zeros make the divisor neither.
    if not linear or any(map(jax.export.is_symbolic_dim, x.shape)):
        zeros = (x != x).astype(dtype)
    else:
        zeros = lax.min(lax.iota(dtype, x.size), np.zeros((), dtype)).reshape(x.shape)
    full = zeros + (float(divisor) if isinstance(divisor, int) else divisor)
    correct = correct and dtype == np.float32
    return per_part(lambda x: corrected(x / full, x, full) if correct else x / full, x)


def corrected(quotient: jax.Array, x: jax.Array, divisor: jax.Array) -> jax.Array:
    """Corrects a float32 quotient by its remainder, which products of 12-bit halves make exact."""
    a, c = (lax.reduce_precision(y, exponent_bits=8, mantissa_bits=11) for y in (quotient, divisor))
    b, d = quotient - a, divisor - c
    remainder = x - a * c - a * d - b * c - b * d
    return lax.select(lax.is_finite(remainder), quotient + remainder / divisor, quotient)
