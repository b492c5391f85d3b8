"""A hash by which a client knows an input that it has given before.

Two inputs are the same if they hold the same numbers or items. Hashing the lanes would miss that,
since rounding, salts and a codec's settings change them. So would hashing the object's bytes, which
change with its library, its dtype, its weight and the order of its keys.
"""

import hashlib
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping, Set
from typing import Any

import numpy as np

from secagg import codecs
from secagg.codecs.items import distinct, integers_below, is_integer, items_of
from secagg.codecs.labels import is_pandas
from secagg.codecs.trees import flatten, name_of, read
from secagg.crypto.hashing import tagged
from secagg.errors import InputError

_UNIONS = (codecs.BitmapUnion, codecs.SketchUnion)
_POOLED = (codecs.PooledMoments, codecs.PooledQuantiles)
_PIECE = 2**16
_EXACT_IN_FLOAT32 = 2**24


def value_digest(codec: codecs.Codec[Any], value: Any) -> bytes:
    """Hash a value that fits `codec`. A guess can be checked against it, so never store it bare."""
    if isinstance(value, codecs.Weighted):
        value = value.value
    if isinstance(codec, _UNIONS) or isinstance(value, Set):
        return _hashed(_items(value))
    if isinstance(codec, codecs.Histogram):
        counts = sorted((int(item), int(count)) for item, count in value.items() if count)
        return _hashed([ascii(counts).encode()])
    if isinstance(codec, _POOLED) and is_pandas(value, "DataFrame"):
        return _hashed(_rows(value))
    try:
        with np.errstate(over="ignore"):
            return _hashed(_tensors(value))
    except InputError:
        return _hashed([_foreign(value)])


def _items(value: object) -> list[Any]:
    """Sets of ids can be very large, so those are sorted as one array."""
    try:
        return [b"ids", distinct(integers_below(value, 2**63, "", "")).astype("<i8", copy=False)]
    except InputError:
        return [ascii(sorted({_item(item) for item in items_of(value)})).encode()]


def _item(item: Any) -> str:
    return ascii(int(item) if is_integer(item) else getattr(item, "item", lambda: item)())


def _rows(table: Any) -> Iterator[Any]:
    """Hash a table without its index or the order of its rows, which pooled statistics ignore."""
    columns = table[sorted(table.columns, key=str)]
    yield np.sort(sys.modules["pandas"].util.hash_pandas_object(columns, index=False).to_numpy())


def _tensors(value: object) -> Iterator[Any]:
    """Floats count as float32, so that the last bits of a double make no new value."""
    leaves, _ = flatten(value)
    for path in sorted(leaves, key=name_of):
        leaf, values = read(path, leaves[path])
        flat = values.reshape(-1)
        yield tagged("tensor", ascii((name_of(path), leaf.labels)).encode(), len(flat))
        for start in range(0, len(flat), _PIECE):
            piece = flat[start : start + _PIECE]
            if piece.dtype.kind in "iu" and np.abs(piece.astype("<i8")).max() > _EXACT_IN_FLOAT32:
                yield piece.astype("<i8")
            else:
                yield np.add(piece, 0, dtype="<f4", casting="unsafe")  # makes -0 into 0


def _foreign(value: object) -> bytes:
    """Return bytes for the input of a user's own codec, whose form is not known here."""
    if isinstance(value, Mapping):
        value = sorted(value.items(), key=lambda entry: ascii(entry[0]))
    try:
        return pickle.dumps(value, protocol=5)
    except (pickle.PicklingError, AttributeError, TypeError):
        return ascii(value).encode()


def _hashed(parts: Iterable[Any]) -> bytes:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(part)
    return hashed.digest()
