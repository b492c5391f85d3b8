"""The files of a run folder. The server's state and the simulated devices' are stored apart."""

import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import safetensors.numpy
import safetensors.torch
import torch
from numpy.typing import NDArray
from safetensors import SafetensorError

import secagg
from fedrec import upgrades
from fedrec.data.dataset import NO_TIME, Articles, Dataset, Floats, Indices
from fedrec.data.titles import plain_text
from fedrec.errors import RunError
from fedrec.federation.spending import BUDGET_FILE
from fedrec.federation.totals import StoredTotals
from fedrec.model import Model
from fedrec.model.vectors import ArticleTable
from fedrec.recipes.sections import GIVEN_VECTORS
from fedrec.runs.catalogue import CATALOGUE, read_catalogue
from fedrec.runs.manifest import DEVICES, MANIFEST, Manifest, write_manifest
from fedrec.runs.storage import is_unused
from fedrec.trends.carrying import Carry
from fedrec.trends.table import Trends

_TABLE = "server/vectors.safetensors"
_TRENDS = "server/trends.safetensors"
_COUNTS = "server/counts.safetensors"
_TOTALS = "server/totals"
_JOINT_NEWS = "server/joint-news.safetensors"
_PAIRS = "server/pairs.safetensors"
_WEIGHTS = "server/model-{}.safetensors"
_ENCODED = "server/encoded-{}.safetensors"
_OPTIMIZER = "server/optimizer-{}.safetensors"
_PERSONAL = "devices/personal-{}.safetensors"


@dataclass(frozen=True)
class Run:
    """A run at one checkpoint, with each simulated reader's ID embedding by reader number."""

    manifest: Manifest
    model: Model
    personal: dict[int, Floats]
    round: int
    other_release: bool = False  # the data uses the run's ids for other things
    new_trends: bool = False  # made from the data, in place of the run's own


