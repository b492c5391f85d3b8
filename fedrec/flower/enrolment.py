"""Deals a data set out to nodes. It sees every click and makes every key, so it is for trials."""

import hashlib
import io
from pathlib import Path

import msgspec
import numpy as np

import secagg
from fedrec.data.dataset import Dataset, Ragged
from fedrec.data.node_clicks import Clicks
from fedrec.errors import DataError, RunError
from fedrec.federation.levels import check_new, level_of
from fedrec.federation.report_terms import check_publication_times, periods_of
from fedrec.flower.folders import (
    CLICKS,
    COMMITTEE,
    IDENTITY,
    ROSTER,
    TERMS,
    VECTORS,
    Public,
    StoredTerms,
    TrendTerms,
    check_deployable,
)
from fedrec.model import build_user_encoder
from fedrec.model.batches import needs_trends
from fedrec.model.legibility import legible
from fedrec.model.vectors import own_vectors
from fedrec.recipes import Recipe
from fedrec.runs.storage import write_json

_APP = """\
[project]
name = "fedrec-app"
version = "1.0.0"
# Install secagg from its source folder first. Flower would fetch a name listed here from PyPI.
dependencies = []

[tool.flwr.app]
publisher = "secagg"

[tool.flwr.app.components]
serverapp = "fedrec.flower.server:app"
clientapp = "fedrec.flower.node:app"

[tool.flwr.app.config]
public = ""
out = ""
resume = false
start-from = ""
lag = 43200
timeout = 600
"""


def enrol(folder: Path, data: Dataset, recipe: Recipe, nodes: int) -> Public:
    """The nodes are the first readers who have something to train on."""
    check_deployable(recipe)
    check_new(recipe)
    readers = np.unique(data.train.reader)
    level = level_of(recipe)
    fewest = 1 if level.committee else recipe.training.group_size
    if not fewest <= nodes <= len(readers):
        raise DataError(
            f"the number of nodes must be from the smallest group, {fewest}, to the "
            f"{len(readers)} readers who have impressions to train on"
        )
    if folder.exists() and any(folder.iterdir()):
        raise RunError(f"{folder} is not empty; choose another")
    recipe = legible(recipe, data)
    terms = StoredTerms(recipe, data.articles, data.train.next_click, _trend_terms(data, recipe))
    if recipe.model.news_encoder == "file" or (
        recipe.model.news_encoder == "auto" and data.vectors is not None
    ):
        np.save(content := io.BytesIO(), own_vectors(data))
        secagg.replace_file(folder / "public" / VECTORS, content.getvalue())
        terms.vectors = hashlib.sha256(content.getbuffer()).hexdigest()

    events = data.events() if terms.trends else None
    by_reader = None if events is None else Ragged.grouping(events.reader, len(data.readers))
    rows, roster = data.train.rows_by_reader(), []
    for place, reader in enumerate(readers[:nodes]):
        own = None if events is None or by_reader is None else events.take(by_reader[reader])
        clicks = Clicks.of(data.train.take(rows[reader]), own, data.articles, recipe.model.history)
        home = folder / f"node-{place}"
        secagg.replace_file(home / CLICKS, msgspec.json.encode(clicks), private=True)
        roster.append(_new_identity(home))
    if members := [_new_identity(folder / f"member-{n}") for n in range(level.committee)]:
        secagg.replace_file(folder / "public" / COMMITTEE, "".join(members).encode())
    secagg.replace_file(folder / "app" / "pyproject.toml", _APP.encode())
    secagg.replace_file(folder / "public" / ROSTER, "".join(roster).encode())
    write_json(folder / "public" / TERMS, terms)
    return Public.read(folder / "public")


def _new_identity(home: Path) -> str:
    """Gives its line of a roster."""
    identity = secagg.Identity.generate()
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    secagg.write_new(home / IDENTITY, f"{identity.export()}\n".encode(), private=True)
    return f"{identity.public}\n"


def _trend_terms(data: Dataset, recipe: Recipe) -> TrendTerms | None:
    """In whole periods, so that no click's own time becomes public."""
    user, length = build_user_encoder(recipe), recipe.trends.report_period
    if not needs_trends(user, data.train.next_click, recipe.model):
        return None
    check_publication_times(data, recipe)
    periods = periods_of(data, recipe)
    return TrendTerms(
        start=periods.start * length,
        end=periods.stop * length,
        training_end=(int(data.train.time.max()) // length + 1) * length,
        views=data.has_views,
        trains=level_of(recipe).trains(user),
    )
