"""Draws the manual's pictures from jaxpool's own results: `python docs/pictures/draw.py`."""

from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

import jaxpool as jp

BLUE, ORANGE, GREY, INK = "#bcd8f0", "#f7b267", "#eeeeee", "#222222"


def square(
    panel: Axes, row: float, column: float, colour: str, text: str = "", **style: Any
) -> None:
    style = {"edgecolor": "#999999", "linewidth": 0.7} | style
    panel.add_patch(Rectangle((column - 0.46, row - 0.46), 0.92, 0.92, facecolor=colour, **style))
    panel.text(column, row + 0.03, text, ha="center", va="center", fontsize=10, color=INK)


def frame(
    panel: Axes, title: str, left: float, right: float, top: float, bottom: float, code: str = ""
) -> None:
    panel.set(xlim=(left, right), ylim=(bottom, top), aspect="equal", anchor="N")
    panel.set_title(title, fontsize=11, color=INK, pad=20 if code else 6)
    panel.text(0.5, 1.02, code, transform=panel.transAxes, ha="center", family="monospace", size=9)
    panel.axis("off")


def save(figure: Figure, name: str) -> None:
    figure.savefig(Path(__file__).with_name(name), dpi=110, bbox_inches="tight")


def draw_windows(panel: Axes, x: jax.Array, window: Any, **options: Any) -> None:
    """Draws x, and under it one row for each window, with its maximum and its result."""
    # A sum's Jacobian is 1 wherever a window reads an element.
    reads = np.asarray(jax.jacobian(lambda x: jp.sum_pool(x, window, axes=0, **options))(x))
    values, winners = jp.max_pool_with_indices(x, window, axes=0, **options)
    for column, value in enumerate(x.tolist()):
        square(panel, -1.3, column, GREY, f"{value:g}")
    for row, (value, winner) in enumerate(zip(values.tolist(), winners.tolist(), strict=True)):
        for column in np.flatnonzero(reads[row]).tolist():
            square(panel, row, column, ORANGE if column == winner else BLUE, f"{x[column]:g}")
        panel.text(len(x) + 1.4, row, f"→ {value:g}", ha="center", va="center", size=10)


def draw_padding(panel: Axes, length: int, window: int, **options: Any) -> None:
    """Draws a dashed square wherever a window reaches past the input."""
    positions, present = map(np.asarray, jp.windows(jnp.arange(length), window, axes=0, **options))
    for row, tap in np.argwhere(~present):
        known = present[row].argmax()
        column = positions[row, known] + (tap - known) * options.get("dilation", 1)
        square(panel, row, column, "white", linestyle="--")


def sliding() -> None:
    x = jnp.array([3.0, 1, 4, 1, 5, 9, 2, 6])
    cases = [
        {},
        {"stride": 2},
        {"stride": 2, "dilation": 2},
        {"stride": 2, "padding": "same"},
        {"stride": 2, "padding": "same_lower"},
        {"stride": 2, "padding": "causal"},
        {"stride": 2, "padding": 2},
        {"stride": 2, "padding": [(0, 2)]},
        {"ceil_mode": True},
    ]
    figure, panels = plt.subplots(3, 3, figsize=(10.5, 6.4), height_ratios=[5, 6, 7])
    for number, (panel, options) in enumerate(zip(panels.flat, cases, strict=True)):
        draw_windows(panel, x, 3, **options)
        draw_padding(panel, len(x), 3, **options)
        title = ", ".join(f"{name}={value!r}" for name, value in options.items())
        frame(panel, title.replace("'", '"') or "the defaults", -2.6, 10.2, -2, 3 + number // 3)
    figure.subplots_adjust(0, 0, 1, 1, wspace=0.08, hspace=0.1)
    save(figure, "sliding.png")


def kinds() -> None:
    x = jnp.array([3.0, 1, 4, 1, 5, 9, 2, 6])
    ids, starts, stops = [0, 1, 0, 2, 2, 1, 0, 2], [0, 0, 4], [2, 5, 8]
    lists = [[7, 0, 2], [1, 5, 0], [4, 3, -1]]
    cases = {
        "Sliding: one size, one step": (4, {"stride": 2}, "4, stride=2"),
        "Bins: a given number of outputs": (jp.Bins(3), {}, "jp.Bins(3)"),
        "Segments: an id for each element": (jp.Segments(ids, 3), {}, f"jp.Segments({ids}, 3)"),
        "Ranges: a start and a stop for each": (
            jp.Ranges(starts, stops),
            {},
            f"jp.Ranges({starts}, {stops})",
        ),
        "Neighbours: a list for each": (jp.Neighbors(lists), {}, f"jp.Neighbors({lists})"),
    }
    figure, panels = plt.subplots(3, 2, figsize=(8, 6.6))
    panels[-1, -1].axis("off")
    for panel, (title, (window, options, code)) in zip(panels.flat, cases.items(), strict=False):
        draw_windows(panel, x, window, **options)
        panel.text(-0.9, -1.3, "x", ha="center", va="center", family="monospace")
        frame(panel, title, -1.4, 10.2, -2, 2.6, code)
    figure.subplots_adjust(0, 0, 1, 0.93, wspace=0.1, hspace=0.4)
    save(figure, "kinds.png")


def ties() -> None:
    x = jnp.array([[1.0, 3, 2, 2], [3, 0, 2, 2], [0, 1, 9, 4], [7, 1, 4, 9]])
    pools = {
        "jaxpool, row by row": (lambda x: jp.max_pool(x, 2, axes=(0, 1)), "axes=(0, 1)"),
        "jaxpool, column by column": (lambda x: jp.max_pool(x, 2, axes=(1, 0)), "axes=(1, 0)"),
        "jnp.max, for comparison": (lambda x: x.reshape(2, 2, 2, 2).max((1, 3)), "splits a tie"),
    }
    maxima = jp.max_pool(x, 2, axes=(0, 1)).repeat(2, 0).repeat(2, 1)
    grids = [("The input", "each window's maxima", x, x == maxima, BLUE)]
    for title, (pool, code) in pools.items():
        gradient = jax.grad(lambda x, pool=pool: pool(x).sum())(x)
        grids.append((title, code, gradient, gradient > 0, ORANGE))
    figure, panels = plt.subplots(1, 4, figsize=(10, 2.4))
    for panel, (title, code, values, marked, colour) in zip(panels, grids, strict=True):
        for (row, column), value in np.ndenumerate(np.asarray(values)):
            at = (row + row // 2 * 0.3, column + column // 2 * 0.3)
            square(panel, *at, colour if marked[row, column] else "white", f"{value:g}")
        frame(panel, title, -0.6, 3.9, -0.6, 3.9, code)
    figure.subplots_adjust(0, 0, 1, 0.85)
    save(figure, "ties.png")


if __name__ == "__main__":
    sliding()
    kinds()
    ties()
