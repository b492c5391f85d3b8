"""Undo what a handler did to `context.state`, for a round that asks for its input again.

Keeping the handler's result instead would put a whole model into the state in every round, and
Flower moves the state between processes, in one piece, for every message.
"""

import copy
from collections.abc import Iterator
from contextlib import contextmanager

import msgspec
from flwr.app import RecordDict
from flwr.common.serde import recorddict_from_proto, recorddict_to_proto
from flwr.proto.recorddict_pb2 import RecordDict as StoredRecords

from secagg.parties.patience import MOST_INPUTS

_UNDO = "undo"
# An honest server repeats a round no more often. With no limit, it could freeze the app's counters.
_MOST_REPEATS = MOST_INPUTS - 1


class _Undo(msgspec.Struct):
    round: bytes
    repeats: int
    added: list[str]
    replaced: bytes


@contextmanager
def once_per_round(state: RecordDict, saved: dict[str, bytes], round: bytes) -> Iterator[None]:
    """Begin from the `state` that `round` first found. `saved` lasts until the next message."""
    repeats = 0
    if last := saved.pop(_UNDO, None):
        undo = msgspec.msgpack.decode(last, type=_Undo)
        if undo.round == round and undo.repeats < _MOST_REPEATS:
            repeats = undo.repeats + 1
            for name in undo.added:
                state.pop(name, None)
            state.update(recorddict_from_proto(StoredRecords.FromString(undo.replaced)))
    before = copy.deepcopy(state)
    try:
        yield
    finally:
        changed = RecordDict({name: old for name, old in before.items() if state.get(name) != old})
        replaced = recorddict_to_proto(changed).SerializeToString()
        added = [name for name in state if name not in before]
        saved[_UNDO] = msgspec.msgpack.encode(_Undo(round, repeats, added, replaced))
