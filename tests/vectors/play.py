"""Play the round of a vector with the parties of any implementation.

An implementation is a module with `Client(case, index, entropy)` and `Server(case, entropy)`.
"""

import hashlib
import math

PHASES = ["keys", "shares", "input", "confirm", "unmask"]


class Failure(Exception):
    """An implementation's error, under the name that the vectors give it."""


class Entropy:
    """Hands out recorded bytes in order, whatever the sizes of the draws."""

    def __init__(self, recorded):
        self.recorded, self.used = recorded, 0

    def __call__(self, count):
        self.used += count
        assert self.used <= len(self.recorded), "more was drawn than was recorded"
        return self.recorded[self.used - count : self.used]


class OneRound:
    """A subclass has a `case`, a `server`, a `transcript` by phase, and `play`."""

    def outcome(self):
        try:
            self.play()
        except Failure as failure:
            return {"error": str(failure)}
        return self.server.result()

    def written_transcript(self):
        return {phase: written_rows(self.case, rows) for phase, rows in self.transcript.items()}


class Parties(OneRound):
    def __init__(self, case, server_side, client_side):
        self.case, self.transcript = case, {}
        draws = [case["server_entropy"], *(client["entropy"] for client in case["clients"])]
        self.entropy = [Entropy(bytes.fromhex(recorded)) for recorded in draws]
        self.server = server_side.Server(case, self.entropy[0])
        self.clients = [client_side.Client(case, *pair) for pair in enumerate(self.entropy[1:])]

    def reply(self, index, request):
        phase, client = self.server.phase, self.case["clients"][index]
        if is_silent(client, phase):
            return None
        return sent_by(client, phase, self.clients[index].respond(request))

    def exchange(self, index, request):
        reply = self.reply(index, request)
        self.transcript.setdefault(self.server.phase, []).append([index, request, reply])
        if reply is not None:
            self.server.receive(index, reply)

    def play(self, until=None):
        """Stop before the exchange `until`, a phase and a client, and return its request."""
        while self.server.phase:
            for index, request in self.server.requests():
                if (self.server.phase, index) == until:
                    return request
                self.exchange(index, request)
            self.server.advance()
        return None


def is_silent(client, phase):
    return client.get("silent_from") in PHASES[: PHASES.index(phase) + 1]


def sent_by(party, phase, reply):
    forged = party.get("forges", {}).get(phase)
    return reply if forged is None else bytes.fromhex(forged)


def written_rows(case, rows):
    def write(message):
        return (hashlib.sha256(message).digest() if case["hashed"] else message).hex()

    return [[index, write(asked), reply and write(reply)] for index, asked, reply in rows]


def read_numbers(values):
    """JSON has no infinity or NaN, so they are text. None stands for a tensor that is left out."""
    return values and [float(value) if isinstance(value, str) else value for value in values]


def write_numbers(values):
    return values and [value if math.isfinite(value) else str(value) for value in values]


def write_rounded(values):
    """A rotation's last bits differ between implementations."""
    return [round(value, 9) + 0.0 for value in values]


def is_proved(case):
    return not case["codec"].keys().isdisjoint({"privacy", "skellam"})


def read_items(written):
    return {bytes.fromhex(item["bytes"]) if isinstance(item, dict) else item for item in written}


def write_items(items):
    ordered = sorted(items, key=lambda item: (type(item).__name__, item))
    return [{"bytes": item.hex()} if isinstance(item, bytes) else item for item in ordered]
