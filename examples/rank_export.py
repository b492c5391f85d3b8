"""Ranks as a device would, from a folder that `fedrec export` wrote. It needs no PyTorch.

pip install numpy onnxruntime
python examples/rank_export.py FOLDER [ID ...]   # the articles read, oldest first
"""

import json
import os
import sys
from pathlib import Path

import numpy as np

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # or it reports its use to its makers
import onnxruntime

NONE = -1  # an empty place in a list of articles; also no category, and no date


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=1, keepdims=True), 1e-6)


def rank(folder: Path, history: list[str]) -> list[tuple[str, float]]:
    """The id and score of each unread article in the pool, the best first."""
    about = json.loads((folder / "export.json").read_text())
    if about["format"] not in (1, 2):
        raise ValueError(f"cannot read format {about['format']}")
    articles = dict(np.load(folder / "articles.npz"))
    numbers = {name: number for number, name in enumerate(articles["ids"].tolist())}
    read = np.array([numbers[name] for name in history if name in numbers], np.int64)
    offered = np.setdiff1d(articles["pool"], read)
    if not len(offered):
        return []
    last = np.append(np.full(about["history"], NONE), read)[-about["history"] :]

    def vectors(listed: np.ndarray) -> np.ndarray:
        return articles["vectors"][listed] * (listed != NONE)[:, None]

    signals = articles["signals"][offered]
    if about["signal"] == "category":  # its share of the history
        own, theirs = articles["categories"][last[last != NONE]], articles["categories"][offered]
        signals = ((own == theirs[:, None]) & (own != NONE)).sum(1) / max(1, len(own))
    if about["signal"] == "counts" and last[-1] != NONE:  # the third: how often it follows the last
        for lifts in articles["lifts"][articles["paired"] == last[-1]]:
            signals[:, 2] = (offered[:, None] == articles["paired"]) @ lifts
    inputs = {
        "history": vectors(last),
        "mask": last != NONE,
        "trending": vectors(articles["trending"]),
        "trending_mask": articles["trending"] != NONE,
        "candidates": vectors(offered),
        "signals": signals.astype(np.float32),
    }
    model = onnxruntime.InferenceSession(folder / "ranker.onnx")
    [scores] = model.run(None, {each.name: inputs[each.name] for each in model.get_inputs()})
    if about["format"] == 2:  # it ranks by counts and age, and then by the model or by likeness
        own, theirs = (unit(vectors(each)) for each in (last[last != NONE], offered))
        likeness = theirs @ own.sum(0) / max(1, len(own)) ** 0.5
        scores = about["model_weight"] * scores + about["likeness_weight"] * likeness
        scores += articles["public"][offered]

    order = np.argsort(-scores, kind="stable")
    if not len(read) and not about["has_trends"]:
        order = np.lexsort([-scores, -articles["published"][offered]])  # the newest first
    if "stories" in articles:  # articles with one title have one number, and the best is kept
        order = order[np.sort(np.unique(articles["stories"][offered[order]], return_index=True)[1])]
    return list(zip(articles["ids"][offered[order]].tolist(), scores[order].tolist(), strict=True))


if __name__ == "__main__":
    for name, score in rank(Path(sys.argv[1]), sys.argv[2:])[:10]:
        print(f"{score:7.3f}  {name}")
