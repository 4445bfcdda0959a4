"""Undoes jax2onnx's patches to JAX for as long as a pool is traced."""

import contextlib
from collections.abc import Iterator

import jax
import jax.scipy.special

_MODULES = (jax.numpy, jax.lax, jax.nn, jax.scipy.special)
_ORIGINALS = [(module, name, value) for module in _MODULES for name, value in vars(module).items()]


@contextlib.contextmanager
def unpatched() -> Iterator[None]:
    """The patched functions take fewer arguments than JAX's own, and promote dtypes otherwise."""
    patched = [
        (module, name, original, found)
        for module, name, original in _ORIGINALS
        if callable(original) and (found := vars(module).get(name, original)) is not original
    ]
    for module, name, original, _ in patched:
        setattr(module, name, original)
    try:
        yield
    finally:
        for module, name, _, patch in patched:
            setattr(module, name, patch)
