"""Targets: all that differs between the programs for different platforms."""

from dataclasses import dataclass
from typing import Literal

import jax

# On jax 0.10, XLA:CPU hands large reductions to a library whose max and min drop NaN. This, and
# `Target.drops_nan`, can go when the oldest supported jax is 0.12.1.
_CPU_DROPS_NAN = jax.__version_info__ < (0, 12, 1)
_REDUCE = frozenset({"reduce"} if _CPU_DROPS_NAN else ())
BOTH_REDUCTIONS = frozenset({"reduce", "reduce_window"} if _CPU_DROPS_NAN else ())


@dataclass(frozen=True, repr=False)
class Target:
    """What a plan is made for.

    Attributes:
        name: What jaxprs and tests call it.
        rule: How `plan` breaks windows into passes.
        reduce_window: Whether a pass with a standard monoid may be a `lax.reduce_window`.
        portable: Whether pools trace straight to plain operations, and not to a staged one.
        fences: Whether an array that a pass reads many times must be kept from fusing into it.
        one_reading: Whether to find a maximum and its tap together, and not one after the other.
            An accelerator may compute the input afresh for each reader, and round it differently.
        one_device: Whether the program is known to be unsharded, so that it may merge any axes. It
            is set as the program is lowered, and never changes the shapes of a plan's passes.
        partitioned: Whether XLA is known to partition the program. It is set likewise.
        divides_roughly: Whether a float32 quotient may be off by a bit or two, as CUDA's is.
        boxes_at_once: How many boxes a loop over regions takes in one step, or None for all.
        drops_nan: The XLA reductions whose max and min can't be trusted with NaN.
    """

    name: str
    rule: Literal["definition", "traffic", "vectors"]
    reduce_window: bool = True
    portable: bool = False
    fences: bool = False
    one_reading: bool = False
    one_device: bool = False
    partitioned: bool = False
    divides_roughly: bool = False
    boxes_at_once: int | None = None
    drops_nan: frozenset[str] = frozenset()
    large_bytes: int = 32 * 2**20
    strip_bytes: int = 2**20
    network_cells: int = 32
    stacked_slices: int = 64

    @property
    def one_cpu(self) -> bool:
        return self.rule == "vectors" and self.one_device

    def __repr__(self) -> str:
        return self.name


PLAIN = Target("plain", "definition", portable=True, drops_nan=_REDUCE)
SLICES = Target("slices", "traffic", reduce_window=False, portable=True, drops_nan=_REDUCE)
ACCELERATOR = Target("accelerator", "traffic", one_reading=True, divides_roughly=True)
CPU = Target("cpu", "vectors", fences=True, boxes_at_once=1, drops_nan=BOTH_REDUCTIONS)

# The target that the user asked for, or None to go by the platform. It is in `jit`'s cache key.
chosen = jax.make_user_context(None)


def candidates(target: Target | None) -> tuple[Target, ...]:
    """The targets that a program may be lowered for."""
    return (CPU, ACCELERATOR) if target is None else (target,)
