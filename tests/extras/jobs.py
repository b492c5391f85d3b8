"""The main job of each extra, as its user would run it: `python jobs.py net` in an empty folder.

A job runs where only its extra is installed, so it makes its own imports.
"""

import json
import re
import socket
import subprocess
import sys
from pathlib import Path

import numpy as np

import secagg

COMMANDS = Path(sys.executable).parent
PARTIES = {"ann": [1.0, 2.0], "bo": [3.0, 4.0], "cy": [5.0, 6.0]}
INPUTS = [np.array(values) for values in PARTIES.values()]
TOTAL = [9.0, 12.0]


def start(line):
    program, *arguments = line.split()
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([COMMANDS / program, *arguments], text=True, **pipes)


def finish(process, status=0):
    out, errors = process.communicate()
    assert process.returncode == status and "Traceback" not in errors, f"{process.args}\n{errors}"
    return out + errors if status else out


def run(line, status=0):
    return finish(start(line), status)


def base():
    np.testing.assert_allclose(secagg.secure_sum(INPUTS).value, TOTAL)
    np.testing.assert_allclose(secagg.secure_mean(INPUTS).value, np.divide(TOTAL, 3))
    assert secagg.secure_union([{1}, {2}, {2, 7}], 9).value == {1, 2, 7}
    assert secagg.secure_union([{"a"}, {"b"}, {3}], capacity=9).value == {"a", "b", 3}
    assert secagg.secure_histogram([{1: 2}, {1: 1}, {4: 1}], 9, 2).value == {1: 3, 4: 1}


def net():
    from safetensors.numpy import load_file, save_file

    assert "keygen" in run("secagg --help") and "--roster" in run("secagg serve --help")
    for mistake in ("serev", "plan", "plan many", "plan 9 --bund 1"):
        (line,) = run(f"secagg {mistake}", status=2).splitlines()
        assert line.startswith("error: "), line

    for name, values in PARTIES.items():
        run(f"secagg keygen {name}")
        save_file({"counts": np.array(values)}, f"{name}.safetensors")
        rows = (f"North,{week},{value}\n" for week, value in enumerate(values))
        Path(f"{name}.csv").write_text("".join(["region,week,cases\n", *rows]))
    run("secagg roster ann.pub bo.pub cy.pub --out roster.txt")
    add_files(".safetensors")
    np.testing.assert_allclose(load_file("total.safetensors")["counts"], TOTAL)
    add_files(".csv")
    np.testing.assert_allclose(np.loadtxt("total.csv", delimiter=",", skiprows=1, usecols=2), TOTAL)


def add_files(suffix):
    task = "--roster roster.txt --bound 1000"
    files = f"--like ann{suffix} --out total{suffix}"
    processes = [start(f"secagg serve sum {task} {files} --host 127.0.0.1 --port 0 --wait 60")]
    try:
        addresses = (re.search(r"http://127\.0\.0\.1:\d+", line) for line in processes[0].stderr)
        url = next(filter(None, addresses))[0]
        for name in PARTIES:
            own = f"{name}{suffix} --key {name}.key"
            processes.append(start(f"secagg join sum {own} {task} --server {url}"))
        for process in reversed(processes):
            finish(process)
    finally:
        for process in processes:
            process.kill()


def postgres():
    """The driver loads, takes our options and dials. `make postgres` runs rounds on a server."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"postgresql://me:secret@127.0.0.1:{closed.getsockname()[1]}/rounds"
        error = run(f"secagg status --database {url}", status=1)
    assert "connection failed" in error and "secret" not in error, error


def flower():
    from flwr.app import Array, ArrayRecord, Context, Message, MetricRecord, RecordDict
    from flwr.clientapp import ClientApp
    from flwr.serverapp import Grid
    from flwr.serverapp.strategy import FedAvg
    from flwr.supercore.task_identity import TaskIdentity

    from secagg.flower import SecureGrid, SecureMod

    TaskIdentity.run_id = TaskIdentity.node_id = TaskIdentity.task_id = 1
    identities = [secagg.Identity.generate() for _ in INPUTS]
    Path("roster.txt").write_text("".join(f"{identity.public}\n" for identity in identities))
    contexts = {}
    for node, identity in enumerate(identities, start=10):
        key = Path(f"{node}.key")
        key.touch(mode=0o600)
        key.write_text(identity.export())
        config = {"secagg-identity": str(key), "secagg-roster": "roster.txt"}
        contexts[node] = Context(1, node, config, RecordDict(), {})
    trained = dict(zip(contexts, INPUTS, strict=True))
    client = ClientApp(mods=[SecureMod()])

    @client.train()
    def train(message, context):
        arrays = ArrayRecord({"weight": Array(trained[context.node_id])})
        metrics = MetricRecord({"num-examples": 5})
        return Message(RecordDict({"arrays": arrays, "metrics": metrics}), reply_to=message)

    class InMemory(Grid):
        create_message = push_messages = pull_messages = set_run = run = None

        def get_node_ids(self):
            return list(contexts)

        def send_and_receive(self, messages, *, timeout=None):
            return [client(each, contexts[each.metadata.dst_node_id]) for each in messages]

    strategy = FedAvg(min_train_nodes=3, fraction_evaluate=0.0)
    untrained = ArrayRecord({"weight": Array(np.zeros(2))})
    result = strategy.start(SecureGrid(InMemory(), strategy), untrained, num_rounds=1)
    np.testing.assert_allclose(result.arrays["weight"].numpy(), np.divide(TOTAL, 3), atol=1e-4)


NVFLARE_SCRIPT = """
import nvflare.client as flare
flare.init()
while flare.is_running():
    step = 2 * int(flare.get_site_name()[-1])
    flare.send(flare.FLModel(params={k: x + step for k, x in flare.receive().params.items()}))
