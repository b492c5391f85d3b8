"""The committee rounds with proved inputs among the vectors."""

from . import committee, reference_side
from .cheats import CHEATS, forged_upload
from .play_committee import CommitteeParties
from .rounds import stream

TARGET = [2.0, 1e-6, 1, 1.0]
SMALL = {"codec": "histogram", "universe": 5, "bound": 2, "skellam": 2.0}
WIDE = {"codec": "histogram", "universe": 7, "bound": 25_000, "skellam": 900.5}
TENSORS = [[["a"], [2, 2], "float64"], [["b"], [7], "float64"]]
CLIPPED = {"codec": "clipped sum", "tensors": TENSORS, "max_norm": 1.5, "privacy": TARGET}
UNION = {"codec": "noisy union", "universe": 12, "false_items": 0.5, "privacy": [20.0, *TARGET[1:]]}


def counts(i):
    return [[[0, 2]], [[0, 1], [3, 1]], [[4, 1]], []][i % 4]


def wide_counts(i):
    return [[[6, 25_000]], [[0, 1], [2, 24_999]], [[2, 7]]][i]


def update(i):
    """Sender 3 is over the norm, and sender 4 has no value."""
    return [[0.25 * i, -0.5, 0.0, 0.125], [(j - 2 * i) / 16 for j in range(7)]] if i < 4 else None


def set_up(name, codec, inputs, *, verifies_after=(), cheats=(), **settings):
    case = committee.set_up(name, codec, inputs, **settings) | {"name": name, "min_senders": 2}
    case["server_entropy"] = stream(f"{name} server", 512).hex()
    for j, member in enumerate(case["members"]):
        member["entropy"] = stream(f"{name} member {j}", 128).hex()
        lanes = range(reference_side.proved_codec_of(case).D)
        member["noise"] = [(lane + 2 * j) % 5 - 3 for lane in lanes]
    for index in verifies_after:
        case["clients"][index]["then_verify"] = True
    for index, cheat in dict(cheats).items():
        parties = CommitteeParties(case, reference_side, reference_side, reference_side)
        case["clients"][index]["forges"] = {"input": forged_upload(parties, index, cheat).hex()}
    return case


def cases():
    yield set_up("histogram", SMALL, counts, absent=[3], hashed=False)
    yield set_up("a field of 40 bits", WIDE, wide_counts, n=3, members=3)
    private = {"codec": "histogram", "universe": 5, "bound": 3, "per_item": 2, "privacy": TARGET}
    yield set_up("histogram under a target", private, counts, n=3)
    yield set_up("clipped sum", CLIPPED, update, n=5)
    yield set_up("clipped mean", CLIPPED | {"codec": "clipped mean"}, update, n=3, members=3)
    yield set_up("noisy union", UNION, lambda i: [[0, 4, 11], [4], [], [1, 2, 3, 4, 5, 6, 7]][i])
    yield set_up("verified while open", SMALL, counts, n=5, verifies_after=[0, 2])
    yield set_up("every rejection", SMALL, counts, n=6, cheats=enumerate(CHEATS.values(), 1))
    over = {1: CHEATS["its norm is over the bound"]}
    yield set_up(
        "a rejection makes room", SMALL, counts, n=3, most=2, cheats=over, verifies_after=[1]
    )
    yield set_up("too few pass", SMALL, counts, n=2, cheats=over)
    case = set_up("too few members verify", SMALL, counts, n=2)
    case["members"][1]["silent_from"] = "verify"
    yield case


def vectors():
    return list(map(committee.played, cases()))
