"""What a server tells its caller and its clients about a round."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from secagg.drivers.http import log
from secagg.protocol.messages import Phase


@dataclass(frozen=True)
class Progress:
    """Where a round stands. A hub passes it to the `on_progress` function of its `run`.

    >>> print(Progress(Phase.INPUT, answered=12, waiting=7, dropped={4: "declined"}))
    input: 12 answered, 7 waited for, 1 dropped
    """

    phase: Phase
    """The phase that is open."""
    answered: int
    """How many parties have answered in this phase."""
    waiting: int
    """How many parties the hub still waits for."""
    dropped: Mapping[int, str]
    """Why each client that has dropped out did so, by its index in the round."""

    def __str__(self) -> str:
        return (
            f"{self.phase}: {self.answered} answered, {self.waiting} waited for, "
            f"{len(self.dropped)} dropped"
        )


def report(on_progress: Callable[[Progress], object] | None, progress: Progress) -> None:
    try:
        if on_progress is not None:
            on_progress(progress)
    except Exception:
        # Clients may have spent their inputs; a fault in a display must not waste them.
        log.exception("the progress callback failed")


@dataclass(frozen=True)
class Receipt:
    """What the server tells a client or a sender about its input. The client cannot verify it.

    >>> Receipt(included=True, contributors=20, payload=b"the new model")
    Receipt(included=True, contributors=20)
    """

    included: bool | None
    """Whether the result holds this client's input; None if the client was away too long."""
    contributors: int
    """How many inputs are in the sum. For a sender it counts those that have come so far."""
    payload: bytes = field(repr=False)
    """What the server shared, if anything. Nothing proves that it is the true result."""
