"""All that a client remembers between phases, and its stored form."""

from typing import Annotated

import msgspec

from secagg.crypto.hashing import DIGEST_BYTES, digest
from secagg.errors import UsageError
from secagg.protocol.messages import Bytes32, Count, Invite, Phase

_MAGIC = b"secagg-client-"
_VERSION = 1

SharePair = Annotated[bytes, msgspec.Meta(min_length=64, max_length=64)]


class Secrets(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """A client's own secrets, kept until its input is masked."""

    seal_key: Bytes32
    mask_key: Bytes32
    seed: Bytes32

    def __repr__(self) -> str:
        return "<secret>"


class Peer(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    opening_key: Bytes32
    mask_key: Bytes32

    def __repr__(self) -> str:
        return "<secret>"


class ClientState(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    context: Bytes32
    phase: Phase = Phase.KEYS
    index: Count = 0
    invite: Invite | None = None
    secrets: Secrets | None = None
    view: bytes = b""
    peers: dict[Count, Peer] = {}
    held: dict[Count, SharePair | None] = {}
    """For each dealer, the seed share and then the key share; None if they did not open."""
    signed_survivors: bytes = b""
    last_request: bytes = b""
    last_reply: bytes = b""

    def __repr__(self) -> str:
        return "<secret>"

    def forget_secrets(self) -> None:
        self.secrets, self.peers, self.held = None, {}, {}


_DECODER = msgspec.msgpack.Decoder(ClientState)


def write_state(state: ClientState) -> bytes:
    body = msgspec.msgpack.encode(state)
    return _MAGIC + bytes([_VERSION]) + digest("client-state", body) + body


def read_state(data: bytes) -> ClientState:
    if not isinstance(data, bytes) or not data.startswith(_MAGIC) or data == _MAGIC:
        raise UsageError("these bytes are not a saved client")
    version, rest = data[len(_MAGIC)], data[len(_MAGIC) + 1 :]
    if version != _VERSION:
        raise UsageError(f"the saved client has format version {version}; upgrade secagg")
    checksum, body = rest[:DIGEST_BYTES], rest[DIGEST_BYTES:]
    if checksum != digest("client-state", body):
        raise UsageError("the saved client is damaged: its checksum is wrong")
    try:
        state = _DECODER.decode(body)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise UsageError("the saved client is malformed") from None
    if not _names_are_possible(state):
        raise UsageError("the saved client is malformed")
    return state


def _names_are_possible(state: ClientState) -> bool:
    """The steps trust that peers and dealers are in the round, and that peers are others."""
    clients = state.invite.clients if state.invite else 0
    in_round = all(client < clients for client in (*state.peers, *state.held))
    return in_round and state.index not in state.peers
