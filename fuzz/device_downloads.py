"""A fedrec device downloads a publisher's feed, in which one file has been changed.

The device must refuse the feed with an error of its own, or be able to read all that it stored.
An input is a byte for the file, and then a script of edits.
"""

import asyncio
import tempfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from fedrec.deployment.downloading import Downloader, own_library
from fedrec.deployment.feed import INDEX, Board, Entry, Index, Page, Settings, Weights, encode
from fedrec.errors import FedRecError

from .edits import SEED_SCRIPTS, edited

_EDITION, _VECTOR = "0123456789ab", np.ones(4, "<f2").tobytes()
_ENTRIES = [
    Entry("a", "A title", "news", 1_700_000_000, True, _VECTOR),
    Entry("b", "Another", "sport", 1_700_000_100, True, _VECTOR),
    Entry("a", "A title", "news", 1_700_000_000, False, b""),
]
_RECIPE = {"width": 4, "history": 6, "epsilon": 2.0, "privacy": "dp"}
FEED = {
    INDEX: encode(Index(_EDITION, len(_ENTRIES), 0, 0)),
    f"{_EDITION}-settings-0": encode(Settings(_RECIPE)),
    f"{_EDITION}-articles-0-3": encode(Page(_ENTRIES)),
    f"{_EDITION}-counts-0": encode(Board.of(np.arange(2), np.ones(2))),
    f"{_EDITION}-model-0": encode(Weights(bytes(16))),
}


class Publisher:
    """It stands in for a device's `Courier`, and has a file for every name."""

    def __init__(self, feed):
        self._feed = feed

    async def download(self, name, most):
        return self._feed.get(name, b"")


def download(feed):
    with tempfile.TemporaryDirectory() as folder:
        asyncio.run(Downloader.up_to_date(Publisher(feed), Path(folder)))
        library = own_library(Path(folder))
        if count := len((catalogue := library.catalogue()).entries):
            assert catalogue.vectors.shape == (count, library.recipe.model.width)
            assert np.isfinite(catalogue.vectors).all() and len(catalogue.articles.titles) == count
        for number in library.numbers("counts"):
            assert np.isfinite(library.read("counts", number, Board).by_article(count)).all()


def check(data):
    name = list(FEED)[data[0] % len(FEED) if data else 0]
    feed = FEED | {name: edited(FEED[name], data[1:])}
    with suppress(*[FedRecError] * (feed != FEED)):
        download(feed)


def seeds():
    for file in range(len(FEED)):
        for script in b"", *SEED_SCRIPTS:
            yield bytes([file]) + script
