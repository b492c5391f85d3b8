"""Hashes of click data, by which a run tells whether it is given the data that it began with."""

import hashlib
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from fedrec.data.dataset import Dataset, Impressions


def whole_fingerprint(data: Dataset) -> str:
    """Returns a fingerprint of all splits, and of the clicks of a log that are in none."""
    splits = data_fingerprint(data, data.train, data.validation, data.test)
    return _digest(splits, [] if data.log is None else vars(data.log).values())


def data_fingerprint(data: Dataset, *splits: Impressions) -> str:
    columns: list[NDArray[Any]] = [] if data.vectors is None else [data.vectors]
    for split in splits:
        columns += [split.reader, split.time, split.clicked]
        for rows in split.history, split.candidates:
            columns += [rows.values, rows.starts, rows.ends]
    return _digest([data.articles, data.readers], columns)


def _digest(text: object, columns: Iterable[NDArray[Any]]) -> str:
    digest = hashlib.sha256(msgspec.msgpack.encode(text))
    for column in columns:
        digest.update(np.ascontiguousarray(column).data)
    return digest.hexdigest()
