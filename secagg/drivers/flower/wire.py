"""What travels inside Flower's messages, and what both ends hash into a round's context."""

import hashlib
import json
from collections.abc import Mapping
from typing import TypeVar

import msgspec
from flwr.app import Array, ArrayRecord, ConfigRecord, RecordDict
from flwr.common.constant import SType

from secagg.crypto.identity import PublicIdentity
from secagg.drivers.flower.arrays import view_of
from secagg.errors import BadMessage, UsageError
from secagg.parties.admission import task_context
from secagg.parties.task_ledger import array_digest
from secagg.protocol.messages import Bytes32, Count
from secagg.protocol.threat import Threat

T = TypeVar("T")

RECORD = "secagg"

_FORMAT = "secagg-2"


class Terms(msgspec.Struct, frozen=True):
    """A node's public settings. The server adopts them, and can never set them."""

    threat: Threat
    min_contributors: Count
    roster_keys: tuple[Bytes32, ...]
    """Sorted; empty if the node has no roster, or accepts any part of it."""
    run_config: Bytes32
    settings: bytes
    committee_keys: tuple[Bytes32, ...] = ()
    min_senders: Count | None = None

    @property
    def committee(self) -> list[PublicIdentity]:
        return list(map(PublicIdentity, self.committee_keys))

    @property
    def roster(self) -> list[PublicIdentity]:
        return list(map(PublicIdentity, dict.fromkeys(self.roster_keys)))


class Hello(msgspec.Struct, tag=True):
    challenge: Bytes32


class Introduction(msgspec.Struct):
    terms: Terms
    identity: Bytes32 | None = None
    signature: bytes = b""
    senders: tuple[Bytes32, ...] = ()
    """From a committee member, its roster."""


class Step(msgspec.Struct, tag=True):
    request: bytes
    spec: bytes | None = None
    """Comes with the content, when an input is asked for."""
    round: bytes = b""
    """Comes with it too, and stays the same if one round asks for the input again."""


class Duty(msgspec.Struct, tag=True):
    """A request to a committee member."""

    request: bytes


Request = Hello | Step | Duty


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


def decode(decoder: msgspec.msgpack.Decoder[T], payload: bytes) -> T:
    try:
        return decoder.decode(payload)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError, UsageError):
        raise BadMessage("the secagg record is malformed") from None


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
    # Not the name of its class: a subclass, such as a deprecated alias, arrives as its base.
    kinds = [isinstance(value, kind) for kind in (ArrayRecord, ConfigRecord)]
    return [kinds, list(value.items())]
