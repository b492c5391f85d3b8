"""Measures a day's traffic of a device that trains: `python -m tests.fedrec.deploying.traffic`."""

import json
import tempfile
from pathlib import Path

from fedrec.data.dataset import DAY
from fedrec.deployment import Device
from fedrec.recipes import Recipe
from tests.fedrec.deploying.replay import Meter
from tests.fedrec.deploying.site import PERIOD, Site, eventually, index_of, open_question

READERS, ARTICLES, NEW_AN_HOUR = 300_000, 1000, 4


def titles(count):
    return {f"a{n}": f"Story{n} under a headline of about the usual length" for n in range(count)}


def training_is_open(site):
    opened = json.loads((site.folder / "service/training.json").read_text())["opened"]
    return opened and opened["closes"] > site.clock.time and open_question(site.client, "training")


def measure(site):
    meter = Meter(site.port)
    url = f"http://127.0.0.1:{meter.server_address[1]}"
    device = Device.install(site.folder / "device", url, site.committee, clock=site.clock)
    for period in range(DAY // PERIOD + 1):
        site.write(titles(count := ARTICLES + NEW_AN_HOUR * (period * PERIOD // 3600)))
        eventually(lambda count=count: index_of(site.client).entries == count)
        eventually(lambda: (site.folder / "service/training.json").exists())
        eventually(lambda: training_is_open(site))
        device.record([f"a{period}"])
        assert device.sync() == {"counts": "sent", "training": "sent"}
        if not period:
            print("bytes of the first sync", dict(meter.bytes))
            meter.bytes.clear()
        site.advance()
    print("bytes of the next day", dict(meter.bytes))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        usual = {"width": Recipe().model.width, "epsilon": Recipe().privacy.epsilon}
        site = Site(Path(folder), "counts-and-content", READERS, **usual)
        site.write(titles(ARTICLES))
        try:
            measure(site.start())
        finally:
            site.stop()
