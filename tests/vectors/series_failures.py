"""Bad requests and replies. Each stands in for one of client 1's messages in a recorded series.

The expected errors are written here from the specification, not recorded from the library.
"""

from tests.reference import wire
from tests.reference.description import Setup

from .failures import CLIENT, flipped, only
from .series import tuning


class Recorded:
    """One true message: the next round's frame, if it has one, and this round's first."""

    def __init__(self, series, exchange, side):
        (row,) = (row for row in series["transcript"][exchange]["rows"] if row[0] == CLIENT)
        self.place = {
            "series": series["name"],
            "exchange": exchange,
            "client": CLIENT,
            "side": side,
        }
        self.data = bytes.fromhex(row[1 if side == "request" else 2])
        frames = wire.split(self.data)
        self.ahead = frames.pop(0) if frames[0][12:44] != frames[-1][12:44] else b""
        self.kind, _, self.digest, self.fields = wire.parse(frames[0])

    def vector(self, name, error, message):
        return {"name": name, **self.place, "message": message.hex(), "error": error}

    def holding(self, *fields, kind=None):
        return self.ahead + wire.frame(kind or self.kind, CLIENT, self.digest, *fields)


def requests(prepared, model):
    true = Recorded(prepared, 0, "request")
    described = Setup(*true.fields)
    for name, changes in {
        "more dropouts than stated": {"t": 2, "d": 2},
        "part of the roster": {"n": 3, "roster": described.roster[:96], "k": 2, "c": 0, "d": 0},
    }.items():
        changed = described._replace(**changes)
        yield true.vector(name, "Refusal", wire.frame(wire.SETUP, CLIENT, changed.digest, *changed))

    true = Recorded(prepared, 4, "request")
    *task, table = true.fields
    few = only(wire.parse_table(table, 92, 4), 0)
    yield true.vector("too few dealers", "Refusal", true.holding(*task, few))
    yield true.vector("another context", "Refusal", true.holding(*task[:2], bytes(32), table))
    yield true.vector("a delivery", "BadMessage", true.holding(table, kind=wire.DELIVERY))
    yield true.vector("three frames", "BadMessage", true.ahead + true.data)
    damaged = flipped(true.ahead) + true.data[len(true.ahead) :]
    yield true.vector("the next round's frame damaged", "BadMessage", damaged)

    true = Recorded(prepared, 5, "request")
    yield true.vector("too few survivors", "Refusal", true.holding(wire.name_table([0, 1])))

    true = Recorded(model, 2, "request")
    codec, _, *rest = true.fields
    for name, written in {
        "a width missing": tuning(2, "3012"),
        "width 5": tuning(2, "30125"),
        "a sketch cut short": tuning(2, "30121") + "04000000",
        "a sketch of a wide tensor": tuning(2, "30123") + "0400000004000000",
        "weight exponent 81": tuning(81, "30121"),
        "weight exponent -65": tuning(-65, "30121"),
    }.items():
        yield true.vector(name, "Refusal", true.holding(codec, bytes.fromhex(written), *rest))


def replies(prepared):
    true = Recorded(prepared, 5, "reply")
    signature, shares = true.fields
    for name, message in {
        "forged signature": true.holding(flipped(signature), shares),
        "part of a share": true.holding(signature, shares[:-1]),
        "a plain confirmation": true.holding(signature, kind=wire.CONFIRMATION),
        "the next round's shares cut": wire.frame(wire.SHARES, CLIENT, true.ahead[12:44], b""),
        "unprepared for another round": wire.frame(wire.UNPREPARED, CLIENT, bytes(32)),
        "unprepared for another client": wire.frame(wire.UNPREPARED, 0, true.digest),
        "unprepared with a field": wire.frame(wire.UNPREPARED, CLIENT, true.digest, b""),
    }.items():
        yield true.vector(name, "BadMessage", message)


def vectors(played):
    by_name = {series["name"]: series for series in played}
    return [*requests(by_name["prepared"], by_name["model mean"]), *replies(by_name["prepared"])]
