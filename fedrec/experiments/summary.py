"""Means and deviations over seeds, and whether a difference is more than noise."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np

from fedrec.display import HEADINGS
from fedrec.errors import RunError
from fedrec.experiments.records import EXPERIMENT, RESULT, Experiment, Result, Scored
from fedrec.manifest import Manifest, read_manifest
from fedrec.storage import FORMAT, read_json, write_file

UNTRAINED = "untrained"
_REFERENCES = ("fednrm", "fednrm-paper", "default")
_MARKUP = str.maketrans({mark: f"\\{mark}" for mark in "\\|<>[]*`&"} | {"\n": " "})


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # between seeds

    def __str__(self) -> str:
        return f"{self.mean:.3f}" + ("" if self.deviation is None else f" ± {self.deviation:.3f}")


class Difference(NamedTuple):
    auc: float
    margin: float  # half of the 95% interval

    @property
    def within_noise(self) -> bool:
        return not abs(self.auc) > self.margin

    def __str__(self) -> str:
        return f"{self.auc:+.3f} ± {self.margin:.3f}"


@dataclass(frozen=True)
class Row:
    """The finished seeds of one recipe and setting, or an untrained ranker, which has no runs."""

    name: str
    mode: str
    varied: dict[str, Any]
    scored: list[Scored]
    runs: dict[Path, Manifest]

    @property
    def label(self) -> str:
        return ", ".join([self.name, *(f"{key}={value}" for key, value in self.varied.items())])

    @property
    def metrics(self) -> dict[str, Spread]:
        names = self.scored[0].test.metrics
        return {name: spread([each.test.metrics[name] for each in self.scored]) for name in names}

    def minus(self, other: "Row") -> Difference:
        """Its interval counts the draw of impressions, paired, and that of both rows' seeds."""
        mine, theirs = (np.mean([each.aucs for each in row.scored], 0) for row in (self, other))
        variance = float((mine - theirs).var()) / max(1, len(mine) - 1)
        for row in self, other:
            variance += (row.metrics["auc"].deviation or 0) ** 2 / len(row.scored)
        gap = self.metrics["auc"].mean - other.metrics["auc"].mean
        return Difference(gap, 1.96 * variance**0.5)


def spread(values: list[float]) -> Spread:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else None
    return Spread(float(np.mean(values)), deviation)


@dataclass(frozen=True)
class Summary:
    experiment: Experiment
    rows: list[Row]

    def reference(self, mode: str | None = None) -> Row | None:
        """The row that others are measured against: FedNRM, federated if `mode` is open."""
        rows = [row for row in self.rows if row.runs and mode in (None, row.mode)]
        order = {name: place for place, name in enumerate(_REFERENCES)}
        return min(
            rows,
            key=lambda row: (order.get(row.name, len(order)), len(row.varied), row.mode != "paper"),
            default=None,
        )

    def table(self) -> list[list[str]]:
        """Headings, then the cells of each row."""
        reference = self.reference() or self.rows[0]
        names = [HEADINGS.get(name, name) for name in reference.metrics]
        against = f"AUC less {reference.label} ({reference.mode})"
        lines = [["Recipe", "Training", "Seeds", *names, against, "Beyond noise"]]
        for row in self.rows:
            gap = row.minus(reference)
            verdict = (
                ["", ""] if row is reference else [str(gap), "no" if gap.within_noise else "yes"]
            )
            seeds = str(len(row.runs) or "")
            lines.append([row.label, row.mode, seeds, *map(str, row.metrics.values()), *verdict])
        return lines


def read_summary(folder: Path) -> Summary:
    if not (folder / EXPERIMENT).is_file():
        raise RunError(f"{folder} is not an experiment: it has no {EXPERIMENT}")
    experiment = read_json(folder / EXPERIMENT, Experiment)
    rows: dict[Path, Row] = {}
    for path in sorted(folder.glob(f"*/*/*/{RESULT}")):
        result, manifest = read_json(path, Result), read_manifest(path.parent)
        new = Row(result.name, manifest.recipe.mode, result.varied, [], {})
        row = rows.setdefault(path.parent.parent, new)
        row.scored.append(result.scored)
        row.runs[path.parent] = manifest
    untrained = [
        Row(name, UNTRAINED, {}, [each], {}) for name, each in experiment.untrained.items()
    ]
    return Summary(experiment, [*untrained, *rows.values()])


def write_summary(folder: Path) -> Summary:
    """Writes `summary.md` and `summary.json`."""
    summary = read_summary(folder)
    headings, *cells = ([cell.translate(_MARKUP) for cell in line] for line in summary.table())
    lines = [f"| {' | '.join(line)} |\n" for line in [headings, ["---"] * len(headings), *cells]]
    write_file(folder / "summary.md", "".join(lines).encode())
    rows = [
        {"name": row.name, "training": row.mode, "varied": row.varied, "seeds": len(row.runs)}
        | {name: value._asdict() for name, value in row.metrics.items()}
        for row in summary.rows
    ]
    content = msgspec.json.encode({"format": FORMAT, "rows": rows})
    write_file(folder / "summary.json", msgspec.json.format(content) + b"\n")
    return summary
