"""Fences keep XLA:CPU from fusing the making of an array into its readers."""

import math

import jax
from jax.experimental.xla_metadata import set_xla_metadata

from jaxpool._cpu.thresholds import CpuThresholds
from jaxpool._planning.plan import Plan
from jaxpool._types import T


def needs_fence(end: str, plan: Plan, limits: CpuThresholds) -> bool:
    """Whether to fence a pool from a neighbour in the program.

    Without a fence, XLA:CPU computes the input again for every tap, and the pool for every reader.
    """
    first, last = plan.passes[0], plan.passes[-1]
    if end == "cotangent":
        return jax.export.is_symbolic_dim(last.tap_count) or last.tap_count > limits.repeats
    if end == "input" and plan.is_one_reduction:
        return False  # its few reads compute a mask or a clip faster than they could load it
    if end == "input" and (first.copies or plan.algebra.arrays > 1):
        return not first.copies  # a copy may as well compute its input
    # A reduction that reads the result, as a normalisation does, would take elementwise operations
    # into its own library call. XLA:CPU then writes out every tap.
    if end == "result" and all(read.kernel.reduction is None for read in last.reads):
        return True
    repeats = math.prod(sum(read.kernel.overlap for read in step.reads) for step in plan.passes)
    return repeats > limits.repeats


@jax.jit
def written_out(x: T) -> T:
    """Has XLA write x to memory, with no copy. A pytree's leaves wait for each other.

    XLA:CPU fuses consecutive passes, and then computes the first again for every tap of the second.
    On jax 0.10 it drops `optimization_barrier` before it fuses, but it never fuses across a call
    that may not be inlined. The barrier can take over when the oldest supported jax is 0.12.2.
    """
    # The outer mark is for this call, and the inner one for the call in its transpose.
    return _marked(_identity(_marked(x)))


def _marked(x: T) -> T:
    return jax.tree.map(lambda leaf: set_xla_metadata(leaf, inlineable="false"), x)


@jax.jit
def _identity(x: T) -> T:
    return x
