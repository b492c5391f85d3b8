"""A committee member's connection: it answers whatever it is asked, once."""

import asyncio
import hashlib
from collections.abc import Iterable
from contextlib import suppress

from secagg.crypto.identity import Identity, PublicIdentity
from secagg.drivers.websocket import tls, wire
from secagg.drivers.websocket.answers import Answer
from secagg.drivers.websocket.client_connection import ConnectionToHub
from secagg.drivers.websocket.dialler import Dialler, Finished
from secagg.errors import BadMessage, MissingExtra, PeerError
from secagg.protocol.committee.headers import PROVED_ROW
from secagg.protocol.committee.member import CommitteeMember
from secagg.protocol.committee.terms import SenderRoster, checked_senders
from secagg.protocol.framing import MAX_FRAME_BYTES


async def serve_as_member(
    url: str,
    identity: Identity,
    senders: SenderRoster | Iterable[PublicIdentity],
    *,
    ca: tls.File | None = None,
    allow_plaintext: bool = False,
    patience: float | None = None,
    silence: float = 30.0,
) -> None:
    """Be a member in every round of a `CommitteeHub`, and return when that has finished.

    `senders` must come from someone other than the server. The other arguments are those of a
    `Session`, but by default a member never tires of dialling.

    >>> async def main(identity, senders):
    ...     await serve_as_member("wss://hub.example:8765", identity, senders, ca="hub.pem")
    """
    duties = _Duties(identity, checked_senders(senders))
    dialler = Dialler(url, identity, wire.MEMBER, ca, allow_plaintext, patience, silence)
    with suppress(Finished):
        await dialler.persist(duties.attend)


class _Duties:
    def __init__(self, identity: Identity, senders: SenderRoster) -> None:
        self._member = CommitteeMember(identity, senders)
        self._largest_request = PROVED_ROW.size * len(senders.identities) + 2 * MAX_FRAME_BYTES
        # The member answers once, so a request that comes again gets the frames of the first time.
        self._answers: dict[bytes, Answer] = {}

    async def attend(self, connection: ConnectionToHub) -> None:
        wire.log.info("connected")
        while True:
            message = await connection.receive()
            if isinstance(message, wire.Duty):
                await self._answer(message, connection)
            elif isinstance(message, wire.End):
                self._answers = {}
                wire.log.info("the round has ended")
            else:
                raise BadMessage("the server's message is out of turn")

    async def _answer(self, duty: wire.Duty, connection: ConnectionToHub) -> None:
        request = await connection.download(duty.size, self._largest_request)
        try:
            answer = await asyncio.to_thread(self._answer_to, duty.step, request)
        except (PeerError, MissingExtra) as error:
            wire.log.warning("declined a round: %s", error)
            await connection.send(wire.Decline(duty.round))
        else:
            await answer.send(connection, duty.round)

    def _answer_to(self, step: int, request: bytes) -> Answer:
        name = hashlib.sha256(request).digest()
        if name not in self._answers:
            self._answers = {name: Answer(step, self._member.stream(request))}
        return self._answers[name]
