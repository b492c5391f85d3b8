"""A publisher and its devices, over the real service."""

import asyncio
import json
import subprocess
import sys

import numpy as np
import pytest

import secagg
from fedrec.data.dataset import DAY
from fedrec.deployment import Device
from fedrec.deployment.counting import Counting
from fedrec.deployment.downloading import own_library
from fedrec.deployment.feed import Weights
from fedrec.deployment.library import pieces
from fedrec.deployment.publisher import Publisher
from fedrec.deployment.trained import model_over
from fedrec.errors import DataError, RecipeError, RunError
from fedrec.model.gradients import flatten_weights
from fedrec.recipes import load_recipe
from secagg.net import Courier, NotAdmitted
from tests.fedrec.deploying.site import SMALL, START, eventually, index_of, open_question


def ids(device, top=10, **options):
    return [each.id for each in device.recommend(top, **options)]


def downloads(requests):
    names = [target.split("/")[2] for _, target, *_ in requests if target.startswith("/downloads")]
    requests.clear()
    return [name.partition("-")[2] or name for name in names]


def test_what_others_read_comes_first_through_a_restart_and_offline(site):
    readers, newcomer = [site.device(f"reader-{n}") for n in range(8)], site.device("newcomer")
    for device in readers:
        device.record(["ad"], ["ad", "a2"])
    newcomer.sync()
    assert ids(newcomer, 1) != ["ad"]
    site.advance()
    for device in readers:
        assert device.sync() == {"counts": "sent"}
    site.stop()
    site.start().advance()
    newcomer.sync()
    site.stop()
    assert ids(newcomer, 1) == ["ad"]
    assert "ad" not in ids(readers[0], 20)
    assert ids(newcomer, pool=["a2", "gone"]) == ["a2"]


def test_even_one_readers_counts_come_with_both_members_noise(make_site, monkeypatch):
    site, sums = make_site(epsilon=2), []
    site.write({f"n{n}": "News" for n in range(3000)})
    eventually(lambda: index_of(site.client).entries > 3000)
    site.advance()
    monkeypatch.setattr(Counting, "_add", lambda _, *given: sums.append(given))
    assert site.device("reader").sync() == {"counts": "sent"}
    site.advance()
    [(terms, _, summed, _)] = sums
    assert len(summed) > 2990
    assert np.mean(np.square(list(summed.values()))) == pytest.approx(terms.variance(2), rel=0.2)


def test_a_device_downloads_only_what_is_new_and_names_nobody_in_it(site, requests):
    site.device("first")
    device = Device(site.folder / "first", {"authorization": "ann"}, site.clock)
    device.sync()
    for _, target, _, _, headers in requests:
        assert target.startswith("/downloads") == (set(headers) == {"prefer"})
    assert downloads(requests) == ["index", "settings-0", "articles-0-20"]
    site.write({**site.titles, "fresh": "Topic3 again"})
    eventually(lambda: index_of(site.client).entries == 21)
    site.advance()
    device.sync()
    assert downloads(requests) == ["index", "articles-20-21", f"counts-{START // 1200 - 1}"]
    device.sync()
    assert downloads(requests) == ["index"]
    page = site.client.get(f"/downloads/{index_of(site.client).edition}-articles-20-21")
    assert page.headers["cache-control"] == "public, max-age=31536000"
    assert site.client.get("/downloads/publisher.json").status_code == 404
    assert list(pieces(500, 1030)) == [(500, 512), (512, 1024), (1024, 1030)]


def test_the_table_can_withdraw_correct_and_hold_back_articles(site, caplog):
    device = site.device("reader")
    device.record(["a3", "never-published"])
    (site.folder / "a.csv").write_text("half an export\n")
    eventually(lambda: "stay as they were" in caplog.text)
    titles = {**site.titles, "a4": "Topic3 corrected", "twin": "Topic3 corrected", "later": "Soon"}
    del titles["a5"]
    site.write(titles, later=START + 600)
    eventually(lambda: index_of(site.client).entries == 22)
    site.clock.time += 60
    eventually(lambda: index_of(site.client).entries == 23)
    device.sync()
    assert ids(device, 1) == ["a4"]
    assert {"a5", "twin", "later"}.isdisjoint(ids(device, 30))
    site.clock.time += 540
    eventually(lambda: index_of(site.client).entries == 24)
    device.sync()
    assert "later" in ids(device, 30)


