"""What travels inside Flower's messages, and what both ends hash into a round's context."""

import hashlib
import json
from collections.abc import Mapping

from flwr.app import Array, ArrayRecord, ConfigRecord, MessageType, RecordDict
from flwr.common.constant import SType

from secagg.drivers.flower.arrays import view_of
from secagg.errors import BadMessage
from secagg.parties.admission import task_context
from secagg.parties.task_ledger import array_digest

RECORD = "secagg"

_FORMAT = "secagg-2"


def category(message_type: str) -> str:
    return message_type.partition(".")[0]


def trains(message_type: str) -> bool:
    return category(message_type) == MessageType.TRAIN


def channel(node: int) -> tuple[str, bytes]:
    return "flower", str(node).encode()


def pack(payload: bytes) -> ArrayRecord:
    # Flower sends an Array in chunks, where a ConfigRecord would have to fit in one request.
    return ArrayRecord({RECORD: Array("uint8", (len(payload),), _FORMAT, payload)})


def unpack(content: RecordDict) -> bytes:
    record = content.get(RECORD)
    array = record.get(RECORD) if isinstance(record, ArrayRecord) else None
    if array is None:
        raise BadMessage("the message holds no secagg record; does the ClientApp use SecureMod?")
    if array.stype != _FORMAT:
        raise BadMessage(f"the message has format {array.stype!a:.40}, not {_FORMAT!a}")
    return array.data


def fingerprint(value: object) -> bytes:
    """Hash records or a config. Order counts, since an app may read arrays by position."""
    return hashlib.sha256(json.dumps(value, default=_as_json).encode()).digest()


def round_context(
    message_type: str, group_id: str, run_config: bytes, spec: bytes, content: RecordDict
) -> bytes:
    """Cover all that the server hands to the app's code, so that it must be the same for all."""
    route = (message_type.encode(), group_id.encode())
    return task_context(*route, run_config, spec, fingerprint(content))


def task_of(message_type: str, content: RecordDict) -> bytes:
    """Hash which handler is called, and the values in its message, however they are written.

    The run config is left out, or a run with more rounds would repeat the tasks of a shorter one.
    """
    return fingerprint([message_type.removesuffix(".default"), _values_in(content)])


def _values_in(value: object) -> object:
    if isinstance(value, Array):
        return array_digest(view_of(value)) if value.stype == SType.NUMPY else value.data
    if isinstance(value, Mapping):
        return {name: _values_in(value[name]) for name in sorted(value)}
    return value


def _as_json(value: Array | RecordDict | bytes) -> object:
    if isinstance(value, bytes):
        return {"bytes": hashlib.sha256(value).hexdigest()}
    if isinstance(value, Array):
        return [value.dtype, value.shape, value.stype, value.data]
    # The class's name is not hashed, since a subclass, such as an alias, arrives as its base.
    kinds = [isinstance(value, kind) for kind in (ArrayRecord, ConfigRecord)]
    return [kinds, list(value.items())]
