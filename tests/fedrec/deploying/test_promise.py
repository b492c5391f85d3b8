"""What a device gives, whatever its publisher asks."""

import shutil
import threading
from pathlib import Path

import pytest

import secagg
from fedrec.data.dataset import DAY
from fedrec.deployment import Device, replies
from fedrec.errors import RunError
from fedrec.federation.tasks import PairsTask, ReportTask, UpdateTask
from secagg.net import Courier, Disconnected
from tests.fedrec.deploying.site import SMALL, START, SetClock, eventually, index_of, open_question

RELEASED = Path(__file__).parents[1]


@pytest.fixture
def reports(monkeypatch):
    """Each report, before it is masked."""
    seen, real = [], ReportTask.compute

    def compute(*arguments):
        seen.extend(given := real(*arguments))
        return given

    monkeypatch.setattr(ReportTask, "compute", compute)
    return seen


class WorkClock(SetClock):
    """Its time moves only while a device keeps its pace, or waits for work that is slow."""

    def __init__(self, time):
        super().__init__(time)
        self.resting, self.over = threading.Event(), threading.Event()
        self.work = None

    def pass_time(self, seconds, work):
        self.work = work
        self.resting.clear()
        work.start()
        while work.is_alive() and not self.resting.wait(0.01):
            pass
        self.time += seconds

    def work_for(self, seconds):
        """Work in its own thread outlasts the sync. Any other holds the device up."""
        if threading.current_thread() is self.work:
            self.resting.set()
            self.over.wait(60)
        else:
            self.time += seconds


