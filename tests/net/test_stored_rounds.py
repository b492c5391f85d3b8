"""Committee rounds through restarts and storage faults. `make postgres` runs them on PostgreSQL."""

import asyncio
import logging
import os
import sqlite3
import sys
from contextlib import contextmanager
from pathlib import Path

import httpx
import numpy as np
import pytest
from sqlalchemy import create_engine, text

import secagg
from secagg.cli.app import run
from secagg.drivers.http.committee import database as storage
from secagg.drivers.http.committee import stored_rounds, stored_senders, worker
from secagg.drivers.http.committee.operations import status_lines
from secagg.net import CommitteeHub, Courier, Disconnected
from secagg.privacy import MemoryLedger
from tests.net import kills, processes
from tests.net.committee_kit import (
    CODEC,
    COMMITTEE,
    MEMBERS,
    PROVED,
    ROSTER,
    SENDERS,
    ByHand,
    Clock,
    committee,
    courier,
    outcome_of,
    placed,
    serving,
    start,
)
from tests.net.kit import make_certificate

ON_POSTGRES = bool(os.environ.get("SECAGG_TEST_POSTGRES"))
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="it forks and kills processes")


@pytest.fixture(scope="module")
def postgres():
    if not ON_POSTGRES:
        yield None
        return
    with processes.Postgres() as server:
        yield server


