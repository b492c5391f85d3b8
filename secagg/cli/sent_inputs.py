"""Which task an input of `secagg join` answers, in the record of what has been sent."""

import hashlib
from collections.abc import Iterable, Mapping
from functools import cached_property
from pathlib import Path

from secagg.cli.tasks import FileTask
from secagg.crypto.hashing import digest
from secagg.crypto.identity import Identity, PublicIdentity
from secagg.errors import Reason, Refusal, UsageError
from secagg.parties.signed_roster import SignedRoster
from secagg.privacy.ledger import Ledger

_RISK = "a server that compares two rounds can work out the input of whoever is in only one"


class SentInputs(Ledger):
    """The ledger of `secagg join`. A task is its label or, with none, its values and their layout.

    It refuses a repeated task only where two sums could be over different parties: under a dropout,
    with a committee, or after a signed roster has changed.
    """

    def __init__(
        self, folder: Path, identity: Identity, task: FileTask, label: bytes, *, again: bool
    ) -> None:
        super().__init__(folder, identity)
        self._again = again
        self._label = digest("ledger-label", label) if label else None
        self._values = digest("ledger-values", _hashed(task.content()))
        self._task = self._label or self._values
        # A corrected input gives away nearly as much as the same one.
        self._layout = digest("ledger-layout", _hashed(task.layout()))
        self._input = task
        self._with_members: list[bytes] = []
        self._roster_is_new = False

    def among(self, roster: Mapping[PublicIdentity, str]) -> None:
        """Note whom the input will be added with. The server decides when a signed roster comes."""
        keys = sorted(who.key for who in roster)
        tasks = filter(None, [self._label, self._layout])
        self._with_members = [digest("ledger-members", task, *keys) for task in tasks]
        is_known = self.holds(self._with_members[0])
        self._roster_is_new = isinstance(roster, SignedRoster) and not is_known

    def check(self, *, members_can_differ: bool) -> None:
        """Fail before the round if this task has been answered, or the record cannot be written."""
        answered = [self._label] if self._label else [self._values, self._layout]
        if self._blocks(members_can_differ) and (
            any(map(self.holds, answered)) or self._sent_of_old()
        ):
            raise UsageError(self._refusal())
        self.require_room()

    def enter(
        self, description: str, context: bytes, round_id: bytes | None, members_can_differ: bool
    ) -> None:
        same_round = round_id and digest("ledger-round", self._task, self._values, round_id)
        if same_round and self.holds(same_round):
            return
        blocks = self._blocks(members_can_differ or self._roster_is_new)
        if blocks and self._sent_of_old():
            raise Refusal(self._refusal()).because(Reason.REPEATED_TASK)
        for entry in [self._label] if self._label else [self._layout, self._values]:
            if not self.add(entry) and blocks:
                raise Refusal(self._refusal()).because(Reason.REPEATED_TASK)
        if self._label:  # or leaving the label out would make the same input a new task
            self.add(self._values)
            self.add(self._layout)
        for entry in self._with_members:
            self.add(entry)
        self._roster_is_new = False
        if same_round:
            self.add(same_round)

    @cached_property
    def _earlier(self) -> list[tuple[bytes, bytes]]:
        return [
            (digest("ledger-values", _hashed(content)), _hashed(first_format))
            for content, first_format in self._input.earlier_contents()
        ]

    def _sent_by_first_release(self) -> bool:
        """Say whether version 0.1.0 sent these values. It recorded no label, so any counts."""
        return any(self.holds(first_format) for _, first_format in self._earlier)

    def _values_sent(self) -> bool:
        return any(self.holds(values) for values, _ in self._earlier)

    def _sent_of_old(self) -> bool:
        return self._sent_by_first_release() or (not self._label and self._values_sent())

    def _blocks(self, members_can_differ: bool) -> bool:
        return members_can_differ and not self._again

    def _refusal(self) -> str:
        if self._sent_by_first_release():
            return (
                f"an earlier version of secagg has sent these values, and {_RISK}; if this is a "
                "new task, or all parties accept that risk, pass --again"
            )
        if self._label:
            sent = "an input has been sent under this --label"
        elif self._values_sent():
            sent = "these values have been sent before"
        else:
            sent = (
                f"{self._input.alike} has been sent before, so with no --label this input counts "
                "as a correction of that one"
            )
        if self._roster_is_new:
            sent = f"the roster has changed, but {sent}"
        return (
            f"{sent}, and {_RISK}; for a new task, such as another month's, the server and all "
            "parties give a new --label, or if all accept that risk, pass --again"
        )


def _hashed(parts: Iterable[bytes]) -> bytes:
    hashed = hashlib.sha256()
    for part in parts:
        hashed.update(digest("ledger-part", part))
    return hashed.digest()
