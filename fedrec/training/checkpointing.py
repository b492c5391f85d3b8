"""Trains into a run folder: validates, writes checkpoints, and resumes."""

import copy
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import Any

import secagg
from fedrec.data.dataset import DAY, Dataset, Floats
from fedrec.errors import FedRecError, RunError
from fedrec.federation.levels import check_new, level_of
from fedrec.federation.periods import end_of
from fedrec.federation.totals import StoredTotals
from fedrec.model.legibility import legible
from fedrec.model.vectors import ArticleTable
from fedrec.progress import JOINT_NEWS, Progress, no_progress
from fedrec.recipes import Recipe
from fedrec.runs.fingerprints import data_fingerprint, whole_fingerprint
from fedrec.runs.folder import Run, RunFolder
from fedrec.runs.manifest import Checkpoint, Manifest, TrendSource, read_manifest
from fedrec.runs.storage import locked
from fedrec.training.allotting import allotted_fleet
from fedrec.training.central import CentralTrainer, LocalNoiseTrainer
from fedrec.training.earlier import StartingRun, check_same_recipe
from fedrec.training.federated import Trainer
from fedrec.training.loop import BaseTrainer
from fedrec.training.staging import StagedTrends
from fedrec.trends.building import time_span
from fedrec.trends.carrying import Carry


def fit(
    folder: Path,
    data: Dataset,
    recipe: Recipe,
    *,
    resume: bool = False,
    start_from: Path | None = None,
    progress: Progress = no_progress,
) -> Run:
    """Trains to the end, and returns the run at the checkpoint that commands use.

    `resume` continues the run in the folder, if there is one. A new run goes on from `start_from`.
    """
    files = RunFolder(folder)
    recipe, data = legible(recipe, data), files.as_trained(data)
    fingerprint = data_fingerprint(data, data.train, data.validation)
    sealed = level_of(recipe).has_epsilon
    totals = files.totals(whole_fingerprint(data), sealed)
    staged = StagedTrends(files, totals.data)

    def begin(anew: bool) -> _Checkpoints:
        earlier = None
        if start_from and anew:
            earlier = StartingRun(start_from, data, recipe)
            manifest.origin = earlier.origin(folder)
            files.save_manifest(manifest)
        elif manifest.origin and not manifest.checkpoints:
            earlier = StartingRun(folder / manifest.origin.run, data, recipe)
        table = earlier.table() if earlier else files.load_table(manifest)
        carry = files.load_carry(manifest, data.articles)
        trends = carry.trends
        if earlier and not trends:
            carry = earlier.carry()
        trainer: BaseTrainer[Any]
        given: dict[str, Any] = {"table": table, "trends": trends}
        if recipe.training.method != "federated":
            kind = CentralTrainer if recipe.training.method == "central" else LocalNoiseTrainer
            trainer = kind(data, recipe, progress=progress, carry=carry, **given)
        else:
            if level_of(recipe).noised:
                before = earlier.manifest if earlier else None
                given["fleet"] = allotted_fleet(data, manifest, files.ledger(manifest), before)
                if manifest.sealed:
                    files.save_manifest(manifest)
            trainer = Trainer(data, recipe, progress=progress, collect=False, **given)
            if earlier and trainer.server.terms.inherits_joint_news:
                files.save_joint_news(joint_news := earlier.joint_news())
                progress(JOINT_NEWS, len(joint_news), len(data.articles))
        checkpoints = _Checkpoints(files, data, trainer, manifest, totals, staged, carry)
        if earlier:
            checkpoints.load(earlier.files, earlier.manifest, earlier.manifest.best)
        if isinstance(trainer, Trainer):  # last, so that nobody pays for a run that cannot begin
            trainer.collect_trends(data, totals, carry, partial(staged.save, carry))
        return checkpoints

    # This is checked before the lock too, whose file must not appear in a folder that is not ours.
    files.starts_anew(resume)
    with locked(folder):
        if files.starts_anew(resume):
            check_new(recipe)
            manifest = Manifest(
                recipe,
                fingerprint,
                plugins=recipe.plugins_used(),
                offers_recent=True,
                sealed=sealed,
            )
            if data.log is not None and not len(data.test):
                manifest.trained_until = end_of(data.last_time, DAY)
            if not start_from:  # otherwise `begin` saves it, so that no resume lacks the origin
                files.save_manifest(manifest)
            try:
                checkpoints = begin(anew=True)
            except (FedRecError, secagg.SecAggError):
                # The corrected command should find the folder free, unless it holds a sum.
                if not (totals.exist() or staged.paid_for(manifest, data)):
                    files.abandon()
                raise
        else:
            manifest = _continued(folder, recipe, fingerprint, start_from)
            staged.recover(manifest, data)
            _check_devices(files, manifest, totals)
            checkpoints = begin(anew=False)
        checkpoints.run()
        model = checkpoints.trainer.model
        files.load_weights(manifest, manifest.best, model)
        files.save_encoded(manifest.best, model)
        personal = files.load_personal(manifest.best, data.readers)
    return Run(manifest, model, personal, manifest.best)


