"""A race between jaxpool and its peers, and the row of results that it gives."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.timing import Contender, take_turns


@dataclass(frozen=True)
class Row:
    """`torch` is the faster of `eager` and `compile`."""

    suite: str
    name: str
    layout: str
    mode: str
    milliseconds: dict[str, float]
    compile_seconds: dict[str, float]
    scratch_bytes: dict[str, int]

    def speedup(self, peer: str) -> float | None:
        times = self.milliseconds
        return times[peer] / times["jaxpool"] if peer in times else None


@dataclass(frozen=True)
class Race:
    """`contenders` builds them, and checks jaxpool's results against a peer's."""

    suite: str
    name: str
    mode: str
    contenders: Callable[[], dict[str, Contender]]
    layout: str = ""
    turns: int = 1  # in each round
    most_rounds: int | None = None  # for contenders that take seconds

    def run(self, rounds: int) -> Row:
        contenders = self.contenders()
        times = take_turns(contenders, min(rounds, self.most_rounds or rounds) * self.turns)
        if torch_times := [times.pop(name) for name in ("eager", "compile") if name in times]:
            times["torch"] = min(torch_times)
        return Row(
            self.suite,
            self.name,
            self.layout,
            self.mode,
            times,
            {n: c.compile_seconds for n, c in contenders.items() if c.compile_seconds is not None},
            {n: c.scratch_bytes for n, c in contenders.items() if c.scratch_bytes is not None},
        )


@jax.jit
def _share_that_agrees(a: jax.Array, b: jax.Array, tolerance: float) -> jax.Array:
    close = jnp.isclose(a.astype(np.float32), b.astype(np.float32), tolerance, tolerance)
    return jnp.where(close.all(), 1, close.mean().clip(max=0.9999))


def assert_same(found: Any, expected: Any, tolerance: float = 1e-3, share: float = 1) -> None:
    """Checks that this share of the elements agree, in each array of two pytrees."""
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        assert a.shape == b.shape, f"the shapes are {a.shape} and {b.shape}"
        agrees = _share_that_agrees(a, b, tolerance)
        assert agrees >= share, f"only {agrees:.2%} agree"
