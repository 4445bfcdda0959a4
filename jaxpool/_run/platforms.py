"""Which target a call is planned for."""

import dataclasses

import jax

from jaxpool._cpu.target import CPU
from jaxpool._planning.targets import ACCELERATOR

BY_PLATFORM = dataclasses.replace(ACCELERATOR, name="by platform", on_cpu=CPU)

# `portable()` and the tests choose others. It is part of `jit`'s cache key.
chosen = jax.make_user_context(BY_PLATFORM)
