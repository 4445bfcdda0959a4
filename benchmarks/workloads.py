"""The pooling calls to measure, and their data."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np

LAYOUTS = ("last", "first")  # where the channels are
MODES = ("forward", "train")


@dataclass(frozen=True)
class Workload:
    """One call. Its shape is listed channels-last, and each size holds for every pooled axis."""

    name: str
    op: str
    shape: tuple[int, ...]
    window: int = 1
    stride: int = 1
    padding: int = 0
    dilation: int = 1
    ceil_mode: bool = False
    size: int = 1
    dtype: str = "float32"
    layout: str = "last"

    @property
    def axes(self) -> tuple[int, ...]:
        first = 1 if self.layout == "last" else 2
        return tuple(range(first, first + len(self.shape) - 2))

    def laid_out(self, x: np.ndarray) -> np.ndarray:
        return x if self.layout == "last" else np.ascontiguousarray(np.moveaxis(x, -1, 1))

    def input(self) -> np.ndarray:
        """A standard normal clipped at 0, as after a ReLU, so that it has ties."""
        normal = np.random.default_rng(0).standard_normal(self.shape, dtype=np.float32)
        return self.laid_out(np.maximum(normal, 0))

    def mask(self) -> np.ndarray:
        """The real cells of a batch of sequences that are between half and fully as long."""
        batch, length = self.shape[:2]
        lengths = np.random.default_rng(1).integers(length // 2, length + 1, (batch, 1, 1))
        return self.laid_out(np.arange(length)[:, None] < lengths)


def cotangent(shape: tuple[int, ...]) -> np.ndarray:
    return np.random.default_rng(2).standard_normal(shape, dtype=np.float32)


def load() -> dict[str, list[Workload]]:
    """The workloads of each suite."""
    suites = json.loads(Path(__file__).with_name("workloads.json").read_text())
    return {
        suite: [Workload(**{**row, "shape": tuple(row["shape"])}) for row in rows]
        for suite, rows in suites.items()
    }