def _continued(folder: Path, recipe: Recipe, fingerprint: str, start_from: Path | None) -> Manifest:
    manifest = read_manifest(folder)
    origin = manifest.origin and (folder / manifest.origin.run).resolve()
    if start_from and start_from.resolve() != origin:
        raise RunError(f"{folder} did not start from {start_from}")
    check_same_recipe(folder, manifest.recipe, recipe, "rounds", "checkpoint_every", "patience")
    if not manifest.data and manifest.checkpoints:
        raise RunError(f"{RunFolder(folder).devices} is gone, and the run cannot go on without it")
    if manifest.data not in ("", fingerprint):
        raise RunError(f"{folder} was started on other data")
    if recipe.training.rounds < manifest.rounds_done:
        raise RunError(
            f"{folder} has done {manifest.rounds_done} rounds, over {recipe.training.rounds}"
        )
    manifest.recipe, manifest.data = recipe, fingerprint
    if manifest.sealed:
        check_new(recipe)
    return manifest


def _check_devices(folder: RunFolder, manifest: Manifest, totals: StoredTotals) -> None:
    """Raises if a resumed run has lost its devices' state, or clears a state that nothing used."""
    has_ledger = level_of(manifest.recipe).noised
    begun = manifest.origin or manifest.trends or totals.exist()
    if manifest.checkpoints or (has_ledger and begun):
        folder.require_devices(manifest, has_ledger)
    elif not manifest.recipe.privacy.validation_share:  # which is paid before the first checkpoint
        # Drawn sums are paid for in advance, and these died with the process, never used.
        folder.remove_devices()


