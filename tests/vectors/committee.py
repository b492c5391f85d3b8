"""The committee rounds among the vectors."""

import secagg

from . import library_side, rounds
from .play import is_proved
from .play_committee import CommitteeParties
from .rounds import COUNTS, SKETCH, counts, stream

ARRAY = {"codec": "sum", "tensors": [[[], [3], "float32"]], "bound": 8.0, "precision": 2.0**-17}


def set_up(name, codec, inputs, *, n=4, members=2, absent=(), most=None, hashed=True, weights=()):
    name, silent = f"committee: {name}", dict.fromkeys(absent, "input")
    case = rounds.set_up(name, n, rounds.MALICIOUS, codec, inputs, silent, weights, hashed=hashed)
    del case["threat"], case["min_contributors"]
    case["server_entropy"] = case["server_entropy"][:128]
    seeds = [stream(f"member {j}", 32) for j in range(members)]
    seated = [
        {
            "identity": secagg.Identity._from_seed(seed).export(),
            "entropy": stream(f"{name} member {j}", 32).hex(),
        }
        for j, seed in enumerate(seeds)
    ]
    return case | {"min_senders": 3, "max_senders": most or n, "members": seated}


def cases():
    yield set_up("sum", ARRAY, rounds.array, n=5, members=3, absent=[3], most=4, hashed=False)
    yield set_up("histogram", COUNTS, counts, hashed=False)
    yield set_up("sketch union", SKETCH, rounds.items)
    weighted = {"codec": "weighted mean", "tensors": rounds.MODEL, "bound": 1.0, "max_weight": 9}
    yield set_up(
        "weighted mean", weighted | {"precision": 2.0**-12}, rounds.model, weights=[1, 0, 9, 6]
    )
    model = rounds.model_mean(rounds.RECEIVED)
    yield set_up("model mean", model, rounds.trained, weights=[1, 2, 4, 1])
    clipping = ARRAY | {"codec": "mean", "bound": 4.0, "clip": True}
    yield set_up(
        "clipped and unusable", clipping, lambda i: rounds.array(i) if i < 4 else None, n=5
    )
    yield set_up("too few senders", COUNTS, counts, absent=[0, 2])
    yield set_up("too few usable", COUNTS, lambda i: counts(i) if i < 2 else None)
    for phase in ("keys", "unmask"):
        case = set_up(f"too few members at {phase}", COUNTS, counts)
        case["members"][1]["silent_from"] = phase
        yield case


def played(case):
    parties = CommitteeParties(case, library_side, library_side, library_side)
    outcome = parties.outcome()
    case["tuning"] = parties.server.party.terms.summons.tuning.hex()
    if is_proved(case):
        case["server_entropy"] = case["server_entropy"][: 2 * parties.server_entropy.used]
    for role, sources in parties.entropy.items():
        for party, source in zip(case[role], sources, strict=True):
            party["entropy"] = source.recorded[: source.used].hex()
    return case | {"transcript": parties.written_transcript(), "outcome": outcome}


def vectors():
    return list(map(played, cases()))
