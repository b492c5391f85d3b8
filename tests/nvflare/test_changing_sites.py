"""Sites that are away, or are taken off a signed roster, during a job."""

import pytest

import secagg
from secagg.parties.keyfiles import roster_text
from secagg.parties.signed_roster import SignedRoster
from tests.nvflare.memory import Server, sites_for
from tests.nvflare.test_rounds import script


def test_an_absence_and_a_removal_cost_no_round_and_no_training(tmp_path, monkeypatch):
    logs, pauses, chair = [[] for _ in range(4)], [], secagg.Identity.generate()
    sites = sites_for(tmp_path, [script(1, log=log) for log in logs])
    first = SignedRoster.sign(secagg.read_roster(sites[0].local / "roster.txt"), chair)
    second = SignedRoster.sign(dict(list(first.items())[:3]), chair, first.seal)
    for folder in (tmp_path, *(site.local for site in sites)):
        (folder / "roster.txt").write_text(roster_text(first))

    def sleep(self, seconds):
        pauses.append(seconds)
        if len(pauses) == 5:
            (tmp_path / "roster.txt").write_text(roster_text(second))

    monkeypatch.setattr(Server, "_sleep", sleep)
    server = Server(sites, num_rounds=4, site_patience=100, roster=str(tmp_path / "roster.txt"))
    sites[1].is_silent = lambda: server.current_round == 1 and len(pauses) < 3
    sites[3].is_silent = lambda: server.current_round >= 2
    server.run()
    assert logs == [[0, 1, 2, 3]] * 3 + [[0, 1]] and len(pauses) == 5
    assert server.saved[-1].params["steps"] == pytest.approx(4)


def test_a_refusal_keeps_its_reason_where_the_roster_names_keys_after_sites(tmp_path):
    sites = sites_for(tmp_path, [script(1)] * 4)
    keys = secagg.read_roster(sites[0].local / "roster.txt")
    named = {who: site.name for who, site in zip(keys, sites, strict=True)}
    (tmp_path / "roster.txt").write_text(roster_text(named))
    (sites[2].local / "site-2.key").unlink()
    with pytest.raises(secagg.TooFewClients) as stopped:
        Server(sites[:3], roster=str(tmp_path / "roster.txt")).run()
    assert "site-2: its secagg settings are wrong" in str(stopped.value)
    assert "site-3: no node that can take part has this key" in str(stopped.value)