def test_the_hook_decides_who_sends(site):
    site.stop()
    site.admit = lambda who, headers: headers.get("authorization")
    stranger = site.start().device("reader")
    with pytest.raises(NotAdmitted):
        stranger.sync()
    assert (stranger.epsilon_spent, len(ids(stranger))) == (0, 10)
    known = Device(stranger.folder, {"authorization": "ann"}, site.clock)
    assert known.sync() == {"counts": "sent"}


def test_a_days_training_survives_a_restart_and_changes_the_ranking(make_site):
    site = make_site("counts-and-content", **SMALL)
    devices = [site.device(f"reader-{n}", period_days=1) for n in range(3)]
    for device in devices:
        device.record(["a1"], time=START)
        device.record(["a2"], ["a2", "a7", "a8"], time=START + 5)
    asked = []
    while index_of(site.client).model is None:
        asked.append(eventually(lambda: open_question(site.client, "training")))
        assert [device.sync()["training"] for device in devices] == ["sent"] * 3
        if len(asked) == 2:
            site.stop()
            site.start()
        site.advance(next_close(site) - site.clock.time)
        eventually(lambda: open_question(site.client, "training") not in (None, False, asked[-1]))
    assert [each.kind for each in asked].count("update") == 2
    assert site.clock.time == START + DAY
    devices[0].sync()
    library = own_library(devices[0].folder)
    untrained = flatten_weights(model_over(site.recipe, library.catalogue(), None).user)
    assert not np.allclose(np.frombuffer(library.read("model", 0, Weights).values, "f4"), untrained)
    with_model = devices[0].recommend()
    library.path("model", 0).unlink()
    assert len(with_model) == 10
    assert with_model != devices[0].recommend()


def next_close(site):
    return json.loads((site.folder / "service/training.json").read_text())["opened"]["closes"]


WITHOUT_TORCH = """
import sys
for name in "torch transformers scipy matplotlib huggingface_hub py3langid jinja2".split():
    sys.modules[name] = None
from fedrec.__main__ import main
from fedrec.deployment import Device, replies
replies.PACE = 1
device = Device(sys.argv[1])
device.record(["a1"])
print(len(device.recommend()) if device.sync() == {"counts": "sent"} else "not sent")
sys.argv = ["fedrec", "device", "recommend", sys.argv[1], "--top=1"]
main()
"""


def test_recording_counting_and_recommending_need_no_torch(make_site):
    folder = make_site("counts-and-content").device("reader").folder
    done = subprocess.run([sys.executable, "-c", WITHOUT_TORCH, folder], capture_output=True)
    assert (done.stdout[:4], done.stderr) == (b"10\na", b"")


def test_mistakes_are_named(site):
    def publisher(folder, *recipes, **keys):
        return Publisher(site.folder / folder, site.folder, load_recipe(*recipes, **keys), 9, None)

    with pytest.raises(RecipeError, match="needs privacy=protected"):
        publisher("new", "counts", privacy="dp")
    with pytest.raises(RunError, match="was started with width=8"):
        publisher("service", "counts", epsilon=50)
    with pytest.raises(RunError, match="is not empty"):
        publisher(".", "counts")
    with pytest.raises(RunError, match="holds no device yet"):
        Device(site.folder)
    device = site.device("reader")
    with pytest.raises(RunError, match="sync it once"):
        device.recommend()
    for wrong in (
        {"clicked": "a1"},
        {"time": 1000 * START},
        {"time": float("nan")},
        {"time": "noon"},
    ):
        with pytest.raises(DataError, match="lists of article ids, and a time in seconds"):
            device.record(**wrong)


def test_a_call_is_not_waited_for_and_a_download_has_a_limit(site):
    async def ask():
        me = secagg.Identity.generate()
        async with Courier(site.url, me, site.committee, name="training") as courier:
            assert await courier.open_call() is None
            await courier.download("index", 5)

    with pytest.raises(secagg.BadMessage, match="more than the 5 bytes"):
        asyncio.run(ask())
