"""Races jaxpool against stock JAX, PyTorch and the floor, on JAX's default device."""

import argparse
import dataclasses
import fnmatch
import importlib.metadata
import importlib.util
import json
import os
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

# Leave GPU memory for PyTorch, which runs in this process too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax

from benchmarks import chart, cnn, growth, races, report, workloads
from benchmarks.races import PEERS, Row
from benchmarks.workloads import LAYOUTS, MODES

SUITES = ("models", "family", "odd", "cnn", "growth", "eager")
ACCELERATOR_BATCH_FACTOR = 32  # makes the smallest of the models larger than an H100's 50 MB cache


def _parse_arguments() -> argparse.Namespace:
    installed = PEERS if importlib.util.find_spec("torch") else ("stock", "floor")
    factor = 1 if jax.default_backend() == "cpu" else ACCELERATOR_BATCH_FACTOR
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    add = parser.add_argument
    add("--suite", nargs="+", choices=SUITES, default=SUITES[:2], help="what to measure")
    add("--only", nargs="+", default=["*"], metavar="NAME", help="workloads; * is a wildcard")
    add("--layout", nargs="+", choices=LAYOUTS, default=LAYOUTS, help="where the channels are")
    add("--mode", nargs="+", choices=MODES, default=MODES, help="train adds the gradient")
    add("--peers", nargs="*", choices=PEERS, default=installed, help="eager, compile: PyTorch")
    add("--rounds", type=int, default=7, help="turns that each contender gets")
    add("--batch-factor", type=int, default=factor, help="multiplies every batch")
    add("--json", type=Path, default=Path("benchmark.json"), help="where the results go")
    add("--chart", type=Path, help="where to draw the speed-ups over PyTorch")
    arguments = parser.parse_args()
    if min(arguments.rounds, arguments.batch_factor) < 1:
        parser.error("--rounds and --batch-factor must be 1 or more")
    if set(arguments.peers) - set(installed):
        parser.error('the peers eager and compile need PyTorch: pip install ".[peers]"')
    return arguments


def _jobs(arguments: argparse.Namespace) -> Iterator[tuple[str, Callable[[int], Row]]]:
    """Each selected row's label, and the function of the rounds that measures it."""
    suites = workloads.load()
    suites |= {"cnn": [cnn.WORKLOAD], "growth": list(growth.workloads()), "eager": [growth.EAGER]}
    for suite in arguments.suite:
        for listed in suites[suite]:
            if not any(fnmatch.fnmatch(listed.name, pattern) for pattern in arguments.only):
                continue
            shape = (listed.shape[0] * arguments.batch_factor, *listed.shape[1:])
            for layout in arguments.layout:
                w = dataclasses.replace(listed, layout=layout, shape=shape)
                label = f"{w.name}, channels-{layout}"
                if suite == "cnn":
                    yield label, partial(cnn.measure, w)
                elif suite == "eager":
                    yield (
                        label,
                        partial(growth.measure_eager, dataclasses.replace(listed, layout=layout)),
                    )
                else:
                    peers = () if suite == "growth" else arguments.peers
                    for mode in arguments.mode:
                        yield f"{label}, {mode}", partial(races.measure, suite, w, mode, peers)


def main() -> None:
    arguments = _parse_arguments()
    jobs = list(_jobs(arguments))
    if not jobs:
        sys.exit(f"No workload of {', '.join(arguments.suite)} matches --only {arguments.only}.")
    packages = ["jax", "torch"] if {"eager", "compile"} & set(arguments.peers) else ["jax"]
    setting = {
        "device": jax.devices()[0].device_kind,
        "cores": os.cpu_count(),
        "batch_factor": arguments.batch_factor,
        **{package: importlib.metadata.version(package) for package in packages},
    }

    rows = []
    for number, (label, job) in enumerate(jobs, 1):
        print(f"[{number}/{len(jobs)}] {label}", file=sys.stderr, flush=True)
        rows.append(job(arguments.rounds))
        results = {**setting, "rows": [dataclasses.asdict(row) for row in rows]}
        arguments.json.write_text(json.dumps(results, indent=1))

    print(", ".join(f"{name}: {value}" for name, value in setting.items()))
    for suite in dict.fromkeys(row.suite for row in rows):
        selected = [row for row in rows if row.suite == suite]
        print(f"\n## {suite}\n\n{report.table(selected)}")
        if any(row.checked_against for row in selected):
            print(f"\n{report.summary(selected)}")
    if arguments.chart:
        chart.draw(rows, arguments.chart)


if __name__ == "__main__":
    main()
