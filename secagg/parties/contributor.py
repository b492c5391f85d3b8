"""How a series client or a sender pays for its input and encodes it, once a request is checked."""

import logging
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from secagg._files import File
from secagg.codecs.base import Codec, Encoding, Lanes, Unusable
from secagg.crypto.identity import Identity
from secagg.errors import Refusal, UsageError
from secagg.privacy import Budget
from secagg.privacy.ledger import Ledger
from secagg.protocol.payment import Payer
from secagg.protocol.vector import Tally, checked_threads

_LOG = logging.getLogger("secagg")


class CheckedRequest(Protocol):
    codec: Codec[Any]
    encoding: Encoding[Any]
    context: bytes
    everyone: bool


class Contributor:
    """Pays for an input, or records it, and then sends something whatever its data does."""

    def __init__(
        self,
        identity: Identity | None,
        ledger: File | Ledger | None,
        budget: Budget | None,
        threads: int | None,
    ) -> None:
        self._payer = Payer(identity, ledger, budget)
        self._threads = checked_threads(threads)
        self.clipped = 0
        """How many values of the last input were clipped. The count never leaves this client."""
        self.failure: Exception | None = None
        """Why the last input was unusable, if it was."""

    def _input(
        self,
        task: CheckedRequest,
        value: Callable[[], object],
        round_id: bytes,
        *,
        members_can_differ: bool,
        fresh_masks: bool,
    ) -> tuple[Iterator[Lanes], Tally]:
        """Pay for the input or record its task, and encode it, or a stand-in if it is unusable.

        With `fresh_masks` a round may be answered again; `Payer.pay` says why.
        """
        codec, encoding = task.codec, task.encoding
        if not self._payer.pay(codec, round_id, fresh_masks=fresh_masks):
            again = round_id if fresh_masks else None
            self._payer.ledger.enter(codec.description, task.context, again, members_can_differ)
        self.clipped, self.failure = 0, None
        exact = not codec.noised or encoding.has_exact_runs
        try:
            pieces, self.clipped = encoding.encode(value())
        except Refusal:
            raise
        except Exception as error:
            # The client stays in the round, because leaving would tell the server about its data.
            _LOG.exception("secagg: this client has no usable input")
            self.failure = error
            pieces = error.stand_in if isinstance(error, Unusable) else encoding.blank().pieces
            if task.everyone and exact:
                # The sum of the others would be one with a dropout, which nobody has allowed.
                pieces = (x for segment in encoding.segments for x in segment.filled(random=True))
        failed, clipped = self.failure is not None, self.clipped > 0
        return pieces, Tally(failed and exact, clipped and not codec.noised)


def check_value(value: object) -> None:
    if not callable(value):
        raise UsageError("the value must be a function that returns the input when it is due")
