"""The run folder. The server's state and the simulated devices' are stored apart."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np
import safetensors.numpy
import safetensors.torch
from safetensors import SafetensorError

from fedrec.data.dataset import Dataset
from fedrec.errors import RunError
from fedrec.gradients import Floats
from fedrec.metrics import Evaluation
from fedrec.model import Model, build_model
from fedrec.recipe import Recipe
from fedrec.titles import Progress, no_progress
from fedrec.training import Trainer

FORMAT = 1
_MANIFEST = "run.json"
_WEIGHTS = "server/model.safetensors"
_READERS = "devices/readers.json"
_PERSONAL = "devices/personal.safetensors"


class _Versioned(msgspec.Struct):
    format: int


class Manifest(_Versioned):
    recipe: Recipe
    source: str  # the fingerprint of the pretrained encoder, whose frozen weights are not stored
    rounds_done: int
    rounds_lost: int
    validation: dict[int, Evaluation]  # by rounds done


@dataclass(frozen=True)
class Run:
    manifest: Manifest
    model: Model
    personal: dict[int, Floats]


def claim_folder(folder: Path) -> None:
    """Makes an empty folder, so that a run fails before training if it could not be saved."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        if any(folder.iterdir()):
            raise RunError(f"{folder} is not empty, and a run never overwrites; choose another")
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise RunError(f"cannot write to {folder}: {error.strerror}") from None


def save_run(
    folder: Path, trainer: Trainer, data: Dataset, validation: dict[int, Evaluation]
) -> None:
    model, personal = trainer.model, trainer.fleet.personal()
    manifest = Manifest(
        FORMAT,
        trainer.recipe,
        model.inputs.source,
        trainer.rounds_done,
        trainer.rounds_lost,
        validation,
    )
    table = np.array(list(personal.values()), np.float32)
    # The manifest goes last, so a folder that has one is whole.
    files = {
        _WEIGHTS: safetensors.torch.save({n: w.detach() for n, w in model.trained().items()}),
        _READERS: msgspec.json.encode([data.readers[reader] for reader in personal]),
        _PERSONAL: safetensors.numpy.save({"personal": table}),
        _MANIFEST: msgspec.json.format(msgspec.json.encode(manifest)) + b"\n",
    }
    try:
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (folder / name).open("xb") as file:
                file.write(content)
    except OSError as error:
        raise RunError(f"cannot write {error.filename or folder}: {error.strerror}") from None


def read_manifest(folder: Path) -> Manifest:
    try:
        text = (folder / _MANIFEST).read_bytes()
        if (found := msgspec.json.decode(text, type=_Versioned).format) != FORMAT:
            raise RunError(f"{folder} has run format {found}, and this release reads {FORMAT}")
        return msgspec.json.decode(text, type=Manifest)
    except OSError as error:
        raise RunError(f"{folder} is not a run: {_MANIFEST}: {error.strerror}") from None
    except msgspec.DecodeError as error:
        raise RunError(f"{folder / _MANIFEST} is damaged: {error}") from None


def load_run(
    folder: Path, data: Dataset, cache: Path | None = None, progress: Progress = no_progress
) -> Run:
    """The run's model over this data's catalogue. Readers are matched by their ids."""
    manifest = read_manifest(folder)
    try:
        weights = safetensors.torch.load((folder / _WEIGHTS).read_bytes())
        names = msgspec.json.decode((folder / _READERS).read_bytes(), type=list[str])
        table = safetensors.numpy.load((folder / _PERSONAL).read_bytes())["personal"]
        by_name = dict(zip(names, table, strict=True))
    except (OSError, KeyError, ValueError, SafetensorError) as error:
        raise RunError(f"the run in {folder} is damaged: {error}") from None
    model = build_model(manifest.recipe, data.articles, cache, progress)
    if model.inputs.source != manifest.source:
        raise RunError(
            f"{manifest.recipe.language_model} is no longer the encoder that {folder} trained with"
        )
    shapes = {name: weight.shape for name, weight in model.trained().items()}
    if shapes != {name: weight.shape for name, weight in weights.items()}:
        raise RunError(f"the weights in {folder} do not fit its recipe")
    model.load_state_dict(weights, strict=False)
    personal = {n: by_name[name] for n, name in enumerate(data.readers) if name in by_name}
    return Run(manifest, model, personal)
