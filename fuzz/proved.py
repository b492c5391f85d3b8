"""One changed message in a proved committee round, and then the rest of the round.

Only typed errors may follow, no changed upload may count, and the sum of the others must be right.
An input is a byte each for the hop, the frame and the mode, and then a script of edits.
"""

import random
from contextlib import suppress
from itertools import product
from unittest.mock import patch

import msgspec
import numpy as np

from secagg import BadMessage, Refusal, Sender, TooFewClients
from secagg.crypto import entropy
from secagg.privacy import MemoryLedger
from secagg.protocol.committee.headers import PROVED_ROW, signed_header
from secagg.protocol.committee.proofs import challenges
from secagg.protocol.committee.sending import read_call
from secagg.protocol.committee.terms import Opening
from secagg.protocol.framing import read_frames, write_frame
from secagg.protocol.messages import InputBlock
from secagg.protocol.packing import unpack_blocks
from tests.proofs.kit import Lanes, Proving
from tests.reference import wire

from . import messages
from .edits import SEED_SCRIPTS, edited

# This bound takes a field of 33 bits, whose elements are packed across bytes.
CODEC = Lanes(lanes=20, bound=2**23)
VALUES = np.array([[3, -1, 0], [-2048, 2048, 0], [5, 5, 70]])
VICTIM = 1


def with_body(true, body):
    return wire.envelope(true[3], true[4], true[12:44], body)


def edit_body(true, script):
    return with_body(true, edited(true[44:-32], script))


def edit_field(true, script):
    fields = msgspec.msgpack.decode(true[44:-32])
    messages.edit_one_of(fields, script)
    return with_body(true, msgspec.msgpack.encode(fields))


MODES = [messages.edit_anywhere, messages.edit_under_checksum, edit_body, edit_field]


def content(data):
    """Return what is said. A receiver may overlook a change of spelling or of the envelope."""
    return [frame.message() for frame in read_frames(data)]


def send(round, senders=(0, 1, 2)):
    for sender in senders:
        round.server.take(round.honest(sender, VALUES[sender]))


def check_sum(round, included=(0, 1, 2)):
    result = round.finish()
    assert result.included == list(included), "a changed message decided who is in the sum"
    expected = np.pad(VALUES[result.included].sum(axis=0), (0, len(result.value) - 3))
    assert np.array_equal(result.value, expected), "a changed message spoiled the sum"


def summons(round, change):
    true = write_frame(round.server.terms.summons, VICTIM, round.server.terms.digest)
    with suppress(BadMessage, Refusal):
        round.members[VICTIM].respond(change(true))
    send(round)
    check_sum(round)


def call(round, change):
    sender = Sender(round.senders[VICTIM], round.committee, ledger=MemoryLedger())
    changed = change(true := round.server.call)
    with suppress(BadMessage, Refusal):
        sender.respond(changed, CODEC, lambda: VALUES[VICTIM])
        assert content(changed) == content(true), "a sender answered a changed call"


def upload(round, change):
    """Someone on the way changes an upload, and the true one comes after it."""
    changed = change(true := round.honest(VICTIM, VALUES[VICTIM]))
    with suppress(BadMessage):
        round.server.take(changed)
        assert content(changed) == content(true), "a changed upload was taken"
    round.server.take(true)
    send(round, (0, 2))
    check_sum(round)


def signed_upload(round, change):
    """The sender changes its own blocks, and signs for them, so that the verifiers must judge."""
    changed = change(true := round.honest(VICTIM, VALUES[VICTIM]))
    send(round, (0, 2))
    intact = False
    with suppress(BadMessage):
        round.server.take(signed_again(round, true, changed))
        intact = proved_content(round, changed) == proved_content(round, true)
    check_sum(round, (0, 1, 2) if intact else (0, 2))


def proved_content(round, data):
    """No challenge follows the last block, so its spare bits mean nothing."""
    *hashed, last = (part.lanes for part in content(data) if isinstance(part, InputBlock))
    return hashed, unpack_blocks([last], round.claim.blocks[-1:]).tolist()


