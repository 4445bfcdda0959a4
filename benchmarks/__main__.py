"""Races jaxpool against its peers, on JAX's default device.

Commands:
  time         times the suites, and adds their rows to the JSON file (the default)
  write        writes the JSON file's tables into the README and the docs
  gpu-traffic  counts kernels and bytes for an H100; needs the extra `traffic`, and no GPU
  gpu          on a GPU: runs the tests, times the models and the family, and writes their tables
"""

import argparse
import dataclasses
import fnmatch
import importlib.util
import json
import os
import subprocess
import sys
from collections.abc import Callable, Iterable
from pathlib import Path

# Leave GPU memory for PyTorch, which runs in this process too.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

import jax

from benchmarks import (
    chart,
    compiling,
    filters,
    growth,
    kinds,
    pools,
    regions,
    report,
    traffic,
    workloads,
)
from benchmarks.races import Race, Row
from benchmarks.workloads import LAYOUTS, MODES

ACCELERATOR_BATCH_FACTOR = 32  # makes the smallest of the models larger than an H100's 50 MB cache


def _single_pools(suite: str, *without: str) -> Callable[[argparse.Namespace], Iterable[Race]]:
    def races(arguments: argparse.Namespace) -> Iterable[Race]:
        factor = arguments.batch_factor or (
            1 if jax.default_backend() == "cpu" else ACCELERATOR_BATCH_FACTOR
        )
        listed = pools.in_each_layout(workloads.load()[suite], factor)
        return pools.races(suite, listed, set(arguments.peers) - set(without))

    return races


SUITES: dict[str, Callable[[argparse.Namespace], Iterable[Race]]] = {
    "models": _single_pools("models"),
    "family": _single_pools("family", "onnxruntime"),
    "odd": _single_pools("odd", "eager", "compile", "onnxruntime", "floor"),
    "networks": lambda _: importlib.import_module("benchmarks.networks").races(),
    "neighbours": lambda _: importlib.import_module("benchmarks.networks").neighbours(),
    "images": lambda _: filters.images(),
    "series": lambda _: filters.series(),
    "statistics": lambda _: filters.statistics(),
    "boxes": lambda _: regions.boxes(),
    "segments": lambda _: regions.segments(),
    "kinds": lambda _: kinds.races(),
    "compiling": lambda _: compiling.races(),
    "growth": lambda _: growth.races(),
    "eager": lambda _: growth.eager(),
}


def _parse_arguments() -> argparse.Namespace:
    needs = {"eager": "torch", "compile": "torch", "onnxruntime": "onnxruntime"}
    installed = [peer for peer in pools.PEERS if importlib.util.find_spec(needs.get(peer, "jax"))]
    parser = argparse.ArgumentParser(
        "python -m benchmarks",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("command", nargs="?", choices=("time", "write", "gpu-traffic", "gpu"), default="time")
    add(
        "--suite",
        nargs="+",
        choices=SUITES,
        default=["models", "family"],
        help="default: the first two",
    )
    add("--only", nargs="+", default=["*"], metavar="NAME", help="workloads; * is a wildcard")
    add("--layout", nargs="+", choices=LAYOUTS, default=LAYOUTS, help="where the channels are")
    add("--mode", nargs="+", choices=MODES, default=MODES, help="train adds the gradient")
    add(
        "--peers", nargs="*", choices=pools.PEERS, default=installed, help="eager, compile: PyTorch"
    )
    add("--rounds", type=int, default=7, help="turns that each contender gets (default: 7)")
    add(
        "--batch-factor", type=int, help="multiplies each single pool's batch (default: 1 on a CPU)"
    )
    add("--json", type=Path, default=Path("benchmark.json"), help="default: benchmark.json")
    add("--chart", type=Path, help="where to draw the speed-ups over PyTorch")
    add("--write", action="store_true", help="with gpu-traffic, puts its table into the docs")
    arguments = parser.parse_args()
    if arguments.rounds < 1 or (arguments.batch_factor is not None and arguments.batch_factor < 1):
        parser.error("--rounds and --batch-factor must be 1 or more")
    if missing := set(arguments.peers) - set(installed):
        parser.error(f'{", ".join(missing)} is not installed: pip install ".[peers]"')
    return arguments


def _selected(arguments: argparse.Namespace, name: str) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in arguments.only)


def _load(path: Path) -> list[Row]:
    """The rows in the file, unless they are from another device or version of jax."""
    stored = json.loads(path.read_text()) if path.exists() else {}
    return [Row(**row) for row in stored["rows"]] if stored.get("setting") == _setting() else []


def _setting() -> str:
    return f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores, jax {jax.__version__}"


def _time(arguments: argparse.Namespace) -> list[Row]:
    races = [
        race
        for suite in arguments.suite
        for race in SUITES[suite](arguments)
        if _selected(arguments, race.name)
        and race.mode in arguments.mode
        and race.layout in ("", *arguments.layout)
    ]
    if not races:
        sys.exit(f"No workload of {', '.join(arguments.suite)} matches --only {arguments.only}.")
    rows, stored = [], {(r.suite, r.name, r.layout, r.mode): r for r in _load(arguments.json)}
    for number, race in enumerate(races, 1):
        key = (race.suite, race.name, race.layout, race.mode)
        print(f"[{number}/{len(races)}]", *key, file=sys.stderr, flush=True)
        stored[key] = race.run(arguments.rounds)
        rows.append(stored[key])
        results = {"setting": _setting(), "rows": list(map(dataclasses.asdict, stored.values()))}
        arguments.json.write_text(json.dumps(results, indent=1))
    print(_setting())
    for name, table in report.tables(rows).items():
        print(f"\n## {name}\n\n{table}")
    return rows


def _on_a_gpu(arguments: argparse.Namespace) -> None:
    if jax.default_backend() != "gpu":
        sys.exit('JAX finds no GPU. Install it with CUDA support: pip install "jax[cuda13]".')
    subprocess.run(
        [sys.executable, "-m", "pytest", "-n", "4", "-m", "not h100"],
        cwd=report.ROOT,
        env={"XLA_FLAGS": "", **os.environ},
        check=True,
    )
    arguments.peers = set(arguments.peers) - {"onnxruntime"}
    tables = report.tables(_time(arguments))
    report.write({"gpu-timed": "\n\n".join([f"Timed on {_setting()}.", *tables.values()])})


def main() -> None:
    arguments = _parse_arguments()
    if arguments.command == "gpu-traffic":
        jax.config.update("jax_platforms", "cpu")
        print(table := traffic.table(lambda name: _selected(arguments, name)))
        print(of_kinds := traffic.table_of_kinds(lambda name: _selected(arguments, name)))
        if arguments.write:
            report.write({"gpu-traffic": table, "gpu-traffic of kinds": of_kinds})
    elif arguments.command == "gpu":
        _on_a_gpu(arguments)
    else:
        rows = _time(arguments) if arguments.command == "time" else _load(arguments.json)
        if not rows:
            sys.exit(f"{arguments.json} holds no rows for {_setting()}. Time some suites first.")
        if arguments.command == "write":
            report.write(
                report.tables(rows)
                | {"headline": report.headline(rows), "losses": report.losses(rows)}
            )
        if arguments.chart:
            chart.draw([row for row in rows if row.suite == "models"], arguments.chart)


if __name__ == "__main__":
    main()
