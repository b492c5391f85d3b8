"""The audit's attacks over a month, with their controls: `python -m benchmarks.month RECIPE ...`.

The victim's reading is planted, so generated articles and a narrow model will do. Beside each
measured AUC stands the one that endless trials would give if the noise is as large as declared.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np
from scipy import stats

from fedrec.audit import ATTACKS, play
from fedrec.audit.adversary import Adversary
from fedrec.audit.month import Game
from fedrec.data import view
from fedrec.data.trending import generate_log
from fedrec.model import build_model
from fedrec.model.tiny_bert import save_tiny_encoder
from fedrec.model.vectors import article_table
from fedrec.recipes import load_recipe


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipes", nargs="+")
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--control", choices=["daily", "no-noise"])
    parser.add_argument("--only", default="", help="part of a method's name, such as pairs")
    options = parser.parse_args()
    log, rng = generate_log(readers=30, articles=120, sessions=3, days=2), np.random.default_rng(0)
    monthly = [(each, each.game) for each in ATTACKS if isinstance(each.game, Game)]
    chosen = [(attack, game) for attack, game in monthly if options.only in attack.method]
    with tempfile.TemporaryDirectory() as scratch:
        save_tiny_encoder(log.articles.titles, encoder := Path(scratch, "encoder"), width=16)
        for name in options.recipes:
            recipe = load_recipe(name, language_model=str(encoder), width=16, aggregator="ideal")
            data = view(log, "recent", 0, recipe.training.next_click)
            table = article_table(recipe, data)
            model = build_model(recipe, data.articles, Path(scratch), table=table)
            noise, daily = options.control != "no-noise", options.control == "daily"
            adversary = Adversary(data, recipe, model, noise, daily)
            for attack, game in chosen:
                if found := play(adversary, attack, options.trials, rng):
                    rates = f"{found.success:.2f} ({found.low:.2f} to {found.high:.2f})"
                    if noise and (month := game.planned(adversary)):
                        evidence = month.evidence()
                        rates += f" | expected {stats.norm.cdf((evidence / 2) ** 0.5):.3f}"
                    print(name, attack.name, attack.method, rates, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
