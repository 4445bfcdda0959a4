"""Draws the speed-ups over PyTorch. It needs matplotlib, which nothing else here does."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from benchmarks.races import Row
from benchmarks.workloads import LAYOUTS, MODES


def draw(rows: Sequence[Row], path: Path) -> None:
    pyplot: Any = importlib.import_module("matplotlib.pyplot")
    rows = [row for row in rows if row.speedup("torch")]
    names = list(dict.fromkeys(row.name for row in rows))
    size = (9, 1.4 + 0.24 * len(names))
    figure, panels = pyplot.subplots(1, 2, figsize=size, sharex=True, sharey=True)
    for panel, mode in zip(panels, MODES, strict=True):
        for layout, marker in zip(LAYOUTS, "os", strict=True):
            shown = [row for row in rows if (row.mode, row.layout) == (mode, layout)]
            points = [row.speedup("torch") for row in shown], [names.index(r.name) for r in shown]
            panel.plot(*points, marker, label=f"channels-{layout}")
        panel.axvline(1, color="black", linewidth=1)
        panel.set_xscale("log", base=2)
        panel.xaxis.set_major_formatter("{x:g}x")
        panel.set(title=mode, xlabel="jaxpool's speed over PyTorch's")
        panel.grid(alpha=0.3)
    panels[0].set_yticks(range(len(names)), names)
    panels[0].invert_yaxis()
    panels[0].legend(loc="upper right")
    figure.tight_layout()
    figure.savefig(path, dpi=90)
