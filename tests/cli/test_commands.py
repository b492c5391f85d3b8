import re
from pathlib import Path

import numpy as np
import pytest

import secagg
from secagg import Threat, codecs
from secagg.drivers.websocket import tls

JOIN = "--key ann.key --roster roster.txt"
SERVE = "--roster roster.txt --port 0"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"join sum x.npy {JOIN}", "needs --bound"),
        (f"join sum x.npy {JOIN} --bound 1", "--clip"),
        (f"join sum n.npy {JOIN} --bound 1", "--bound does not apply to integers"),
        (f"join sum none.npy {JOIN}", "cannot read none.npy"),
        (f"join sum ids.txt {JOIN}", "must be a .npy or .safetensors file"),
        (f"join sum n.npy {JOIN} --out x.npy", "x.npy exists already"),
        (f"join sum n.npy {JOIN} --out no/y.npy", "cannot write no/y.npy"),
        (f"join sum n.npy {JOIN} --key ann.pub", "holds a public key"),
        (f"join sum n.npy {JOIN} --roster bo.pub", "is not in bo.pub"),
        (f"join sum n.npy {JOIN} --dropout 0.1", "--threat curious"),
        (f"join union ids.txt {JOIN}", "needs --capacity"),
        (f"join union ids.txt {JOIN} --universe 9", "ids.txt: line 1 is not a whole number"),
        (f"join union ids.txt {JOIN} --capacity 9 --bound 1", "--bound does not apply"),
        (f"serve sum {SERVE} --out y.npy", "needs --like"),
        (f"serve sum {SERVE} --like n.npy --out x.npy", "x.npy exists already"),
        (f"serve sum {SERVE} --like n.npy --out y.npy --roster ann.pub", "number of clients"),
        (f"serve union {SERVE} --capacity 9 --out y.csv", "--out must end in"),
        ("serve median", "'median' is not one of"),
        ("plan 2", "number of clients"),
        ("plan 20000", "smaller groups"),
    ],
)
def test_a_mistake_is_one_line_that_names_its_cause(folder, secagg_command, line, cause):
    np.save("x", [5.0])
    np.save("n", [5])
    Path("ids.txt").write_text("a\n")
    status, out, err = secagg_command(line)
    assert status in (1, 2) and not out
    assert err.startswith("error: ") and err.count("\n") == 1 and cause in err


def test_serve_wants_tls_beyond_loopback(folder, secagg_command, monkeypatch):
    monkeypatch.setattr(tls, "is_loopback", lambda host: False)
    assert "--allow-plaintext" in secagg_command(f"serve union {SERVE} --capacity 9 --out y.txt")[2]


def test_help_and_version(secagg_command):
    assert "keygen" in "".join(secagg_command("")[1:])
    assert re.fullmatch(r"secagg \d.*\n", secagg_command("--version")[1])


def floats(size, *bound, **precision):
    value = np.zeros(size, np.float32)
    return codecs.Sum(value, *bound, **precision), value


@pytest.mark.parametrize(
    ("line", "threat", "codec", "value"),
    [
        ("3", Threat.malicious(), *floats(100_000)),
        ("3 --values 1100000", Threat.malicious(), *floats(1_100_000)),
        ("9 --values 7 --colluding 0.5", Threat.malicious(0.5), *floats(7)),
        (
            "4 --values 9 --bound 2 --precision 0.1",
            Threat.malicious(),
            *floats(9, 2, precision=0.1),
        ),
        ("3 --threat curious --universe 50", Threat.curious(), codecs.BitmapUnion(50), set()),
        ("40 --threat curious --capacity 9", Threat.curious(), codecs.SketchUnion(9), set()),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_plan_gives_the_traffic_of_a_real_round(secagg_command, line, threat, codec, value):
    clients = int(line.split()[0])
    status, out, _ = secagg_command(f"plan {line}")
    plan, words = secagg.plan(clients, threat), " ".join(out.split())
    assert status == 0 and plan.complete == (clients < 40)
    for party in secagg.simulate(codec, [value] * clients, threat=threat).cost.clients:
        assert f"sends {party.total.sent:,} bytes" in words
        assert f"receives {party.total.received:,} bytes" in words
    assert f"Neighbours {plan.degree} " in words and f"Threshold {plan.threshold} " in words
    assert f"at least {plan.honest} honest" in words


def test_plan_warns_when_a_sum_may_be_one_input(secagg_command):
    assert "WARNING" in secagg_command("plan 9 --colluding 0.9")[1]
    assert "WARNING" not in secagg_command("plan 9")[1]