@pytest.mark.parametrize("task", [ReportTask, PairsTask, UpdateTask])
def test_different_clicks_give_the_same_requests_sizes_and_times(
    make_site, requests, monkeypatch, task
):
    name = "counts" if task is ReportTask else "training"
    site = make_site() if name == "counts" else make_site("counts-and-content", **SMALL)
    eventually(lambda: open_question(site.client, name))
    if task is UpdateTask:
        site.advance(DAY // 2)
        eventually(lambda: (asked := open_question(site.client, name)) and asked.kind == "update")
    real, deliver, now = task.compute, Courier.deliver, site.clock.time
    clocks, times, values = [], [], []

    def slow_on_one_click(task, terms, devices):
        if 7 in devices[0].holdings.events.article:
            clocks[-1].work_for(60)
            return [task.blank(terms)]
        if 8 in devices[0].holdings.events.article:
            raise MemoryError
        values.append(repr(given := real(task, terms, devices)))
        return given

    async def timed(courier, call, make):
        receipt = await deliver(courier, call, make)
        times.append(clocks[-1].time - now)
        return receipt

    def trace(*clicks):
        """All of a new device's requests with their sizes, and the times of its uploads."""
        clocks.append(WorkClock(now))
        device = site.device(f"reader-{len(clocks)}", clock=clocks[-1], period_days=1)
        for number, click in enumerate(clicks):
            device.record([click], time=now - 10 + number)
        requests.clear(), times.clear()
        assert device.sync()[name] == "sent"
        clocks[-1].over.set()
        sizes = [(method, target, len(up), down) for method, target, up, down, _ in requests]
        return sizes, times.copy()

    monkeypatch.setattr(task, "compute", slow_on_one_click)
    monkeypatch.setattr(Courier, "deliver", timed)
    sizes, paced = trace()
    assert sizes[-1][2] > 1000
    assert paced == [replies.PACE, 2 * replies.PACE][: 1 + (name == "training")]
    assert trace("a1", "a2", "a3") == trace("a7") == trace("a8") == (sizes, paced)
    assert values[0] != values[1]

    # The control: with no pace, the slow click shows.
    monkeypatch.setattr(replies, "on_time", lambda work, clock: work())
    assert (trace()[1][-1], trace("a7")[1][-1]) == (0, 60)


def test_a_repeated_task_gets_the_stored_reply(site, requests, reports, monkeypatch):
    device, deliver, made = site.device("reader"), Courier.deliver, []
    device.record(["a1"], time=START - 10)

    async def cut_off(courier, call, make):
        made.append(make())
        raise Disconnected("the connection broke")

    monkeypatch.setattr(Courier, "deliver", cut_off)
    with pytest.raises(Disconnected):
        device.sync()
    monkeypatch.setattr(Courier, "deliver", deliver)
    device.record(["a2"], time=START - 5)
    assert device.sync() == {"counts": "sent"}
    assert [requests[-1][2]] == made
    assert list(map(list, reports)) == [[1]]


def test_no_publisher_can_raise_what_a_device_gives(site, reports):
    modest = site.device("modest", epsilon=2)
    assert "does not fit the budget of epsilon 2" in modest.sync()["counts"]
    site.committee = [site.committee[0], secagg.Identity.generate().public]
    wary = site.device("wary")
    assert "committee is not this sender's" in wary.sync()["counts"]
    assert (modest.epsilon_spent, wary.epsilon_spent, reports) == (0, 0, [])


def test_a_late_report_does_not_hold_up_training(make_site, monkeypatch):
    site = make_site("counts-and-content", **SMALL)
    for name in "counts", "training":
        eventually(lambda name=name: open_question(site.client, name))
    clock, outlasted = WorkClock(site.clock.time), []

    def slow(task, terms, devices):
        clock.resting.set()
        outlasted.append(clock.over.wait(10))
        return [{}]

    monkeypatch.setattr(ReportTask, "compute", slow)
    outcomes = site.device("reader", clock=clock, period_days=1).sync()
    clock.over.set()
    eventually(lambda: outlasted)
    assert (outcomes, outlasted) == ({"counts": "sent", "training": "sent"}, [True])


def test_a_new_recipe_in_mid_period_buys_nothing_more(make_site, reports):
    """The first report pays for all of a period's, so a small price must not cover a large one."""
    site = make_site(epsilon=2)
    device = site.device("reader")
    device.record(["a1"], time=START - 10)
    assert device.sync() == {"counts": "sent"}
    (device.folder / "feed/.DS_Store").touch()  # as a file manager leaves it
    site.stop()
    shutil.rmtree(site.folder / "service")
    site.recipe = site.recipe.updated({"epsilon": 50})
    site.start().advance()
    assert "at a lower cost" in device.sync()["counts"]
    assert (len(reports), device.epsilon_spent) == (1, pytest.approx(2, rel=0.01))
    assert len(list(device.folder.glob("feed/*/settings-0"))) == 1


def test_a_click_is_used_in_the_devices_own_period_and_no_other(site, reports):
    """The publisher's recipe says 30 days."""
    clock = SetClock(START - DAY + 600)
    daily, monthly = site.device("daily", period_days=1, clock=clock), site.device("monthly")
    site.advance()
    clock.time = site.clock.time
    for device in daily, monthly:
        device.record(["a1"], time=START + 599)
        device.record(["a2"], time=START + 600)
        device.sync()
    assert list(map(sorted, reports)) == [[2], [1, 2]]
    assert {"a1", "a2"}.isdisjoint(each.id for each in daily.recommend(20))
    assert site.device("monthly").epsilon_spent == pytest.approx(50, rel=0.01)
    with pytest.raises(RunError, match="periods of 30 days"):
        site.device("monthly", period_days=1)


def test_a_line_cut_short_spoils_no_other(site, reports):
    device = site.device("reader")
    device.record(["a1"], time=START - 9)
    with (device.folder / "reading.jsonl").open("ab") as file:
        file.write(b'\n{"time":18')
    device.record(["a2"], time=START - 8)
    device.sync()
    assert sorted(reports[0]) == [1, 2]


@pytest.mark.parametrize(
    ("folder", "read", "later"),
    [
        ("released/trial/node-0", "4", "refused"),
        ("released-0.2.0/node-0", "synthetic-news-11", "sent"),
    ],
)
def test_a_released_folder_keeps_its_key_clicks_and_spending(site, reports, folder, read, later):
    """Release 0.1.0 sent exact sums, after which no epsilon holds."""
    home = shutil.copytree(RELEASED / folder, site.folder / "old")
    (home / "identity.key").chmod(0o600)
    key = secagg.read_identity(home / "identity.key").public
    before = SetClock(START - 1)
    assert site.device("old", clock=SetClock()).identity.public == key
    assert Device(home, clock=before).epsilon_spent > 1.9
    site.write({read: "Read already", "unread": "Something else"})
    eventually(lambda: index_of(site.client).entries == 22)
    site.advance()
    device = Device(home, clock=site.clock)
    assert device.sync()["counts"].startswith(later)
    assert not any(reports)
    assert [each.id for each in device.recommend(pool=[read, "unread"])] == ["unread"]