@pytest.fixture
def database(tmp_path, postgres, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setattr(storage, "LOCK_SECONDS", 0.1)
    if not postgres:
        return tmp_path / "rounds.sqlite"
    with connected(postgres.url) as db:
        db.execute(text("DROP SCHEMA public CASCADE; CREATE SCHEMA public"))
    return postgres.url


@contextmanager
def connected(database):
    engine = create_engine(storage._url_of(database))
    with engine.begin() as db:
        yield db
    engine.dispose()


async def interrupted(round):
    round.cancel()
    await asyncio.wait([round])


async def send(hub, codec, *places):
    for place in places:
        value = [10**place] if codec is PROVED else 10**place
        assert (await courier(hub, place).send(codec, value)).included


@pytest.mark.parametrize("codec", [CODEC, PROVED])
async def test_a_round_outlasts_its_server_and_its_members(database, tmp_path, codec):
    async with committee(database=database, state=tmp_path) as hub:
        round = start(hub, codec, wanted=4)
        await send(hub, codec, 0, 1)
        paid = await placed(hub, 2)
        await interrupted(round)
    assert "2 of 4 inputs are in the sum" in (lines := await status_lines(database))[1]
    assert lines[2].startswith("  1 places are held")
    with pytest.raises(KeyboardInterrupt):
        async with committee(database=database, state=tmp_path) as hub:
            with pytest.raises(secagg.UsageError, match="other terms and 2 inputs"):
                await start(hub, codec, wanted=4, context=b"other")
            round, paid.url = start(hub, codec, wanted=4), hub.url
            message = paid.message(codec, [100] if codec is PROVED else 100)
            assert await paid.upload(message, wait=25) == "included"
            await send(hub, codec, 1, 3)
            assert np.ravel((await round).value)[0] == 1111
            raise KeyboardInterrupt  # before the result is saved
    async with committee(database=database, state=tmp_path) as hub:
        assert (await start(hub, codec, wanted=4)).included == [0, 1, 2, 3]
        round = start(hub, codec, wanted=4)
        await send(hub, codec, 1, 2, 3, 0)
        assert (await round).included == [0, 1, 2, 3]


def stored_names(database):
    """Return the name of each round, once it is clear that no other round has left rows behind."""
    with connected(database) as db:
        rounds = dict(db.execute(text("SELECT number, name FROM secagg_rounds")).all())
        for table in "senders", "parts", "duties":
            assert set(db.scalars(text(f"SELECT round FROM secagg_{table}"))) <= rounds.keys()
    return [rounds[number] for number in sorted(rounds)]


async def sum_under(hub, name):
    round = start(hub, name=name, wanted=1, payload=b"a model")
    await courier(hub, 1, name=name).send(CODEC, 7)
    assert (await round).value == 7


async def test_a_new_name_each_day_does_not_grow_the_database(database, monkeypatch):
    monkeypatch.setattr(stored_rounds, "KEPT_NAMES", 1)
    async with committee(database=database, clock=(clock := Clock())) as hub:
        for day in range(4):
            await sum_under(hub, f"day-{day}")
            clock.now += 86_400
        assert stored_names(database) == ["day-2", "day-3"]


async def test_no_old_name_loses_a_paid_round_or_a_result_that_may_not_be_stored(
    database, tmp_path, monkeypatch
):
    monkeypatch.setattr(stored_rounds, "KEPT_NAMES", 0)
    with pytest.raises(KeyboardInterrupt):
        async with committee(database=database, state=tmp_path, clock=(clock := Clock())) as hub:
            await sum_under(hub, "stored")
            clock.now += 3_000
            await sum_under(hub, "unsaved")
            round = start(hub, name="paid", wanted=2)
            await courier(hub, 1, name="paid").send(CODEC, 1)
            await interrupted(round)
            assert stored_names(database) == ["stored", "unsaved", "paid"]
            clock.now += 3_000
            raise KeyboardInterrupt
    async with committee(database=database, state=tmp_path) as hub:
        await sum_under(hub, "new")
        assert stored_names(database) == ["unsaved", "paid", "new"]
        assert (await start(hub, name="unsaved", wanted=1, payload=b"a model")).value == 7


async def test_a_result_that_was_held_for_hours_before_a_crash_comes_again(
    database, tmp_path, monkeypatch
):
    with pytest.raises(KeyboardInterrupt):
        async with committee(database=database, state=tmp_path, clock=(clock := Clock())) as hub:
            for name in "first", "second":
                await sum_under(hub, name)
                clock.now += 7_200
            raise KeyboardInterrupt
    monkeypatch.setattr(stored_rounds, "KEPT_NAMES", 1)
    async with committee(database=database, state=tmp_path) as hub:
        again = start(hub, name="first", wanted=1, payload=b"a model")
        assert (await asyncio.wait_for(again, 10)).value == 7


async def test_a_name_that_is_run_again_after_hours_gets_a_new_round(database):
    async with committee(database=database, clock=(clock := Clock())) as hub:
        for name in "daily", "other", "daily":
            await sum_under(hub, name)
            clock.now += 7_200
        assert stored_names(database) == ["daily", "other", "daily"]


async def test_a_member_with_the_wrong_state_delays_a_round_and_loses_nothing(database, tmp_path):
    async with committee([], database=database) as hub:
        async with serving(hub.url, state=tmp_path):
            round = start(hub, wanted=1)
            sender = await placed(hub, 1)
        async with serving(hub.url, MEMBERS[1:], state=tmp_path / "empty"):
            assert await sender.upload(sender.message(CODEC, 7)) == "included"
            with pytest.raises(secagg.TooFewClients, match=r"declined\nThe round is still stored"):
                await round
        async with serving(hub.url, state=tmp_path):
            assert (await start(hub, wanted=1)).value == 7
            round = start(hub, wanted=2)
            await send(hub, CODEC, 1)
            assert await hub.abandon()
            with pytest.raises(secagg.RoundAborted, match="abandoned"):
                await round


async def test_after_a_decline_no_sender_pays_or_waits_until_the_member_replies(database, tmp_path):
    async def turned_away():
        assert await courier(hub, 4).open_call() is None
        assert await newcomer.place() == await paid.upload(message) == (409, "declined")
        assert await included.place() == "included"
        lines = await status_lines(database)
        assert lines[2].startswith("  2 places") and lines[-1].endswith("has declined")

    async with committee([], database=database) as hub, serving(hub.url, MEMBERS[:1]):
        async with serving(hub.url, MEMBERS[1:], state=tmp_path):
            round = start(hub, PROVED, wanted=4)
            included, paid = await placed(hub, 0), await placed(hub, 2)
            assert await included.upload(included.message(PROVED, [1]), wait=25) == "included"
            newcomer, message = (
                await ByHand(hub.url, SENDERS[3]).fetch(),
                paid.message(PROVED, [100]),
            )
        first = courier(hub, 1)
        async with serving(hub.url, MEMBERS[1:], state=tmp_path / "empty"):
            with pytest.raises(Disconnected, match="a committee member has declined"):
                await asyncio.wait_for(first.send(PROVED, [10]), 10)
            with pytest.raises(secagg.TooFewClients, match="member 1: declined"):
                await round
            await turned_away()
        opened = asyncio.Event()
        round = start(hub, PROVED, wanted=4, on_progress=lambda _: opened.set())
        await opened.wait()
        await turned_away()
        async with serving(hub.url, MEMBERS[1:], state=tmp_path):
            assert (await first.send(PROVED, [10])).included
            assert await paid.upload(message, wait=25) == "included"
            await send(hub, PROVED, 3)
            assert (await round).value[0] == 1111


async def test_a_false_reply_turns_senders_away_as_a_decline_does(database):
    async with committee([], database=database) as hub, serving(hub.url, MEMBERS[:1]):
        async with serving(hub.url, MEMBERS[1:]):
            round = start(hub, PROVED, wanted=2)
            sender, newcomer = await placed(hub, 1), await ByHand(hub.url, SENDERS[2]).fetch()
        uploading = asyncio.create_task(sender.upload(sender.message(PROVED, [1]), wait=25))
        member = ByHand(hub.url, MEMBERS[1])
        duty = (await member.ask("GET", "/duties")).headers["secagg-duty"]
        await member.ask("PUT", f"/duties/{duty}", b"no reply")
        assert await uploading == await newcomer.place() == (409, "declined")
        with pytest.raises(secagg.TooFewClients, match="member 1: declined"):
            await round
        assert (await status_lines(database))[-1].endswith("has declined")


async def test_a_worker_with_the_committee_in_another_order_harms_no_round(database, caplog):
    wrong = CommitteeHub(COMMITTEE[::-1], ROSTER, port=0, database=database)
    async with committee([], database=database) as hub, wrong:
        round, member = start(hub, wanted=1), ByHand(wrong.url, MEMBERS[0])
        while not wrong._worker.view.duties:
            await wrong._worker.news(1)
        assert (await member.ask("GET", "/duties", wait=0)).status_code == 204
        for duty in list(wrong._worker.view.duties):
            assert outcome_of(await member.ask("DELETE", f"/duties/{duty}")) == (503, "other-keys")
        async with serving(hub.url):
            await send(hub, CODEC, 1)
            assert (await round).value == 10
    assert caplog.text.count("another committee or roster") == 1


@contextmanager
def locked(database):
    with connected(database) as db:
        db.execute(text("UPDATE secagg_rounds SET wait = wait"))
        yield


@contextmanager
def full(database, hub):
    """SQLite fails as on a full disk once a file has its most pages. PostgreSQL is told to."""
    own = hub._worker.database

    def run_there(statement):
        def job():
            with own._engine.begin() as db:
                db.exec_driver_sql(statement)

        own._thread.submit(job).result()

    if ON_POSTGRES:
        run_there(
            "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS "
            "'BEGIN RAISE disk_full; END'; CREATE TRIGGER no_room BEFORE INSERT ON secagg_parts "
            "EXECUTE FUNCTION no_room()"
        )
    else:
        run_there("PRAGMA max_page_count=1")
    yield
    run_there("DROP FUNCTION no_room CASCADE" if ON_POSTGRES else "PRAGMA max_page_count=1000000")


@pytest.mark.parametrize("fault", ["locked", "full"])
async def test_no_receipt_is_given_for_what_is_not_stored(database, fault):
    codec = secagg.codecs.Sum(value := np.arange(10_000))
    async with committee(database=database) as hub:
        round = start(hub, codec, wanted=2)
        sender = await placed(hub, 0)
        with locked(database) if fault == "locked" else full(database, hub):
            assert await sender.upload(sender.message(codec, value)) == (503, "no-storage")
            if fault == "locked":
                assert (await sender.ask("GET", "/health")).status_code == 503
            with pytest.raises(Disconnected, match="cannot use its database"):
                await courier(hub, 1, patience=0.01).send(codec, value)
            assert "0 of 2 inputs" in (await status_lines(database))[1]
        assert await sender.upload(sender.message(codec, value)) == "included"
        assert (await courier(hub, 1).send(codec, value)).included
        np.testing.assert_array_equal((await round).value, 2 * value)


async def test_a_worker_that_gets_no_requests_becomes_healthy_again(database, monkeypatch):
    monkeypatch.setattr(worker, "_RECOVERY_SECONDS", 0.05)
    async with committee(database=database) as hub, committee([], database=database) as other:
        round = start(hub, wanted=1)
        sender = await placed(other, 0)
        with locked(database):
            assert await sender.place() == (503, "no-storage")
            assert (await sender.ask("GET", "/health")).status_code == 503
        async with asyncio.timeout(10):
            while (await sender.ask("GET", "/health")).status_code != 200:
                await asyncio.sleep(0.05)
        await interrupted(round)


async def test_a_commit_whose_confirmation_is_lost_counts_once(database, monkeypatch):
    real, lost = storage.Database.write, []

    async def write(own, job, *arguments):
        outcome = await real(own, job, *arguments)
        if job.__name__ in ("store_verdicts", "add_answer", "begin") and job not in lost:
            lost.append(job)
            raise storage.Unavailable
        return outcome

    monkeypatch.setattr(storage.Database, "write", write)
    async with committee(database=database) as hub:
        round = start(hub, PROVED, wanted=2)
        await send(hub, PROVED, 0, 1)
        assert (await round).value[0] == 11
    assert len(lost) == 3 and stored_senders.store_verdicts in lost


async def test_a_fault_while_the_list_goes_out_gives_no_traceback(database, monkeypatch, caplog):
    real, faults = storage.Database.read, [storage.Unavailable()]

    async def read(own, job, *arguments):
        if job.__name__ == "headers_after" and faults:
            raise faults.pop()
        return await real(own, job, *arguments)

    monkeypatch.setattr(storage.Database, "read", read)
    async with committee(database=database) as hub:
        round = start(hub, wanted=1)
        await send(hub, CODEC, 1)
        assert (await round).value == 10
    assert not faults and "Traceback" not in caplog.text


async def test_the_seed_is_in_no_log_and_only_in_a_private_file_while_it_matters(database, caplog):
    for name in None, "sqlalchemy":
        caplog.set_level(logging.DEBUG, name)
    async with committee(database=database) as hub:
        round = start(hub, PROVED, wanted=2)
        await send(hub, PROVED, 0)
        (served,) = hub._rounds.loaded.values()
        if not ON_POSTGRES:
            files = list(database.parent.glob("rounds.sqlite*"))
            assert [file.stat().st_mode & 0o777 for file in files] == [0o600] * 3
        await send(hub, PROVED, 1)
        await round
    assert served._seed.hex() not in caplog.text and repr(served._seed)[2:20] not in caplog.text
    with connected(database) as db:
        assert len(served._seed) == 32 and not db.scalar(text("SELECT seed FROM secagg_rounds"))


async def test_a_database_that_cannot_be_used_is_explained(database, tmp_path):
    async def failure(place):
        with pytest.raises(secagg.UsageError) as caught:
            async with CommitteeHub(COMMITTEE, ROSTER, port=None, database=place):
                pass
        return str(caught.value)

    async with CommitteeHub(COMMITTEE, ROSTER, port=None, database=database):
        assert await status_lines(database) == ["no round has begun"]
    with connected(database) as db:
        db.execute(text("UPDATE secagg_version SET version = 2"))
    assert "format version 2; upgrade" in await failure(database)
    (table := tmp_path / "table.csv").write_text("a,b\n" * 100)
    mode = table.stat().st_mode
    assert "not a database" in await failure(table) and table.stat().st_mode == mode
    assert "No such file" in await failure(tmp_path / "no" / "folder")
    assert "must be like postgresql://" in await failure("mysql://me:secret@127.0.0.1/x")
    assert "secret" not in await failure(
        f"postgres://me:secret@127.0.0.1:{processes.free_port()}/x"
    )
    with pytest.raises(secagg.UsageError, match="No such file"):
        await status_lines(tmp_path / "missing")
    sqlite3.connect(tmp_path / "other").execute("CREATE TABLE a (b)").connection.close()
    with pytest.raises(secagg.UsageError, match="holds no rounds"):
        await status_lines(tmp_path / "other")


@on_linux
def test_random_kills_lose_nothing(postgres, database):
    assert kills.trial(5, postgres, seed=1)[1].total() == 5


@on_linux
def test_the_same_command_goes_on_beside_its_result(tmp_path, capsys, monkeypatch):
    """With no roster, a hook of the operator's own, and the database that needs no set-up."""
    members, senders = kills.write_files(tmp_path)
    (tmp_path / "accounts.py").write_text(
        "def admit(who, headers): return headers.get('authorization')"
    )
    codec, values, terms = kills.KINDS[0]
    url, stored = f"http://127.0.0.1:{(port := processes.free_port())}", tmp_path / "sum.npy.sqlite"
    line = f"serve sum --committee committee.txt {terms} --out sum.npy --port {port}"

    def send_from(place):
        options = {"ledger": MemoryLedger(), "headers": {"authorization": str(place)}}
        own = Courier(url, senders[place], [me.public for me in members], **options)
        assert asyncio.run(own.send(codec, values[place])).included

    with (
        processes.command(tmp_path, f"{line} --admit accounts:admit --wanted 2") as server,
        processes.command(tmp_path, f"member --key member0.key --server {url}"),
        processes.command(tmp_path, f"member --key member1.key --server {url}") as member,
    ):
        send_from(0)
        server.kill(), member.kill()
        assert run(["status", "--database", str(stored)]) == 0
        assert "1 of 2 inputs are in the sum" in capsys.readouterr().out
        server.start(), member.start()
        monkeypatch.chdir(tmp_path)
        np.save("own.npy", values[1])
        assert run(["keygen", "own"]) == 0
        join = f"join sum own.npy --key own.key --committee committee.txt --server {url}"
        join = f"{join} {terms.removeprefix('--like floats.npy')}".split()
        assert run(join) == 1 and "does not admit" in capsys.readouterr().err
        monkeypatch.setenv("SECAGG_AUTHORIZATION", "Bearer 1")
        assert run(join) == 0
        server.process.join(60)
        assert server.process.exitcode == 0 and not list(tmp_path.glob("*.npy.sqlite*"))
    np.testing.assert_allclose(np.load(tmp_path / "sum.npy"), values[0] + values[1], atol=0.05)
    assert not list(tmp_path.glob("*.part*"))
    assert "the sum of 2 inputs" in Path(tmp_path, "log").read_text()


@pytest.mark.skipif(not processes.program("nginx"), reason="it needs nginx")
async def test_behind_nginx_a_worker_stops_and_the_certificate_is_renewed(database, tmp_path):
    first, renewed = (make_certificate(tmp_path, name) for name in ("first", "renewed"))
    (ca := tmp_path / "ca.pem").write_bytes(first[0].read_bytes() + renewed[0].read_bytes())
    options, port = {"database": database, "proxy_certificate": first[0]}, processes.free_port()
    async with committee(**options) as hub:
        round = start(hub, PROVED, wanted=4)
        async with committee([], **options) as other:
            ports = [httpx.URL(each.url).port for each in (hub, other)]
            with processes.nginx(ports, port, first) as url:
                for place in 0, 1:
                    await courier(url, place, ca=ca).send(PROVED, [10**place])
        with processes.nginx(ports, port, renewed) as url:
            for place in 2, 3:
                await courier(url, place, ca=ca).send(PROVED, [10**place])
        assert (await round).value[0] == 1111
