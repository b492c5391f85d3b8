"""A ledger that knows a task by what the client's own code is given."""

import hashlib
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg._files import File
from secagg.crypto.hashing import digest
from secagg.crypto.identity import Identity
from secagg.errors import Reason, Refusal
from secagg.privacy import Budget, Privacy
from secagg.privacy.ledger import Ledger, ledger_of
from secagg.privacy.spent import SpentFile


class TaskLedger(Ledger):
    """Stands between a `Member` or `Sender` and its `ledger`, and decides what a task is.

    A round's context cannot name its task, because it covers all that the server sends. The server
    could change the context in a way that makes no difference to the input, such as the order of
    two keys, and so get the same input again. The driver therefore sets `task` to a function that
    hashes only what the client's code is given. Under another `label`, which only the client sets,
    every task is new.
    """

    task: Callable[[], bytes]

    def __init__(
        self, ledger: File | Ledger | None, owner: Identity | None, label: str = ""
    ) -> None:
        self._ledger = ledger_of(ledger, owner)
        self._label = label

    def enter(
        self, description: str, context: bytes, round_id: bytes | None, members_can_differ: bool
    ) -> None:
        # Version 0.2.0 named a task by its round's codec and context.
        of_old = digest("ledger-task", description.encode(), context)
        if members_can_differ and not self._label and self._ledger.holds(of_old):
            raise Refusal("this client has answered the same task before").because(
                Reason.REPEATED_TASK
            )
        task = self.task() if members_can_differ else context
        self._ledger.enter(f"task labelled {self._label}", task, round_id, members_can_differ)

    def budget(self, privacy: Privacy) -> Budget:
        return self._ledger.budget(privacy)

    def _spent(self) -> SpentFile | dict[bytes, bytes]:
        return self._ledger._spent()


def array_digest(values: NDArray[Any]) -> bytes:
    """Hash an array's type, shape and values, but not how they lie in memory."""
    plain = np.asarray(values, values.dtype.newbyteorder("<"), order="C")
    layout = f"{plain.dtype.str} {plain.shape}".encode()
    return digest(
        "task-array", layout, hashlib.sha256(plain.reshape(-1).view(np.uint8).data).digest()
    )
