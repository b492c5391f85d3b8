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
    """Holds an input in committee rounds, and answers each call with one message.

    It keeps no state between calls. Answering the same call again, as after a broken connection,
    costs nothing more. `CommitteeServer` shows a whole round.

    - `committee` lists the committee members, of whom one must be honest. The list must come from
      someone other than the server.
    - `min_senders` is the fewest inputs that a sum may have. An exact sum needs it.
    - `ledger` is the folder in which the sender records each task of an exact sum, so that it
      answers that once only. The default is `secagg` in the user's state folder.
    - `budget` pays for a codec with an epsilon. By default it is kept in the `ledger` folder.
    - `threads` limits the threads that mask an input.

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
        """Return the one message that answers `call`, with the masked result of `value()`.

        `value` is called only once the call has passed every check, and a failure in it is handled
        as in `Member.respond`. It raises `BadMessage` for a damaged call, `Refusal` for a call on
        other terms or a repeated task, and `BudgetSpent` if the budget cannot pay.
        """
        return b"".join(self.stream(call, codec, value, context=context))

    def stream(
        self, call: bytes, codec: Codec[Any], value: Callable[[], object], *, context: bytes = b""
    ) -> Iterator[bytes]:
        """Like `respond`, but yield the message in frames, each masked only when it is taken."""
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
