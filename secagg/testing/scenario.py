"""One round as plain data, and the parties that can play it."""

from collections.abc import Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, replace
from functools import cached_property
from typing import Any

from secagg import (
    Client,
    Identity,
    Member,
    Plan,
    Policy,
    Round,
    Series,
    SeriesRound,
    Server,
    Threat,
    UsageError,
    codecs,
    plan,
)
from secagg.privacy.ledger import SimulatedIdentity
from secagg.protocol.threat import MALICIOUS
from secagg.testing.cheats import CHEATS, LEAST_LANES
from secagg.testing.committee import CommitteeParties
from secagg.testing.printing import source
from secagg.testing.seats import Seat

PHASES = ("keys", "shares", "input", "confirm", "unmask")
TENSOR_KINDS = ("sum", "mean", "weighted mean")
KINDS = (*TENSOR_KINDS, "bitmap union", "sketch union", "histogram")
"""The kinds of aggregate that a `Scenario` can have. Each is the codec of that name."""

_LINE = 72
# Only noised sums are proved. This noise changes a count with a chance of about 10^-18.
_FAINT_NOISE = codecs.Skellam(1e-9)


@dataclass(frozen=True, eq=False, repr=False)
class Parties:
    """A fresh server and clients for one round. `clients[i]` holds `values[i]` already.

    A driver that builds its own parties can take `round`, `identities`, `policy` and `values`.
    Parties on these identities keep their ledgers in memory, and start with empty ones.
    In a series, `server` is a round of `series` and each client is a `Seat`.

    >>> parties = Scenario("bitmap union", [{1}, {2}, {3}], universe=9).parties()
    >>> parties.server, parties.clients[0]
    (<Server in phase keys>, <Client in phase keys>)
    """

    scenario: "Scenario"
    round: Round[Any]
    server: Server[Any] | SeriesRound[Any]
    clients: list[Client | Seat]
    identities: list[Identity]
    policy: Policy
    values: list[Any]
    series: Series | None = None

    def next_round(self) -> "Parties":
        """Return the parties of the series' next round, with the same inputs and a new context."""
        seats = [client for client in self.clients if isinstance(client, Seat)]
        if self.series is None or not seats:
            raise UsageError("only the parties of a scenario with series=True have a next round")
        context = b"%d" % (int(seats[0].context) + 1)
        server = self.series.start(self.scenario.codec, context=context)
        return replace(self, server=server, clients=[replace(s, context=context) for s in seats])

    @property
    def drop(self) -> Mapping[int, str]:
        """The phase from which each client that drops out must send nothing."""
        return self.scenario.drop

    def silent(self, client: int, phase: str) -> bool:
        """Whether `client` must send nothing in `phase`."""
        return self.scenario.silent(client, phase)


