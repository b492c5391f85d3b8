"""An unreliable network in memory, which checks every reply and every round's outcome."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import NamedTuple, NoReturn

from secagg import BadMessage, Client, Identity, PeerError, UsageError
from secagg.privacy.ledger import SimulatedIdentity
from secagg.testing.mishaps import ACTIONS, Fault, damage
from secagg.testing.oracle import Nonconformance, verify
from secagg.testing.referee import Referee
from secagg.testing.scenario import Parties, Scenario
from secagg.testing.seats import Seat
from secagg.testing.series_referee import SeriesReferee

_LONGEST_DELAY = 10  # in steps: long enough to reach the next round


class _Packet(NamedTuple):
    leg: str
    client: int
    data: bytes


def save_and_restore(parties: Parties, index: int) -> Client | Seat:
    """Return client `index` as it would be after a crash: read back from its saved state.

    >>> save_and_restore(Scenario("bitmap union", [{1}, {2}, {3}], universe=9).parties(), 0)
    <Client in phase keys>
    """
    crashed = parties.clients[index]
    saved = crashed.save()
    if isinstance(crashed, Seat):
        return crashed.restored(saved)
    client = Client.restore(saved, parties.identities[index], parties.policy)
    if client.phase in ("keys", "shares", "input"):
        client.provide(parties.values[index])
    return client


class Network:
    """Plays a scenario round after round, with the same identities, under the faults you give.

    It raises `Nonconformance` once a party breaks the specification or a result is wrong.
    Pass `set_up` to play your own parties, and `restart` to try your own storage. The rounds of a
    scenario with `series` are those of one `Series`, which is set up once.

    >>> network = Network(Scenario("bitmap union", [{1}, {2}, {3}, {4}], universe=9))
    >>> network.play([Fault("corrupt", 3, "input"), Fault("restart", 0, "shares")])
    'result'
    >>> network.lost
    {3: 'input'}
    >>> network.play([Fault("drop", 0, "unmask"), Fault("delay", 1, "unmask")])
    'TooFewClients'
    """

    _parties: Parties

    def __init__(
        self,
        scenario: Scenario,
        *,
        set_up: Callable[[Scenario, Sequence[Identity]], Parties] = Scenario.parties,
        restart: Callable[[Parties, int], Client | Seat] = save_and_restore,
    ) -> None:
        self.scenario = scenario
        self.outcomes: list[str] = []
        """What `verify` said of each round that has ended."""
        self.injected = Counter[str]()
        """The faults that found something to act on."""
        self._set_up, self._restart = set_up, restart
        self._identities = [Identity.generate() for _ in scenario.inputs]
        self._invitations: set[bytes] = set()
        self._referee: Referee | SeriesReferee = SeriesReferee(scenario.plan)
        self._leg = ""
        self._in_flight: list[_Packet] = []
        self._delayed: list[tuple[int, _Packet]] = []
        self._recorded: list[_Packet] = []
        self._log: list[str] = []

    @property
    def playing(self) -> bool:
        """Whether a round is under way."""
        return bool(self._leg)

    @property
    def lost(self) -> dict[int, str]:
        """The dropout schedule that the latest round's faults amount to."""
        return dict(sorted(self._referee.lost.items()))

    def play(self, faults: Iterable[Fault] = ()) -> str:
        """Play to the end of a round, and return "result" or the name of its abort."""
        planned = list(faults)
        self._begin()
        while self.playing:
            for fault in planned:
                if (fault.phase, fault.leg) == (self._referee.phase, self._leg):
                    self.inject(fault.action, fault.client, fault.detail)
            self.step()
        return self.outcomes[-1]

    def step(self) -> None:
        """Deliver a phase's requests, or else its replies, after which its deadline passes."""
        self._begin()
        self._in_flight += [packet for wait, packet in self._delayed if not wait]
        self._delayed = [(wait - 1, packet) for wait, packet in self._delayed if wait]
        # A request that comes with the replies is still answered in time.
        for _ in range(1 if self._leg == "request" else 2):
            arriving, self._in_flight = self._in_flight, []
            for packet in arriving:
                (self._to_client if packet.leg == "request" else self._to_server)(packet)
        if self._leg == "request":
            self._leg = "reply"
        else:
            self._pass_deadline()

    def inject(self, action: str, client: int, detail: int = 0) -> None:
        """Do one of `ACTIONS` now, to a client or to one of its messages in flight."""
        if action not in ACTIONS or client not in range(self.scenario.clients):
            raise UsageError(f"a fault needs a client's index and one of: {', '.join(ACTIONS)}")
        self._begin()
        if action == "restart":
            self._parties.clients[client] = self._restart(self._parties, client)
            done = True
        elif action in ("resend", "replay", "misroute"):
            done = self._add_message(action, client, detail)
        else:
            done = self._meddle(action, client, detail)
        if done:
            self.injected[action] += 1
            fault = Fault(action, client, self._referee.phase, self._leg, detail)
            self._log.append(f"round {len(self.outcomes)}: {fault}")

    def _meddle(self, action: str, client: int, detail: int) -> bool:
        places = [place for place, packet in enumerate(self._in_flight) if packet.client == client]
        if not places:
            return False
        detail, choice = divmod(detail, len(places))
        place = places[choice]
        packet = self._in_flight[place] if action == "duplicate" else self._in_flight.pop(place)
        if action == "corrupt":
            self._in_flight.insert(place, packet._replace(data=damage(packet.data, detail)))
        elif action == "delay":
            self._delayed.append((1 + detail % _LONGEST_DELAY, packet))
        elif action != "drop":
            self._slip_in(packet, detail)
        return True

    def _add_message(self, action: str, client: int, detail: int) -> bool:
        if action == "resend":
            server = self._parties.server
            due = client in server.waiting and not self.scenario.silent(client, server.phase)
            options = [_Packet("request", client, server.request(client))] if due else []
        else:
            own = action == "replay"
            options = [packet for packet in self._recorded if (packet.client == client) == own]
        if options:
            detail, choice = divmod(detail, len(options))
            self._slip_in(options[-1 - choice]._replace(client=client), detail)
        return bool(options)

    def _slip_in(self, packet: _Packet, detail: int) -> None:
        self._in_flight.insert(len(self._in_flight) - detail % (len(self._in_flight) + 1), packet)

    def _begin(self) -> None:
        if self.playing:
            return
        scenario = self.scenario
        if scenario.series and self.outcomes:
            self._parties = self._parties.next_round()
        else:
            self._parties = self._set_up(
                scenario, list(map(SimulatedIdentity.of, self._identities))
            )
        if scenario.series and isinstance(self._referee, SeriesReferee):
            self._referee.begin_round()
        else:
            self._referee = Referee(scenario.plan, scenario.phases, self._invitations)
        self._send_requests()

    def _send_requests(self) -> None:
        self._leg = "request"
        if isinstance(self._referee, SeriesReferee):
            self._referee.open_phase(self._parties.server.phase.value, self._parties.server.waiting)
        for client, request in self._parties.server.requests():
            if not self.scenario.silent(client, self._referee.phase):
                self._referee.asked(client, request)
                self._in_flight.append(_Packet("request", client, request))
        self._recorded += self._in_flight

    def _to_client(self, packet: _Packet) -> None:
        _, client, request = packet
        try:
            frames = list(self._parties.clients[client].stream(request))
        except PeerError:
            frames = None
        except Exception as error:
            self._fail(f"client {client} raised {error!r}", error)
        if problem := self._referee.judge_client(client, request, frames):
            self._fail(f"client {client} {problem}")
        replies = [_Packet("reply", client, frame) for frame in frames or ()]
        self._in_flight += replies
        # A stray client may write under another's index. Misrouting that would be a forgery,
        # which the transport's authentication is there to stop.
        if not self._referee.is_astray(client):
            self._recorded += replies

    def _to_server(self, packet: _Packet) -> None:
        _, client, frame = packet
        accepted = True
        try:
            self._parties.server.receive(client, frame)
        except BadMessage:
            accepted = False
        except Exception as error:
            self._fail(f"the server raised {error!r}", error)
        if problem := self._referee.judge_server(client, frame, accepted):
            self._fail(f"the server {problem}, from client {client}")

    def _pass_deadline(self) -> None:
        server = self._parties.server
        self._referee.close_phase()
        try:
            server.advance()
            outcome: object = server.result if server.done else None
        except Exception as error:
            outcome = error
        if outcome is None:
            if not self.scenario.series and server.phase != self._referee.phase:
                self._fail(f"the server is in phase '{server.phase}', out of step")
            self._send_requests()
            return
        self._leg = ""
        try:
            self.outcomes.append(verify(replace(self.scenario, drop=self.lost), outcome))
        except Nonconformance as failure:
            self._fail(f"{failure.problem} (lost: {self.lost})", failure.__cause__)

    def _fail(self, problem: str, cause: BaseException | None = None) -> NoReturn:
        self._leg = ""
        raise Nonconformance("\n  ".join([problem, *self._log]), self.scenario) from cause