def signed_again(round, true, changed):
    header, terms = content(true)[0], round.server.terms
    blocks = [part for part in content(changed) if isinstance(part, InputBlock)]
    if len(blocks) < 3:
        return changed
    *first_part, digits, proofs = (block.lanes for block in blocks)
    first = challenges.first_challenge(digest_of(round), header.identity, header.key, first_part)
    hashes = first + challenges.proof_hash(challenges.second_challenge(first, digits), proofs)
    header = signed_header(round.senders[VICTIM], digest_of(round), header.key, hashes)
    return b"".join(write_frame(part, 0, terms.digest) for part in (header, *blocks))


def digest_of(round):
    return Opening(round.server.terms, read_call(round.server.call).keys).digest


def query(round, change):
    send(round)
    changed = change(true := round.server.batch(full=False).request(VICTIM))
    # A request that has lost its query asks for the answer, which `listing` covers.
    if wire.split(true)[1][:4] not in changed:
        return
    with suppress(BadMessage, Refusal):
        round.members[VICTIM].respond(changed)
        assert content(changed) == content(true), "a member verified a changed query"
    check_sum(round)


def reply(round, change):
    send(round)
    batch = round.server.batch(full=False)
    changed = change(true := round.members[VICTIM].respond(batch.request(VICTIM)))
    with suppress(BadMessage):
        batch.receive(VICTIM, changed)
        assert VICTIM in batch.waiting or content(changed) == content(true), (
            "a changed reply counts"
        )
    round.ask(batch)
    round.server.settle(batch)
    check_sum(round)


def listing(round, change):
    server, member = closed(round), round.members[VICTIM]
    changed = change(true := server.request(VICTIM))
    try:
        answered = member.respond(changed)
    except BadMessage:
        return check_sum(round)
    except Refusal:
        return None
    with suppress(Refusal):
        member.respond(true)
        raise AssertionError("a member answered twice with one key")
    rows = [set(wire_rows(part)) for part in (changed, true)]
    assert rows[0] <= rows[1], "a member answered for a changed header"
    try:
        server.receive(VICTIM, answered)
    except BadMessage:
        assert content(changed) != content(true)
        return None
    return check_sum(round)


def wire_rows(request):
    listed = b"".join(part.headers for part in content(request)[1:])
    return (listed[at : at + PROVED_ROW.size] for at in range(0, len(listed), PROVED_ROW.size))


def answer(round, change):
    """Soundness trusts the members, so a changed answer may give a wrong sum."""
    server = closed(round)
    changed = change(round.members[VICTIM].respond(server.request(VICTIM)))
    server.receive(0, round.members[0].respond(server.request(0)))
    with suppress(BadMessage):
        server.receive(VICTIM, changed)
    with suppress(TooFewClients):
        server.advance()
        assert server.result.included == [0, 1, 2]


def closed(round):
    send(round)
    round.verify()
    round.server.advance()
    return round.server


HOPS = [summons, call, upload, signed_upload, query, reply, listing, answer]


def play(hop, change):
    # The same draws every time, so that a finding can be replayed.
    with patch.object(entropy, "random_bytes", random.Random(0).randbytes):
        hop(Proving(CODEC, senders=len(VALUES)), change)


def check(data):
    def change(true):
        frames = wire.split(true)
        at = data[1] % len(frames)
        frames[at] = MODES[data[2] % len(MODES)](frames[at], data[3:])
        return b"".join(frames)

    if len(data) >= 3:
        play(HOPS[data[0] % len(HOPS)], change)


def seeds():
    flip = bytes([3, 70, 0])
    for number, hop in enumerate(HOPS):
        frames = range({upload: 4, signed_upload: 4, query: 3, listing: 2, answer: 2}.get(hop, 1))
        for frame, mode in product(frames, range(len(MODES) - 1)):
            yield bytes([number, frame, mode]) + SEED_SCRIPTS[(frame + mode) % len(SEED_SCRIPTS)]
        # The eleventh field of a summons is its claim, and a call holds a summons.
        fields = {summons: [[10], [9], [4]], call: [[0, 10], [1]], upload: [[1], [2], [3]]}
        for frame, path in product(frames, fields.get(hop, [[1]])):
            yield bytes([number, frame, len(MODES) - 1, *path]) + flip
