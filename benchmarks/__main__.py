"""Run the benchmarks, print each figure beside its target, and write JSON and a plot."""

import argparse
import json
import os
import platform
import tempfile
import time
from dataclasses import asdict
from importlib.metadata import version
from pathlib import Path

from benchmarks import (
    clipped,
    codecs,
    committee,
    deployed,
    dither,
    exchanges,
    fedavg,
    interfaces,
    masking,
    memory,
    models,
    narrow_lanes,
    only_epsilon,
    proofs,
    resume,
    scale,
    sweeps,
    unions,
    versus_declearn,
    versus_flower,
)
from benchmarks.figures import Figure

CASES = {
    "exchanges": exchanges.exchanges,
    "resume": resume.cut_upload,
    "accuracy": fedavg.accuracy,
    "resnet": fedavg.resnet,
    "deployed": deployed.deployed,
    "flower": versus_flower.versus_flower,
    "committee": committee.versus_five_phases,
    "senders": committee.many_senders,
    "proofs": proofs.cost,
    "interfaces": interfaces.interfaces,
    "poisoning": proofs.poisoning,
    "declearn": versus_declearn.versus_declearn,
    "models": models.many_tensors,
    "dropout": narrow_lanes.under_a_dropout,
    "table": narrow_lanes.embedding_table,
    "dither": dither.dither,
    "masks": masking.mask_loop,
    "planner": scale.planner,
    "clients": scale.many_clients,
    "traffic": scale.traffic,
    "memory": memory.memory,
    "union": unions.sketch_union,
    "tensors": codecs.small_tensors,
    "bitmap": codecs.bitmap_union,
    "clipped": clipped.clipped_codec,
    "epsilon": only_epsilon.digits,
    "epsilon-norms": only_epsilon.norms,
    "epsilon-flower": only_epsilon.through_flower,
}
# Each of these takes minutes, so it runs only when it is named.
LONG_CASES = ["deployed", "poisoning", "epsilon-flower"]


def main() -> int:
    names = [*CASES, "sweeps"]
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    usual = [name for name in names if name not in LONG_CASES]
    parser.add_argument("--only", nargs="+", choices=names, default=usual)
    parser.add_argument("--out", type=Path, default=Path("bench-results"))
    arguments = parser.parse_args()
    arguments.out.mkdir(parents=True, exist_ok=True)

    figures: list[Figure] = []
    for name in filter(arguments.only.__contains__, CASES):
        began = time.monotonic()
        for figure in CASES[name]():
            print(figure, flush=True)
            figures.append(figure)
        print(f"The case {name} took {time.monotonic() - began:.0f} s.\n", flush=True)
    points = sweeps.sweep() if "sweeps" in arguments.only else []
    if points:
        sweeps.plot(points, arguments.out / "cost.png")
    results = {
        "python": platform.python_version(),
        "packages": {name: version(name) for name in ("secagg", "cryptography", "numpy", "flwr")},
        "figures": [asdict(figure) for figure in figures],
        "sweeps": [asdict(point) for point in points],
    }
    (arguments.out / "results.json").write_text(json.dumps(results, indent=2))
    return 0 if all(figure.met for figure in figures) else 1


if __name__ == "__main__":
    # Real parties keep ledgers, which must not land in the user's state folder.
    with tempfile.TemporaryDirectory() as state:
        os.environ["XDG_STATE_HOME"] = state
        raise SystemExit(main())
