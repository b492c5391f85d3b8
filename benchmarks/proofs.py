"""What proving each input's norm costs, and what it saves a model from."""

from collections.abc import Iterator
from statistics import mean, median
from typing import Any
from unittest.mock import patch

import numpy as np

import secagg
from benchmarks.digits import Array, Digits
from benchmarks.figures import Figure, client_input
from secagg.codecs import ClippedMean, ClippedSum, Codec, Encoding, Setting
from secagg.privacy import MemoryLedger
from secagg.protocol.committee.proofs.verifier import CHECKS
from secagg.protocol.committee.sending import read_call
from secagg.protocol.committee.terms import encoding_for
from secagg.testing.cheats import forced_message

MEMBERS, SENDERS, TURNS = 2, 60, 3
PRIVACY = secagg.Privacy(2, 1e-6)
DEVICES, LIARS, SCALE, ROUNDS, SEEDS = 100, 5, 1_000, 40, 3


class _Unproved(Codec[Any]):
    """The same noised sum in the 16-bit lanes that it would take with no proof."""

    noised, description = True, "unproved"

    def __init__(self, codec: ClippedSum) -> None:
        self._codec = codec

    def check(self, value: object) -> None:
        self._codec.check(value)

    def encoding(self, setting: Setting) -> Encoding[Any]:
        # Without a committee, this many honest clients leave the same room for noise.
        shared = setting._replace(committee=0, honest=setting.clients // setting.committee)
        encoding = self._codec.encoding(shared)
        encoding._setting, encoding.squared_norm = setting, None
        return encoding


def cost() -> Iterator[Figure]:
    sizes = 1_000, 100_000, 1_000_000
    # In turns, in case the machine's load changes.
    turns = [{values: _proved_and_not(values) for values in sizes} for _ in range(TURNS)]
    for values, most_bytes in zip(sizes, (13_000, 1.1 * 400_000, None), strict=True):
        name, rounds = f"{values:,} proved values", [turn[values] for turn in turns]
        parties = {
            "a sender": [mean(c.total.cpu for c in done.clients) for done, _ in rounds],
            "the server": [done.server.total.cpu / SENDERS for done, _ in rounds],
            "a member": [done.members[0].total.cpu / SENDERS for done, _ in rounds],
        }
        for party, times in parties.items():
            yield Figure(f"{name}: CPU ms of {party}, for each sender", 1000 * median(times))
        ratio = median(proved.total.cpu / plain.total.cpu for proved, plain in rounds)
        yield Figure(f"{name}: CPU / unproved", ratio, at_most=6 if values == 100_000 else None)
        yield Figure(
            f"{name}: upload, bytes", rounds[0][0].clients[0].total.sent, at_most=most_bytes
        )
    growth = median(t[1_000_000][0].total.cpu / 10 / t[100_000][0].total.cpu for t in turns)
    yield Figure("CPU for a proved value at 1,000,000 / at 100,000", growth, at_most=1.3)


def _proved_and_not(values: int) -> tuple[Any, Any]:
    value = client_input(0, values)
    codec = ClippedSum(value, float(np.linalg.norm(value)), privacy=PRIVACY)
    costs = []
    for own in codec, _Unproved(codec):
        done = secagg.simulate(own, [value] * SENDERS, committee=MEMBERS, threads=1)
        if done.left_out or not 3 < np.std(done.value - SENDERS * value) / codec.max_norm < 4:
            raise SystemExit("a benchmark gave a wrong sum")
        costs.append(done.cost)
    return costs[0], costs[1]


def poisoning() -> Iterator[Figure]:
    clipped, verified = (mean(_fedavg(seed, by) for seed in range(SEEDS)) for by in (1, SCALE))
    with patch.dict(CHECKS, clear=True):
        unchecked = mean(_fedavg(seed, SCALE) for seed in range(SEEDS))
    yield Figure("FedAvg on digits, every sender clipped: accuracy, %", clipped)
    yield Figure("5% scale their update by 1,000: points lost", clipped - verified, at_most=1)
    yield Figure("the same with the checks off: points lost", clipped - unchecked, at_least=20)


def _fedavg(seed: int, scale: int) -> float:
    digits = Digits(seed, DEVICES, hidden=32)
    model = digits.first_model
    # The noise is slight, so that it does not hide a difference of a point.
    codec = ClippedMean(model, 1, privacy=secagg.Privacy(1000, 1e-6, rounds=ROUNDS))
    seats, devices = ([secagg.Identity.generate() for _ in range(n)] for n in (MEMBERS, DEVICES))
    committee, roster = [me.public for me in seats], [me.public for me in devices]
    members = [secagg.CommitteeMember(me, roster) for me in seats]
    liars = devices[:: DEVICES // LIARS]

    def message(me: secagg.Identity, update: list[Array], call: bytes) -> bytes:
        if me not in liars:
            return secagg.Sender(me, committee, ledger=MemoryLedger()).respond(
                call, codec, lambda: update
            )
        encoding = encoding_for(codec, read_call(call).summons.round_id, MEMBERS, DEVICES)
        lanes = scale * np.concatenate(list(encoding.encode(update).pieces))
        return forced_message(call, me, codec, b"", lambda _: lanes)

    for _ in range(ROUNDS):
        server = secagg.CommitteeServer(committee, roster, codec)
        while not server.done:
            for index, request in server.requests():
                server.receive(index, members[index].respond(request))
            if server.phase == "input":
                for me, update in zip(devices, digits.updates(model), strict=True):
                    server.take(message(me, update, server.call))
            server.advance()
        model = [layer + change for layer, change in zip(model, server.result.value, strict=True)]
    return digits.accuracy(model)
