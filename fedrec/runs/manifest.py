"""`run.json`, which says what a run folder holds. A checkpoint exists once it is listed here.

Under noise, whatever is exact about the clicks is stored in `devices/exact.json` instead.
"""

import copy
from pathlib import Path

import msgspec
import numpy as np
from msgspec.structs import replace

from fedrec import upgrades
from fedrec.data.dataset import Dataset, Impressions
from fedrec.errors import RunError
from fedrec.evaluation.metrics import Evaluation
from fedrec.federation.totals import Reports
from fedrec.plugins import HOW_TO_LOAD, registered
from fedrec.recipes import Recipe
from fedrec.runs.storage import Versioned, read_json, write_json

MANIFEST = "run.json"
DEVICES = "devices"
_EXACT = f"{DEVICES}/exact.json"


class Cost(msgspec.Struct):
    """Totals over the rounds so far. Bytes are one device's, without the protocol's keys."""

    seconds: float = 0.0
    cpu_seconds: float = 0.0
    download: int = 0
    upload: int = 0


class Checkpoint(msgspec.Struct):
    round: int
    lost: int  # rounds so far that gave no update
    validation: Evaluation | None
    cost: Cost
    loss: float | None = None  # of a click, since the last checkpoint; only pooled clicks show it


class TrendSource(msgspec.Struct):
    data: str  # a fingerprint of every split, or "" where real devices kept the clicks
    end: int  # of the last period
    reports: Reports | None  # None for exact counts of pooled clicks


class Origin(msgspec.Struct):
    """The run that this one started from. Paths are relative to this one's folder."""

    run: str
    round: int
    ledger: str = ""  # the folder of the simulated devices' budgets
    trained_until: int | None = None  # the latest of all runs that led up to this one


class Allotment(msgspec.Struct):
    """What a simulated run with an epsilon was given to spend."""

    period: int
    portion: float  # of that period's budget for training


class _Exact(Versioned):
    """`devices/exact.json`. It holds the timings too, since even they depend on the clicks."""

    data: str
    trend_data: str
    checkpoints: list[Checkpoint]


class _Needs(Versioned, kw_only=True):
    plugins: list[tuple[str, str, str]] = []  # noqa: RUF012


class Manifest(_Needs):
    recipe: Recipe
    data: str  # a fingerprint of what it trains and validates on
    source: str = ""  # a fingerprint of the pretrained encoder, whose weights are not stored
    trends: TrendSource | None = None
    origin: Origin | None = None
    offers_recent: bool = False  # whether it recommends recent articles, or its whole catalogue
    sealed: bool = False  # it has an epsilon, and `run.json` and `server/` hold nothing beyond it
    allotment: Allotment | None = None
    trained_until: int | None = None  # the end of its log's last day, if it held none of it out
    checkpoints: list[Checkpoint] = []  # noqa: RUF012

    @property
    def continued_recipe(self) -> Recipe:
        """The recipe of a run that starts from this one."""
        period = self.recipe.privacy.budget_period
        return self.recipe.updated(upgrades.continued_keys(self.sealed, period))

    @property
    def seen_until(self) -> int | None:
        """The latest `trained_until` of this run and of the runs whose weights it took."""
        ends = self.trained_until, self.origin.trained_until if self.origin else None
        return max((end for end in ends if end is not None), default=None)

    @property
    def may_choose(self) -> bool:
        """Whether validation may pick the checkpoint. An exact choice is outside any epsilon."""
        return not self.sealed or self.recipe.privacy.validation_share > 0

    @property
    def rounds_done(self) -> int:
        return self.checkpoints[-1].round if self.checkpoints else 0

    @property
    def validation(self) -> dict[int, Evaluation]:
        return {each.round: each.validation for each in self.checkpoints if each.validation}

    @property
    def best(self) -> int:
        """The round in use. Devices pay for a score once, so a last round may never get one."""
        unscored = self.sealed and self.rounds_done not in self.validation
        return self.rounds_done if unscored else self.best_scored

    @property
    def best_scored(self) -> int:
        """The round with the best validation metrics, taken in order, or else the last."""
        scores = {n: list(result.metrics.values()) for n, result in self.validation.items()}
        chosen = max(scores, key=lambda n: (scores[n], n), default=self.rounds_done)
        return chosen if self.may_choose else self.rounds_done

    @property
    def out_of_patience(self) -> bool:
        scores = [list(result.metrics.values()) for result in self.validation.values()]
        since = len(scores) - 1 - scores.index(max(scores)) if scores else 0  # a tie is no gain
        return 0 < self.recipe.training.patience <= since


def read_manifest(folder: Path) -> Manifest:
    if not (folder / MANIFEST).is_file():
        raise RunError(f"{folder} is not a run: it has no {MANIFEST}")
    for kind, name, module in read_json(folder / MANIFEST, _Needs).plugins:
        if name not in registered(kind):
            origin = f" from {module}" if module else ""
            raise RunError(f"{folder} used the plug-in {kind} {name!r}{origin}; {HOW_TO_LOAD}")
    manifest = read_json(folder / MANIFEST, Manifest)
    if manifest.sealed and (folder / _EXACT).exists():
        exact = read_json(folder / _EXACT, _Exact)
        manifest.data = exact.data
        # A kill between the two files leaves the newest checkpoint without its figures.
        known = {each.round: each for each in exact.checkpoints}
        manifest.checkpoints = [known.get(each.round, each) for each in manifest.checkpoints]
        if manifest.trends:
            manifest.trends.data = exact.trend_data
    return manifest


def write_manifest(folder: Path, manifest: Manifest) -> None:
    public = copy.copy(manifest)
    if manifest.sealed:
        public.data = ""
        public.trends = manifest.trends and replace(manifest.trends, data="")
        public.checkpoints = [
            replace(
                each,
                validation=each.validation if manifest.may_choose else None,
                cost=Cost(download=each.cost.download, upload=each.cost.upload),
            )
            for each in manifest.checkpoints
        ]
    write_json(folder / MANIFEST, public)
    if manifest.sealed:
        trend_data = manifest.trends.data if manifest.trends else ""
        exact = _Exact(manifest.data, trend_data, manifest.checkpoints)
        write_json(folder / _EXACT, exact, private=True)


def read_trained(folder: Path) -> Manifest:
    if not (manifest := read_manifest(folder)).checkpoints:
        raise RunError(f"{folder} has no checkpoint yet; continue it with --resume")
    return manifest


def lowest_layer(folder: Path, resume: bool, start_from: Path | None) -> Recipe | None:
    """The recipe of the run that is resumed, or else of the one that it starts from."""
    if resume and (folder / MANIFEST).exists():
        return read_manifest(folder).recipe
    return read_manifest(start_from).continued_recipe if start_from else None


def holds_out(folder: Path, recipe: Recipe, resume: bool) -> bool:
    """Whether a run keeps the end of its log unasked: as it did before, or for its `patience`."""
    if resume and (folder / MANIFEST).exists():
        return read_manifest(folder).trained_until is None
    return recipe.training.patience > 0 and not recipe.privacy.validation_share


def unseen(manifest: Manifest, data: Dataset, split: Impressions) -> Impressions:
    """The rows of a split that the run cannot have trained on."""
    if (until := manifest.seen_until) is None or data.log is None:
        return split
    later = split.take(np.flatnonzero(split.time >= until))
    if not len(later):
        raise RunError(
            f"this run trained on all clicks before {np.datetime64(until, 's')}, "
            "and the split has no later ones; evaluate it on a later log, or train with --hold-out"
        )
    return later