"""
NVFLARE_JOB = """
from nvflare.app_common.np.recipes.fedavg import NumpyFedAvgRecipe
from nvflare.recipe import SimEnv
from secagg.nvflare import SecureRecipe
plain = NumpyFedAvgRecipe(name="job", model=[1.0], min_clients=3, train_script="client.py")
SecureRecipe(plain).execute(SimEnv(num_clients=3, workspace_root="workspace"))
"""


def nvflare():
    local, identities = Path("workspace/job/local"), [secagg.Identity.generate() for _ in INPUTS]
    local.mkdir(parents=True)
    files = {f"site-{n}.key": me.export() for n, me in enumerate(identities, start=1)} | {
        "roster.txt": "\n".join(str(me.public) for me in identities),
        "secagg.toml": 'secagg-identity = "{site}.key"\nsecagg-roster = "roster.txt"',
        "resources.json": json.dumps({"format_version": 2, "allow_log_streaming": False}),
    }
    for name, text in files.items():
        (local / name).write_text(text)
    Path("client.py").write_text(NVFLARE_SCRIPT)
    # The simulator looks for free ports on every interface, so it gets a network of its own.
    isolated = ["unshare", "--map-root-user", "--net", "sh", "-c", 'ip link set lo up && "$@"', "-"]
    subprocess.run([*isolated, sys.executable, "-c", NVFLARE_JOB], check=True)
    (model,) = Path("workspace/job/server").rglob("server.npy")
    np.testing.assert_allclose(np.load(model), [9.0])


def device():
    for name in "dee", "eli":
        run(f"secagg keygen {name}")
    run("secagg roster dee.pub eli.pub --out committee.txt")
    options = "--server http://127.0.0.1:8765 --committee committee.txt"
    assert "Epsilon 2" in run(f"fedrec device install phone {options}")
    run("fedrec device record phone --clicked 17")
    assert "sync it once" in run("fedrec device recommend phone", status=1)


def noise():
    zeros = np.zeros(10_000)
    for kind in (secagg.codecs.Gaussian, secagg.codecs.Skellam):
        codec = secagg.codecs.Sum(zeros, precision=2**-10, max_norm=1.0, noise=kind(2.0))
        assert 1.8 < secagg.simulate(codec, [zeros] * 3).value.std() < 4


def testing():
    from hypothesis import settings
    from hypothesis.stateful import run_state_machine_as_test

    from secagg.testing import Nonconformance, ProtocolMachine, check_aggregator

    def aggregate(scenario):
        options = {"threat": scenario.threat, "drop": scenario.drop}
        return secagg.simulate(scenario.codec, scenario.values, **options)

    assert check_aggregator(aggregate, examples=60)["result"]
    try:
        check_aggregator(lambda scenario: (set(), scenario.survivors), kinds=["bitmap union"])
    except Nonconformance as failure:
        assert failure.scenario.clients == 3, failure
    else:
        raise AssertionError("an empty union passed")
    brief = settings(ProtocolMachine.TestCase.settings, max_examples=3, stateful_step_count=5)
    run_state_machine_as_test(ProtocolMachine, settings=brief)


def write_tables():
    """Two days of 60 readers, in the folder `data`."""
    topics = ("sport", "money", "weather", "travel")
    articles = [f"a{n},{topics[n % 4]} news from {topics[n // 4 % 4]} desk" for n in range(40)]
    drawn = np.random.default_rng(0).integers((60, 40), size=(2_000, 2))
    clicks = [f"r{who},a{what},{1_700_000_000 + 90 * n}" for n, (who, what) in enumerate(drawn)]
    Path("data").mkdir()
    Path("data/articles.csv").write_text("\n".join(["article,title", *articles]))
    Path("data/clicks.csv").write_text("\n".join(["reader,article,time", *clicks]))


def fedrec():
    from fedrec.model.tiny_bert import save_tiny_encoder

    assert "train" in run("fedrec --help") and "--recipe" in run("fedrec train --help")
    assert "trian" in run("fedrec trian", status=2)
    assert "--out" in run("fedrec train data", status=2)
    assert "What the server saw" in run("fedrec demo --rounds 2")

    write_tables()
    # Stands in for a downloaded language model.
    save_tiny_encoder([Path("data/articles.csv").read_text()], Path("encoder"))
    small = "--set language_model=encoder --set width=16 --set group_size=8"
    run(f"fedrec experiment data --out runs {small} --seeds 2 --rounds 2")
    run("fedrec report runs")
    assert "<img" in Path("runs/report.html").read_text("utf-8")
    run(f"fedrec train data --out private {small} --privacy dp --rounds 2 --hold-out")
    assert json.loads(run("fedrec evaluate private data --json"))["auc"] > 0
    assert json.loads(run("fedrec recommend private --history a1,a2 --json"))
    assert json.loads(run(f"fedrec audit data {small} --cohorts 2 --json"))


def doc2vec():
    write_tables()
    encoder = "--recipe pgt --set news_encoder=doc2vec --set width=16"
    run(f"fedrec train data --out run {encoder} --central --rounds 2 --hold-out")
    assert json.loads(run("fedrec evaluate run data --json"))


def export():
    from fedrec.model.tiny_bert import save_tiny_encoder

    write_tables()
    save_tiny_encoder([Path("data/articles.csv").read_text()], Path("encoder"))
    run("fedrec train data --out run --set language_model=encoder --set width=16 --rounds 0")
    assert "Exported" in run("fedrec export run --out device")


JOBS = {
    job.__name__: job
    for job in (
        base,
        net,
        postgres,
        flower,
        nvflare,
        noise,
        testing,
        device,
        fedrec,
        doc2vec,
        export,
    )
}

if __name__ == "__main__":
    JOBS[sys.argv[1]]()
