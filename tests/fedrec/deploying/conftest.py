import pytest

from secagg.drivers.http.client import HttpClient
from tests.fedrec.deploying.site import Site


@pytest.fixture
def make_site(tmp_path):
    made = []

    def make(*recipe, **keys):
        made.append(Site(tmp_path, *recipe, **keys))
        return made[-1].start()

    yield make
    for site in made:
        site.stop()


@pytest.fixture
def site(make_site):
    return make_site()


@pytest.fixture
def requests(monkeypatch):
    """Each request of a device, as its method, target, bytes up, bytes down and headers."""
    seen, real = [], HttpClient._try_once

    async def noted(self, method, target, headers, body, most):
        reply = await real(self, method, target, headers, body, most)
        if target.startswith(("/downloads", "/calls", "/rounds")) and "/dut" not in target:
            seen.append((method, target.partition("?")[0], body, len(reply.body), headers))
        return reply

    monkeypatch.setattr(HttpClient, "_try_once", noted)
    return seen
