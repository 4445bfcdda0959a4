"""Compiles the contenders, and times them in turn."""

import math
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import jax

IDLE_SECONDS = 0.01  # PyTorch's threads spin for a while after their work is done
CALLS_PER_TURN = 3
LONGEST_TURN_SECONDS = 0.05
QUEUED_SECONDS = 0.003  # of work for a GPU at a time, so that it seldom waits for the host


@dataclass(frozen=True)
class Contender:
    """`start` sets the work going, and `wait` returns its results once they are ready."""

    start: Callable[[], Any]
    compile_seconds: float | None = None
    scratch_bytes: int | None = None
    wait: Callable[[Any], Any] = lambda results: results

    def call(self, times: int = 1) -> Any:
        for _ in range(times - 1):
            self.start()
        return self.wait(self.start())


def compiled(function: Callable[..., Any], *arguments: Any, tries: int = 1) -> Contender:
    """A JAX contender. Its compile time includes all the tracing, and is the least of the tries."""

    def compile_afresh() -> tuple[float, Any]:
        jax.clear_caches()
        start = time.perf_counter()
        program = jax.jit(function).lower(*arguments).compile()
        return time.perf_counter() - start, program

    seconds, program = min((compile_afresh() for _ in range(tries)), key=lambda pair: pair[0])
    memory: Any = program.memory_analysis()
    return Contender(
        lambda: program(*arguments), seconds, memory.temp_size_in_bytes, jax.block_until_ready
    )


def take_turns(contenders: dict[str, Contender], rounds: int) -> dict[str, float]:
    """Each contender's median time, in milliseconds, after a round of warm-up."""
    seconds: dict[str, list[float]] = {name: [] for name in contenders}
    queued = dict.fromkeys(contenders, 1)
    for round_number in range(rounds + 1):
        for name, contender in contenders.items():
            time.sleep(IDLE_SECONDS)
            turn: list[float] = []
            while len(turn) < CALLS_PER_TURN and sum(turn) < LONGEST_TURN_SECONDS:
                start = time.perf_counter()
                contender.call(queued[name])
                turn.append((time.perf_counter() - start) / queued[name])
            if round_number:
                seconds[name] += turn
            elif jax.default_backend() != "cpu":
                queued[name] = math.ceil(QUEUED_SECONDS / min(turn))
    return {name: 1e3 * statistics.median(times) for name, times in seconds.items()}