@dataclass
class _Checkpoints:
    folder: RunFolder
    data: Dataset
    trainer: BaseTrainer[Any]
    manifest: Manifest
    totals: StoredTotals
    staged: StagedTrends
    carry: Carry
    personal: dict[str, Floats] = field(default_factory=dict, repr=False)  # also absent readers'

    def run(self) -> None:
        self._save_trends()
        if self.manifest.checkpoints:
            self._restore(self.manifest.checkpoints[-1])
        else:
            self._save_inputs()
            if self.manifest.recipe.privacy.validation_share:
                self._keep_joint_news()
            self._save()
        self._keep_joint_news()
        self._keep_pairs()
        try:
            self.trainer.run(self._after_round, lambda: self.manifest.out_of_patience)
        except BaseException:
            with suppress(FedRecError, secagg.SecAggError):  # the first error names the cause
                self._keep_rounds()
            raise

    def load(self, folder: RunFolder, manifest: Manifest, number: int) -> None:
        """Loads the weights and ID embeddings of a checkpoint of this run or an earlier one."""
        folder.load_weights(manifest, number, self.trainer.model)
        now, then = self.manifest.allotment, manifest.allotment
        if now and now.period != (then.period if then else 0):
            return  # an ID embedding would carry another period's reading into this one's updates
        own = self.personal = folder.personal_by_id(number)
        readers = enumerate(self.data.readers)
        self.trainer.restore_personal({n: own[name] for n, name in readers if name in own})

    def _keep_joint_news(self) -> None:
        """Devices pay for it once, so it is stored at once and not with a checkpoint."""
        if not (isinstance(trainer := self.trainer, Trainer) and trainer.rounds):
            return
        server = trainer.server
        server.joint_news = self.folder.load_joint_news()
        if server.lacks_joint_news:
            self.folder.save_joint_news(server.form_joint_news(trainer.metered))

    def _keep_pairs(self) -> None:
        """The first round uses the statistic. It is stored, so that a resume need not pay again."""
        trainer = self.trainer
        if isinstance(trainer, Trainer) and trainer.rounds and not trainer.rounds_done:
            server = trainer.server
            server.pairs = self.folder.load_pairs()
            if server.terms.pairs and server.pairs is None:
                self.folder.save_pairs(server.sum_pairs(trainer.metered))

    def _keep_rounds(self) -> None:
        """Stores the rounds that devices have paid for since the last checkpoint.

        It does not validate, since `validation_share` pays for the planned checkpoints only.
        """
        trainer = self.trainer
        paid = level_of(trainer.recipe).noised and trainer.rounds_done > self.manifest.rounds_done
        if paid and isinstance(trainer, Trainer) and trainer.between_steps:
            self._save(validate=False)

    def _save_trends(self) -> None:
        """Devices report a period once, so the trends are stored before anything else is tried."""
        model, reported, manifest = self.trainer.model, self.trainer.reported, self.manifest
        if model.trends is not None and (reported or manifest.trends is None):
            self.folder.save_trends(model.trends, self.carry)
            if reported:
                end = reported[0].stop * manifest.recipe.trends.report_period
            else:
                length = manifest.recipe.trends.trend_period
                end = (time_span(self.data)[1] // length + 1) * length
            reports = reported[1] if reported else None
            manifest.trends = TrendSource(self.totals.data, end, reports)
            self.folder.save_manifest(manifest)
        self.totals.remove()
        self.staged.remove()

    def _save_inputs(self) -> None:
        model, manifest = self.trainer.model, self.manifest
        if isinstance(model.inputs, ArticleTable):
            self.folder.save_table(model.inputs)
        manifest.source = model.inputs.source
        self.folder.save_catalogue(self.data.articles)

    def _after_round(self, report: Any) -> None:
        trainer = self.trainer
        done = trainer.rounds_done
        if done == trainer.rounds or done % trainer.recipe.training.checkpoint_every == 0:
            self._save()

    def _save(self, validate: bool = True) -> None:
        folder, trainer, number = self.folder, self.trainer, self.trainer.rounds_done
        folder.save_weights(number, trainer.model)
        folder.save_optimizer(number, trainer.optimizer)
        self.personal |= {self.data.readers[n]: own for n, own in trainer.personal().items()}
        folder.save_personal(number, self.personal)
        validation = trainer.validate(self.data.validation) if validate else None
        loss = fmean(trainer.losses) if trainer.losses else None
        trainer.losses.clear()
        self.manifest.checkpoints.append(
            Checkpoint(number, trainer.rounds_lost, validation, copy.copy(trainer.cost), loss)
        )
        folder.save_manifest(self.manifest)
        folder.prune(self.manifest)

    def _restore(self, last: Checkpoint) -> None:
        folder, trainer = self.folder, self.trainer
        self.load(folder, self.manifest, last.round)
        folder.load_optimizer(last.round, trainer.optimizer)
        trainer.rounds_done, trainer.rounds_lost = last.round, last.lost
        trainer.cost = copy.copy(last.cost)
        folder.prune(self.manifest)
