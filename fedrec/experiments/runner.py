"""Carries out an experiment's runs. Repeating the call continues it, or adds runs to it."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from fedrec.data.dataset import Dataset
from fedrec.errors import RunError
from fedrec.evaluation.splits import measure
from fedrec.experiments.grid import Trial, require_same_task, task_of
from fedrec.experiments.rankers import measure_untrained
from fedrec.experiments.records import EXPERIMENT, RESULT, Experiment, Result, score
from fedrec.model.legibility import legible
from fedrec.progress import Progress, no_progress
from fedrec.runs.fingerprints import whole_fingerprint
from fedrec.runs.folder import RunFolder
from fedrec.runs.manifest import MANIFEST, read_manifest
from fedrec.runs.storage import is_unused, locked, read_json, write_json
from fedrec.training.checkpointing import fit
from fedrec.training.earlier import check_same_recipe


def run_experiment(
    folder: Path,
    data: Dataset,
    data_name: str,
    trials: Sequence[Trial],
    progress: Progress = no_progress,
    on_result: Callable[[Trial, Result], None] | None = None,
) -> None:
    if not (folder / EXPERIMENT).exists() and not is_unused(folder, EXPERIMENT):
        raise RunError(f"{folder} is not empty and holds no experiment; choose another")
    given, trials = trials, [replace(each, recipe=legible(each.recipe, data)) for each in trials]
    if started := next(folder.glob(f"*/*/*/{MANIFEST}"), None):
        data = RunFolder(started.parent).as_trained(data)
    with locked(folder):
        # Until a run has started, a corrected command is free to change the data or the task.
        if not any(folder.glob(f"*/*/*/{MANIFEST}")):
            write_json(folder / EXPERIMENT, _begin(data, data_name, trials, progress))
        experiment = read_json(folder / EXPERIMENT, Experiment)
        require_same_task(experiment.task, str(folder), trials)
        if experiment.fingerprint != whole_fingerprint(data):
            raise RunError(f"{folder} holds an experiment on other data")
        # Before any training, and over all seeds, so that a row never mixes settings.
        for trial in trials:
            for stored in (folder / trial.path).parent.glob(f"*/{MANIFEST}"):
                recipe = read_manifest(stored.parent).recipe
                check_same_recipe(stored.parent, recipe, trial.recipe, "seed")
        for trial in trials:
            if not (folder / trial.path / RESULT).exists():
                result = _run_trial(folder / trial.path, data, trial, progress)
                if on_result:
                    on_result(given[trials.index(trial)], result)


def _begin(data: Dataset, name: str, trials: Sequence[Trial], progress: Progress) -> Experiment:
    recipe = min(trials, key=lambda trial: len(trial.varied)).recipe
    rankers = measure_untrained(data, recipe, progress)
    return Experiment(
        name,
        whole_fingerprint(data),
        data.test_name,
        task_of(recipe),
        len(np.unique(data.train.reader)),
        {ranker: score(measured, data.test) for ranker, measured in rankers.items()},
    )


def _run_trial(folder: Path, data: Dataset, trial: Trial, progress: Progress) -> Result:
    best = fit(folder, data, trial.recipe, resume=True, progress=progress)
    measured = measure(best.model, trial.recipe, data.test, best.personal)
    scored = score(measured, data.test, trial.recipe.training.extra_metrics)
    result = Result(trial.name, trial.varied, best.round, best.manifest.rounds_done, scored)
    write_json(folder / RESULT, result)
    return result
