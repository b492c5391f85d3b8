"""Whom a series asks, when it asks again, and what its result says."""

import numpy as np
import pytest

from secagg import (
    BadMessage,
    Identity,
    InputError,
    Member,
    Policy,
    RangeTooSmall,
    Reason,
    Series,
    Threat,
    TooFewClients,
    UsageError,
)
from secagg.privacy import MemoryLedger
from secagg.protocol.round import Group
from secagg.protocol.terms import Terms
from secagg.protocol.threat import for_noised_sums, plan
from tests.protocol.harness import MALICIOUS, Cohort, Meeting, Words
from tests.reference.primitives import KDF, H

LOSSY = Threat.malicious(dropout=0.25)


class Repeatable(Words):
    """It notes how each attempt was tuned, and finds its range too small so many times."""

    def __init__(self, failures=0, repeatable=True):
        super().__init__(1)
        self.failures, self.repeatable, self.attempts = failures, repeatable, []

    def tuned_by(self, memory, clients, can_repeat):
        self.attempts.append((memory, clients, can_repeat))
        return self

    def decode(self, sums, contributors):
        if len(self.attempts) <= self.failures:
            raise RangeTooSmall("too small")
        return super().decode(sums, contributors)


class Club:
    """Four series clients, of which client i holds 10^i. Those in `away` do not reply."""

    def __init__(self, threat=MALICIOUS, codec=None, **terms):
        self.identities = [Identity.generate() for _ in range(4)]
        self.roster, self.codec = [me.public for me in self.identities], codec or Words(1)
        self.members = [Member(me, ledger=MemoryLedger()) for me in self.identities]
        self.policy = Policy(self.roster, self.codec, threat=threat, **terms)
        self.series = Series(self.roster, threat=threat, **terms)
        self.away, self.failing, self.asked, self.context = set(), set(), [], b""

    def reply(self, index, request):
        def value():
            if index in self.failing:
                raise InputError("no data")
            return [10**index]

        return self.members[index].respond(request, self.policy, value, context=self.context)

    def exchange(self, requests):
        self.asked.append(set(requests))
        return ((i, self.reply(i, x)) for i, x in requests.items() if i not in self.away)

    def start(self, **options):
        self.asked, self.context = [], self.context + b"+"
        return self.series.start(self.codec, context=self.context, **options)

    def run(self, **options):
        self.asked, self.context = [], self.context + b"+"
        return self.series.run(self.codec, self.exchange, context=self.context, **options)


def test_a_range_that_is_too_small_gets_three_attempts():
    club = Club(codec=Repeatable(failures=2))
    assert club.run().value.tolist() == [1111]
    assert club.codec.attempts == [({}, 4, True)] * 3
    with pytest.raises(RangeTooSmall):
        Club(codec=Repeatable(failures=3)).run()


@pytest.mark.parametrize(("threat", "repeatable"), [(LOSSY, True), (MALICIOUS, False)])
def test_no_input_is_asked_for_again_under_dropout_or_unless_the_codec_allows(threat, repeatable):
    club = Club(threat, Repeatable(1, repeatable))
    with pytest.raises(RangeTooSmall):
        club.run()
    assert club.codec.attempts == [({}, 4, False)]


def test_a_round_runs_again_for_a_client_that_restarted_but_not_for_a_silent_one():
    club = Club(codec=Repeatable())
    club.run()
    club.members[2] = Member(club.identities[2], ledger=MemoryLedger())
    assert club.run().value.tolist() == [1111]
    club.away = {1}
    with pytest.raises(TooFewClients):
        club.run()
    assert len(club.codec.attempts) == 1 + 2 + 1


def test_an_absent_client_is_asked_nothing_and_joins_the_next_round_at_once():
    club = Club(LOSSY)
    result = club.run(absent=[3])
    assert (result.value.tolist(), result.dropped) == ([111], {3: Reason.ABSENT.sentence})
    assert (result.roster, set.union(*club.asked)) == (tuple(club.roster), {0, 1, 2})
    assert club.start().waiting == {0, 1, 2, 3}


def test_a_silent_client_is_asked_alone_and_the_prepared_keys_serve_if_it_stays_away():
    club = Club(LOSSY)
    club.away = {3}
    club.run()
    turns = club.start()
    assert turns.waiting == {3}
    assert [turns.awaits(index) for index in range(4)] == [False, False, False, True]
    turns.advance()
    assert (turns.phase, turns.waiting) == ("input", {0, 1, 2})
    assert turns.run(club.exchange).value.tolist() == [111]


def test_a_round_that_misses_nobody_takes_two_exchanges_once_under_way():
    club = Club(LOSSY)
    club.run()
    assert club.run().value.tolist() == [1111]
    assert club.asked == [{0, 1, 2, 3}] * 2