@dataclass(frozen=True, eq=False, repr=False)
class Scenario:
    """One round as plain data: what is aggregated, under which threat, and who drops out.

    `kind` is "sum", "mean", "weighted mean", "bitmap union", "sketch union" or "histogram".

    `inputs` has one value for each client. `drop` maps a client's index to the phase from which it
    is silent. The settings from `bound` to `max_length` are those of the codec of that kind. A
    tensor kind always has a `precision`, which is bound / 2^20 unless you give one, whatever the
    codec would choose. The repr is code that rebuilds the scenario.

    With `series` it is a round of a `Series`, which has another plan. With a `committee` of so many
    committee members, the clients are its senders, of whom `min_senders` must send, and `threat` is
    not used. `cheats` maps senders of a histogram to names in `CHEATS`, and makes the round a
    proved one.

    >>> scenario = Scenario("bitmap union", [{1}, {2}, {3}, {4}], universe=9, drop={3: "input"})
    >>> scenario.survivors, scenario.must_succeed
    ([0, 1, 2], True)
    """

    kind: str
    inputs: Sequence[Any]
    threat: Threat = MALICIOUS
    drop: Mapping[int, str] = field(default_factory=dict)
    bound: Any = 8.0
    precision: float = 0.0
    clip: bool = False
    weights: Sequence[int] = ()
    max_weight: int = 1
    universe: int = 0
    capacity: int = 0
    max_length: int = 64
    series: bool = False
    committee: int = 0
    min_senders: int = 3
    cheats: Mapping[int, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise UsageError(f"{self.kind!r} is not one of the kinds: {', '.join(KINDS)}")
        if len(self.weights) != (self.clients if self.kind == "weighted mean" else 0):
            raise UsageError("a weighted mean takes one weight for each input, other kinds none")
        for client, phase in self.drop.items():
            if client not in range(self.clients) or phase not in PHASES:
                raise UsageError(f"drop maps a client's index to one of: {', '.join(PHASES)}")
        if self.committee and (self.series or set(self.drop.values()) - {"input"}):
            raise UsageError("a committee round is no series, and its senders drop only at 'input'")
        provable = self.committee and self.kind == "histogram" and self.universe >= LEAST_LANES
        for sender, cheat in self.cheats.items():
            if not provable or sender not in range(self.clients) or cheat not in CHEATS:
                raise UsageError(
                    "cheats maps a sender's index to one of CHEATS, and needs a committee and a "
                    f"histogram of {LEAST_LANES} items or more"
                )
        if self.kind in TENSOR_KINDS and not self.precision:
            object.__setattr__(self, "precision", self.bound / 2**20)

    @property
    def clients(self) -> int:
        """How many clients the round has."""
        return len(self.inputs)

    @property
    def plan(self) -> Plan:
        """The plan that the threat gives for so many clients."""
        return plan(self.clients, self.threat, series=self.series)

    @property
    def phases(self) -> tuple[str, ...]:
        """The phases that the round can have. A round that needs everyone has only two."""
        if self.committee:
            return ("keys", "input", *["verify"] * bool(self.cheats), "unmask")
        lone = self.threat.server == "malicious" and self.threat.dropout == 0
        everyone = not self.plan.dropouts if self.series else lone
        return ("keys", "input") if everyone else phases_of(self.plan)

    @cached_property
    def codec(self) -> codecs.Codec[Any]:
        """The library's codec for this kind and these settings."""
        if self.kind == "bitmap union":
            return codecs.BitmapUnion(self.universe)
        if self.kind == "sketch union":
            return codecs.SketchUnion(self.capacity, max_length=self.max_length)
        if self.kind == "histogram":
            noise = _FAINT_NOISE if self.cheats else None
            return codecs.Histogram(self.universe, self.bound, noise=noise)
        like = self.inputs[0]
        settings: dict[str, Any] = {"precision": self.precision, "clip": self.clip}
        if self.kind == "weighted mean":
            return codecs.WeightedMean(like, self.bound, max_weight=self.max_weight, **settings)
        return (codecs.Sum if self.kind == "sum" else codecs.Mean)(like, self.bound, **settings)

    @property
    def values(self) -> list[Any]:
        """The inputs as `codec` takes them, which for a weighted mean is with their weights."""
        if self.weights:
            return list(map(codecs.Weighted, self.inputs, self.weights))
        return list(self.inputs)

    def silent(self, client: int, phase: str) -> bool:
        """Whether `client` has dropped out by `phase`."""
        return client in self.drop and PHASES.index(self.drop[client]) <= PHASES.index(phase)

    @property
    def survivors(self) -> list[int]:
        """The clients that send their input and do not cheat, and so belong in the result."""
        honest = (client for client in range(self.clients) if client not in self.cheats)
        return [client for client in honest if not self.silent(client, "input")]

    @property
    def must_succeed(self) -> bool:
        """Whether so few drop out that the protocol owes a result."""
        if self.committee:
            return len(self.survivors) >= self.min_senders
        plan = self.plan
        if "unmask" not in self.phases:
            return len(self.survivors) == self.clients
        if self._reveals_early(missing_from="confirm"):
            return True
        unmaskers = plan.threshold if plan.complete else quorum(plan)
        present = self._present("confirm" if plan.malicious else "input")
        return present >= quorum(plan) and self._present("unmask") >= unmaskers

    @property
    def must_abort(self) -> bool:
        """Whether so many drop out that the round must abort.

        On a sparse graph both this and `must_succeed` can be false, and then either outcome is
        right.
        """
        if self.committee:
            return not self.must_succeed
        if self.plan.complete:
            # One that is silent from the start is missed only if its keys were prepared.
            return not self.must_succeed and not self._reveals_early(missing_from="keys")
        return len(self.survivors) < quorum(self.plan)

    def _present(self, phase: str) -> int:
        return sum(not self.silent(client, phase) for client in range(self.clients))

    def _reveals_early(self, missing_from: str) -> bool:
        """Say whether the confirm phase ends the round, if clients may be missing from one more."""
        return (
            self.series
            and self.plan.malicious
            and set(self.drop.values()) <= {missing_from, "confirm", "unmask"}
            and len(self.survivors) >= quorum(self.plan)
            and self._present("confirm") >= self.plan.threshold
        )

    def parties(self, identities: Sequence[Identity] = ()) -> Parties:
        """Set up a new round, with new identities unless you bring some."""
        if self.committee:
            raise UsageError("a scenario with a committee has committee_parties()")
        own = identities or [Identity.generate() for _ in self.inputs]
        simulated: list[Identity] = [SimulatedIdentity.of(identity) for identity in own]
        roster = [identity.public for identity in simulated]
        policy = Policy(roster, self.codec, threat=self.threat)
        round = Round(roster, self.codec, threat=self.threat)
        values = self.values
        pairs = zip(simulated, values, strict=True)
        if not self.series:
            clients: list[Client | Seat] = [Client(me, policy, value) for me, value in pairs]
            return Parties(self, round, Server(round), clients, simulated, policy, values)
        series = Series(roster, threat=self.threat)
        clients = [Seat(Member(me), me, policy, value, b"0") for me, value in pairs]
        server = series.start(self.codec, context=b"0")
        return Parties(self, round, server, clients, simulated, policy, values, series)

    def committee_parties(self) -> CommitteeParties:
        """Set up a new committee round, with new identities."""
        sent = {i: value for i, value in enumerate(self.values) if i not in self.drop}
        return CommitteeParties(
            self.codec, self.committee, self.clients, self.min_senders, sent, self.cheats
        )

    def __repr__(self) -> str:
        inputs = source(list(self.inputs))
        if len(inputs) > _LINE:
            inputs = "[\n" + "".join(f"        {source(one)},\n" for one in self.inputs) + "    ]"
        lines = [repr(self.kind), inputs]
        for setting in fields(self)[2:]:
            value = getattr(self, setting.name)
            if value != ({} if setting.default is MISSING else setting.default):
                lines.append(f"{setting.name}={source(value)}")
        return "Scenario(\n" + "".join(f"    {line},\n" for line in lines) + ")"

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        # Hypothesis would print every field, and arrays to eight digits only.
        printer.text(repr(self))


def phases_of(plan: Plan) -> tuple[str, ...]:
    return tuple(phase for phase in PHASES if plan.malicious or phase != "confirm")


def quorum(plan: Plan) -> int:
    """The fewest inputs that a result may hold."""
    return max(plan.clients - plan.dropouts, 3)
