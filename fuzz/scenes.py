"""Parties in the middle of the test vectors' rounds, each about to get a message."""

from contextlib import contextmanager, suppress
from unittest.mock import patch

import secagg
from secagg.crypto import entropy
from secagg.privacy import MemoryLedger
from tests.undithered import without_dither
from tests.vectors import library_side, load
from tests.vectors.play import Entropy, Parties

ROUNDS = ["malicious", "sparse", "curious and complete", "weighted mean", "sketch union"]
ROUNDS += ["everyone needed", "lone model mean"]
CLIENT = 1


@contextmanager
def drawing(recorded):
    """Repeat the recorded draws, so that the rest of the transcript still fits."""
    draws = Entropy(recorded + bytes(range(256)) * 64)
    with patch.object(entropy, "random_bytes", draws), without_dither():
        yield


class Scene:
    """One round, stopped where client 1 has its turn in one phase."""

    def __init__(self, case, phase):
        parties = Parties(case, library_side, library_side)
        self.name, self.phase = f"{case['name']}: {phase}", phase
        self.request = parties.play(until=(phase, CLIENT))
        self.client, self.round = parties.clients[CLIENT], parties.server.party.round
        self.saved = self.client.party.save()
        self.client_entropy = self.client.entropy.recorded[self.client.entropy.used :]
        self.server_entropy = parties.entropy[0].recorded[len(case["round_id"]) // 2 :]
        parties.play()
        self.requests, self.replies = [], {}
        for current, rows in parties.transcript.items():
            self.requests += [request for index, request, _ in rows if index == CLIENT]
            self.replies[current] = {index: reply for index, _, reply in rows if reply}
        self.reply = self.replies[phase][CLIENT]

    def restore(self, saved):
        client = secagg.Client.restore(
            saved, self.client.identity, self.client.policy, ledger=MemoryLedger()
        )
        if client.phase in ("keys", "shares", "input"):
            client.provide(self.client.value)
        return client

    def server(self):
        """Return a server in this phase that has had none of its replies."""
        server = secagg.Server(self.round)
        while server.phase != self.phase:
            self.finish_phase(server)
        return server

    def finish_phase(self, server):
        for index, _ in server.requests():
            if reply := self.replies[server.phase].get(index):
                with suppress(secagg.BadMessage):
                    server.receive(index, reply)
        server.advance()


def carry_on(client, requests):
    for request in requests:
        with suppress(secagg.SecAggError):
            client.respond(request)


SCENES = [
    Scene(case, phase)
    for case in load("rounds")
    if case["name"] in ROUNDS
    for phase, rows in case["transcript"].items()
    if any(index == CLIENT and reply for index, _, reply in rows)
]
