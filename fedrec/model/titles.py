"""Loads a language model, and keeps its frozen part's output for every title on disk."""

import hashlib
import importlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
from huggingface_hub import cached_assets_path
from torch import Tensor

from fedrec.data.dataset import Indices
from fedrec.errors import RecipeError
from fedrec.progress import Progress, no_progress
from newsmodels import SplitLanguageModel

_CACHE_FORMAT = 1
_BATCH = 64
_STATES, _LENGTHS = "states.npy", "lengths.npy"
_MAPPED_FROM = 2**20  # bytes


def quiet_transformers() -> Any:
    """Import `transformers` late, since that takes seconds, and keep it from printing."""
    transformers = importlib.import_module("transformers")
    transformers.logging.disable_progress_bar()
    transformers.logging.set_verbosity_error()
    return transformers


def load_language_model(name: str, trained_layers: int) -> tuple[Any, SplitLanguageModel]:
    """The tokenizer and the encoder with this Hugging Face name, or in this folder."""
    transformers = quiet_transformers()
    try:
        tokenizer = transformers.AutoTokenizer.from_pretrained(name, trust_remote_code=False)
        encoder = transformers.AutoModel.from_pretrained(name, trust_remote_code=False).float()
        if encoder.config.is_encoder_decoder:
            raise ValueError("it has a decoder too")
        # Its output is unused, and a checkpoint without it would get new weights at each load.
        if hasattr(encoder, "pooler"):
            encoder.pooler = None
        return tokenizer, SplitLanguageModel(encoder, trained_layers)
    except (OSError, ValueError) as error:
        reason = str(error).strip().partition("\n")[0]
        raise RecipeError(f"cannot use the encoder {name!r}: {reason}") from error


def fingerprint(tokenizer: Any, language: SplitLanguageModel) -> str:
    """Names the pretrained encoder by its content, since a name or a folder can be reused."""
    words = sorted(tokenizer.get_vocab().items())
    digest = hashlib.sha256(msgspec.msgpack.encode([words, tokenizer("Cased café")["input_ids"]]))
    for _, weight in sorted(language.encoder.named_parameters()):
        digest.update(weight.detach().cpu().contiguous().numpy().data)
    return digest.hexdigest()


def cache_entry(cache: Path | None, kind: str, key: list[Any]) -> Path:
    root = cached_assets_path(
        "fedrec", subfolder=kind, assets_dir=cache or os.environ.get("FEDREC_CACHE")
    )
    return root / hashlib.sha256(msgspec.msgpack.encode([_CACHE_FORMAT, *key])).hexdigest()[:32]


@contextmanager
def staged(path: Path) -> Iterator[Path]:
    """Give a draft that then becomes `path` whole, even if another run is writing the same file."""
    with tempfile.TemporaryDirectory(dir=path.parent) as staging:
        yield (draft := Path(staging, path.name))
        draft.replace(path)


class TitleStates:
    """The frozen token states of every title, as half floats in memory-mapped files.

    Each cache entry holds the titles that were new when it was written, and never changes.
    """

    def __init__(
        self,
        titles: Sequence[str],
        tokenizer: Any,
        language: SplitLanguageModel,
        max_tokens: int,
        cache: Path | None = None,
        progress: Progress = no_progress,
    ) -> None:
        self.source = fingerprint(tokenizer, language)
        encoder = [self.source, language.trained_layers, max_tokens]
        listing = cache_entry(cache, "titles", encoder).with_suffix(".json")
        # Release 0.1.0 kept whole catalogues under this name, with no list of their titles.
        if ((whole := cache_entry(cache, "titles", [*encoder, titles])) / _LENGTHS).exists():
            _list_titles(whole / listing.name, titles)
        places = _find(titles, listing)
        if new := [title for title in dict.fromkeys(titles) if title not in places]:
            folder = cache_entry(cache, "titles", [*encoder, new])
            tokens = tokenizer(new, truncation=True, max_length=max_tokens)["input_ids"]
            _write_states(folder, tokens, language, progress)
            _list_titles(folder / listing.name, new)
            places |= {title: (folder, row) for row, title in enumerate(new)}

        folders: dict[Path, int] = {}
        found = [places[title] for title in titles]
        self._entries = np.array([folders.setdefault(each, len(folders)) for each, _ in found])
        lengths = [np.load(folder / _LENGTHS) for folder in folders]
        rows = np.cumsum([0, *map(len, lengths)])[self._entries] + [row for _, row in found]
        self.lengths: Indices = np.concatenate(lengths)[rows]
        self._starts = np.concatenate([np.cumsum(each) - each for each in lengths])[rows]
        self._states = [_open(folder / _STATES) for folder in folders]

    def batch(self, articles: Indices) -> tuple[Tensor, ...]:
        """Padded states and their mask."""
        lengths, entries = self.lengths[articles, None], self._entries[articles]
        steps = np.arange(max(1, lengths.max()))
        mask = steps < lengths
        positions = np.where(mask, self._starts[articles, None] + steps, 0)
        states = np.zeros((*mask.shape, self._states[0].shape[1]), np.float16)
        for entry in np.unique(entries[mask[:, 0]]):
            states[entries == entry] = self._states[entry].take(positions[entries == entry], 0)
        return torch.from_numpy(states).float(), torch.from_numpy(mask)


def _find(titles: Sequence[str], listing: Path) -> dict[str, tuple[Path, int]]:
    """The entry and row of each cached title. The oldest wins, so that states never change."""
    places: dict[str, tuple[Path, int]] = {}
    wanted, lists = set(titles), listing.parent.glob(f"*/{listing.name}")
    for path in sorted(lists, key=lambda path: path.stat().st_mtime_ns, reverse=True):
        folder, listed = path.parent, enumerate(msgspec.json.decode(path.read_bytes()))
        places |= {title: (folder, row) for row, title in listed if title in wanted}
    return places


def _list_titles(path: Path, titles: Sequence[str]) -> None:
    if not path.exists():
        with staged(path) as draft:
            draft.write_bytes(msgspec.json.encode(titles))


def _open(path: Path) -> Any:
    """Map only large files: a mapping keeps its file open, and small ones may number thousands."""
    return np.load(path, mmap_mode="r" if path.stat().st_size > _MAPPED_FROM else None)


def _write_states(
    folder: Path, tokens: list[list[int]], language: SplitLanguageModel, progress: Progress
) -> None:
    device = next(language.parameters()).device
    lengths = np.array([len(title) for title in tokens])
    starts = np.cumsum(lengths) - lengths
    folder.mkdir(exist_ok=True)
    with staged(folder / _STATES) as path:
        states = np.lib.format.open_memmap(
            path, "w+", np.float16, (int(lengths.sum()), language.width)
        )
        done = 0
        # Titles of one length go together, so no work is spent on padding.
        for length in np.unique(lengths[lengths > 0]):
            alike = np.flatnonzero(lengths == length)
            for part in np.split(alike, range(_BATCH, len(alike), _BATCH)):
                batch = torch.tensor([tokens[title] for title in part], device=device)
                output = language.frozen(batch, torch.ones_like(batch, dtype=torch.bool))
                states[starts[part, None] + np.arange(length)] = output.half().cpu().numpy()
                done += len(part)
                progress("Encoding titles, once", done, int((lengths > 0).sum()))
        states.flush()
        del states
    # The lengths go last: they mark the entry as whole, also for a run beside this one.
    with staged(folder / _LENGTHS) as path:
        np.save(path, lengths)
