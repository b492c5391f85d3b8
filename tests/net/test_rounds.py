import asyncio
import runpy
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest

import secagg
from secagg.net import Disconnected, Hub, Receipt, Session
from secagg.testing import check_transport
from secagg.testing.scenario import quorum
from tests.net import soak
from tests.net.kit import Group, Relay


class Leave(secagg.SecAggError):
    pass


@pytest.mark.parametrize(
    "narrowing",
    # A series can end before its last phases, so dropouts there need not cost it the result.
    [{"phases": ["keys", "shares", "input"]}, {"aborts": False}],
)
def test_the_driver_conforms(narrowing):
    def stated(scenario):
        """The scenario's threat, with the dropout that a lone round tolerates unasked."""
        plan, clients = scenario.plan, scenario.clients
        kind = secagg.Threat.malicious if plan.malicious else secagg.Threat.curious
        return kind(plan.colluding / clients, dropout=(clients - quorum(plan)) / clients)

    async def client(parties, threat, index, url):
        policy = secagg.Policy(parties.round.roster, parties.round.codec, threat=threat)

        def on_phase(phase):
            if parties.silent(index, phase):
                raise Leave

        async with Session(url, parties.identities[index]) as session:
            async for offer in session:
                with suppress(Leave, secagg.RoundAborted, secagg.Refusal):
                    await offer.contribute(policy, parties.values[index], on_phase=on_phase)

    async def run(parties):
        threat = stated(parties.scenario)
        hub, clients = Hub(parties.round.roster, port=0), []
        try:
            async with hub:
                for index in range(len(parties.values)):
                    clients.append(asyncio.create_task(client(parties, threat, index, hub.url)))
                await hub.wait_for_clients()
                return await hub.run(parties.round.codec, threat=threat, patience=0)
        finally:
            await asyncio.gather(*clients)

    outcomes = check_transport(run, examples=20, **narrowing)
    assert outcomes["result"] and (outcomes["TooFewClients"] or "aborts" in narrowing)


async def test_many_rounds_reuse_their_tls_connections(certificate):
    group, model = Group(), bytes(range(256)) * 3_000

    async def client(index, url):
        async with Session(url, group.identities[index], ca=certificate[0]) as session:
            return [
                (offer.payload, await offer.contribute(group.policy, group.values[index]))
                async for offer in session
            ]

    hub = Hub(group.roster, port=0, certificate=certificate[0], key=certificate[1])
    async with hub, Relay(hub.url) as relay:
        clients = asyncio.gather(client(0, relay.url), *(client(i, hub.url) for i in (1, 2, 3)))
        for number in range(3):
            report = await group.run(hub, payload=model * number, share=lambda r: r.value.tobytes())
            group.check(report, [0, 1, 2, 3])
        await hub.__aexit__(None)
        outcome = Receipt(True, 4, report.value.tobytes())
        assert await clients == [[(model * number, outcome) for number in range(3)]] * 4
        assert relay.connections <= 2


async def test_progress_is_reported_and_a_broken_callback_costs_nothing(caplog):
    group, seen = Group(), []

    def on_progress(progress):
        seen.append((progress.phase, progress.answered, progress.waiting))
        raise ZeroDivisionError

    async with Hub(group.roster, port=0) as hub:
        clients = group.start(range(4), hub.url)
        group.check(await group.run(hub, on_progress=on_progress), [0, 1, 2, 3])
        await clients
    phases = ["keys", "input"]
    assert seen == [(phase, done, 4 - done) for phase in phases for done in range(5)]
    assert "the progress callback failed" in caplog.text
    caplog.clear()


async def test_clients_given_different_payloads_refuse():
    group = Group(dropout=0.3)

    async def deceived(url):
        async with Session(url, group.identities[3]) as session:
            offer = await session.next_offer()
            offer._payload = b"another model"
            with pytest.raises(secagg.Refusal, match="context"):
                await offer.contribute(group.policy, group.values[3])

    async with Hub(group.roster, port=0) as hub:
        clients = asyncio.gather(group.start(range(3), hub.url), deceived(hub.url))
        group.check(await group.run(hub, payload=b"model"), [0, 1, 2])
        await clients


async def test_the_server_cannot_choose_the_bound():
    group = Group()
    narrow = secagg.codecs.Sum(group.values[0], bound={"": 50})
    async with Hub(group.roster, port=0) as hub:
        clients = group.start(range(4), hub.url)
        with pytest.raises(secagg.TooFewClients, match="only 0"):
            await hub.run(narrow)
        assert all(isinstance(error, secagg.Refusal) for error in await clients)


