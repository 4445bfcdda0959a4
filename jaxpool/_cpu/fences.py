"""Where to keep XLA:CPU from fusing the making of an array into its readers.

It fuses consecutive passes, and then computes the first again for every tap of the second.
"""

import math

import jax

from jaxpool._cpu.thresholds import CpuThresholds
from jaxpool._planning.plan import Plan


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
