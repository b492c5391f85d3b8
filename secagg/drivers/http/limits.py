"""How long a server waits, and how much it holds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from secagg._checks import positive_number, whole_number
from secagg.errors import UsageError
from secagg.protocol.messages import EXCHANGES, Phase

# The keys' deadline allows for the download and the training, and the input's for the upload.
_DEADLINES = {**dict.fromkeys(EXCHANGES, 60.0), Phase.KEYS: 600.0, Phase.INPUT: 600.0}


@dataclass(frozen=True, kw_only=True)
class Limits:
    """How long a hub waits and how much it holds. All times are in seconds.

    Pass it as `limits=` to a `Hub` or a `CommitteeHub`. It raises `UsageError` for a limit that is
    not positive, and for a `deadline` that names an unknown phase.

    >>> limits = Limits(deadline={"keys": 3_600}, reconnect=30)
    >>> limits.deadline_of("keys"), limits.deadline_of("confirm")
    (3600.0, 60.0)
    """

    deadline: float | Mapping[str, float] = field(default_factory=dict)
    """How long a client has for its reply: one number, or a mapping from phases to numbers.

    The time runs from the request. A round whose keys were prepared opens with the input, and a
    client then has the deadlines of both the keys and the input for it.
    """
    reconnect: float = 15.0
    """How long a client or committee member may be without a connection before it is away."""
    stall: float = 60.0
    """How long an upload or a download may stand still."""
    idle: float = 30.0
    """How long a connection may go without a request."""
    idle_connections: int = 512
    """How many connections may be without a request, besides one for each client of a `Hub`."""
    requests_per_second: int = 1000
    """How many signed requests one identity may make of one worker."""
    grace: float = 2.0
    """How long stragglers are waited for once the sum can be unmasked without them."""
    staging_bytes: int = 2**30
    """How much memory unfinished uploads may take. One upload is let in whatever its size."""
    senders: int = 512
    """How many senders' uploads a `CommitteeHub` holds at once. Others come back later."""
    place: float = 60.0
    """How long a sender's place is kept, besides a second for each 100 kB of its upload."""

    def __post_init__(self) -> None:
        if isinstance(self.deadline, Mapping) and (unknown := set(self.deadline) - set(EXCHANGES)):
            raise UsageError(f"{unknown.pop()!r:.60} is not a phase: {', '.join(EXCHANGES)}")
        for phase in EXCHANGES:
            self.deadline_of(phase)
        positive_number("reconnect", self.reconnect)
        positive_number("stall", self.stall)
        positive_number("idle", self.idle)
        whole_number("idle_connections", self.idle_connections, 1, 2**20)
        whole_number("requests_per_second", self.requests_per_second, 1, 2**30)
        positive_number("place", self.place)
        positive_number("grace", self.grace)
        whole_number("staging_bytes", self.staging_bytes, 1, 2**60)
        whole_number("senders", self.senders, 1, 2**20)

    def deadline_of(self, phase: str) -> float:
        """Return the seconds that a client has for its reply in `phase`."""
        chosen = self.deadline
        if isinstance(chosen, Mapping):
            chosen = chosen.get(phase, _DEADLINES[Phase(phase)])
        return positive_number("a deadline", chosen)
