"""Writes what a device needs to rank, and no reader's data: the user side as ONNX, and vectors."""

import importlib
import io
import os
import tempfile
import warnings
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from torch import Tensor, nn

from fedrec.data.dataset import PADDING, Ragged
from fedrec.errors import RunError
from fedrec.evaluation.scorer import Scorer
from fedrec.federation.levels import level_of
from fedrec.runs.recommender import Recommender
from fedrec.runs.storage import Versioned, write_json
from fedrec.trends.ranking import LIKENESS_WEIGHT, public_scores
from newsmodels import UserEncoder

_INPUTS = "history", "mask", "trending", "trending_mask", "candidates", "signals"
_OPSET = 17
_TOLERANCE = 1e-4


class Description(Versioned):
    """`export.json`. examples/rank_export.py reads every part of the format."""

    history: int  # the places of the model's input, of which the first may be padding
    signal: str | None  # what the model reads of each candidate beside its vector
    has_trends: bool
    privacy: str  # how the weights were trained
    # In format 2 a score is the article's `public` one, plus these times the model's and likeness.
    model_weight: float = 1.0
    likeness_weight: float = 0.0


class _Ranker(nn.Module):
    """One reader's scores, with the ID embedding of a new reader."""

    def __init__(self, user: UserEncoder) -> None:
        super().__init__()
        self.user = user

    def forward(self, *inputs: Tensor) -> Tensor:
        history, mask, trending, trending_mask, candidates, signals = (x[None] for x in inputs)
        personal = torch.zeros(1, self.user.personal_width)
        more = (trending, trending_mask) if self.user.reads_trending else ()
        readers = self.user(history, mask, personal, *more)
        return self.user.rank(readers, history, mask, candidates, signals)[0]


def write_export(run: Recommender, out: Path) -> None:
    """Writes the export into a new folder, which appears only once it is whole."""
    _refuse_exact_counts(run)
    recipe, model, articles = run.recipe, run.ranker, run.articles
    around, everything = model.surroundings, np.arange(len(articles))
    boards = around.boards(np.array([run.now]))
    unread = np.full((1, recipe.model.history), PADDING)
    arrays: dict[str, Any] = {
        "ids": np.array(articles.ids),
        "vectors": model.encode(everything).numpy(),
        "categories": model.categories[:-1],
        "published": np.array(articles.published),
        "stories": run.catalogue.stories,
        "pool": np.unique(run.default_pool()),
        "trending": around.trending(boards)[0],
        "signals": around.signals(boards, unread, everything[None])[0],
    }
    if model.trends is not None and model.user.signal == "counts":
        arrays["lifts"] = lifts = model.trends.lifts[boards[0]]
        arrays["paired"] = model.trends.pool[boards[0], : len(lifts)]
    graph = _graph(run, arrays)
    if recipe.model.ranks_by_counts:
        assert model.trends is not None
        now = np.array([run.now])
        arrays["public"] = public_scores(model.trends, model.published, now, everything[None])[0]
    about = Description(
        recipe.model.history, model.user.signal, model.trends is not None, recipe.mode
    )
    if recipe.model.ranks_by_counts:
        # Format 2, since a reader of format 1 would rank without the counts, and not know it.
        about.format, about.model_weight = 2, float(recipe.model.ranking == "both")
        alike = recipe.model.ranking == "counts" and model.knows_content
        about.likeness_weight = LIKENESS_WEIGHT * alike
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent) as staging:
        (folder := Path(staging, "export")).mkdir()
        (folder / "ranker.onnx").write_bytes(graph)
        np.savez(folder / "articles.npz", **arrays)
        write_json(folder / "export.json", about)
        folder.replace(out)


def _refuse_exact_counts(run: Recommender) -> None:
    trends = run.manifest.trends
    if run.table is not None and run.table.kind == "clicks":
        exact = "article vectors are made from single clicks"
    elif trends and (trends.reports is None or not level_of(run.recipe).noised):
        exact = "trends are exact counts of clicks"
    else:
        return
    raise RunError(f"this run's {exact}; export a federated run at privacy=protected or dp")


def _graph(run: Recommender, arrays: dict[str, Any]) -> bytes:
    """Tracing follows one path through the code, so other inputs are checked against PyTorch."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports its use to its makers
    runtime = importlib.import_module("onnxruntime")
    model, length = run.ranker, run.recipe.model.history
    vectors = np.vstack([arrays["vectors"], np.zeros_like(arrays["vectors"][:1])])
    boards, rng = model.surroundings.boards(np.array([run.now])), np.random.default_rng(0)
    scorer = Scorer(model, msgspec.structs.replace(run.recipe.model, ranking="model"))

    def case(clicks: int, offers: int) -> tuple[dict[str, Any], Any]:
        read, offered = (rng.choice(arrays["pool"], size) for size in (clicks, offers))
        history, trending = np.append(np.full(length, PADDING), read)[-length:], arrays["trending"]
        signals = model.surroundings.signals(boards, history[None], offered[None])[0]
        inputs = vectors[history], history != PADDING, vectors[trending], trending != PADDING
        feed = dict(zip(_INPUTS, (*inputs, vectors[offered], signals), strict=True))
        own = Ragged.from_lengths(read, np.array([clicks]))
        personal = np.zeros((1, model.user.personal_width), np.float32)
        readers = scorer.readers(own, np.array([run.now]), personal)
        return feed, scorer.scores(readers, offered[None])[0]

    file, name = io.BytesIO(), run.recipe.model.user_encoder
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.onnx.export(
                _Ranker(model.user).eval(),
                tuple(map(torch.from_numpy, case(2, 3)[0].values())),
                file,  # type: ignore[arg-type]
                input_names=list(_INPUTS),
                output_names=["scores"],
                dynamic_axes={key: {0: "offered"} for key in ("candidates", "signals", "scores")},
                opset_version=_OPSET,
                dynamo=False,
            )
        session = runtime.InferenceSession(file.getvalue())
        found = [
            (session.run(None, {x.name: feed[x.name] for x in session.get_inputs()})[0], expected)
            for feed, expected in (case(0, 7), case(1, 1), case(length, 20))
        ]
    except Exception as error:  # the exporter and the runtime share no class of errors
        reason = str(error).strip().partition("\n")[0]
        raise RunError(f"user_encoder={name} cannot be written as ONNX: {reason}") from error
    if not all(np.allclose(*pair, rtol=_TOLERANCE, atol=_TOLERANCE) for pair in found):
        raise RunError(
            f"user_encoder={name} scores otherwise as ONNX; does it branch on its input?"
        )
    return file.getvalue()
