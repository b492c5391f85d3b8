"""What a deployment keeps on disk: a public folder for all, and a private one for each node."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec
import numpy as np

import secagg
from fedrec.data.dataset import NO_TIME, Articles, Dataset, Impressions, Indices, Ragged
from fedrec.errors import DataError, RecipeError, RunError
from fedrec.federation.directory import Directory
from fedrec.federation.terms import Terms
from fedrec.recipe import Recipe
from fedrec.storage import Versioned, read_json, write_file, write_json
from secagg.drivers.keyfiles import read_roster

TERMS = "terms.json"
ROSTER = "roster.txt"
IDENTITY = "identity.key"
CLICKS = "clicks.json"

_APP = """\
[project]
name = "fedrec-app"
version = "1.0.0"
dependencies = ["secagg[fedrec,flower]"]

[tool.flwr.app]
publisher = "secagg"

[tool.flwr.app.components]
serverapp = "fedrec.flower.server:app"
clientapp = "fedrec.flower.node:app"

[tool.flwr.app.config]
public = ""
out = ""
resume = false
timeout = 600
"""


class _StoredTerms(Versioned):
    recipe: Recipe
    articles: Articles


class Impression(msgspec.Struct, forbid_unknown_fields=True):
    history: list[str]  # oldest first
    shown: list[str]
    clicked: list[str]


class Clicks(Versioned):
    impressions: list[Impression]


@dataclass(frozen=True)
class Public:
    """What nodes must get from someone other than the server. Reader n is line n of the roster."""

    recipe: Recipe
    articles: Articles
    roster: list[secagg.PublicIdentity]
    directory: Directory
    digest: bytes

    @classmethod
    def read(cls, folder: Path) -> "Public":
        stored = read_json(folder / TERMS, _StoredTerms)
        _check_deployable(stored.recipe)
        roster = list(read_roster(folder / ROSTER))
        directory = Directory(np.arange(len(roster)), stored.recipe, roster.__getitem__)
        digest = hashlib.sha256(msgspec.json.encode([stored, list(map(str, roster))])).digest()
        return cls(stored.recipe, stored.articles, roster, directory, digest)

    def terms(self, dense: int) -> Terms:
        return Terms(self.recipe, self.directory, len(self.articles), dense)


def _check_deployable(recipe: Recipe) -> None:
    if recipe.training != "federated" or recipe.aggregator != "secure":
        raise RecipeError("a deployment needs training=federated and aggregator=secure")


def impressions_of(rows: list[Impression], articles: Articles, reader: int) -> Impressions:
    """Articles outside the catalogue are left out: to fail on one would tell the server of it."""
    numbers = {article: number for number, article in enumerate(articles.ids)}

    def ragged(lists: list[list[str]]) -> Ragged:
        known = [[numbers[article] for article in ids if article in numbers] for ids in lists]
        values = np.array([number for each in known for number in each], np.int32)
        return Ragged.from_lengths(values, np.array([len(each) for each in known], np.int64))

    labels = [shown in row.clicked for row in rows for shown in row.shown if shown in numbers]
    return Impressions(
        reader=np.full(len(rows), reader),
        time=np.full(len(rows), NO_TIME),
        history=ragged([row.history for row in rows]),
        candidates=ragged([row.shown for row in rows]),
        clicked=np.array(labels, np.bool_),
    )


def enrol(folder: Path, data: Dataset, recipe: Recipe, nodes: int) -> None:
    """Deals the first readers out to nodes. It makes every key, so it is for trials."""
    _check_deployable(recipe)
    readers = np.unique(data.train.reader)[:nodes]
    if not recipe.group_size <= nodes <= len(readers):
        raise DataError(
            f"the number of nodes must be from group_size, {recipe.group_size}, to the "
            f"{len(np.unique(data.train.reader))} readers who have impressions to train on"
        )
    if folder.exists() and any(folder.iterdir()):
        raise RunError(f"{folder} is not empty; choose another")

    def ids(numbers: Indices) -> list[str]:
        return [data.articles.ids[number] for number in numbers]

    rows, roster = data.train.rows_by_reader(), []
    for place, reader in enumerate(readers):
        own, identity = data.train.take(rows[reader]), secagg.Identity.generate()
        impressions = [
            Impression(
                ids(own.history[n]), ids(own.candidates[n]), ids(own.candidates[n][own.labels(n)])
            )
            for n in range(len(own))
        ]
        home = folder / f"node-{place}"
        write_file(home / CLICKS, msgspec.json.encode(Clicks(impressions)), 0o600)
        write_file(home / IDENTITY, f"{identity.export()}\n".encode(), 0o600)
        roster.append(f"{identity.public}\n")
    write_file(folder / "app" / "pyproject.toml", _APP.encode())
    write_file(folder / "public" / ROSTER, "".join(roster).encode())
    write_json(folder / "public" / TERMS, _StoredTerms(recipe, data.articles))