async def test_an_offer_is_good_once_and_passing_it_over_declines_it():
    group = Group(dropout=0.3)

    async def client(url):
        async with Session(url, group.identities[3]) as session:
            async for offer in session:  # noqa: B007
                pass
            with pytest.raises(secagg.UsageError, match="already"):
                await offer.contribute(group.policy, group.values[3])

    async with Hub(group.roster, port=0) as hub:
        idle, clients = asyncio.create_task(client(hub.url)), group.start(range(3), hub.url)
        assert (await group.run(hub)).dropped == {3: "declined"}
    await asyncio.gather(idle, clients)


async def test_a_round_may_take_some_members_and_only_one_runs_at_a_time():
    group = Group(5)
    group.policy = secagg.Policy(group.roster[2:], group.codec)
    with pytest.raises(secagg.UsageError, match="async with"):
        await Hub(group.roster).run(group.codec)
    async with Hub(group.roster[1:], port=0) as hub:
        with pytest.raises(secagg.UsageError, match="roster"):
            await group.run(hub, clients=group.roster[:3])
        running = asyncio.create_task(group.run(hub, clients=group.roster[2:]))
        await asyncio.sleep(0)
        with pytest.raises(secagg.UsageError, match="one round at a time"):
            await group.run(hub)
        await group.start([2, 3, 4], hub.url)
        report = await running
    assert report.roster == tuple(group.roster[2:]) and report.value[0] == 11_100


async def test_clients_hear_of_a_round_that_the_server_gives_up():
    group, asked = Group(), asyncio.Event()
    async with Hub(group.roster, port=0) as hub:
        client = asyncio.create_task(group.client(0, hub.url, lambda phase: asked.set()))
        running = asyncio.create_task(group.run(hub))
        await asked.wait()
        running.cancel()
        assert type(await client) is secagg.RoundAborted


async def test_a_client_gives_up_on_a_server_that_is_gone():
    group = Group()
    async with Hub(group.roster, port=0) as hub, Relay(hub.url) as relay:
        relay.on_data = lambda upward, size: relay.cut()
        error = await group.client(0, relay.url, patience=0.1)
    assert isinstance(error, Disconnected) and "cannot reach" in str(error)


async def test_a_client_limits_what_it_downloads():
    group = Group()
    async with Hub(group.roster, port=0) as hub:
        running = asyncio.create_task(group.run(hub, payload=bytes(1_001)))
        assert "the limit is 1,000" in str(await group.client(0, hub.url, max_payload=1_000))
        running.cancel()


def test_the_example_learns(capsys):
    runpy.run_path(Path(__file__).parents[2] / "examples/network_round.py", run_name="__main__")
    printed = capsys.readouterr().out
    assert "round 11: 5 clients" in printed and float(printed.split()[-1]) < 0.01


def test_the_extra_is_imported_only_on_demand_and_named_when_missing():
    code = """if True:
        import sys, secagg, secagg.__main__
        assert not {"httpx", "asyncio", "typer"} & sys.modules.keys()
        sys.modules["uvicorn"] = None
        try:
            import secagg.net
        except secagg.MissingExtra as error:
            print(error)
        secagg.__main__.main()
    """
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert done.returncode == 1
    for stream in (done.stdout, done.stderr):
        assert "pip install '.[net]'" in stream and stream.count("\n") == 1


def test_a_client_loads_no_server_and_no_reader_of_tables():
    code = """if True:
        import sys, secagg.cli.app, secagg.net
        slow = {"polars", "prometheus_client", "sqlalchemy", "uvicorn"}
        assert not slow & sys.modules.keys(), slow & sys.modules.keys()
        assert "Hub" in dir(secagg.net) and not hasattr(secagg.net, "hub")
        from secagg.net import CommitteeHub, Hub
        assert (CommitteeHub.__name__, Hub.__name__) == ("CommitteeHub", "Hub")
    """
    subprocess.run([sys.executable, "-c", code], check=True)


def test_the_soak_test_can_fail():
    exact = sum(soak.soak_parties.input_of(0, client).astype(np.int64) for client in range(3))

    def verdict(outcome, undisturbed):
        return soak.judge(0, outcome, set(undisturbed), threshold=3).startswith("FAILED")

    assert not verdict(secagg.Result(exact, [0, 1, 2], (), {}), range(3))
    assert not verdict(secagg.TooFewClients(), range(2))
    assert verdict(secagg.Result(exact + 1, [0, 1, 2], (), {}), range(3))
    assert verdict(secagg.Result(exact, [0, 1, 2], (), {}), range(4))
    assert verdict(secagg.TooFewClients(), range(3))
    assert verdict(secagg.CorruptRound(), range(2))
