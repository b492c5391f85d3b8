"""The life of a series: clients drop out, restart, stay away, join and leave, round after round.

The oracle adds Python integers. It knows whom it has disturbed, and so which rounds must succeed
and who must be in each sum. The server is honest, so no client may refuse it.
"""

import math
import random
from collections import Counter
from itertools import count

import numpy as np

import secagg
from secagg import Threat
from secagg.privacy import MemoryLedger

THREATS = [
    Threat.malicious(),
    Threat.curious(),
    Threat.malicious(dropout=0.25),
    Threat.malicious(colluders=0, dropout=0.4),
    Threat.curious(dropout=0.25),
]
CODEC = secagg.codecs.Sum(np.zeros(3, np.int32))
ROUNDS, FEWEST, MOST = 12, 4, 7


class Client:
    """Its ledger outlasts everything, as one on a disk does."""

    def __init__(self):
        self.identity, self.ledger = secagg.Identity.generate(), MemoryLedger()
        self.lose_state()

    def lose_state(self):
        self.member = secagg.Member(self.identity, ledger=self.ledger)

    def restart(self):
        self.member = secagg.Member.restore(self.member.save(), self.identity, ledger=self.ledger)


class Life:
    def __init__(self, seed):
        self.source, self.outcomes, self.events = random.Random(seed), Counter(), Counter()
        self.threat = self.source.choice(THREATS)
        self.clients = [Client() for _ in range(self.source.randint(FEWEST, MOST - 1))]
        self.former = []
        self.start_series()

    def play(self):
        for number in range(ROUNDS):
            self.change_membership()
            self.play_round(b"%d" % number)

    def happens(self, event, chance):
        happened = self.source.random() < chance
        self.events.update([event] * happened)
        return happened

    def start_series(self):
        roster = [client.identity.public for client in self.clients]
        self.series = secagg.Series(roster, threat=self.threat)
        self.policy = secagg.Policy(roster, CODEC, threat=self.threat)
        self.unnoticed = set()  # places whose lost state the server has had no chance to notice

    def change_membership(self):
        clients, source = self.clients, self.source
        if len(clients) > FEWEST and self.happens("client leaves", 0.1):
            self.former.append(clients.pop(source.randrange(len(clients))))
        elif len(clients) < MOST and self.happens("client joins or returns", 0.1):
            clients.insert(
                source.randrange(len(clients)), self.former.pop() if self.former else Client()
            )
        elif not self.happens("server restarts", 0.05):
            return
        self.start_series()

    def play_round(self, context):
        places, source = range(len(self.clients)), self.source
        values = [[source.randint(-1000, 1000) for _ in range(3)] for _ in places]
        absent = {i for i in places if self.happens("known absence", 0.02)}
        silent_from = {i: source.randrange(4) for i in places if self.happens("dropout", 0.05)}
        for place in places:
            if self.happens("state lost", 0.02):
                self.clients[place].lose_state()
                self.unnoticed.add(place)
        excused, reads, exchanges = absent | self.unnoticed, [], count()

        def respond(place, request):
            def value():
                reads.append(place)
                return np.array(values[place], np.int32)

            if self.happens("restart from saved state", 0.1):
                self.clients[place].restart()
            self.unnoticed.discard(place)
            return self.clients[place].member.respond(request, self.policy, value, context=context)

        def exchange(requests):
            assert absent.isdisjoint(requests), "an absent client was asked"
            turn = next(exchanges)
            assert turn < 20, "the round does not end"
            silent = {i for i in requests if silent_from.get(i, math.inf) <= turn}
            excused.update(silent)
            return {i: respond(i, request) for i, request in requests.items() if i not in silent}

        try:
            result = self.series.run(CODEC, exchange, context=context, absent=absent)
        except secagg.TooFewClients:
            result = None
        assert len(reads) == len(set(reads)), "a client gave its input twice"
        # From the specification, so that a wrong plan cannot excuse itself.
        dropouts = math.floor((self.threat.dropout or 0) * len(places))
        if result is None:
            assert len(excused) > dropouts, "a round failed without cause"
            self.outcomes["TooFewClients"] += 1
            return
        included = set(result.included)
        assert set(places) - excused <= included <= set(reads), "the wrong clients are in the sum"
        assert len(included) >= len(places) - dropouts, "the sum is too small"
        exact = [sum(column) for column in zip(*(values[i] for i in included), strict=True)]
        assert result.value.tolist() == exact, "the sum is wrong"
        self.outcomes["result"] += 1


def with_changing_series(tally, rounds, seed):
    for number in range(-(-rounds // ROUNDS)):
        life = Life(name := f"{seed}.{number}")
        try:
            life.play()
        except Exception as error:
            error.add_note(f"Life({name!r}).play() repeats this")
            raise
        tally.note_life(life)
