"""The specification's rules on who answers what and who keeps a place, apart from the parties.

It never parses a message and never asks the server whom it dropped. It compares what arrives with
what was sent, and from that alone knows the dropout schedule that the faults amount to.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

from secagg import Plan


@dataclass
class _Record:
    """One client's true messages, with an entry for each phase that it has reached."""

    requests: list[bytes] = field(default_factory=list)
    replies: list[list[bytes]] = field(default_factory=list)
    arrived: set[bytes] = field(default_factory=set)
    astray: bool = False
    """It has rightly left the round, so nothing more is asked of it."""


class Referee:
    """Judges one lone round. Each `judge_` method returns what was done wrong, or None."""

    def __init__(self, plan: Plan, phases: Sequence[str], invitations: set[bytes]) -> None:
        self.lost: dict[int, str] = {}
        self._plan = plan
        self._phases = phases
        self._invitations = invitations
        """The invitations of every round so far, to which this one's are added."""
        self._turn = 0
        self._records = [_Record() for _ in range(plan.clients)]

    @property
    def phase(self) -> str:
        return self._phases[self._turn] if self._turn < len(self._phases) else "done"

    def is_astray(self, client: int) -> bool:
        return self._records[client].astray

    def asked(self, client: int, request: bytes) -> None:
        self._records[client].requests.append(request)
        if self.phase == "keys":
            self._invitations.add(request)

    def judge_client(self, client: int, request: bytes, frames: list[bytes] | None) -> str | None:
        """Judge a client's answer to `request`. `frames` is None if it refused."""
        record = self._records[client]
        answered = len(record.replies)
        if record.astray:
            return None
        if record.requests[answered : answered + 1] == [request]:
            if frames:
                record.replies.append(frames)
                return None
            record.astray = True
            isolated = not self._plan.complete and len(self.lost) > self._plan.dropouts
            return None if isolated else "refused a request that was in order"
        if answered and request == record.requests[answered - 1]:
            if self._phases[answered - 1] == "input":
                return "sent its input twice" if frames else None
            return None if frames == record.replies[-1] else "did not repeat its last reply"
        if request in self._invitations and not answered:
            # A new client cannot tell a stray invitation from its own.
            record.astray = True
            return None
        return "answered a damaged, stale or misrouted request" if frames else None

    def judge_server(self, client: int, frame: bytes, accepted: bool) -> str | None:
        record = self._records[client]
        if client in self.lost:
            return None
        if any(frame in reply for reply in record.replies):
            record.arrived.add(frame)
            return None if accepted else "refused a reply that was in order"
        if not self._has_answered(client) or self.phase in ("keys", "shares"):
            self.lost[client] = self.phase
        elif self.phase != self._phases[-1]:
            # An input or a signature that has arrived whole still counts.
            self.lost[client] = self._phases[self._turn + 1]
        return "accepted a damaged, stale or misrouted reply" if accepted else None

    def close_phase(self) -> None:
        for client in range(self._plan.clients):
            if not self._has_answered(client):
                self.lost.setdefault(client, self.phase)
        self._turn += 1

    def _has_answered(self, client: int) -> bool:
        record = self._records[client]
        replies = record.replies
        return len(replies) > self._turn and record.arrived.issuperset(replies[self._turn])
