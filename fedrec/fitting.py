"""Trains into a run folder: validates, writes checkpoints, and resumes."""

import copy
import shutil
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import secagg
from fedrec import runs
from fedrec.central import CentralTrainer, LocalNoiseTrainer
from fedrec.data.dataset import Dataset
from fedrec.errors import FedRecError, RunError
from fedrec.federation.totals import StoredTotals
from fedrec.manifest import (
    MANIFEST,
    Checkpoint,
    Manifest,
    TrendSource,
    data_fingerprint,
    read_manifest,
    whole_fingerprint,
)
from fedrec.metrics import can_score
from fedrec.recipe import Recipe
from fedrec.storage import is_unused, locked, write_json
from fedrec.titles import Progress, no_progress
from fedrec.training import BaseTrainer, ServerTrainer, Trainer
from fedrec.trends.building import time_span
from fedrec.trends.table import Trends
from fedrec.vectors import ArticleTable


class Remote(Protocol):
    """Devices that are elsewhere, so that the folder gets nothing of theirs."""

    @property
    def fingerprint(self) -> str:
        """Of all that a resumed run must find unchanged, beside the recipe."""

    def trainer(
        self, table: ArticleTable | None, trends: Trends | None, totals: StoredTotals
    ) -> ServerTrainer:
        """Given what the run has stored so far."""


def fit(
    folder: Path,
    data: Dataset,
    recipe: Recipe,
    *,
    resume: bool = False,
    progress: Progress = no_progress,
    remote: Remote | None = None,
) -> runs.Run:
    """Trains to the end, and gives the best checkpoint. `resume` continues a run, if there is one.

    With `remote`, `data` has no clicks.
    """
    fingerprint = (
        remote.fingerprint if remote else data_fingerprint(data, data.train, data.validation)
    )
    totals = StoredTotals(folder, fingerprint if remote else whole_fingerprint(data))

    def make_trainer() -> BaseTrainer[Any]:
        table = runs.load_table(folder, manifest)
        trends = runs.load_trends(folder, manifest, data.articles)
        if remote:
            return remote.trainer(table, trends, totals)
        if recipe.training != "federated":
            kind = CentralTrainer if recipe.training == "central" else LocalNoiseTrainer
            return kind(data, recipe, progress=progress, table=table, trends=trends)
        ledger = folder / runs.LEDGER if recipe.protected else None
        return Trainer(
            data,
            recipe,
            progress=progress,
            ledger=ledger,
            table=table,
            trends=trends,
            totals=totals,
        )

    # Once before the lock, whose file must not appear in a folder that is not ours.
    _starts_anew(folder, resume)
    with locked(folder):
        if _starts_anew(folder, resume):
            manifest = Manifest(recipe, fingerprint)
            write_json(folder / MANIFEST, manifest)
            try:
                trainer = make_trainer()
            except (FedRecError, secagg.SecAggError):
                # The corrected command should find the folder free, unless it holds a sum.
                if not totals.exist():
                    shutil.rmtree(folder / runs.DEVICES, ignore_errors=True)
                    (folder / MANIFEST).unlink()
                raise
        else:
            manifest = _continued(folder, recipe, fingerprint)
            if not remote:
                _check_devices(folder, manifest, totals)
            trainer = make_trainer()
        _Fitting(folder, data, trainer, manifest, totals, simulated=not remote).run()
        runs.load_weights(folder, manifest, manifest.best, trainer.model)
        personal = runs.load_personal(folder, manifest.best, data.readers)
    return runs.Run(manifest, trainer.model, personal, manifest.best)


def _starts_anew(folder: Path, resume: bool) -> bool:
    if is_unused(folder, MANIFEST):
        return True
    if not (folder / MANIFEST).exists():
        raise RunError(f"{folder} is not empty, and a run never overwrites; choose another")
    if not resume:
        raise RunError(f"{folder} is not empty: it holds a run; add --resume, or choose another")
    return False


def check_same_recipe(folder: Path, stored: Recipe, wanted: Recipe, *free: str) -> None:
    changes = [
        f"{key}={getattr(stored, key)}, not {value}"
        for key, value in wanted.differences(stored).items()
        if key not in free
    ]
    if changes:
        raise RunError(f"{folder} was started with {'; '.join(changes)}")


