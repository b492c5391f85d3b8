"""The library and the reference agree with the committed series, and with each other."""

from itertools import product

import pytest

import secagg
from tests.reference import wire
from tests.vectors import library_side, load, reference_side
from tests.vectors.play import Failure
from tests.vectors.play_series import SeriesParties

SERIES = {series["name"]: series for series in load("series")}
SIDES = {"library": library_side, "reference": reference_side}

each_side = pytest.mark.parametrize("side", SIDES.values(), ids=SIDES)


def each_failure(side):
    chosen = [vector for vector in load("series-failures") if vector["side"] == side]
    return pytest.mark.parametrize("vector", chosen, ids=lambda vector: vector["name"])


def row_of(series, exchange, index):
    (row,) = (row for row in SERIES[series]["transcript"][exchange]["rows"] if row[0] == index)
    return map(bytes.fromhex, row[1:])


def story(name):
    """Return each round's phases by their initials, and then any error."""
    series = SERIES[name]
    return [
        "".join(one["phase"][0] for one in series["transcript"] if one["round"] == number)
        + (f" {outcome['error']}" if "error" in outcome else "")
        for number, outcome in enumerate(series["outcomes"])
    ]


@pytest.mark.parametrize(("server", "members"), list(product(SIDES, SIDES)))
@pytest.mark.parametrize("name", SERIES)
def test_a_series_is_reproduced_byte_for_byte(name, server, members):
    parties = SeriesParties(SERIES[name], SIDES[server], SIDES[members]).play()
    assert parties.written_transcript() == SERIES[name]["transcript"]
    assert parties.outcomes == SERIES[name]["outcomes"]
    assert all(source.used == len(source.recorded) for source in parties.entropy[1:])


def test_the_series_go_as_the_specification_says():
    few = "TooFewClients"
    assert story("everyone needed") == ["ki", "i", f"i {few}", f"i {few}", "i"]
    assert story("two parties") == ["ki", f"i {few}", "ki"]
    assert story("prepared") == ["ksic", "ic", "icu"]
    assert story("prepared and curious") == ["ksiu", "iu", "kksiu"]
    mishaps = ["ksic", "ic", "ic", "kicu", "kksic", f"ic {few}", f"i {few}", "ksic"]
    assert story("mishaps") == mishaps
    repeats = ["kii", "ii", "ii", "ii", "ii", "i TooFewClients", "i", "i RoundAborted"]
    assert story("model mean mishaps") == repeats
    assert story("model mean with dropouts") == ["ksicu", "kksic RangeTooSmall"]
    assert story("model mean in checked lanes") == ["ksic", "ic", *["ic RangeTooSmall"] * 2]
    assert story("model mean by rows") == ["ki", "ii", "ii"]
    blank = {"included": [0, 1, 2, 3], "tally": [1, 1], "value": [[pytest.approx(4 / 3), 0.5]]}
    assert SERIES["mishaps"]["outcomes"][1] == blank


def test_the_model_mean_is_the_weighted_mean():
    mean_index = (1 + 2 * 2.5) / 3.8
    for outcome in SERIES["model mean"]["outcomes"]:
        weight, mask, bias, steps, frozen = outcome["value"]
        assert weight[:2] == pytest.approx([0.5 + mean_index / 64, -0.75 - mean_index / 8])
        assert bias == pytest.approx([mean_index / 1024, -4000 * 3.5 / 3.8])
        assert (mask, steps, frozen) == ([0, "-inf", 1], [2**40 + round(5 * mean_index)], [3])
    diverged, left_out = SERIES["model mean mishaps"]["outcomes"][5:7]
    assert (diverged, left_out["value"][2]) == ({"error": "TooFewClients"}, None)


@each_side
@each_failure("request")
def test_a_bad_request_is_ignored_or_ends_the_members_round(side, vector):
    turn = vector["exchange"], vector["client"]
    parties = SeriesParties(SERIES[vector["series"]], side, side).play(until=turn)
    member, (request, reply) = parties.members[turn[1]], row_of(vector["series"], *turn)
    with pytest.raises(Failure, match=vector["error"]):
        member.respond(bytes.fromhex(vector["message"]), parties.case)
    # A refused set-up is another round than the true one.
    if vector["error"] == "BadMessage" or parties.server.phase == "keys":
        assert member.respond(request, parties.case) == reply
    else:
        with pytest.raises(Failure):
            member.respond(request, parties.case)


@each_side
@each_failure("reply")
def test_a_bad_reply_costs_its_senders_place(side, vector):
    turn = vector["exchange"], vector["client"]
    server = SeriesParties(SERIES[vector["series"]], side, side).play(until=turn).server
    with pytest.raises(Failure, match=vector["error"]):
        server.receive(turn[1], bytes.fromhex(vector["message"]))
    assert server.has_dropped(turn[1])
    assert not server.has_dropped(0)


@each_side
def test_a_reply_that_comes_again_an_exchange_later_is_ignored(side):
    server = SeriesParties(SERIES["prepared"], side, side).play(until=(8, 1)).server
    assert server.phase == "unmask"
    server.receive(1, list(row_of("prepared", 7, 1))[1])
    assert not server.has_dropped(1)


@each_side
def test_a_share_that_does_not_open_holds_back_the_early_reveal(side):
    parties = SeriesParties(SERIES["prepared"], side, side).play(until=(4, 1))
    (call, _), (survivors, true_reply) = (row_of("prepared", exchange, 1) for exchange in (4, 5))
    *address, (*task, table) = wire.parse(wire.split(call)[-1])
    parties.members[1].respond(wire.frame(*address, *task, table[:-16] + bytes(16)), parties.case)
    reply = parties.members[1].respond(wire.split(survivors)[-1], parties.case)
    signature, shares = wire.parse(wire.split(true_reply)[-1])[3]
    assert shares
    assert wire.parse(reply)[3] == [signature, b""]


def test_a_round_that_cannot_begin_waits_for_nobody():
    parties = SeriesParties(SERIES["prepared"], library_side, library_side).play()
    _, last_shares = row_of("prepared", 7, 1)
    round = parties.server.series.start(library_side.codec_of(parties.case))
    round.drop(0)
    with pytest.raises(secagg.TooFewClients, match="only 2"):
        round.advance()
    assert not round.waiting
    with pytest.raises(secagg.BadMessage):
        round.receive(1, wire.frame(wire.BLOCK, 1, last_shares[12:44], 0, b""))
