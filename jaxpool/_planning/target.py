"""A target is all that differs between the programs for different platforms."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import jax
from jax import lax

from jaxpool._arrays.indexing import Terms, scatter_into
from jaxpool._arrays.pinning import through_a_branch, written_out
from jaxpool._planning.plan import Plan, Visit
from jaxpool._planning.thresholds import Thresholds
from jaxpool._types import PyTree, T


@dataclass(frozen=True, repr=False)
class Target:
    """What a plan is made for.

    Its methods after `pin` are the hooks for tuning. Here each leaves its work as it is, so a
    reader may pass over their calls. `_cpu.target` overrides nearly all.

    Attributes:
        name: What jaxprs and tests call it.
        rule: The subclass of `Rule` that breaks windows into passes.
        thresholds: The sizes at which that rule, and the planner's other choices, switch.
        on_cpu: The target to use instead, if the program turns out to be for a CPU.
        portable: Whether pools trace straight to plain operations, and not to a staged one.
        reduce_window: Whether a pass with a standard monoid may be a `lax.reduce_window`.
        variadic_argmax: Whether one reduction finds a maximum and its tap together. It reads
            the input once, which then needs no pin.
        divides_roughly: Whether a float32 quotient may be off by a bit or two, as CUDA's is.
        adds_in_float64: Whether a long sum may add in float64. Lowering turns this off for an
            exported program, and for every platform but the CPU and CUDA.
        drops_nan: The XLA reductions whose max and min can't be trusted with NaN. Lowering sets it
            by the platform, so only a portable target needs its own.
        keeps_barriers: Whether XLA is sure not to fuse across an `optimization_barrier`. Lowering
            sets it by the platform.
        sharding: How the program is sharded: not at all; as the caller of an exported program will
            choose; by XLA's partitioner; or by `shard_map`. It is unknown until the program is
            lowered, and so must never change `Plan.outline`.
    """

    name: str
    rule: Callable[..., Any]
    thresholds: Thresholds = field(default_factory=Thresholds)
    on_cpu: "Target | None" = None
    portable: bool = False
    reduce_window: bool = True
    variadic_argmax: bool = False
    divides_roughly: bool = False
    adds_in_float64: bool = False
    drops_nan: frozenset[str] = frozenset()
    keeps_barriers: bool = False
    sharding: Literal["none", "exported", "automatic", "manual", "unknown"] = "unknown"

    def __repr__(self) -> str:
        return self.name

    @property
    def candidates(self) -> tuple["Target", ...]:
        """The targets that a program may be lowered for."""
        return (self,) if self.on_cpu is None else (self.on_cpu, self)

    def planning_as(self, other: "Target") -> "Target":
        """This target, with the plans that `other` would make."""
        return replace(self, rule=other.rule, thresholds=other.thresholds, on_cpu=None)

    @property
    def one_device(self) -> bool:
        """Whether the program is made for one device. If exported, its batch may yet be sharded."""
        return self.sharding in ("none", "exported")

    def pin(self, x: jax.Array) -> jax.Array:
        """x, computed once, so that all its readers see the same bits.

        It also hides a constant, over which XLA would take seconds to compute each pass.
        """
        if self.keeps_barriers:
            return lax.optimization_barrier(x)
        return through_a_branch(x) if self.sharding == "automatic" else written_out(x)

    def rewrite(self, problem: T, solve: Callable[[T], PyTree]) -> PyTree:
        """Solves a `Problem`, or others that give the same result faster."""
        return solve(problem)

    def rewrite_passes(self, plan: Plan, arrays: T, run: Callable[[Plan, T], PyTree]) -> PyTree:
        """As `rewrite`, where the passes and their tap numbers must stay as they are."""
        return run(plan, arrays)

    def transposed_windows(self, windows: T, plan: Plan) -> T | None:
        """Windows whose sum is the transpose of the sum over these, if that is the faster way."""
        return None

    def least_of_readers(self, plan: Plan, visit: Visit) -> Callable[..., jax.Array] | None:
        """The function `least` that `Mergeable.part_from_wholes` takes, if that saves memory."""
        return None

    def fill_borders(self, borders: Any, x: jax.Array) -> jax.Array:
        """x, with its `Borders` filled."""
        return borders.extend(x)

    def unfill_borders(self, borders: Any, x: jax.Array, cotangent: jax.Array) -> jax.Array:
        """The transpose of `fill_borders`, for an array like x."""
        return jax.linear_transpose(borders.extend, x)(cotangent)[0]

    def scatter(self, *arguments: Any, terms: Terms | None = None) -> jax.Array:
        """`scatter_into(*arguments)`. With `terms`, a loop may compute a few values at a time."""
        return scatter_into(*arguments)

    def segment_ranking(self, ranking: T) -> T:
        """A `Ranking` that gives what this one, of segments, gives."""
        return ranking

    def search_tiles(
        self, sort: Callable[..., PyTree], search: Callable[..., PyTree], *arrays: PyTree
    ) -> PyTree:
        """`search(sort(tiles), tables)`, for the tiles and the tables of a rolling quantile."""
        return search(sort(arrays[0]), arrays[1])

    def over_boxes(self, step: Callable[..., PyTree], carry: PyTree, boxes: PyTree) -> PyTree:
        """The next carry and the results, for a `step` that could take a few boxes at a time."""
        return step(carry, boxes)

    def joined_levels(self, rows: list[jax.Array]) -> jax.Array | None:
        """All levels of a pyramid but the first, end to end, if they are read faster so."""
        return None

    def max_unpool(
        self, dimensions: Any, at: jax.Array, x: jax.Array, backward: bool, general: Callable[[], T]
    ) -> T:
        """`general()`, which places x at the flat indices `at`, or if `backward` fetches those."""
        return general()

    def shortcut(
        self, applies: Callable[[], jax.Array], quick: Callable[[], T], general: Callable[[], T]
    ) -> T:
        """`general()`, which `quick()` equals if `applies()`."""
        return general()

    def fence(self, arrays: T) -> T:
        """Keeps the making of each array from fusing into its readers."""
        return arrays

    def fence_together(self, arrays: T) -> T:
        """One fence for all the arrays. To XLA, each then depends on all."""
        return arrays

    def fence_between(self, plan: Plan, number: int, arrays: T) -> T:
        """A fence after the pass of this number, which is not the last."""
        return self.fence(arrays)

    def not_before(self, plan: Plan, cotangents: PyTree, arrays: T) -> T:
        """Keeps a backward pass from working on these arrays until it has their cotangents."""
        return arrays

    def fence_at(
        self, end: Literal["input", "result", "cotangent", "gradient"], plan: Plan, arrays: T
    ) -> T:
        """A fence between a pool and its neighbours in the program."""
        return arrays
