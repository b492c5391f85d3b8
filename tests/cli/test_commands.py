import re
from collections import Counter
from pathlib import Path

import numpy as np
import pytest

import secagg
from secagg import Threat, codecs
from secagg.drivers.http import tls

JOIN = "--key ann.key --roster roster.txt"
SEND = "--key ann.key --committee roster.txt"
SERVE = "--roster roster.txt --port 0"


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (f"join sum x.npy {JOIN}", "needs --bound"),
        (f"join sum x.npy {JOIN} --bound 1", "--clip"),
        (f"join sum n.npy {JOIN} --bound 1", "--bound does not apply to integers"),
        (f"join sum none.npy {JOIN}", "cannot read none.npy"),
        (f"join sum ids.txt {JOIN}", "must be a .csv, .npy or .safetensors file"),
        (f"join sum n.npy {JOIN} --out x.npy", "x.npy exists already"),
        (f"join sum n.npy {JOIN} --out no/y.npy", "cannot write no/y.npy"),
        (f"join sum n.npy {JOIN} --key ann.pub", "holds a public key"),
        (f"join sum n.npy {JOIN} --roster bo.pub", "is not in bo.pub"),
        (f"join sum n.npy {JOIN} --dropout 0.5", "below 0.5"),
        (f"join sum n.npy {JOIN} --colluders 1 --threat curious", "--colluders takes the place"),
        (f"join sum n.npy {JOIN} --colluders 2 --dropout 0.25", "room for 1 colluders"),
        (f"join union ids.txt {JOIN}", "needs --capacity"),
        (f"join union ids.txt {JOIN} --universe 9", "ids.txt: line 1 is not a whole number"),
        (f"join union ids.txt {JOIN} --capacity 9 --bound 1", "--bound does not apply"),
        (f"serve sum {SERVE} --out y.npy", "needs --like"),
        (f"serve sum {SERVE} --like n.npy --out x.npy", "x.npy exists already"),
        (f"serve sum {SERVE} --like n.npy --out y.npy --roster ann.pub", "number of clients"),
        (f"serve union {SERVE} --capacity 9 --out y.csv", "--out must end in"),
        ("join sum n.npy --key ann.key", "needs --roster"),
        (f"join sum n.npy {SEND}", "state --min-senders"),
        (f"join sum n.npy {SEND} --min-senders 3 --dropout 0.1", "--dropout does not apply"),
        (f"join sum n.npy {SEND} --min-senders 3 --out y.npy", "--out does not apply"),
        (f"join sum n.npy {JOIN} --min-senders 3", "--min-senders does not apply"),
        (f"join sum n.npy {JOIN} --rounds 2", "--rounds does not apply"),
        (f"join sum n.npy {JOIN} --epsilon 1", "go together"),
        (f"join sum n.npy {JOIN} --epsilon 1 --delta 1e-6", "needs --max-norm"),
        (f"join sum x.npy {JOIN} --max-norm 1 --bound 1", "--bound does not apply"),
        (f"join sum n.npy {JOIN} --weight 2", "--weight does not apply"),
        (f"join mean x.npy {JOIN} --bound 9 --weight 2", "--max-weight"),
        (f"join mean x.npy {JOIN} --bound 9 --weight 3 --max-weight 2", "from 0 to --max-weight"),
        (f"join sum n.npy {JOIN} --column id", "--column does not apply"),
        (f"join union ids.txt {JOIN} --capacity 9 --epsilon 1 --delta 1e-6", "needs --universe"),
        ("plan 9 --members 1 --min-senders 3", "--members"),
        (f"join sum nan.npy {JOIN} --max-norm 1", "NaN or infinity"),
        ("serve median", "'median' is not one of"),
        ("plan 2", "--min-contributors 2"),
        ("plan 20000", "smaller groups"),
    ],
)
def test_a_mistake_is_one_line_that_names_its_cause(folder, secagg_command, line, cause):
    np.save("x", [5.0])
    np.save("n", [5])
    np.save("nan", [np.nan])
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
        (
            "7 --values 7 --dropout 0.2 --colluders 3",
            Threat.malicious(colluders=3, dropout=0.2),
            *floats(7),
        ),
        ("5 --values 7 --threat curious --dropout 0.2", Threat.curious(dropout=0.2), *floats(7)),
        ("40 --values 7 --threat curious --dropout 0.1", Threat.curious(dropout=0.1), *floats(7)),
        ("3 --threat curious --universe 50", Threat.curious(), codecs.BitmapUnion(50), set()),
        ("40 --threat curious --capacity 9", Threat.curious(), codecs.SketchUnion(9), set()),
    ],
    ids=lambda case: case if isinstance(case, str) else "",
)
def test_plan_gives_the_traffic_of_a_real_round(secagg_command, line, threat, codec, value):
    clients = int(line.split()[0])
    status, out, _ = secagg_command(f"plan {line}")
    plan, words = secagg.plan(clients, threat, series=True), " ".join(out.split())
    assert status == 0 and plan.complete == (clients < 40)
    identities = [secagg.Identity.generate() for _ in range(clients)]
    roster, members = [me.public for me in identities], list(map(secagg.Member, identities))
    policy, sent, received = secagg.Policy(roster, codec, threat=threat), Counter(), Counter()

    def exchange(requests):
        replies = {i: members[i].respond(x, policy, lambda: value) for i, x in requests.items()}
        received.update({i: len(request) for i, request in requests.items()})
        sent.update({i: len(reply) for i, reply in replies.items()})
        return replies

    secagg.Series(roster, threat=threat).run(codec, exchange)
    for client in range(clients):
        assert f"sends {sent[client]:,} bytes" in words
        assert f"receives {received[client]:,} bytes" in words
    assert f"Neighbours {plan.degree} " in words
    assert f"Threshold {plan.threshold if plan.dropouts else 'everyone'} " in words
    assert ("needs everyone" in words) == (not threat.dropout)
    assert f"at least {plan.honest} honest" in words


def test_plan_warns_when_a_sum_may_be_one_input(secagg_command):
    assert "WARNING" in secagg_command("plan 9 --colluding 0.9")[1]
    assert "WARNING" not in secagg_command("plan 9")[1]
