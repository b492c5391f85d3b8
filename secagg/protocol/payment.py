"""How a `Client`, a `Member` and a `Sender` pay for an input that has an epsilon."""

from typing import Any

from secagg._files import File
from secagg.codecs.base import Codec
from secagg.crypto.identity import Identity
from secagg.errors import Refusal, UsageError
from secagg.privacy import Budget
from secagg.privacy.ledger import Ledger, ledger_of


class Payer:
    """Pays from `budget` or, if that is None, from the budget in the party's ledger."""

    def __init__(
        self, identity: Identity | None, ledger: File | Ledger | None, budget: Budget | None
    ) -> None:
        if not isinstance(budget, Budget | None):
            raise UsageError(f"budget must be a Budget, not {type(budget).__name__}")
        self.ledger = ledger_of(ledger, identity)
        self._budget = budget

    def pay(self, codec: Codec[Any], round_id: bytes, *, fresh_masks: bool) -> bool:
        """Pay for an input or raise `Refusal`. False means that no budget covers the codec.

        Answering a round again costs nothing if the masks are new, because the server can sum only
        one of the answers. Under the same masks it would show a second draw of the noise.
        """
        budget = self._budget or (codec.privacy and self.ledger.budget(codec.privacy))
        if not budget:
            return False
        if not budget.charge(round_id, codec.cost) and not fresh_masks:
            raise Refusal(
                "this client has paid for an input under these keys, and sends no second one"
            )
        return True
