"""Carries out an experiment's runs. Repeating the call continues it, or adds runs to it."""

from collections.abc import Callable, Sequence
from pathlib import Path

from fedrec.data.dataset import Dataset
from fedrec.errors import RunError
from fedrec.evaluation import measure
from fedrec.experiments.grid import Trial
from fedrec.experiments.rankers import untrained_scores
from fedrec.experiments.records import EXPERIMENT, RESULT, Experiment, Result, score
from fedrec.fitting import check_same_recipe, fit
from fedrec.manifest import MANIFEST, data_fingerprint, read_manifest
from fedrec.metrics import measure_impressions
from fedrec.storage import is_unused, locked, read_json, write_json
from fedrec.titles import Progress, no_progress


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
    with locked(folder):
        fingerprint = data_fingerprint(data, data.train, data.validation, data.test)
        if not (folder / EXPERIMENT).exists():
            rankers = untrained_scores(data, trials[0].recipe, progress)
            untrained = {
                name: score(measure_impressions(scores, data.test), data.test)
                for name, scores in rankers.items()
            }
            experiment = Experiment(data_name, fingerprint, data.test_name, untrained)
            write_json(folder / EXPERIMENT, experiment)
        if read_json(folder / EXPERIMENT, Experiment).fingerprint != fingerprint:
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
                    on_result(trial, result)


def _run_trial(folder: Path, data: Dataset, trial: Trial, progress: Progress) -> Result:
    best = fit(folder, data, trial.recipe, resume=True, progress=progress)
    scored = score(measure(best.model, trial.recipe, data.test, best.personal), data.test)
    result = Result(trial.name, trial.varied, best.round, best.manifest.rounds_done, scored)
    write_json(folder / RESULT, result)
    return result