def test_an_unusable_input_is_counted_and_left_out_of_the_contributors():
    club = Club(LOSSY)
    club.failing = {1}
    result = club.run()
    assert (result.value.tolist(), result.unusable, club.codec.contributors) == ([1101], 1, 3)


def test_a_bad_reply_costs_its_sender_its_place_and_the_round_goes_on():
    club = Club(LOSSY)
    turns = club.start()
    with pytest.raises(BadMessage) as caught:
        turns.receive(2, b"junk")
    assert (caught.value.culprit, turns.dropped) == (2, {2: "a message is cut short"})

    def with_junk(requests):
        return [(2, b"junk"), *club.exchange(requests)]

    assert turns.run(with_junk).value.tolist() == [1011]


def test_a_repeated_reply_is_ignored_even_in_a_later_exchange():
    club, earlier = Club(LOSSY), []

    def with_repeats(requests):
        earlier.extend(club.exchange(requests))
        return earlier

    result = club.start().run(with_repeats)
    assert (result.value.tolist(), result.dropped) == ([1111], {})


def test_a_lone_server_ignores_a_repeat_and_asks_a_dropped_client_nothing_more():
    cohort = Cohort()
    meeting = Meeting(cohort)
    server, reply = meeting.server, meeting.reply(0)
    server.receive(0, reply)
    server.receive(0, reply)
    meeting.collect()
    with pytest.raises(BadMessage) as caught:
        server.receive(3, b"junk")
    server.advance()
    assert (caught.value.culprit, server.waiting) == (3, {0, 1, 2})
    result = meeting.sums(range(3)).server.result
    assert (result.roster, result.dropped) == (tuple(cohort.roster), {3: "a message is cut short"})


def test_the_masks_of_a_prepared_round_are_bound_to_its_task():
    terms, codec = Terms(Group(4, Threat.curious(), 3, series=True).new_setup()), Words()
    terms.take_task(codec, bytes(32))
    salt = H("task", terms.digest, b"words", b"", bytes(32))
    assert codec.setting.salt == salt
    view = terms.input_view(b"view")
    assert view == H("task-view", b"view", salt)
    assert terms.self_mask_key(bytes(32), view, 2) == KDF(bytes(32), "self-mask", view, 2)


@pytest.mark.parametrize(
    ("clients", "threat", "series", "expected"),
    [
        (10, Threat.malicious(dropout=0.4), False, (6, 1, 4)),
        (10, Threat.malicious(colluders=1, dropout=0.1), False, (9, 1, 1)),
        (5, Threat.malicious(colluders=3), False, (5, 3, 0)),
        (10, Threat.curious(0.8), True, (10, 8, 0)),
        (10, Threat.curious(0.5), True, (6, 5, 0)),  # sparse, with k = 6
        (10, Threat.curious(0.5, 0.3), True, (6, 5, 3)),
        (10, Threat.curious(0.9, 0), False, (10, 9, 0)),
    ],
)
def test_a_plan_has_the_specified_threshold_colluders_and_dropouts(
    clients, threat, series, expected
):
    chosen = plan(clients, threat, series=series)
    assert (chosen.threshold, chosen.colluding, chosen.dropouts) == expected


def test_a_threat_is_refused_where_no_round_could_withstand_it():
    with pytest.raises(UsageError, match="sum each half"):
        Threat.malicious(dropout=0.5)
    with pytest.raises(UsageError, match="takes the place of colluding"):
        Threat.malicious(0.1, colluders=1)
    with pytest.raises(UsageError, match="room for 1 colluders"):
        plan(10, Threat.malicious(colluders=2, dropout=0.4))


def test_a_noised_sum_keeps_a_stated_dropout_and_otherwise_takes_a_lone_rounds():
    threats = Threat.malicious(), Threat.curious(), Threat.malicious(dropout=np.float32(0.29))
    assert [for_noised_sums(threat).dropout for threat in threats] == [0.33, 0.1, 0.29]


def test_a_client_that_drops_after_dealing_has_its_masks_removed():
    club = Club(LOSSY)
    club.run()
    club.away = {0}
    assert club.run().value.tolist() == [1110]


def test_new_keys_are_made_without_the_silent_once_one_of_them_is_back():
    club = Club(Threat.curious(0.3, 0.5), min_contributors=2)
    club.away = {2, 3}
    club.run()
    club.away = {3}
    result = club.run()
    assert club.asked[:2] == [{2, 3}, {0, 1}]
    assert (result.value.tolist(), result.dropped) == ([111], {3: "no reply in phase 'keys'"})
