"""Turns rows into Markdown tables."""

import statistics
from collections.abc import Callable, Iterable, Sequence

from benchmarks.races import Row

SELECTIONS: dict[str, Callable[[Row], bool]] = {
    "train": lambda row: row.mode == "train",
    "train, channels-last": lambda row: (row.mode, row.layout) == ("train", "last"),
    "max train": lambda row: (row.mode, row.op) == ("train", "max"),
    "avg train": lambda row: (row.mode, row.op) == ("train", "avg"),
    "forward": lambda row: row.mode == "forward",
    "all rows": lambda row: True,
}


def _markdown(header: Sequence[str], lines: Iterable[Sequence[str]]) -> str:
    cells = [header, *lines]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in cells)


def _number(value: float | None, unit: str = "") -> str:
    return (
        "-" if value is None else f"{value:.{2 if value < 10 else 1 if value < 100 else 0}f}{unit}"
    )


def table(rows: Sequence[Row]) -> str:
    """Every row's milliseconds and speed-ups, and jaxpool's other costs."""
    names, peers = ("jaxpool", "stock", "torch", "floor"), ("stock", "torch")
    header = ["workload", "channels", "mode", *(f"{name} ms" for name in names)]
    header += [*(f"vs {peer}" for peer in peers), "compile s", "scratch MB", "GB/s", "floor GB/s"]

    def line(row: Row) -> list[str]:
        scratch = row.scratch_bytes.get("jaxpool")
        return [
            *(row.name, row.layout, row.mode),
            *(_number(row.milliseconds.get(name)) for name in names),
            *(_number(row.speedup(peer), "x") for peer in peers),
            _number(row.compile_seconds.get("jaxpool")),
            _number(None if scratch is None else scratch / 1e6),
            *(_number(row.gigabytes_per_second.get(name)) for name in ("jaxpool", "floor")),
        ]

    return _markdown(header, map(line, rows))


def summary(rows: Sequence[Row]) -> str:
    """Geometric means of the speed-ups, and the worst row."""

    def speedups(peer: str, selected: Callable[[Row], bool]) -> list[tuple[float, Row]]:
        return [(ratio, row) for row in filter(selected, rows) if (ratio := row.speedup(peer))]

    def mean(peer: str, selected: Callable[[Row], bool]) -> str:
        ratios = [ratio for ratio, _ in speedups(peer, selected)]
        return _number(statistics.geometric_mean(ratios) if ratios else None, "x")

    def worst(peer: str) -> str:
        if not (found := speedups(peer, SELECTIONS["all rows"])):
            return "-"
        ratio, row = min(found, key=lambda pair: pair[0])
        return f"{_number(ratio, 'x')} ({row.name}, {row.layout}, {row.mode})"

    lines = [[label, mean("stock", s), mean("torch", s)] for label, s in SELECTIONS.items()]
    lines.append(["worst row", worst("stock"), worst("torch")])
    return _markdown(["geometric mean", "vs stock", "vs torch"], lines)
