"""Programs for converters and plug-in backends."""

import contextlib
from collections.abc import Iterator

from jaxpool._checks.sizes import parse_flag
from jaxpool._errors import public
from jaxpool._planning.target import Target
from jaxpool._planning.targets import PLAIN, SLICES
from jaxpool._run.boundary import Converter
from jaxpool._run.platforms import chosen


@public
def portable(*, reduce_window: bool = True) -> contextlib._GeneratorContextManager[None]:
    """Has pools trace to plain lax operations, which converters and plug-in backends know.

    It is a context manager and a decorator. It nests, holds for one thread, and is part of `jit`'s
    cache key. Inside it no pool traces a conditional, a barrier or a choice of platform. Values and
    gradients stay the same, as far as the backend's own `reduce_window` is right.

    Args:
        reduce_window: If True, a max, min, sum or avg pool with geometry options alone is one
            `lax.reduce_window`. If False, windows are read by slices and elementwise operations.

    Examples:
        >>> import jax, jax.numpy as jnp, jaxpool as jp
        >>> with jp.portable():
        ...     program = jax.make_jaxpr(lambda x: jp.max_pool(x, (2, 2)))(jnp.ones((8, 8, 3)))
        >>> "reduce_window_max" in str(program)
        True
    """
    return _tracing_for(PLAIN if parse_flag("reduce_window", reduce_window) else SLICES)


@contextlib.contextmanager
def _tracing_for(target: Target) -> Iterator[None]:
    # A converter that jaxpool writes the program for has no use for a portable one.
    with chosen(chosen.value if isinstance(chosen.value, Converter) else target):
        yield
