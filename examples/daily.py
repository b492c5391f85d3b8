"""A publisher's loop: train on three days in turn, export, and rank articles that came later.

pip install '.[fedrec,export]'
python examples/daily.py DATA OUT [KEY=VALUE ...]   # recipe keys

DATA holds articles.csv (article_id, title) and clicks.csv (user_id, article_id, and a timestamp in
seconds since 1970) of four days or more. The last one plays the day after training.
"""

import subprocess
import sys
from pathlib import Path

import polars as pl

import fedrec

DAY = 86_400
WINDOW = 30  # days of clicks that each run reads: a whole budget period


def write_day(data: Path, day: int, out: Path) -> Path:
    """The two files as they stood when that day, counted from 1970, ended."""
    clicks, articles = (
        pl.read_csv(data / name, infer_schema=False) for name in ("clicks.csv", "articles.csv")
    )
    days = pl.col("timestamp").cast(pl.Int64) // DAY
    clicks = clicks.filter(days.is_between(day - WINDOW + 1, day))
    out.mkdir(parents=True)
    clicks.write_csv(out / "clicks.csv")
    read = articles.join(clicks, "article_id", "semi", maintain_order="left")
    read.write_csv(out / "articles.csv")
    return out


def main(data: Path, out: Path, **keys: str) -> dict[str, float]:
    """Gives the exported model's score of each new article, for the last day's last reader."""
    from rank_export import rank

    clicks = pl.read_csv(data / "clicks.csv", infer_schema=False).cast({"timestamp": pl.Int64})
    today, run = clicks["timestamp"].max() // DAY, None
    for number, day in enumerate(range(today - 3, today), 1):
        earlier, run = run, out / f"run-{number}"
        known = write_day(data, day, out / f"day-{number}")
        fedrec.train(known, run, start_from=earlier, **keys)

    export = "export", run, "--out", out / "device", "--articles", data / "articles.csv"
    subprocess.run([sys.executable, "-m", "fedrec", *export], check=True)
    before = clicks.filter(pl.col("timestamp") < today * DAY).sort("timestamp")
    history = before.filter(user_id=before["user_id"][-1])["article_id"].to_list()
    old = set(pl.read_csv(known / "articles.csv", infer_schema=False)["article_id"])
    print("History:", *history)
    return {name: score for name, score in rank(out / "device", history) if name not in old}


if __name__ == "__main__":
    settings = dict(each.split("=", 1) for each in sys.argv[3:])
    for name, score in main(Path(sys.argv[1]), Path(sys.argv[2]), **settings).items():
        print(f"{score:9.5f}  {name}")
