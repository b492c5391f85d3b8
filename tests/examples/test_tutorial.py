"""The tutorial's blocks, run in order, print what the page shows under each."""

from tests.pages import blocks


def test_each_block_prints_what_the_page_shows(capsys, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    session = {}
    code, outputs = blocks("tutorial.md", "python"), blocks("tutorial.md", "text")
    for block, shown in zip(code, outputs, strict=True):
        exec(block, session)
        assert capsys.readouterr().out == shown
    assert not list(tmp_path.iterdir()), "the tutorial must leave no ledger behind"
