"""Means and deviations over seeds, and whether a difference is more than noise."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from scipy import stats

import secagg
from fedrec.errors import RunError
from fedrec.evaluation.metrics import HEADINGS, NEXT_CLICK_NAMES
from fedrec.experiments.records import EXPERIMENT, RESULT, Experiment, Result, Scored
from fedrec.federation.guarantee import span
from fedrec.federation.levels import level_of
from fedrec.recipes import Recipe
from fedrec.runs.manifest import Manifest, read_manifest
from fedrec.runs.storage import FORMAT, read_json

UNTRAINED = "untrained"
# The recipes to compare all rows with, in order of preference, by the experiment's first metric.
_REFERENCES = {
    "auc": ("fednrm", "fednrm-paper", "default", "fednrm-trend"),
    "hr5": ("pgt", "pgt-paper", "pop"),
}
_MARKUP = str.maketrans({mark: f"\\{mark}" for mark in "\\|<>[]*`&"} | {"\n": " "})


class Spread(NamedTuple):
    mean: float
    deviation: float | None  # between seeds

    def text(self, decimals: int) -> str:
        deviation = "" if self.deviation is None else f" ± {self.deviation:.{decimals}f}"
        return f"{self.mean:.{decimals}f}{deviation}"


class Difference(NamedTuple):
    gap: float
    margin: float  # half of the 95% interval

    @property
    def within_noise(self) -> bool:
        return not abs(self.gap) > self.margin

    def text(self, decimals: int) -> str:
        return f"{self.gap:+.{decimals}f} ± {self.margin:.{decimals}f}"


@dataclass(frozen=True)
class Row:
    """The finished seeds of one recipe and setting, or an untrained ranker, which has no runs."""

    name: str
    mode: str
    varied: dict[str, Any]
    scored: list[Scored]
    runs: dict[Path, Manifest]

    @property
    def recipe(self) -> Recipe:
        return next(iter(self.runs.values())).recipe

    @property
    def budget(self) -> dict[str, float]:
        """The keys that say what privacy the row promises. It is empty without an epsilon."""
        if not (self.runs and level_of(self.recipe).has_epsilon):
            return {}
        return {key: self.recipe.flat()[key] for key in ("epsilon", "delta", "budget_period")}

    @property
    def privacy(self) -> str:
        if not self.budget:
            return self.mode
        length = self.recipe.privacy.budget_period
        often = f" per {span(length)}" if length else ""
        return f"{self.mode}, epsilon {self.recipe.privacy.epsilon:g}{often}"

    @property
    def label(self) -> str:
        return ", ".join([self.name, *(f"{key}={value}" for key, value in self.varied.items())])

    @property
    def metrics(self) -> dict[str, Spread]:
        names = self.scored[0].test.metrics
        return {name: spread([each.test.metrics[name] for each in self.scored]) for name in names}

    @property
    def first(self) -> Spread:
        """The metric that rows are compared by: AUC, or HR@5 for next clicks."""
        return next(iter(self.metrics.values()))

    @property
    def chosen(self) -> str:
        """Each seed's round in use."""
        done = [run.rounds_done for run in self.runs.values()]
        best = ", ".join(str(run.best) for run in self.runs.values())
        return f"{best} of {max(done)}" if any(done) else "none" if done else ""

    def minus(self, other: "Row") -> Difference:
        """Return the gap to `other`, with Welch's interval.

        Its variance is that of the paired differences between readers, plus each row's over seeds.
        """
        mine, theirs = (np.mean([s.residuals for s in row.scored], 0) for row in (self, other))
        gap, groups = self.first.mean - other.first.mean, len(mine)
        if groups < 2:
            return Difference(gap, np.inf)
        # Each variance, with its degrees of freedom.
        parts = [(groups**2 * float((mine - theirs).var()) / (groups - 1), groups - 1)]
        for row in self, other:
            if deviation := row.first.deviation:
                parts.append((deviation**2 / len(row.scored), len(row.scored) - 1))
        if not (variance := sum(part for part, _ in parts)):
            return Difference(gap, 0)
        freedom = 1 / sum((part / variance) ** 2 / degrees for part, degrees in parts)
        return Difference(gap, float(stats.t.ppf(0.975, freedom)) * variance**0.5)


def spread(values: list[float]) -> Spread:
    """Return the mean and the deviation, which is None where the seed changes nothing."""
    if len(set(values)) == 1:
        return Spread(values[0], None)
    return Spread(float(np.mean(values)), float(np.std(values, ddof=1)))


@dataclass(frozen=True)
class Summary:
    experiment: Experiment
    rows: list[Row]

    @property
    def metric(self) -> str:
        return next(iter(self.rows[0].metrics))

    def reference(self) -> Row | None:
        """The row that others are measured against: FedNRM or PGT, at `paper` if there is one."""
        order = {name: place for place, name in enumerate(_REFERENCES[self.metric])}
        return min(
            (row for row in self.rows if row.runs),
            key=lambda row: (order.get(row.name, len(order)), len(row.varied), row.mode != "paper"),
            default=None,
        )

    def table(self) -> list[list[str]]:
        """Headings, then the cells of each row."""
        reference = self.reference() or self.rows[0]
        metrics = dict.fromkeys(name for row in self.rows for name in row.metrics)
        names = [HEADINGS.get(name, name) for name in metrics]
        against = f"{names[0]} less {reference.label} ({reference.mode})"
        decimals = 4 if self.metric in NEXT_CLICK_NAMES else 3
        lines = [["Recipe", "Training", "Seeds", "Round", *names, against, "Beyond noise"]]
        for row in self.rows:
            gap = row.minus(reference)
            verdict = [gap.text(decimals), "no" if gap.within_noise else "yes"]
            figures = [row.metrics[m].text(decimals) if m in row.metrics else "" for m in metrics]
            figures += ["", ""] if row is reference else verdict
            lines.append([row.label, row.privacy, str(len(row.runs) or ""), row.chosen, *figures])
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
    secagg.replace_file(folder / "summary.md", "".join(lines).encode())
    rows = [
        {"name": row.name, "training": row.mode, "varied": row.varied, "seeds": len(row.runs)}
        | row.budget
        | {name: value._asdict() for name, value in row.metrics.items()}
        for row in summary.rows
    ]
    content = msgspec.json.encode({"format": FORMAT, "rows": rows})
    secagg.replace_file(folder / "summary.json", msgspec.json.format(content) + b"\n")
    return summary