@dataclass(frozen=True)
class RunFolder:
    path: Path

    @property
    def devices(self) -> Path:
        return self.path / DEVICES

    def ledger(self, manifest: Manifest) -> Path:
        """The folder that holds the devices' budgets."""
        shared = manifest.origin and manifest.origin.ledger
        return (self.path / shared).resolve() if shared else self.devices

    def totals(self, data: str, sealed: bool = False) -> StoredTotals:
        """They hold the fingerprint `data`, which a sealed run keeps with the devices' files."""
        folder = self.devices / "totals" if sealed else self.path / _TOTALS
        return StoredTotals(upgrades.totals_folder(self.path, folder), data)

    def save_manifest(self, manifest: Manifest) -> None:
        write_manifest(self.path, manifest)

    def starts_anew(self, resume: bool) -> bool:
        if is_unused(self.path, MANIFEST):
            return True
        if not (self.path / MANIFEST).exists():
            raise RunError(f"{self.path} is not empty, and a run never overwrites; choose another")
        if not resume:
            raise RunError(
                f"{self.path} is not empty: it holds a run; add --resume, or choose another"
            )
        return False

    def require_devices(self, manifest: Manifest, with_ledger: bool) -> None:
        """Raises if the devices' state is gone, since a new ledger would refund their spending."""
        needed = self.ledger(manifest) / BUDGET_FILE if with_ledger else self.devices
        if not (needed.exists() or upgrades.has_earlier_ledger(self.devices)):
            raise RunError(f"{needed} is gone, and the devices cannot go on without their state")

    def remove_devices(self) -> None:
        shutil.rmtree(self.devices, ignore_errors=True)

    def abandon(self) -> None:
        """Frees the folder of a run that never began."""
        self.remove_devices()
        shutil.rmtree(self.path / "server", ignore_errors=True)
        (self.path / MANIFEST).unlink(missing_ok=True)

    def save_weights(self, number: int, model: Model) -> None:
        weights = {
            name: weight.cpu().contiguous().clone() for name, weight in model.stored().items()
        }
        if not all(weight.isfinite().all() for weight in model.trained().values()):
            raise RunError(f"training diverged by round {number}; lower the learning rates")
        secagg.replace_file(self.path / _WEIGHTS.format(number), safetensors.torch.save(weights))

    def load_weights(self, manifest: Manifest, number: int, model: Model, part: str = "") -> None:
        if model.inputs.source != manifest.source:
            raise RunError(
                f"{manifest.recipe.model.language_model} is no longer the encoder that "
                f"{self.path} trained with"
            )
        with _reading(self.path):
            weights = safetensors.torch.load((self.path / _WEIGHTS.format(number)).read_bytes())
        weights = {name: weight for name, weight in weights.items() if name.startswith(part)}
        shapes = {(name, weight.shape) for name, weight in model.stored().items()}
        found = {(name, weight.shape) for name, weight in weights.items()}
        # Frozen weights need not be stored, since the recipe's seed gives them.
        if found - shapes or model.trained().keys() - weights.keys():
            raise RunError(f"the weights in {self.path} do not fit its recipe")
        model.load_state_dict(weights, strict=False)

    def save_optimizer(self, number: int, optimizer: torch.optim.Optimizer) -> None:
        tensors = {
            f"{place}.{name}": value.cpu().contiguous()
            for place, state in optimizer.state_dict()["state"].items()
            for name, value in state.items()
        }
        secagg.replace_file(self.path / _OPTIMIZER.format(number), safetensors.torch.save(tensors))

    def load_optimizer(self, number: int, optimizer: torch.optim.Optimizer) -> None:
        states: dict[int, dict[str, Any]] = {}
        with _reading(self.path):
            tensors = safetensors.torch.load((self.path / _OPTIMIZER.format(number)).read_bytes())
            for key, value in tensors.items():
                place, name = key.split(".")
                states.setdefault(int(place), {})[name] = value.clone()
        optimizer.load_state_dict({**optimizer.state_dict(), "state": states})

    def save_personal(self, number: int, personal: Mapping[str, Floats]) -> None:
        moved = {name: personal[name] for name in sorted(personal) if personal[name].any()}
        tensors: dict[str, Any] = {
            "readers": np.frombuffer(msgspec.json.encode(list(moved)), np.uint8),
            "personal": np.array(list(moved.values()), np.float32),
        }
        secagg.replace_file(
            self.path / _PERSONAL.format(number), safetensors.numpy.save(tensors), private=True
        )

    def personal_by_id(self, number: int) -> dict[str, Floats]:
        """Returns each reader's ID embedding, or none if the run has no `devices` folder."""
        path = self.path / _PERSONAL.format(number)
        if not path.parent.exists():
            return {}
        with _reading(self.path):
            tensors = safetensors.numpy.load(path.read_bytes())
            names = msgspec.json.decode(tensors["readers"].tobytes(), type=list[str])
            return dict(zip(names, tensors["personal"], strict=True))

    def load_personal(self, number: int, readers: list[str]) -> dict[int, Floats]:
        by_id = self.personal_by_id(number)
        return {reader: by_id[name] for reader, name in enumerate(readers) if name in by_id}

    def save_catalogue(self, articles: Articles) -> None:
        secagg.replace_file(self.path / CATALOGUE, msgspec.json.encode(articles))

    def load_catalogue(self) -> Articles:
        return read_catalogue(self.path)

    def save_encoded(self, number: int, model: Model) -> None:
        """Stores each title's vector, so that recommending needs no language model."""
        path = self.path / _ENCODED.format(number)
        if not (isinstance(model.inputs, ArticleTable) or path.exists()):
            vectors = model.eval().encode(np.arange(len(model.inputs.lengths)))
            secagg.replace_file(path, safetensors.torch.save({"vectors": vectors}))

    def load_encoded(self, number: int, shape: tuple[int, int]) -> torch.Tensor | None:
        """None where the run stored none, as when it was stopped early or reads no titles."""
        if not (path := self.path / _ENCODED.format(number)).exists():
            return None
        with _reading(self.path):
            if (vectors := safetensors.torch.load_file(path)["vectors"]).shape != shape:
                raise ValueError("its vectors do not fit its catalogue")
        return vectors

    def as_trained(self, data: Dataset) -> Dataset:
        """The data with its articles as this run read them."""
        if not (self.path / CATALOGUE).exists():
            return data
        stored = vars(self.load_catalogue())
        columns = upgrades.article_columns(vars(data.articles), stored, plain_text, NO_TIME)
        return replace(data, articles=Articles(**columns))

    def save_table(self, table: ArticleTable) -> None:
        secagg.replace_file(self.path / _TABLE, safetensors.numpy.save({table.kind: table.vectors}))

    def load_table(self, manifest: Manifest) -> ArticleTable | None:
        """Returns the stored article vectors, or None if the news encoder reads titles."""
        if manifest.source.partition(",")[0] not in GIVEN_VECTORS:
            return None
        with _reading(self.path):
            [(kind, vectors)] = safetensors.numpy.load((self.path / _TABLE).read_bytes()).items()
            return ArticleTable(kind, vectors)

    def save_trends(self, trends: Trends, carry: Carry) -> None:
        secagg.replace_file(self.path / _COUNTS, carry.kept_bytes())
        secagg.replace_file(self.path / _TRENDS, trends.to_bytes())

    def load_trends(self, manifest: Manifest, articles: Articles) -> Trends | None:
        if manifest.trends is None:
            return None
        with _reading(self.path):
            content = (self.path / _TRENDS).read_bytes()
            return Trends.from_bytes(content, manifest.recipe.trends, np.arange(len(articles)))

    def load_carry(self, manifest: Manifest, articles: Articles) -> Carry:
        """What later trends go on from. Without stored counts, their window starts empty."""
        if manifest.trends is None:
            return Carry()
        carry = Carry(self.load_trends(manifest, articles), manifest.trends.end)
        if (path := self.path / _COUNTS).exists():
            with _reading(self.path):
                carry.read_kept(path.read_bytes())
        return carry

    def save_joint_news(self, articles: Indices) -> None:
        self._save_array(_JOINT_NEWS, "union", articles)

    def load_joint_news(self) -> Indices | None:
        return self._load_array(_JOINT_NEWS, "union")

    def save_pairs(self, total: Floats) -> None:
        self._save_array(_PAIRS, "pairs", total)

    def load_pairs(self) -> Floats | None:
        return self._load_array(_PAIRS, "pairs")

    def prune(self, manifest: Manifest) -> None:
        """Keeps the last checkpoint whole, and of the best what scoring needs."""
        last, best = {manifest.rounds_done}, {manifest.best, manifest.best_scored}
        files = {_WEIGHTS: last | best, _PERSONAL: last | best, _OPTIMIZER: last, _ENCODED: best}
        for pattern, kept in files.items():
            for number in {each.round for each in manifest.checkpoints} - kept:
                (self.path / pattern.format(number)).unlink(missing_ok=True)

    def _save_array(self, file: str, name: str, array: NDArray[Any]) -> None:
        secagg.replace_file(self.path / file, safetensors.numpy.save({name: array}))

    def _load_array(self, file: str, name: str) -> NDArray[Any] | None:
        if not (path := self.path / file).exists():
            return None
        with _reading(self.path):
            return safetensors.numpy.load(path.read_bytes())[name]


@contextmanager
def _reading(folder: Path) -> Iterator[None]:
    try:
        yield
    except (OSError, KeyError, ValueError, SafetensorError, msgspec.DecodeError) as error:
        raise RunError(f"the run in {folder} is damaged: {error}") from None
