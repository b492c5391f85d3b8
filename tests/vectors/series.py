"""The series among the vectors: their settings, and each round's inputs and mishaps."""

import struct
from unittest.mock import patch

from tests.reference import wire

from . import library_side, rounds
from .play import Entropy
from .play_series import SeriesParties
from .rounds import COMPLETE, COUNTS, MALICIOUS, RECEIVED, SPARSE, counts, trained

DROPOUT = MALICIOUS | {"dropout": 0.25}
CLIPPED = {"codec": "mean", "tensors": [[[], [2], "float32"]], "bound": 2.0, "clip": True}
MODEL = rounds.model_mean(RECEIVED)


def tuning(weight_exponent, widths):
    """The widths are those of bias, frozen, mask, steps and weight."""
    return (weight_exponent.to_bytes(signed=True) + bytes(map(int, widths))).hex()


TIGHT, WIDE = tuning(2, "30121"), tuning(2, "33333")


def silent(phase):
    return {"silent_from": phase}


def task(codec=COUNTS, inputs=counts, special=None, **settings):
    """Return a round for any number of clients. `special` adds to some of their entries."""

    def for_clients(n):
        clients = [{"input": inputs(i)} | (special or {}).get(i, {}) for i in range(n)]
        return {"codec": codec, "clients": clients, **settings}

    return for_clients


def training(*tunings, special=None, weights=(0.3, 1, 2.5, 0)):
    entries = {i: {"weight": w} | (special or {}).get(i, {}) for i, w in enumerate(weights)}
    return task(MODEL, trained, entries, tunings=list(tunings))


def set_up(name, n, threat, tasks, least=3, hashed=True):
    case = rounds.set_up(name, n, threat, None, lambda _: None, least=least, hashed=hashed)
    del case["codec"], case["context"]
    for i, client in enumerate(case["clients"]):
        del client["input"]
        client["entropy"] = rounds.stream(f"{name} {i}", 2**14).hex()
    numbered = [{"context": f"round {at}"} | make(n) for at, make in enumerate(tasks)]
    return case | {"rounds": numbered}


def sums():
    void, forgets = {1: {"input": None}}, {2: {"forgets": True}}
    plain = [task(), task(), task(special=void), task(special=forgets), task()]
    yield set_up("everyone needed", 3, MALICIOUS, plain, hashed=False)
    late = task(special={0: silent("input")})
    yield set_up("two parties", 2, MALICIOUS, [task(), late, task()], least=2)
    curious = {"malicious": False, "colluding": 0.1}
    yield set_up("everyone on a sparse graph", 10, curious, [task(), task()])
    yield set_up(
        "prepared", 4, DROPOUT, [task(), task(), task(special={3: silent("input")})], hashed=False
    )
    blank = task(CLIPPED, lambda i: [[i, 0.5]], void)
    again = task(special={i: {"refuses": "input"} for i in range(4)}, context="round 0")
    away = [task(special={3: silent(phase)}) for phase in ("confirm", "keys")]
    two_blank = task(special={0: {"input": None}} | void)
    yield set_up("mishaps", 4, DROPOUT, [task(), blank, *away, task(), two_blank, again, task()])
    yield set_up("prepared and curious", 5, COMPLETE, [task(), late, task(special=forgets)])
    yield set_up("prepared on a sparse graph", 10, SPARSE, [task(), late, task()])


def models():
    def moved(at, values):
        return {"input": [values if j == at else own for j, own in enumerate(trained(1))]}

    without_bias = {i: {"input": [*trained(i)[:2], None, *trained(i)[3:]]} for i in range(3)}
    yield set_up("model mean", 3, MALICIOUS, [training(WIDE), training(TIGHT)], hashed=False)
    tasks = [
        training(TIGHT, WIDE, special={1: moved(0, [9.0, 0.0, 0.0, 0.0])}),
        training(TIGHT, WIDE, special={1: moved(4, [3.5])}),
        training(tuning(-3, "30121"), TIGHT),
        training(tuning(20, "30121"), TIGHT),
        training(TIGHT, TIGHT, special={2: {"forgets": True}}),
        training(TIGHT, special={1: moved(0, ["nan", 0.0, 0.0, 0.0])}),
        training(TIGHT, special=without_bias),
        training(TIGHT, weights=[0, 0, 0]),
    ]
    yield set_up("model mean mishaps", 3, MALICIOUS, tasks)
    tasks = [training("", special={0: silent("input")}), training(tuning(-3, "30121"))]
    yield set_up("model mean with dropouts", 4, DROPOUT, tasks)


def checked_lanes():
    checked, heavy = tuning(15, "30424"), (0.3, 900, 2.5, 0)

    def moved(value):
        return {1: {"input": [[value, 0.0, 0.0, 0.0], *trained(1)[1:]]}}

    tasks = [
        training(checked),
        training(checked, weights=heavy),
        training(checked, special=moved(4e3)),
        training(checked, special=moved(4e4)),
    ]
    return set_up("model mean in checked lanes", 4, DROPOUT, tasks)


def tables():
    received = [0.5] * 64
    codec = {"codec": "model mean", "tensors": [[[], [32, 2], "float32"]], "model": [received]}

    def rows(i):
        changes = {0: 0.25, 1: -i / 8, 20 * i + 3: 1.0}
        return [[x + changes.get(at, 0) for at, x in enumerate(received)]]

    def sketching(*cells, special=None):
        entries = {i: {"weight": i + 1} | (special or {}).get(i, {}) for i in range(3)}
        sketches = [tuning(3, "1") + struct.pack("<II", 0, count).hex() for count in cells]
        return task(codec, rows, entries, tunings=[*sketches, tuning(3, "3")])

    passes = {2: {"input": [[9.0, *received[1:]]]}}
    tasks = [sketching(32), sketching(4), sketching(32, special=passes)]
    return set_up("model mean by rows", 3, MALICIOUS, tasks)


def record(series):
    """Play a series with the library, and keep what each party drew, sent and learned."""
    parties, n = SeriesParties(series, library_side, library_side), len(series["clients"])
    rings, draw = [], Entropy.__call__

    def noting_rings(source, count):
        drawn = draw(source, count)
        if (
            source is parties.entropy[0]
            and not parties.server.series.plan.complete
            and count == 8 * n
        ):
            rings.append(sorted(range(n), key=lambda i: drawn[8 * i : 8 * i + 8][::-1]))
        return drawn

    with patch.object(Entropy, "__call__", noting_rings):
        parties.play()
    server_drew, *clients_drew = (source.recorded[: source.used] for source in parties.entropy)
    for client, drew in zip(series["clients"], clients_drew, strict=True):
        client["entropy"] = drew.hex()
    firsts = (wire.parse(wire.split(row[1])[0]) for *_, rows in parties.exchanges for row in rows)
    round_ids = dict.fromkeys(fields[0].hex() for kind, *_, fields in firsts if kind == wire.SETUP)
    return series | {
        "server_entropy": server_drew.hex(),
        "round_ids": list(round_ids),
        "rings": rings,
        "transcript": parties.written_transcript(),
        "outcomes": parties.outcomes,
    }


def vectors():
    return [record(series) for series in (*sums(), *models(), checked_lanes(), tables())]