def _continued(folder: Path, recipe: Recipe, fingerprint: str) -> Manifest:
    manifest = read_manifest(folder)
    check_same_recipe(folder, manifest.recipe, recipe, "rounds", "checkpoint_every", "patience")
    if manifest.data != fingerprint:
        raise RunError(f"{folder} was started on other data")
    if recipe.rounds < manifest.rounds_done:
        raise RunError(f"{folder} has done {manifest.rounds_done} rounds, over {recipe.rounds}")
    manifest.recipe = recipe
    return manifest


def _check_devices(folder: Path, manifest: Manifest, totals: StoredTotals) -> None:
    """A new ledger would refund all that the devices have spent."""
    protected = manifest.recipe.protected
    if manifest.checkpoints or (protected and (manifest.trends or totals.exist())):
        needed = folder / (runs.LEDGER if protected else runs.DEVICES)
        if not (needed.is_dir() or (needed.is_file() and needed.stat().st_size)):
            raise RunError(f"{needed} is gone, and the devices cannot go on without their state")
    else:
        # Drawn sums are paid for in advance, and these died with the process, never used.
        shutil.rmtree(folder / runs.DEVICES, ignore_errors=True)


@dataclass
class _Fitting:
    folder: Path
    data: Dataset
    trainer: BaseTrainer[Any]
    manifest: Manifest
    totals: StoredTotals
    simulated: bool

    def run(self) -> None:
        if isinstance(self.trainer, ServerTrainer):
            self.trainer.server.unions = runs.StoredUnions(self.folder)
        if self.manifest.checkpoints:
            self._restore(self.manifest.checkpoints[-1])
        else:
            self._save_inputs()
            self._save()
        self.trainer.run(self._after_round, lambda: self.manifest.out_of_patience)

    def _save_inputs(self) -> None:
        """Devices report a period once, so the trends are stored before anything else is tried."""
        model, survey, manifest = self.trainer.model, self.trainer.survey, self.manifest
        if model.trends is not None and manifest.trends is None:
            runs.save_trends(self.folder, model.trends)
            if survey:
                end = survey.terms.periods.stop * manifest.recipe.report_period
            else:
                end = time_span(self.data)[1] + manifest.recipe.trend_period
            reports = survey.record() if survey else None
            counted = self.totals.data if self.simulated else ""
            manifest.trends = TrendSource(counted, end, reports)
            write_json(self.folder / MANIFEST, manifest)
        self.totals.remove()
        if isinstance(model.inputs, ArticleTable):
            runs.save_table(self.folder, model.inputs)
        manifest.source = model.inputs.source
        runs.save_catalogue(self.folder, self.data.articles)

    def _after_round(self, report: Any) -> None:
        trainer = self.trainer
        done = trainer.rounds_done
        if done == trainer.rounds or done % trainer.recipe.checkpoint_every == 0:
            self._save()

    def _save(self) -> None:
        folder, trainer, number = self.folder, self.trainer, self.trainer.rounds_done
        runs.save_weights(folder, number, trainer.model)
        runs.save_optimizer(folder, number, trainer.optimizer)
        if self.simulated:
            runs.save_personal(folder, number, trainer.personal(), self.data.readers)
        split = self.data.validation
        validation = trainer.evaluate(split) if can_score(split) else None
        self.manifest.checkpoints.append(
            Checkpoint(number, trainer.rounds_lost, validation, copy.copy(trainer.cost))
        )
        write_json(folder / MANIFEST, self.manifest)
        runs.prune(folder, self.manifest)

    def _restore(self, last: Checkpoint) -> None:
        folder, trainer = self.folder, self.trainer
        runs.load_weights(folder, self.manifest, last.round, trainer.model)
        runs.load_optimizer(folder, last.round, trainer.optimizer)
        trainer.restore_personal(runs.load_personal(folder, last.round, self.data.readers))
        trainer.rounds_done, trainer.rounds_lost = last.round, last.lost
        trainer.cost = copy.copy(last.cost)
        runs.prune(folder, self.manifest)
