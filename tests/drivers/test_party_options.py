"""A series client and a sender use the budget, ledger and context that they are given."""

import pytest

from secagg import Budget, Member, Policy, Privacy, Refusal, Sender, Series, Threat, UsageError
from secagg.codecs import Histogram, Sum
from secagg.privacy import MemoryLedger
from tests.drivers.classroom import ONE_MAY_DROP, Classroom
from tests.protocol.committee_harness import EXACT, Hall


def restored(identity, **options):
    return Member.restore(Member(identity).save(), identity, **options)


@pytest.mark.parametrize("build", [Member, restored])
def test_a_series_client_pays_from_its_budget_for_each_round(build):
    codec = Histogram(5, bound=1, privacy=Privacy(2, 1e-6, rounds=2))
    room, budget = Classroom(codec, [{}] * 3), Budget(None, 2, 1e-6)
    room.members[0] = build(room.identities[0], budget=budget)
    room.run()
    room.run()
    assert budget.spent == pytest.approx(2 * codec.cost)


@pytest.mark.parametrize("build", [Member, restored])
def test_a_series_client_records_its_task_in_its_ledger(build, tmp_path):
    room = Classroom(Sum(0), [1] * 5, ONE_MAY_DROP)
    room.members[0] = build(room.identities[0], ledger=tmp_path)
    room.run()
    assert b"secagg-ledger-1\n" in [path.read_bytes() for path in tmp_path.iterdir()]


def test_copies_that_share_only_a_budget_draw_no_second_noise_under_one_key():
    codec = Histogram(5, bound=1, privacy=Privacy(2, 1e-6, rounds=2))
    room, budget = Classroom(codec, [{}] * 3), Budget(None, 2, 1e-6)
    room.run()
    saved, me, request = room.members[0].save(), room.identities[0], room.start(b"").request(0)
    first, second = (
        Member.restore(saved, me, ledger=MemoryLedger(), budget=budget) for _ in range(2)
    )
    first.respond(request, room.policy, dict)
    with pytest.raises(Refusal, match="no second one"):
        second.respond(request, room.policy, pytest.fail)


def test_a_series_client_refuses_the_defaults_of_the_first_release():
    room = Classroom(Sum(0.0), [1.0] * 3)
    room.run()
    room.codec = room.codec.with_first_defaults()
    with pytest.raises(Refusal):
        room.respond(0, room.start().request(0))
    assert room.asked == []


def test_a_sender_records_its_task_in_its_ledger(tmp_path):
    hall = Hall()
    sender = Sender(hall.senders[0], hall.committee, min_senders=2, ledger=tmp_path)
    assert list(sender.stream(hall.open_server().call, EXACT, lambda: hall.values[0]))
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"secagg-ledger-1\n"] * 2


@pytest.mark.parametrize(
    "answer", [Member.respond, lambda *arguments: b"".join(Member.stream(*arguments))]
)
def test_a_curious_series_needs_no_identity_and_no_context(answer):
    codec, threat = Sum(0), Threat.curious()
    policy, clients = Policy(None, codec, threat=threat), [Member(None) for _ in range(3)]

    def exchange(requests):
        return {
            n: answer(clients[n], request, policy, lambda: 2) for n, request in requests.items()
        }

    assert Series(3, threat=threat).start(codec).run(exchange).value == 6


@pytest.mark.parametrize("build", [Member, restored])
def test_a_series_client_checks_its_limit_on_threads(build):
    with pytest.raises(UsageError, match="threads"):
        build(None, threads=0)


def test_a_sender_checks_its_limit_on_threads():
    hall = Hall()
    with pytest.raises(UsageError, match="threads"):
        Sender(hall.senders[0], hall.committee, threads=0)
