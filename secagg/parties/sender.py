"""A sender's side of committee rounds, under any driver."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from secagg._files import File
from secagg.codecs.base import Codec
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.errors import UsageError
from secagg.parties.contributor import Contributor, check_value
from secagg.privacy import Budget
from secagg.privacy.ledger import Ledger
from secagg.protocol.committee.sending import CheckedCall
from secagg.protocol.committee.terms import checked_committee, least_senders
from secagg.protocol.round import checked_codec
from secagg.protocol.terms import context_digest


class Sender(Contributor):
    """Answers a committee's call with one message. It keeps no state between calls.

    `committee` must come from someone other than the server, and one of its members must be honest.
    An exact sum needs `min_senders`, and each task is answered once, by a record in the folder
    `ledger`. A codec with an epsilon is paid for from `budget`, by default one in that folder.
    Answering the same call again, as after a broken connection, is free. `CommitteeServer` shows a
    whole round.

    >>> import secagg
    >>> me, *members = [secagg.Identity.generate() for _ in range(3)]
    >>> sender = Sender(me, [member.public for member in members], min_senders=100)
    """

    def __init__(
        self,
        identity: Identity,
        committee: Iterable[PublicIdentity],
        *,
        min_senders: int | None = None,
        ledger: File | Ledger | None = None,
        budget: Budget | None = None,
        threads: int | None = None,
    ) -> None:
        if not isinstance(identity, Identity):
            raise UsageError(f"a sender needs its own Identity, not {type(identity).__name__}")
        super().__init__(identity, ledger, budget, threads)
        self._identity = identity
        self._committee = frozenset(checked_committee(committee))
        self._min_senders = min_senders

    def respond(
        self, call: bytes, codec: Codec[Any], value: Callable[[], object], *, context: bytes = b""
    ) -> bytes:
        """Return the message, or raise `BadMessage` or `Refusal`. `value` is as for a `Member`."""
        return b"".join(self.stream(call, codec, value, context=context))

    def stream(
        self, call: bytes, codec: Codec[Any], value: Callable[[], object], *, context: bytes = b""
    ) -> Iterator[bytes]:
        """Like `respond`, but in frames, each masked when it is taken."""
        check_value(value)
        least, hashed = (
            least_senders(checked_codec(codec), self._min_senders),
            context_digest(context),
        )
        checked = CheckedCall(call, self._identity, self._committee, least, codec, hashed)
        pieces, tally = self._input(
            checked, value, checked.digest, members_can_differ=True, fresh_masks=True
        )
        return checked.message(pieces, tally, self._threads)
