"""A target is all that differs between the programs for different platforms."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import jax

from jaxpool._kernels.base import Kernel
from jaxpool._planning.plan import Plan, Visit
from jaxpool._planning.thresholds import Thresholds
from jaxpool._types import PyTree

T = TypeVar("T")


@dataclass(frozen=True, repr=False)
class Target:
    """What a plan is made for.

    Its methods are the hooks for tuning. Here each leaves its work as it is, so a reader may pass
    over their calls. `_cpu.target` overrides them.

    Attributes:
        name: What jaxprs and tests call it.
        rule: The subclass of `Rule` that breaks windows into passes.
        thresholds: The sizes at which that rule, and the planner's other choices, switch.
        on_cpu: The target to use instead, if the program turns out to be for a CPU.
        portable: Whether pools trace straight to plain operations, and not to a staged one.
        reduce_window: Whether a pass with a standard monoid may be a `lax.reduce_window`.
        variadic_argmax: Whether one reduction finds a maximum and its tap together. An accelerator
            may compute the input afresh for a second one, and round it differently.
        divides_roughly: Whether a float32 quotient may be off by a bit or two, as CUDA's is.
        scales_each_tap: Whether a mean's backward pass divides in each tap. An accelerator would
            write out a quotient that many taps share.
        adds_in_float64: Whether a long sum may. Lowering turns this off for an exported program,
            and for every platform but the CPU and CUDA.
        fences_gathers: Whether to write an array out before a pass gathers along its last axis. A
            GPU would otherwise compute it within that pass, from reads that don't coalesce.
        drops_nan: The XLA reductions whose max and min can't be trusted with NaN.
        autodiff_merges: Whether to ignore hand-written `combine_vjp`s, so as to check them.
        sharding: How the program is sharded: not at all; as the caller of an exported program will
            choose; by XLA's partitioner; or by `shard_map`. It is known only once the program is
            lowered, and so must never change the shapes of a plan's passes.
    """

    name: str
    rule: Callable[..., Any]
    thresholds: Thresholds = field(default_factory=Thresholds)
    on_cpu: "Target | None" = None
    portable: bool = False
    reduce_window: bool = True
    variadic_argmax: bool = False
    divides_roughly: bool = False
    scales_each_tap: bool = True
    adds_in_float64: bool = False
    fences_gathers: bool = False
    drops_nan: frozenset[str] = frozenset()
    autodiff_merges: bool = False
    sharding: Literal["none", "exported", "automatic", "manual"] = "manual"

    def __repr__(self) -> str:
        return self.name

    @property
    def candidates(self) -> tuple["Target", ...]:
        """The targets that a program may be lowered for."""
        return (self,) if self.on_cpu is None else (self.on_cpu, self)

    @property
    def one_device(self) -> bool:
        """Whether the program is made for one device. If exported, its batch may yet be sharded."""
        return self.sharding in ("none", "exported")

    def rewrite(self, problem: T, solve: Callable[[T], PyTree]) -> PyTree:
        """Solves a `Problem`, or others that give the same result faster."""
        return solve(problem)

    def rewrite_passes(self, plan: Plan, arrays: T, run: Callable[[Plan, T], PyTree]) -> PyTree:
        """As `rewrite`, where the passes and their tap numbers must stay as they are."""
        return run(plan, arrays)

    def transposed_windows(self, windows: T, plan: Plan) -> T | None:
        """Windows whose sum is the transpose of the sum over these, if that is the faster way."""
        return None

    def transposed_kernel(self, plan: Plan, visit: Visit) -> Kernel | None:
        """A kernel that folds over the windows that read each cell, if that can save memory."""
        return None

    def fill_borders(self, borders: Any, x: jax.Array) -> jax.Array:
        """x, with its `Borders` filled."""
        return borders.extend(x)

    def unfill_borders(self, borders: Any, x: jax.Array, cotangent: jax.Array) -> jax.Array:
        """The transpose of `fill_borders`, for an array like x."""
        return jax.linear_transpose(borders.extend, x)(cotangent)[0]

    def shortcut(
        self, applies: Callable[[], jax.Array], quick: Callable[[], T], general: Callable[[], T]
    ) -> T:
        """`general()`, which `quick()` equals if `applies()`."""
        return general()

    def hide_constant(self, x: jax.Array) -> jax.Array:
        """Keeps the compiler from computing with a mask, weights or ids that are constants."""
        return x

    def fence(self, arrays: T) -> T:
        """Keeps the making of each array from fusing into its readers."""
        return arrays

    def fence_together(self, arrays: T) -> T:
        """One fence for all the arrays. To XLA, each then depends on all."""
        return arrays

    def fence_at(
        self, end: Literal["input", "result", "cotangent", "gradient"], plan: Plan, arrays: T
    ) -> T:
        """A fence between a pool and its neighbours in the program."""
        return arrays
