"""The table and the plot of the privacy sweep."""

from collections import defaultdict
from pathlib import Path

import msgspec
import numpy as np
from matplotlib.figure import Figure

_LEVELS = {"protected": "tab:green", "noise 1": "tab:orange", "dp": "tab:blue", "paper": "tab:red"}
_SAFE = 0.5, 0.53

Panels = dict[tuple[str, str], dict[str, dict[str, list[float]]]]


class Result(msgspec.Struct):
    data: str
    encoder: str
    point: str
    seed: int
    figures: dict[str, float] = {}

    @property
    def key(self) -> tuple[str, str, str, int]:
        return self.data, self.encoder, self.point, self.seed


def _by_panel(results: list[Result]) -> Panels:
    panels: Panels = defaultdict(lambda: defaultdict(lambda: defaultdict(list)))
    for result in results:
        for name, value in result.figures.items():
            panels[result.data, result.encoder][result.point][name].append(value)
    return panels


def table(results: list[Result]) -> str:
    def summary(values: list[float]) -> str:
        spread = f" ± {np.std(values, ddof=1):.4f}" if len(values) > 1 else ""
        return f"{np.mean(values):.4f}{spread}"

    return "\n".join(
        f"{data}, {encoder}, {point}: "
        + "; ".join(f"{name} {summary(values)}" for name, values in figures.items())
        for (data, encoder), points in _by_panel(results).items()
        for point, figures in points.items()
    )


def draw(results: list[Result], path: Path) -> None:
    figure = Figure(figsize=(8, 6), layout="constrained")
    grid = figure.subplots(2, 2, sharex=True)
    panels = sorted(_by_panel(results).items())
    for axes, ((data, encoder), points) in zip(grid.flat, panels, strict=True):
        axes.axvspan(*_SAFE, color="0.9", label="within 3 points of chance")
        axes.axhline(points["round 0"]["validation"][0], color="0.4", ls=":", label="round 0")
        for point, colour in _LEVELS.items():
            if point not in points:
                continue
            seeds = points[point]["labelling"], points[point]["validation"]
            axes.plot(*seeds, ".", color=colour, alpha=0.45)
            axes.plot(*np.mean(seeds, axis=1), "D", color=colour, label=point)
        axes.set_title(f"{data}, {encoder} encoder", fontsize=10)
    figure.supxlabel("Click labelling by a server that plants a model (chance is 0.5)", fontsize=10)
    figure.supylabel("Validation AUC", fontsize=10)
    legend = grid[0, 1].get_legend_handles_labels()
    figure.legend(*legend, loc="outside upper center", ncols=6, frameon=False, fontsize=9)
    figure.savefig(path, dpi=110)
