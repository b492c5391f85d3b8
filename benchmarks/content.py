"""The default recipe and its controls on data in MIND's layout, at its real noise but quickly.

python -m benchmarks.content DATA [--split validation] [--seeds 0 1 2] [--runs default ...]
"""

import argparse
import time
from typing import Any

import numpy as np

import secagg
from fedrec.data import read_dataset
from fedrec.federation.device import inputs
from fedrec.federation.transport import Aggregate, Request
from fedrec.recipes import load_recipe, parse_settings
from fedrec.simulation.transport import SimulatedTransport
from fedrec.training.federated import Trainer

RUNS: dict[str, dict[str, Any]] = {
    "round-0": {"rounds": 0},
    "noise-alone": {"noise_only": True},
    # Layers that stay at their start have no effect, so they may as well be small.
    "frozen-encoder": {"learning_rate": 0, "hidden": 2, "attention": 1, "recent": 1},
    "default": {},
}


class FloatSums(SimulatedTransport):
    """Adds the devices' clipped inputs as floats, and then the committee's own noise.

    It skips each device's ledger and rounding, which take most of the ideal aggregator's time.
    """

    def aggregate(self, request: Request) -> Aggregate:
        task, terms, codec = request.task, self.fleet.terms, request.codec
        assert isinstance(codec, secagg.codecs.ClippedSum)
        silent, blank = self.fleet.dropouts(task), task.blank(terms)
        senders = [r for r in task.members if silent.get(r) not in ("keys", "shares", "input")]
        total = secagg.ideal_committee_sum(codec, [blank], len(senders), request.committee)
        if not terms.recipe.simulation.noise_only:
            for value in inputs(terms, task, [self.fleet.device(reader) for reader in senders]):
                length = sum(np.vdot(part, part) for part in _parts(value)) ** 0.5
                for summed, part in zip(_parts(total), _parts(value), strict=True):
                    summed += part * (codec.max_norm / max(length, codec.max_norm))
        return Aggregate(total, tuple(senders))


def _parts(value: Any) -> list[Any]:
    return [value[key] for key in sorted(value)] if isinstance(value, dict) else [value]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data")
    parser.add_argument("--recipe", default="default")
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--runs", nargs="+", default=list(RUNS), choices=list(RUNS))
    parser.add_argument("--set", nargs="+", default=[], metavar="KEY=VALUE")
    options = parser.parse_args()
    data = read_dataset(options.data)
    for seed in options.seeds:
        for name in options.runs:
            keys = {"seed": seed, **RUNS[name], **parse_settings(options.set)}
            start, trainer = time.process_time(), Trainer(data, load_recipe(options.recipe, **keys))
            trainer.transport = FloatSums(trainer.fleet)
            trainer.run()
            auc = trainer.evaluate(getattr(data, options.split)).metrics["auc"]
            seconds = time.process_time() - start
            print(f"{name}, seed {seed}: AUC {auc:.4f}, {seconds:.0f} s of CPU", flush=True)


if __name__ == "__main__":
    main()
