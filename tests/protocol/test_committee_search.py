"""The committee search finds an attack only without a guard, and real parties act as its model."""

import random
from contextlib import suppress
from functools import cache

import numpy as np
import pytest
from msgspec.structs import replace

from secagg import CommitteeMember, Refusal
from secagg.protocol.committee import headers, member_work
from secagg.protocol.committee.batch import Batch, ProvedUpload
from secagg.protocol.committee.keys import SenderKeys
from secagg.protocol.committee.proofs.challenges import seed_hash
from secagg.protocol.committee.terms import CommitteeTerms, Opening
from tests.proofs.kit import Lanes
from tests.protocol import committee_harness
from tests.protocol.committee_harness import EXACT, SENDERS, Hall, messages
from tests.protocol.committee_search import QUICK, attacks, is_attack, listings, strategies
from tests.protocol.committee_symbolic import (
    CALLS,
    LEAST_OF,
    SEED_OF,
    SUMMONS_OF,
    TRIES,
    Guards,
    Rules,
    Strategy,
    Upload,
    exposed,
    is_overread,
    member_answers,
    member_verifies,
    opened_queries,
    queries_about,
    sender_accepts,
)

SEEDS = [b"a" * 32, b"b" * 32]
COUNTS = [1, 16]  # of a sender's two attempts, so that a sum shows which it holds

each_space = pytest.mark.parametrize("rules", QUICK, ids=lambda rules: str(rules[:4]))


class Counts(Lanes):
    def encode(self, value):
        return super().encode([value.get(item, 0) for item in range(SENDERS)])


class Replay:
    """Gives a strategy's calls to real senders, and its requests to real members."""

    def __init__(self, rules, strategy):
        self.strategy, self.rows, self.sent = strategy, {}, {}
        codec = Counts(SENDERS) if rules.proved else EXACT
        self.hall = hall = Hall(rules.members + 1, rules.members, codec)
        summonses = [self._summons(*stated) for stated in zip(LEAST_OF, SEED_OF, strict=True)]
        self.calls = [hall.call(summonses[s], {rules.members: hall.own_key()}) for s in SUMMONS_OF]
        self._filling = cache(lambda call, n: hall.collude(self.calls[call], SENDERS - 1 - n))
        for upload in strategy.uploads:
            call, count = self.calls[upload.call], COUNTS[upload.attempt]
            self.rows[upload] = hall.send(call, upload.sender, count)
            self.sent[upload] = hall.last_sent

    def ask(self, listing):
        call = self.calls[listing.call]
        filling = [self._filling(listing.call, n) for n in range(listing.colluders)]
        self.hall.ask(listing.member, call, [*map(self.rows.get, listing.uploads), *filling])

    def sums(self):
        for listing in self.strategy.listings:
            with suppress(Refusal):
                self.ask(listing)
        return sorted(self.hall.exposed())

    def opens(self, query):
        """Say whether the replies take off the upload's masks. Return None for a refusal."""
        header, *blocks = messages(self.sent[query.upload])
        own = self._opening(query.upload.call)
        upload = ProvedUpload.checked(
            own.terms.claim, own.digest, header, [b.lanes for b in blocks]
        )
        if query.altered:
            upload = upload._replace(header=replace(header, hashes=bytes(32) + header.hashes[32:]))
        batch = Batch(self._opening(query.call), SEEDS[query.seed], [upload])
        try:
            for index, request in batch.requests():
                batch.receive(index, self.hall.reply(index, request))
        except Refusal:
            return None
        # Only wires with no mask left on them agree with the proof.
        return next(batch.verdicts())[1] != "the proof of its squares is false"

    def opened_queries(self, upload):
        return set(filter(self.opens, queries_about(upload)))

    def _opening(self, call):
        return Opening(CommitteeTerms(self.calls[call].summons), self.calls[call].keys)

    def _summons(self, least, seed):
        summons = self.hall.summons(least=least)
        claim = summons.claim and summons.claim[:-32] + seed_hash(SEEDS[seed])
        return replace(summons, claim=claim)


def as_lanes(sums):
    found = np.zeros((len(sums), SENDERS), int)
    for lanes, total in zip(found, sums, strict=True):
        for upload, times in total.items():
            lanes[upload.sender] += times * COUNTS[upload.attempt]
    return sorted((lanes * np.sign(lanes.sum())).tolist() for lanes in found)


def answered(action, *arguments):
    with suppress(Refusal):
        action(*arguments)
        return True
    return False


@cache
def searched(rules):
    return [(strategy, exposed(rules, strategy.listings)) for strategy in strategies(rules)]


@each_space
def test_no_strategy_gives_a_small_sum_a_second_one_or_a_fourth_point(rules):
    assert not [strategy for strategy, sums in searched(rules) if is_attack(rules, strategy, sums)]
    assert any(sums for _, sums in searched(rules))


