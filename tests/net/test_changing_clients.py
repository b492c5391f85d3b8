"""A hub that waits for an absent client, and relays a signed roster."""

import asyncio
from contextlib import suppress

import pytest

import secagg
from secagg.net import Hub, Limits, NotAdmitted, Session
from secagg.parties.keyfiles import roster_text
from secagg.parties.signed_roster import SignedRoster
from tests.net.kit import Group, federation

HASTY = Limits(reconnect=0.2)


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr("secagg.parties.patience._SHORTEST_PAUSE", 0.01)


async def crash_at_the_input(group, url):
    def leave(phase):
        if phase == "input":
            raise asyncio.CancelledError

    session = Session(url, group.identities[3])
    async with session:
        session._link.decline = lambda mailbox: asyncio.sleep(0)
        with suppress(asyncio.CancelledError):
            await (await session.next_offer()).contribute(group.policy, 0, on_phase=leave)
        session._link.mailbox = None  # a crash declines nothing


async def test_the_round_is_repeated_and_those_who_stayed_train_once(caplog):
    group, trained = Group(), []
    for index, value in enumerate(values := list(group.values)):
        group.values[index] = lambda i=index, value=value: trained.append(i) or value

    async def restart(url):
        await crash_at_the_input(group, url)
        while "waits up to" not in caplog.text:
            await asyncio.sleep(0.01)
        return await group.client(3, url)

    async with Hub(dict(zip(group.roster, "abcd", strict=True)), port=0, limits=HASTY) as hub:
        clients = asyncio.gather(group.start(range(3), hub.url), restart(hub.url))
        await hub.wait_for_clients()
        result = await hub.run(group.codec)
    stayed, returned = await clients
    assert (result.value == sum(values)).all() and sorted(trained) == [0, 1, 2, 3]
    assert all(receipt.included for receipt in [*stayed, returned]) and "s for d" in caplog.text


async def test_when_patience_ends_both_sides_raise():
    group = Group()
    async with Hub(group.roster, port=0, limits=HASTY) as hub:
        clients = group.start(range(3), hub.url)
        await hub.wait_for_clients(3)
        with pytest.raises(secagg.TooFewClients, match=r"Waited 0\.1 s for client 3"):
            await group.run(hub, patience=0.1)
    assert all(isinstance(ending, secagg.TooFewClients) for ending in await clients)


async def test_under_a_dropout_no_input_is_spent_until_enough_are_back(caplog):
    async with federation(group := Group(dropout=0.25), HASTY) as parties:
        group.check(await parties.play(), [0, 1, 2, 3])
        await parties.crash(2), await parties.crash(3)
        round = asyncio.create_task(parties.play(b"next", patience=20))
        while "waits up to" not in caplog.text and not round.done():
            await asyncio.sleep(0.01)
        assert not any(parties.phases.values())
        async with Session(parties.hub.url, group.identities[2]) as session:
            offer = await asyncio.wait_for(session.next_offer(), 15)
            await offer.contribute(group.policy, group.values[2], context=b"next")
        group.check(await round, [0, 1, 2])


async def test_sessions_follow_a_signed_roster_and_refuse_the_one_before(tmp_path):
    group, chair, refusals = Group(), secagg.Identity.generate(), []
    first = SignedRoster.sign(dict(zip(group.roster, "abcd", strict=True)), chair)
    second = SignedRoster.sign(dict(list(first.items())[:3]), chair, first.seal)
    for name in ("own", "served"):
        (tmp_path / name).write_text(roster_text(first))

    async def client(url, index):
        files = {"roster": tmp_path / "own", "ledger": tmp_path / str(index)}
        try:
            async with Session(url, group.identities[index], **files) as session:
                async for offer in session:
                    await offer.contribute(
                        secagg.Policy(offer.roster, group.codec), group.values[index]
                    )
        except (secagg.Refusal, NotAdmitted) as error:
            refusals.append(str(error))

    async with asyncio.TaskGroup() as tasks, Hub(tmp_path / "served", port=0, limits=HASTY) as hub:
        for index in range(4):
            tasks.create_task(client(hub.url, index))
        await hub.wait_for_clients()
        group.check(await hub.run(group.codec), [0, 1, 2, 3])
        (tmp_path / "served").write_text(roster_text(second))
        group.check(await hub.run(group.codec), [0, 1, 2])
        hub.set_roster(first)
        with pytest.raises(secagg.TooFewClients):
            await group.run(hub)
    assert sum("has seen number 2" in text for text in refusals) == 3
