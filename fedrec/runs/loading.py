"""Opens a run over some data, which need not be what it trained on."""

from dataclasses import replace
from pathlib import Path

import numpy as np

from fedrec.data.dataset import PADDING, Articles, Dataset, Indices
from fedrec.data.formats.mind import one_release
from fedrec.errors import RunError
from fedrec.federation.report_terms import check_publication_times
from fedrec.federation.server import Server
from fedrec.model import Model, assemble_model
from fedrec.model.batches import needs_trends
from fedrec.model.vectors import ArticleTable, article_table
from fedrec.model.words import HASHED_IDS
from fedrec.progress import Progress, no_progress
from fedrec.recipes import Recipe
from fedrec.runs.fingerprints import whole_fingerprint
from fedrec.runs.folder import Run, RunFolder
from fedrec.runs.manifest import Manifest, read_trained
from fedrec.simulation.drawn_sums import simulate_reports
from fedrec.simulation.fleet import Fleet
from fedrec.simulation.transport import SimulatedTransport
from fedrec.trends.building import exact_trends, time_span
from fedrec.trends.table import Trends

_ROUNDING = 1e-3  # of a half float below 1


def load_run(
    folder: Path,
    data: Dataset,
    cache: Path | None = None,
    progress: Progress = no_progress,
    *,
    last: bool = False,
    labelled: bool = True,
) -> Run:
    """Opens a run over this data's catalogue. Readers are matched by their ids.

    Other data gets trends of its own, made as the run's were, unless it has no labels to count.
    """
    manifest, files = read_trained(folder), RunFolder(folder)
    if manifest.trends and labelled:
        time_span(data)  # refuses untimed data before any title is encoded
    number = manifest.rounds_done if last else manifest.best
    catalogue, data = files.load_catalogue(), files.as_trained(data)
    related = one_release(catalogue, data.articles)
    numbers = numbers_in(catalogue, data.articles) if related else np.full(len(catalogue), PADDING)
    table = table_over(files, manifest, numbers, data)
    model = load_model(files, manifest, number, data.articles, table, cache, progress)
    new_trends = False
    if needs_trends(model.user, data.test.next_click, manifest.recipe.model):
        stored = files.load_trends(manifest, catalogue)
        same = manifest.trends and manifest.trends.data == whole_fingerprint(data)
        if stored and (same or not labelled or (related and _deployed_over(manifest, data))):
            model.trends = stored.renumbered(numbers)
        else:
            model.trends, new_trends = _new_trends(model, data, manifest.recipe, progress), True
    personal = files.load_personal(number, data.readers) if related else {}
    return Run(manifest, model, personal, number, not related, new_trends)


def load_model(
    files: RunFolder,
    manifest: Manifest,
    number: int,
    articles: Articles,
    table: ArticleTable | None,
    cache: Path | None = None,
    progress: Progress = no_progress,
) -> Model:
    model = assemble_model(manifest.recipe, articles, cache, progress, table)
    files.load_weights(manifest, number, model)
    return model


def _deployed_over(manifest: Manifest, data: Dataset) -> bool:
    """Whether real devices gave the trends, over all the time in which this data is scored."""
    source = manifest.trends
    if source is None or source.data or source.reports is None:
        return False
    start = source.end - source.reports.periods * manifest.recipe.trends.report_period
    times = np.append(data.validation.time, data.test.time)
    return bool(((start <= times) & (times < source.end)).all())


def numbers_in(catalogue: Articles, articles: Articles) -> Indices:
    """Returns the number in `articles` of each article in `catalogue`, or PADDING."""
    numbers = articles.numbers()
    return np.array([numbers.get(article, PADDING) for article in catalogue.ids])


def table_over(
    files: RunFolder, manifest: Manifest, numbers: Indices, data: Dataset
) -> ArticleTable | None:
    """Returns the run's kind of article vectors for this data, or None if it reads titles."""
    if (stored := files.load_table(manifest)) is None:
        if not any(data.articles.titles) and manifest.source != HASHED_IDS:
            raise RunError(f"the model in {files.path} reads titles, and this data has none")
        return None
    if stored.kind == "clicks" and not data.test.next_click:
        raise RunError(
            f"the vectors in {files.path} come from clicks, so it scores only next clicks"
        )
    if stored.kind == "file" and data.vectors is None:
        raise RunError(
            f"{files.path} trained with its data's article vectors, and this data has none"
        )
    shared = np.flatnonzero(numbers != PADDING)
    if stored.kind == "doc2vec":
        if missing := len(data.articles) - len(shared):
            raise RunError(
                f"the Doc2Vec vectors in {files.path} lack {missing:,} of these articles"
            )
        return replace(stored, vectors=stored.vectors[shared[np.argsort(numbers[shared])]])
    table = article_table(manifest.recipe.updated({"news_encoder": stored.kind}), data)
    assert table is not None
    if stored.kind == "file" and (
        table.source != stored.source
        or not np.allclose(table.vectors[numbers[shared]], stored.vectors[shared], atol=_ROUNDING)
    ):
        raise RunError(f"the data's article vectors are not those that {files.path} trained with")
    return table


def _new_trends(model: Model, data: Dataset, recipe: Recipe, progress: Progress) -> Trends:
    if recipe.training.method != "federated":
        return exact_trends(data, recipe.trends)
    check_publication_times(data, recipe)
    fleet = Fleet(data, recipe)
    simulate_reports(Server(model, fleet.terms), SimulatedTransport(fleet), progress=progress)
    assert model.trends is not None
    return model.trends
