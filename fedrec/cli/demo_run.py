"""`fedrec demo`: the whole product on generated data, at the default privacy settings."""

import tempfile
from collections import Counter
from pathlib import Path

from fedrec.cli.display import out, print_metrics, progress_bars
from fedrec.data.dataset import Dataset
from fedrec.data.synthetic import generate
from fedrec.federation.forecast import forecast
from fedrec.federation.server import RoundReport
from fedrec.model.tiny_bert import save_tiny_encoder
from fedrec.recipes import Recipe
from fedrec.simulation.transport import Upload
from fedrec.training.federated import Trainer

# Beside its sizes, the recipe differs from the default in that the language model's top layer
# trains. That is the published method, and it is why the devices form a joint news set.
_SIZES = {"width": 24, "hidden": 4, "attention": 4, "id_width": 4, "history": 20, "recent": 5}
_READERS = 4000
_ARTICLES = 150


class _ServerView:
    """Keeps a digest of what reached the server."""

    def __init__(self) -> None:
        self.messages = 0
        self.size = 0
        self.tasks: set[bytes] = set()
        self.masked = b""
        self.reports: list[RoundReport] = []

    def tap(self, upload: Upload) -> None:
        self.messages += 1
        self.size += len(upload.data)
        self.tasks.add(upload.request.context)
        self.masked = upload.data

    def print(self, articles: int) -> None:
        summed = [(report, report.update) for report in self.reports if report.update]
        last, update = summed[-1]
        missing = sum(len(each.members) - len(total.included) for each, total in summed)
        middle = len(self.masked) // 2
        values = " ".join(f"{value:+.2f}" for value in update.value["dense"][:6])
        out.print(
            "\nWhat the server saw\n"
            f"  Messages:       {self.messages:,}, one from each reader for each of "
            f"{len(self.tasks)} sums ({self.size / 1e6:,.0f} MB)\n"
            f"  Joint news set: {len(last.union)} of {articles} articles, with no reader attached\n"
            "  Pairs:          one noisy sum of which topics are read together\n"
            f"  Gradients:      {len(summed)} noisy sums for both encoders, which outlived "
            f"{missing} dropouts\n"
            f"  A device sent:  ... {self.masked[middle : middle + 16].hex(' ')} ...\n"
            f"  The last sum:   {values} ... "
            f"({len(update.included)} clipped gradients plus the committee's noise)\n"
            "  It got no history, click or single gradient."
        )


def demo_recipe(data: Dataset, scratch: Path) -> Recipe:
    save_tiny_encoder(data.articles.titles, scratch / "encoder")
    encoder = {"language_model": str(scratch / "encoder"), "trained_layers": 1}
    return Recipe().updated({**_SIZES, **encoder})


def run_demo(rounds: int | None = None) -> None:
    data = generate(_READERS, _ARTICLES, impressions=6)
    view = _ServerView()
    with tempfile.TemporaryDirectory() as scratch, progress_bars() as progress:
        cache = Path(scratch)
        recipe = demo_recipe(data, cache).updated({"rounds": rounds} if rounds else {})
        out.print(
            f"Generated data: {len(data.readers):,} synthetic readers, {len(data.articles)} "
            f"synthetic articles.\nFedNRM at privacy {recipe.privacy.level}, through the real "
            "protocol; the devices and the committee are simulated here."
        )
        trainer = Trainer(data, recipe, cache=cache, progress=progress, tap=view.tap)
        out.print(*forecast(trainer.fleet.terms), "", sep="\n")
        before = trainer.evaluate(data.test)
        start = {name: weight.detach().clone() for name, weight in trainer.model.trained().items()}
        trainer.run(view.reports.append)
        # The control asks only what noise alone does, so it can skip the cryptography.
        noise = recipe.updated({"noise_only": True, "aggregator": "ideal"})
        control = Trainer(data, noise, cache=cache)
        control.run(lambda report: progress("Noise-only control", report.round + 1, control.rounds))
        results = {
            "round 0": before,
            "noise-only control": control.evaluate(data.test),
            f"round {trainer.rounds_done}": trainer.evaluate(data.test),
        }
    print_metrics("Test day", results)
    moved: Counter[str] = Counter()
    for name, weight in trainer.model.trained().items():
        moved[name.partition(".")[0]] += int((weight != start[name]).sum())
    out.print(
        f"Training moved {moved['news']:,} weights of the news encoder, and {moved['user']:,} of "
        "the user encoder and its head."
    )
    view.print(len(data.articles))
