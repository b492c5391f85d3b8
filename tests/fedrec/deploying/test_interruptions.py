"""A publisher, a device or an export that stops halfway loses nothing and repeats nothing."""

import shutil
import threading

import msgspec
import pytest

import secagg
from fedrec.data.dataset import DAY
from fedrec.deployment import Device, counting, learning, watching
from fedrec.deployment.downloading import own_library
from fedrec.deployment.watching import Watcher
from secagg.net import Courier, Disconnected
from tests.fedrec.deploying.site import SMALL, START, eventually, index_of, open_question


def offered(device):
    device.sync()
    return {each.id: each.title for each in device.recommend(100)}


@pytest.mark.filterwarnings("ignore::pytest.PytestUnhandledThreadExceptionWarning")
@pytest.mark.parametrize("saved", [False, True], ids=["before saving", "after saving"])
@pytest.mark.parametrize("job", [counting, learning], ids=["counts", "training"])
def test_a_publisher_that_dies_with_a_sum_adds_it_once(make_site, monkeypatch, job, saved):
    site = make_site("counts-and-content", **SMALL) if job is learning else make_site()
    name, write, states = "training" if job is learning else "counts", job.write_json, []
    eventually(lambda: open_question(site.client, name))
    assert site.device("reader", period_days=1).sync()[name] == "sent"

    def die_once(path, state):
        states.append(msgspec.to_builtins(state))
        if saved or len(states) > 1:
            write(path, state)
        if len(states) == 1:
            raise OSError("the process ends here")

    monkeypatch.setattr(job, "write_json", die_once)
    site.clock.time += DAY
    eventually(lambda: not site.running)
    site.start()
    eventually(lambda: states[-1]["opened"])
    first, last = ({**state, "opened": None} for state in (states[0], states[-1]))
    assert first["sums"] and first["sums"] != [None]
    assert last == first


@pytest.mark.parametrize("name", ["counts", "training"])
def test_a_device_that_dies_at_any_write_pays_once_and_sends_its_clicks(
    make_site, monkeypatch, name
):
    site = make_site("counts-and-content", **SMALL) if name == "training" else make_site()
    eventually(lambda: open_question(site.client, name))
    device, copies, values, uploads = site.device("reader", period_days=1), [], [], []
    device.record(["a1", "a2"], time=START - 10)
    write, respond, deliver = secagg.replace_file, secagg.Sender.respond, Courier.deliver

    def die():
        """A copy of the folder is what a kill leaves, with any open transaction undone."""
        copies.append(shutil.copytree(device.folder, site.folder / f"copy-{len(copies)}"))

    def dying_write(path, *arguments, **options):
        own = path.parent == device.folder and path.stem in (name, "personal")
        own and die()
        write(path, *arguments, **options)
        own and die()

    def noted(sender, call, codec, value, **options):
        values.append(repr(value()))
        return respond(sender, call, codec, value, **options)

    async def cut_off(courier, call, make):
        if courier._name != name:
            return await deliver(courier, call, make)
        values.clear()
        uploads.append(make())
        raise Disconnected("the connection broke")

    def outcome(folder):
        with pytest.raises(Disconnected):
            (again := Device(folder, clock=site.clock)).sync()
        return again.epsilon_spent, values[-1] if values else uploads[-1] == uploads[0]

    monkeypatch.setattr(secagg, "replace_file", dying_write)
    monkeypatch.setattr(secagg.Sender, "respond", noted)
    monkeypatch.setattr(Courier, "deliver", cut_off)
    spent, value = outcome(device.folder)
    assert value != values[0]  # which is the blank
    *unfinished, stored = map(outcome, copies)
    assert len(unfinished) >= 3
    assert (set(unfinished), stored) == ({(spent, value)}, (spent, True))


def test_a_refused_task_is_not_free_the_second_time(site):
    modest = site.device("modest", epsilon=2)
    assert all("does not fit the budget" in modest.sync()["counts"] for _ in range(2))


def test_the_old_feed_serves_until_the_new_one_is_whole(site, monkeypatch):
    device, download = site.device("reader"), Courier.download
    before = offered(device)
    site.stop()
    shutil.rmtree(site.folder / "service")
    site.write({"new": "Another paper"})
    site.start()

    async def breaking(courier, name, most):
        if "articles" in name:
            raise Disconnected("the connection broke")
        return await download(courier, name, most)

    monkeypatch.setattr(Courier, "download", breaking)
    with pytest.raises(Disconnected):
        device.sync()
    assert {each.id for each in device.recommend(100)} == set(before)
    monkeypatch.undo()
    assert list(offered(device)) == ["new"]
    assert list(device.folder.glob("feed/*/")) == [own_library(device.folder).folder]


def test_a_table_is_read_again_after_a_passing_fault(site, monkeypatch, caplog):
    monkeypatch.setattr(watching, "read_table", lambda *_: (site.folder / "gone").read_bytes())
    site.write({**site.titles, "new": "Fresh news"})
    eventually(lambda: "stay as they were" in caplog.text)
    monkeypatch.undo()
    eventually(lambda: site.advance(60) or index_of(site.client).entries == 21, seconds=20)


def test_half_a_table_withdraws_nothing_and_an_article_may_return(site, monkeypatch):
    device, table, looked = site.device("reader"), site.folder / "a.csv", threading.Event()
    whole, before, refresh = table.read_text(), offered(device), Watcher.refresh
    monkeypatch.setattr(Watcher, "refresh", lambda self: (refresh(self), looked.set()))

    def after(seconds=0, text=None):
        looked.clear()
        site.clock.time += seconds
        text and secagg.replace_file(table, text.encode())
        assert looked.wait(60)
        return offered(device)

    assert after(text=whole[: whole.index("Topic5") + 3]) == before
    assert after(9, whole[: whole.index("a7")]) == before
    assert after(59, whole) == before
    assert index_of(site.client).entries == 20

    lines = whole.splitlines(keepends=True)
    assert after(text="".join(lines[:-1])) == before
    assert set(before) - set(after(60)) == {"aj"}

    assert len(after(text="".join(lines[:6]))) == 19  # as an export that has died leaves it
    assert len(after(3599, "".join(lines[:6]))) == 19
    assert len(after(1)) == 5
    assert after(text=whole) == before

    assert after(text=f"{whole}last,No line break,{START}") == before
    assert after(10) == {**before, "last": "No line break"}
