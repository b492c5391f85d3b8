"""An input is paid for once, on disk, before it is computed; no abort or restore changes that."""

import pytest

import secagg
from secagg import Budget, BudgetSpent, Client, Identity, Member, Privacy, Refusal, Sender
from secagg.codecs import Histogram
from secagg.protocol.framing import read_frames, write_frame
from tests.drivers.classroom import MALICIOUS, ONE_MAY_DROP, Classroom, fails
from tests.protocol.committee_harness import EXACT, Hall

CODEC = Histogram(5, bound=1, privacy=Privacy(2, 1e-6, rounds=2))


@pytest.fixture
def budget(tmp_path):
    """Each call opens the file anew, as a restarted process would."""
    return lambda: Budget(tmp_path / "budget", 2, 1e-6)


@pytest.fixture
def hall():
    return Hall(codec=CODEC)


def send(hall, call, value=dict, codec=CODEC, **options):
    return Sender(hall.senders[0], hall.committee, **options).respond(call, codec, value)


def test_a_sender_has_paid_when_its_input_is_asked_for(hall, budget):
    seen = []
    send(hall, hall.open_server().call, lambda: seen.append(budget().spent) or {}, budget=budget())
    assert seen == [CODEC.cost]


def test_a_refused_call_costs_nothing(hall, budget):
    with pytest.raises(Refusal, match="sum of 3 inputs"):
        send(hall, hall.open_server().call, pytest.fail, budget=budget(), min_senders=4)
    assert budget().spent == 0


def test_a_crash_keeps_the_charge_and_the_same_call_is_then_free(hall, budget):
    def crash():
        raise SystemExit

    call = hall.open_server().call
    with pytest.raises(SystemExit):
        send(hall, call, crash, budget=budget())
    assert budget().spent == CODEC.cost
    first, second = (next(read_frames(send(hall, call, budget=budget()))) for _ in range(2))
    assert first.message().key != second.message().key and budget().spent == CODEC.cost


def test_the_same_summons_with_new_member_keys_is_paid_for_again(hall, budget):
    call = hall.call()
    for _ in range(2):
        send(hall, write_frame(call, 0, bytes(32)), budget=budget())
        hall.members[0] = secagg.CommitteeMember(hall.seats[0], hall.roster)
        call = hall.call(call.summons)
    assert budget().spent == pytest.approx(2 * CODEC.cost)


def test_abandoned_rounds_use_up_the_default_budget_and_other_settings_keep_that(hall):
    for _ in range(2):
        send(hall, hall.open_server().call)
    with pytest.raises(BudgetSpent):
        send(hall, hall.open_server().call, pytest.fail)
    hall.codec = Histogram(9, bound=2, privacy=Privacy(2, 1e-6, rounds=1000))
    with pytest.raises(BudgetSpent):
        send(hall, hall.open_server().call, pytest.fail, hall.codec)


def test_a_failed_input_costs_and_looks_the_same_as_any(hall, budget):
    server = hall.open_server()
    failed = send(hall, server.call, fails, budget=budget())
    assert len(failed) == len(hall.message(server.call, 0)) and budget().spent == CODEC.cost
    for message in (failed, hall.message(server.call, 1), hall.message(server.call, 2)):
        server.take(message)
    while not server.done:
        for index, request in server.requests():
            server.receive(index, hall.members[index].respond(request))
        server.advance()
    result = server.result
    assert (result.included, result.left_out, result.unusable) == ([0, 1, 2], {}, 0)


def test_a_sender_with_a_budget_sends_no_exact_input(budget):
    hall = Hall()
    with pytest.raises(BudgetSpent, match="no epsilon"):
        send(hall, hall.open_server().call, pytest.fail, EXACT, budget=budget(), min_senders=3)


def test_an_exact_task_is_answered_in_one_call_only():
    hall = Hall()
    call = hall.open_server().call
    for _ in range(2):
        send(hall, call, dict, EXACT, min_senders=3)
    with pytest.raises(Refusal, match="same task before"):
        send(hall, hall.open_server().call, pytest.fail, EXACT, min_senders=3)


@pytest.mark.parametrize("threat", [MALICIOUS, ONE_MAY_DROP])
def test_a_member_restored_from_an_old_state_draws_no_second_noise(threat, budget):
    room = Classroom(CODEC, [{}] * 5, threat)
    room.members[0] = Member(room.identities[0], budget=budget())
    room.run()
    request, saved = room.start().request(0), room.members[0].save()
    room.respond(0, request)
    room.members[0] = Member.restore(saved, room.identities[0], budget=budget())
    with pytest.raises(Refusal, match="state is an old one"):
        room.respond(0, request)
    assert room.asked == [0] and budget().spent == pytest.approx(2 * CODEC.cost)


def test_a_client_restored_from_an_old_state_draws_no_second_noise(budget):
    identities = [Identity.generate() for _ in range(4)]
    policy = secagg.Policy([identity.public for identity in identities], CODEC)
    server = secagg.Server(secagg.Round(policy.identities, CODEC))
    clients = [Client(identity, policy) for identity in identities]
    while server.phase != "input":
        for index, request in server.requests():
            server.receive(index, clients[index].respond(request))
        server.advance()

    def answer():
        """The budget alone stops it, even where the ledger has been lost."""
        saved, lost = clients[0].save(), secagg.privacy.MemoryLedger()
        client = Client.restore(saved, identities[0], policy, ledger=lost, budget=budget())
        client.provide({})
        return client.respond(server.request(0))

    assert answer()
    with pytest.raises(Refusal, match="sends no second one"):
        answer()
    assert budget().spent == CODEC.cost
