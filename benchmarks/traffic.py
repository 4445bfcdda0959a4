"""Counts the kernels of an H100's programs, and the bytes that they move, on a machine without one.

An operand counts whole, however little of it a kernel reads. This is a count, and not a timing.
"""

import functools
import math
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
from jax.experimental import topologies

from benchmarks import jax_pools, pools, report, workloads
from benchmarks.workloads import MODES, Workload

BATCH_FACTOR = 8
_MOVE_NOTHING = ("parameter", "constant", "bitcast", "tuple", "get-tuple-element")


class Traffic(NamedTuple):
    kernels: int  # that move at least 1% of the bytes
    over_least: float  # the least is every argument and every result, once
    scratch_bytes: int


@functools.cache
def _h100() -> Any:
    config = Path(__file__).with_name("h100.txtpb").read_text()
    return topologies.get_topology_desc(platform="cuda", target_config=config, topology="1x1x1")


def compile_for_h100(function: Callable[..., Any], *arguments: Any) -> Any:
    there = jax.sharding.SingleDeviceSharding(_h100().devices[0])
    specs = [jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=there) for x in arguments]
    return jax.jit(function).lower(*specs).compile()


def _bytes_of(types: str) -> int:
    total = 0
    for element, lengths in re.findall(r"(\w+)\[([\d,]*)\]", types):
        bits = re.search(r"\d+", element)
        total += (
            (int(bits[0]) if bits else 8) // 8 * math.prod(int(n) for n in lengths.split(",") if n)
        )
    return total


def count(function: Callable[..., Any], *arguments: Any) -> Traffic:
    program = compile_for_h100(function, *arguments)
    entry, sizes, moved, least = program.as_text().partition("\nENTRY")[2], {}, [], 0
    pattern = r"(?m)^\s+(ROOT )?(%\S+) = (.*?) ([a-z][\w-]*)\((.*?)\)(?:,|$)"
    for root, name, types, operation, operands in re.findall(pattern, entry):
        if operation in ("while", "conditional", "call"):
            raise ValueError(f"The traffic of a {operation} can't be counted.")
        sizes[name] = _bytes_of(types)
        least += sizes[name] if root or operation == "parameter" else 0
        if operation not in _MOVE_NOTHING:
            moved.append(sum(map(sizes.__getitem__, {name, *re.findall(r"%[^\s,]+", operands)})))
    kernels = sum(size >= sum(moved) / 100 for size in moved)
    return Traffic(kernels, sum(moved) / least, program.memory_analysis().temp_size_in_bytes)


def of_workload(w: Workload, mode: str, pool: jax_pools.Pool) -> Traffic:
    shape = w.shape if w.layout == "last" else (w.shape[0], w.shape[-1], *w.shape[1:-1])
    x = jax.ShapeDtypeStruct(shape, w.dtype)
    return count(jax_pools.in_mode(pool, mode), x, jax.eval_shape(pool, x))


def table(selected: Callable[[str], bool]) -> str:
    def cells(w: Workload) -> Iterator[str]:
        for mode in MODES:
            for pool in (jax_pools.ours(w), jax_pools.stock(w, mode)):
                found = pool and of_workload(w, mode, pool)
                yield (
                    f"{found.kernels}, {found.over_least:.2f}x, {found.scratch_bytes / 1e6:.0f} MB"
                    if found
                    else "-"
                )

    suites = workloads.load()
    every = pools.in_each_layout(
        suites["models"] + suites["family"] + suites["traffic"], BATCH_FACTOR
    )
    header = ["Workload", "Channels", "Forward", "Stock", "Train", "Stock"]
    return report.markdown(
        header, ([w.name, w.layout, *cells(w)] for w in every if selected(w.name))
    )
