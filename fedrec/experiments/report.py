"""One self-contained HTML page about runs and experiments."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jinja2
import msgspec
import numpy as np

import fedrec
import secagg
from fedrec.errors import RunError
from fedrec.evaluation.metrics import HEADINGS
from fedrec.experiments import charts
from fedrec.experiments.costs import round_costs, trend_costs
from fedrec.experiments.records import EXPERIMENT
from fedrec.experiments.summary import Row, Summary, read_summary, spread
from fedrec.recipes import Recipe
from fedrec.runs.manifest import MANIFEST, Checkpoint, read_manifest

AUDIT = "audit.json"
_START = b'<!doctype html>\n<meta name="generator" content="fedrec report">'
# Each ablation, and the names that its whole model may have.
_ABLATIONS = {
    **dict.fromkeys(["no-personal", "no-gru", "no-plm"], ("fednrm", "fednrm-paper")),
    **dict.fromkeys(["pgt-no-tau", "pgt-no-attention"], ("pgt", "pgt-paper")),
}
_EXAMPLES = 3

Chart = tuple[str, str]  # caption and image


class _Attack(msgspec.Struct):
    name: str
    success: float
    chance: float
    low: float | None = None
    high: float | None = None


class _Claim(msgspec.Struct):
    claimed: float
    allowed: float
    allowed_substitution: float


class _Audit(msgspec.Struct):
    attacks: list[_Attack]
    privacy: str = "not stated"
    epsilon: _Claim | None = None


def write_report(
    folders: Sequence[Path], path: Path, audits: Iterable[Path] = (), examples: bool = True
) -> None:
    """Write the page to `path`. It may replace an earlier report, but no other kind of file."""
    if path.exists():
        with path.open("rb") as file:
            if file.read(len(_START)) != _START:
                raise RunError(f"{path} exists and is not a report; choose another")
    found = [*audits, *(folder / AUDIT for folder in folders if (folder / AUDIT).exists())]
    audited = [_read_audit(each) for each in dict.fromkeys(found)]
    sections = [_section(folder, examples) for folder in folders]
    page = jinja2.Template(
        Path(__file__).with_name("report.html").read_text("utf-8"), autoescape=True
    )
    secagg.replace_file(
        path, page.render(sections=sections, audits=audited, changes=_changes).encode()
    )


def _section(folder: Path, examples: bool) -> dict[str, Any]:
    """What the template reads."""
    title, section = folder.resolve().name, dict[str, Any]()
    if (folder / MANIFEST).exists():
        manifest, readers = read_manifest(folder), None
        rows = [shown := Row(title, manifest.recipe.mode, {}, [], {folder: manifest})]
    elif (folder / EXPERIMENT).exists():
        summary = read_summary(folder)
        if (reference := summary.reference()) is None:
            raise RunError(f"no run in {folder} has finished yet")
        rows, data = [row for row in summary.rows if row.runs], summary.experiment
        title, readers = f"{title}: {data.data}", data.training_readers
        unit = "clicks" if reference.recipe.training.next_click else "impressions"
        section["scored_on"] = f"{reference.scored[0].test.scored:,} {data.split} {unit}"
        section |= {"comparison": summary.table(), "ablations": _ablations(summary)}
        section["sweeps"] = list(_sweeps(rows, HEADINGS[summary.metric]))
        shown = next((row for row in rows if row.name == "default" and not row.varied), reference)
    else:
        raise RunError(f"{folder} is neither a run nor an experiment")
    if examples:
        section |= {"shown": shown, "examples": _examples(next(iter(shown.runs)))}
    section |= {"costs": round_costs(rows, readers), "trends": trend_costs(rows)}
    return section | {"title": title, "rows": rows, "curves": list(_curves(rows))}


def _changes(recipe: Recipe) -> str:
    plain = Recipe(seed=recipe.training.seed, privacy=recipe.privacy.level)
    return ", ".join(f"{key}={value}" for key, value in recipe.differences(plain).items())


def _curves(rows: list[Row]) -> Iterator[Chart]:
    metric = "hr5" if rows[0].recipe.training.next_click else "auc"
    measures: dict[str, Callable[[Checkpoint], float | None]] = {
        f"Validation {HEADINGS[metric]}": lambda c: (
            c.validation.metrics.get(metric) if c.validation else None
        ),
        "Training loss": lambda c: c.loss,
    }
    for label, measure in measures.items():
        series = {}
        for row in rows:
            by_round: dict[int, list[float]] = {}
            for each in (
                c for run in row.runs.values() if run.rounds_done for c in run.checkpoints
            ):
                if (value := measure(each)) is not None:
                    by_round.setdefault(each.round, []).append(value)
            series[f"{row.label} ({row.mode})"] = {n: spread(v) for n, v in by_round.items()}
        if any(series.values()):
            yield label, charts.lines(series, "Round", label)


def _ablations(summary: Summary) -> str:
    """Chart each ablation against the whole model that trained in the same way."""
    rows = {(row.name, row.mode, str(row.varied)): row for row in summary.rows}
    gaps = []
    for (name, mode, varied), row in rows.items():
        wholes = (rows.get((whole, mode, varied)) for whole in _ABLATIONS.get(name, ()))
        if whole := next(filter(None, wholes), None):
            gaps.append((f"{row.label} ({mode})", row.minus(whole)))
    return charts.differences(gaps, HEADINGS[summary.metric]) if gaps else ""


def _sweeps(rows: list[Row], metric: str) -> Iterator[Chart]:
    """Chart each whole-number key that was varied alone, with the plain recipe as one point."""
    swept = {
        (row.name, row.mode, key)
        for row in rows
        for key, value in row.varied.items()
        if len(row.varied) == 1 and type(value) is int and key != "rounds"
    }
    for name, mode, key in sorted(swept):
        points = {
            row.recipe.flat()[key]: row
            for row in rows
            if (row.name, row.mode) == (name, mode) and row.varied.keys() <= {key}
        }
        scores = {x: row.first for x, row in points.items()}
        yield f"{name}: {metric} by {key}", charts.lines({mode: scores}, key, metric)
        ends = {x: [run.checkpoints[-1] for run in row.runs.values()] for x, row in points.items()}
        time = {x: spread([e.cost.cpu_seconds / max(1, e.round) for e in ends[x]]) for x in ends}
        if any(each.mean for each in time.values()):
            yield f"{name}: time by {key}", charts.lines({mode: time}, key, "CPU seconds a round")


def _examples(run: Path) -> list[list[str]]:
    """Recommend for made-up histories of one article, so that the page shows no real click."""
    recommender = fedrec.load(run)
    articles = recommender.articles
    table = [["After reading only", "It recommends"]]
    for read in np.random.default_rng(0).permutation(len(articles))[:_EXAMPLES]:
        for place, each in enumerate(recommender.recommend([articles.ids[read]], _EXAMPLES)):
            name = articles.titles[read] or articles.ids[read]
            table.append(["" if place else name, each.title or each.id])
    return table


def _read_audit(path: Path) -> _Audit:
    try:
        return msgspec.json.decode(path.read_bytes(), type=_Audit)
    except msgspec.DecodeError as error:
        raise RunError(f"{path} is not what `fedrec audit --json` prints: {error}") from None
