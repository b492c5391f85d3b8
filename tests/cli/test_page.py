"""Every command in docs/command-line.md. Each line of Ann's or Dee's is run for her peers too."""

import re
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

from secagg.cli.app import run
from tests.net.kit import on_loopback

PAGE = Path(__file__).parents[2] / "docs/command-line.md"
PEERS = ("ann", "bo"), ("ann", "cy"), ("dee", "eli")
TABLES = {
    "blank": "region,cases,beds\nNorth,,\n=South,,\n",
    "ann": "region,cases,beds\nNorth,1,10\n=South,2,4000000000\n",
    "bo": "\ufeffregion;beds;cases\r\n=South;40;4\r\nNorth;30;3\r\n",
    "cy": "Ward survey\n\nregion\tbeds\tcases\nNorth\t1 000\t5\n'=South\t60\t-6\n",
}


def commands():
    blocks = re.findall(r"```sh\n(.*?)```", PAGE.read_text("utf-8"), re.DOTALL)
    for line in re.findall(r"^[^#\n].*", "".join(blocks).replace("\\\n", ""), re.MULTILINE):
        if line.startswith("secagg serve"):
            line += " --port 8765"
        elif line.startswith(("secagg join", "secagg member")) and "--server" not in line:
            line += " --server http://127.0.0.1:8765"
        yield line
        for name, peer in PEERS:
            if name in line and "secagg roster" not in line:
                yield line.replace(name, peer)


def test_the_page(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, text in TABLES.items():
        Path(f"{name}.csv").write_bytes(text.encode())
    lines, members, parties = on_loopback("\n".join(commands())).split("\n"), [], []
    with ThreadPoolExecutor(4) as pool, ExitStack() as stack:

        def play(*words):
            parties.append(pool.submit(run, [*words, "--wait", "100"]))
            if len(parties) % 4 == 0:
                assert [party.result() for party in parties[-4:]] == [0] * 4

        monkeypatch.setenv("PYTHONPATH", str(PAGE.parents[1]))
        for program, *words in map(str.split, lines):
            if program != "secagg":
                subprocess.run([program, *words], check=True, capture_output=True)
            elif words[0] == "member":
                members.append(subprocess.Popen([sys.executable, "-m", program, *words]))
                stack.callback(members[-1].kill)
            elif words[0] in ("serve", "join"):
                play(*words)
            else:
                assert run(words) == 0
        assert capsys.readouterr().err.count("spent epsilon 2 of 2 at delta 1e-06") == 3

        # The same members serve the next server, this time for an exact sum.
        for line in [line for line in lines if "--committee" in line]:
            play(
                *line.replace("noisy", "exact")
                .replace("--max-norm 100 --epsilon 2 --delta 1e-6", "--min-senders 3 --label next")
                .split()[1:]
            )
        for member in members:
            member.send_signal(signal.SIGINT)
            assert member.wait() == 130

    total = '"region","cases","beds"\n"North",9,1040\n"\'=South",0,4000000100\n'
    assert Path("total.csv").read_text() == Path("exact.csv").read_text() == total
    assert Path("bo-total.csv").read_text().split()[1] == '"\'=South",4000000100,0'
    assert Path("regions.txt").read_text().split() == ["'=South", "=South", "North"]
    assert Path("noisy.csv").read_text() != total
