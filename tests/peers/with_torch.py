"""Runs a function in PyTorch and another in JAX, and compares them."""

import jax
import numpy as np
import torch

from tests.helpers import assert_close, tied


def assert_matches(rng, ours, theirs, x, tolerance=1e-5):
    """Compares the values, the gradient and any indices. Each function returns one or both."""
    tensor = torch.tensor(x, requires_grad=True)
    expected = jax.tree.leaves(theirs(tensor))
    cotangent = tied(rng, expected[0].shape)
    expected += torch.autograd.grad(expected[0], tensor, torch.tensor(cotangent))

    @jax.jit
    def results(x):
        _, pull, found = jax.vjp(lambda x: split(ours(x)), x, has_aux=True)
        return *found, *pull(cotangent)

    def split(found):
        return jax.tree.leaves(found)[0], jax.tree.leaves(found)

    for found, wanted in zip(results(x), expected, strict=True):
        assert found.dtype == (np.float32 if wanted.is_floating_point() else np.int32)
        assert_close(found, wanted.detach(), tolerance)
