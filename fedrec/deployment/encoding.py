"""Turns titles into the vectors that devices download."""

from pathlib import Path

import numpy as np
import safetensors.torch

import secagg
from fedrec.data.dataset import Articles, Floats
from fedrec.errors import RunError
from fedrec.model import assemble_model, build_model
from fedrec.recipes import Recipe
from fedrec.runs.storage import FORMAT


def encode_titles(path: Path, recipe: Recipe, articles: Articles) -> Floats:
    """The first articles fix the projection, and `path` keeps it so that all vectors match."""
    if path.exists():
        model = assemble_model(recipe, articles)
        with safetensors.safe_open(path, "pt") as stored:
            if stored.metadata() != _metadata(model.inputs.source):
                raise RunError(f"{path} was made with another language model, or a later release")
        model.load_state_dict(safetensors.torch.load_file(path), strict=False)
    else:
        model = build_model(recipe, articles)
        own = {n: w.cpu().contiguous() for n, w in model.stored().items() if n.startswith("news.")}
        secagg.replace_file(path, safetensors.torch.save(own, _metadata(model.inputs.source)))
    return model.encode(np.arange(len(articles))).numpy()


def _metadata(source: str) -> dict[str, str]:
    return {"format": str(FORMAT), "source": source}