@each_space
def test_real_parties_give_away_the_sums_that_the_model_says(rules):
    outcomes, rng = {}, random.Random(0)
    for strategy, sums in searched(rules):
        outcome = len(strategy.listings), tuple(map(len, sums))
        outcomes.setdefault(outcome, []).append((strategy, sums))
    for strategy, sums in map(rng.choice, outcomes.values()):
        assert Replay(rules, strategy).sums() == as_lanes(sums), strategy


@pytest.mark.parametrize("proved", [False, True])
def test_real_parties_accept_just_the_calls_and_lists_that_the_model_does(proved):
    rules = Rules(1, 4, 1, proved)
    uploads = (*(Upload(0, me, 0) for me in range(3)), Upload(0, 0, 1), Upload(1, 3, 0))
    replay = Replay(rules, Strategy(uploads, ()))
    hall, saved = replay.hall, replay.hall.members[0].save()
    for call in CALLS:
        assert answered(hall.send, replay.calls[call], 0) == sender_accepts(rules, call)
    for listing in listings(rules, uploads, 0, CALLS[:3]):
        hall.members[0] = hall.restored(0, saved)
        assert answered(replay.ask, listing) == member_answers(rules, listing), listing


def test_real_members_verify_just_the_queries_that_the_model_does():
    rules = Rules(2, 3, 0, proved=True)
    replay = Replay(rules, Strategy([Upload(me, me, n) for me in range(3) for n in TRIES], ()))
    for upload in replay.strategy.uploads:
        assert replay.opened_queries(upload) == opened_queries(rules, upload) != set()
        for query in queries_about(upload):
            assert (replay.opens(query) is not None) == member_verifies(rules, query), query


def remove(monkeypatch, guard):
    answer, check, statement = CommitteeMember._answer, headers.HeaderList.check, headers._statement
    second_masks = SenderKeys.second_masks

    def keeping_its_key(member, *request):
        secrets = dict(member._secrets)
        blocks, member._secrets = answer(member, *request), secrets
        return blocks

    def only_counting(listed, senders, least, most):
        if len(listed) < least:
            check(listed, senders, least, most)

    class AnyHash:
        def __ne__(self, other):
            return False

    patches = {
        "answers_once": (CommitteeMember, "_answer", keeping_its_key),
        "sender_checks_least": (committee_harness, "LEAST", 1),
        "member_checks_least": (headers.HeaderList, "check", lambda h, s, _, m: check(h, s, 1, m)),
        "checks_distinct": (headers.HeaderList, "check", only_counting),
        "checks_seed": (member_work, "seed_hash", lambda _: AnyHash()),
        "signs_challenge": (headers, "_statement", lambda c, k, h: statement(c, k, h[32:])),
        "binds_challenge": (SenderKeys, "second_masks", lambda keys, _: second_masks(keys, b"")),
    }
    monkeypatch.setattr(*patches[guard])


def without(*guards, proved=True):
    return Rules(
        1, 3 + ("answers_once" in guards), 0, proved, Guards(**dict.fromkeys(guards, False))
    )


@pytest.mark.parametrize("proved", [False, True])
@pytest.mark.parametrize("guard", Guards._fields[:4])
def test_control_the_search_finds_a_sum_that_is_read_only_without_the_guard(
    monkeypatch, guard, proved
):
    rules = without(guard, proved=proved)
    strategy = next(attacks(rules))
    stolen = as_lanes(exposed(rules, strategy.listings))
    with suppress(Refusal):
        assert len(Replay(rules, strategy).sums()) == len(stolen) - 1
    remove(monkeypatch, guard)
    read = Replay(rules, strategy).sums()
    assert len(read) == len(stolen) == np.linalg.matrix_rank(read + stolen)


@pytest.mark.parametrize("guards", [["checks_seed"], ["signs_challenge", "binds_challenge"]])
def test_control_the_search_finds_queries_that_open_only_without_the_guards(monkeypatch, guards):
    rules = without(*guards)
    upload, *_ = (strategy := next(attacks(rules))).uploads
    assert not is_overread(Replay(rules, strategy).opened_queries(upload))
    for guard in guards:
        remove(monkeypatch, guard)
    opened = Replay(rules, strategy).opened_queries(upload)
    assert opened == opened_queries(rules, upload) and is_overread(opened)


@pytest.mark.parametrize("guard", ["signs_challenge", "binds_challenge"])
def test_either_guard_of_the_first_challenge_is_enough(monkeypatch, guard):
    rules, upload = without(guard), Upload(0, 0, 0)
    assert not list(attacks(rules))
    remove(monkeypatch, guard)
    replay = Replay(rules, Strategy([upload], ()))
    assert replay.opened_queries(upload) == opened_queries(rules, upload)
