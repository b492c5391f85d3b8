"""All that a client remembers between phases, and the form in which any party is saved."""

from typing import Annotated, TypeVar

import msgspec

from secagg.crypto.hashing import DIGEST_BYTES, digest
from secagg.errors import UsageError
from secagg.protocol.messages import Bytes32, Count, Invite, Phase, Setup, exchanges_of

S = TypeVar("S")

SharePair = Annotated[bytes, msgspec.Meta(min_length=64, max_length=64)]


class Secrets(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """A client's own secrets, kept until its input is masked."""

    seal_key: Bytes32
    mask_key: Bytes32
    seed: Bytes32

    def __repr__(self) -> str:
        return "<secret>"


class Peer(msgspec.Struct, array_like=True, forbid_unknown_fields=True):
    """What a client keeps of another: the key that opens its shares, and its public mask key."""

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
    # Format 1 ends here. The defaults below are the values that hold for a client saved in it.
    setup: Setup | None = None
    """Takes the place of `invite` in a prepared round."""
    all_dealt: bool = False
    """Whether every peer on the key list delivered shares, and they all opened."""
    first_defaults: bool = True
    """Whether the round began under version 0.1.0, whose codecs and policy had other defaults."""

    def __repr__(self) -> str:
        return "<secret>"

    def forget_secrets(self) -> None:
        self.secrets, self.peers, self.held = None, {}, {}


def write_state(state: ClientState) -> bytes:
    return _write("client", 2, state)


def read_state(data: bytes) -> ClientState:
    return _checked("client", _read("client", (1, 2), ClientState, data))


def write_states(states: dict[bytes, ClientState]) -> bytes:
    """Store the rounds that a `Member` has under way, by their digests."""
    return _write("member", 1, states)


def read_states(data: bytes) -> dict[bytes, ClientState]:
    states = _read("member", (1,), dict[bytes, ClientState], data)
    return {digest: _checked("member", state) for digest, state in states.items()}


def write_secrets(secrets: dict[bytes, bytes]) -> bytes:
    """Store a committee member's keys, by the digests of their rounds."""
    return _write("committee-member", 1, secrets)


def read_secrets(data: bytes) -> dict[bytes, bytes]:
    return _read("committee-member", (1,), dict[bytes, Bytes32], data)


def _write(party: str, version: int, content: object) -> bytes:
    body = msgspec.msgpack.encode(content)
    return f"secagg-{party}-".encode() + bytes([version]) + digest(f"{party}-state", body) + body


def _read(party: str, versions: tuple[int, ...], kind: type[S], data: bytes) -> S:
    magic = f"secagg-{party}-".encode()
    if not isinstance(data, bytes) or not data.startswith(magic) or data == magic:
        raise UsageError(f"these bytes are not a saved {party}")
    version, rest = data[len(magic)], data[len(magic) + 1 :]
    if version not in versions:
        raise UsageError(f"the saved {party} has format version {version}; upgrade secagg")
    checksum, body = rest[:DIGEST_BYTES], rest[DIGEST_BYTES:]
    if checksum != digest(f"{party}-state", body):
        raise UsageError(f"the saved {party} is damaged: its checksum is wrong")
    try:
        return msgspec.msgpack.decode(body, type=kind)
    except (msgspec.DecodeError, UnicodeDecodeError):
        raise UsageError(f"the saved {party} is malformed") from None


def _checked(party: str, state: ClientState) -> ClientState:
    """Refuse a state whose phase or peers are not its round's, since the steps trust both."""
    opening = state.invite or state.setup
    clients = opening.clients if opening else 0
    phases = exchanges_of(opening).keys() - {Phase.KEYS} if opening else {Phase.KEYS}
    if (
        state.phase not in {*phases, Phase.DONE, Phase.ABORTED}
        or any(client >= clients for client in (*state.peers, *state.held))
        or state.index in state.peers
    ):
        raise UsageError(f"the saved {party} is malformed")
    return state
