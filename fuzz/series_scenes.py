"""A member and a server in the middle of the test vectors' series, about to get a message."""

from contextlib import suppress

import secagg
from secagg.privacy import MemoryLedger
from tests.vectors import library_side, load
from tests.vectors.play import Entropy
from tests.vectors.play_series import SeriesParties, case_of

from .scenes import CLIENT

SERIES = ["everyone needed", "prepared", "prepared and curious", "model mean"]


class Recording:
    """One series, with each exchange's replies and all that client 1 was asked."""

    def __init__(self, series):
        parties, self.series, self.states = (
            SeriesParties(series, library_side, library_side),
            series,
            {},
        )
        member = parties.members[CLIENT]
        for exchange, index in parties.turns():
            if index == CLIENT:
                self.states[exchange] = (
                    member.party.save(),
                    member.entropy.recorded[member.entropy.used :],
                )
        self.identity, self.exchanges = member.identity, parties.exchanges
        self.cases = [case_of(series, number) for number in range(len(series["rounds"]))]
        self.policies = list(map(library_side.policy_of, self.cases))


class SeriesScene:
    """A series, stopped where client 1 has its turn in one exchange."""

    def __init__(self, recording, exchange):
        self.recording, self.exchange = recording, exchange
        self.number, self.phase, rows = recording.exchanges[exchange]
        self.name = f"{recording.series['name']}: {exchange} {self.phase}"
        self.saved, self.client_entropy = recording.states[exchange]
        ((_, self.request, self.reply),) = (row for row in rows if row[0] == CLIENT)

    def restore(self, saved):
        return secagg.Member.restore(saved, self.recording.identity, ledger=MemoryLedger())

    def respond(self, member, request, number=None):
        number = self.number if number is None else number
        case, policy = self.recording.cases[number], self.recording.policies[number]
        value, context = library_side.value_of(case, CLIENT), case["context"].encode()
        return member.respond(request, policy, lambda: value, context=context)

    def carry_on(self, member):
        """Return the replies to the true requests of this exchange and the next two."""
        replies = []
        for number, _, rows in self.recording.exchanges[self.exchange : self.exchange + 3]:
            for request in (request for index, request, _ in rows if index == CLIENT):
                with suppress(secagg.SecAggError):
                    replies.append(self.respond(member, request, number))
        return replies

    def server(self):
        """Return the series, with a round in this exchange that has had none of its replies."""
        series, started = self.recording.series, None
        entropy = Entropy(bytes.fromhex(series["server_entropy"]) + bytes(range(256)) * 64)
        server = library_side.Series(series, entropy)
        for exchange, (number, *_) in enumerate(self.recording.exchanges[: self.exchange + 1]):
            if number != started:
                server.start(self.recording.cases[started := number])
            if exchange < self.exchange:
                self.finish_exchange(server, exchange)
        return server

    def finish_exchange(self, server, exchange):
        recorded = self.recording.exchanges[exchange : exchange + 1]
        with library_side.drawing_from(server.entropy):
            for index, _, reply in recorded[0][2] if recorded else ():
                with suppress(secagg.BadMessage):
                    if reply:
                        server.party.receive(index, reply)
            with suppress(secagg.RoundAborted):
                server.party.advance()


def scenes_of(series):
    recording = Recording(series)
    return [SeriesScene(recording, exchange) for exchange in recording.states]


SCENES = [scene for one in load("series") if one["name"] in SERIES for scene in scenes_of(one)]
