"""MIND's layout: a folder or a zip for each split, holding `behaviors.tsv` and `news.tsv`."""

import re
from pathlib import Path

import numpy as np

from fedrec.data.dataset import Articles, Dataset
from fedrec.data.formats import files
from fedrec.data.formats.files import File
from fedrec.data.formats.mind_files import BehaviorReader, News, has_labels, read_news
from fedrec.errors import DataError

_SPLIT = re.compile(r"(?:mind(\w*)_)?(train|dev|valid|test)(\.zip)?", re.IGNORECASE)
# Editors retitle a few articles, while two releases of MIND disagree on nearly all titles.
_MOST_RETITLED = 0.05


def find_splits(folder: File) -> dict[str, File]:
    """Returns each split's folder or zip. It passes over a zip that lies beside its own folder."""
    splits: dict[str, File] = {}
    for child in files.children(folder):
        match = _SPLIT.fullmatch(child.name)
        if match and (child.is_file() and isinstance(child, Path) if match[3] else child.is_dir()):
            other = splits.setdefault(match[2].lower().replace("valid", "dev"), child)
            if other is not child and other.name != child.stem:
                raise DataError(f"{folder} holds both {other.name} and {child.name}; keep one")
    return splits


def read_mind(folder: File) -> Dataset:
    """Reads a MIND folder. Its test split is used if it has labels, and dev otherwise."""
    splits = find_splits(folder)
    labelled = "test" in splits and has_labels(_file(splits["test"], "behaviors.tsv"))
    test_name = "test" if labelled else "dev"
    for name in "train", test_name:
        if name not in splits:
            raise DataError(
                f"{folder} has no {name}/ folder or zip with behaviors.tsv and news.tsv"
            )
    articles = _joined_news(splits["train"], splits[test_name])
    reader = BehaviorReader(articles.ids)
    train, _ = reader.read(_file(splits["train"], "behaviors.tsv"))
    test, _ = reader.read(_file(splits[test_name], "behaviors.tsv"))
    return Dataset(
        articles,
        list(reader.readers),
        *train.hold_out(),
        test,
        test_name,
        format="MIND",
        skipped=dict(+reader.skipped),
    )


def read_to_rank(path: Path) -> tuple[Dataset, list[str]]:
    """One split as `test`, with its impressions' ids. Of several, that is test, or else dev."""
    splits = find_splits(path) if path.is_dir() else {}
    name = "dev" if "dev" in splits and "test" not in splits else "test"
    if splits and name not in splits:
        raise DataError(f"{path} has no test/ or dev/ folder or zip")
    split = splits.get(name, path)
    articles = as_articles(read_news(_file(split, "news.tsv")))
    reader = BehaviorReader(articles.ids)
    test, ids = reader.read(_file(split, "behaviors.tsv"), to_rank=True)
    none = test.take(np.arange(0))
    skipped = dict(+reader.skipped)
    return Dataset(articles, list(reader.readers), none, none, test, name, "MIND", skipped), ids


def one_release(first: Articles, second: Articles) -> bool:
    """Whether shared ids have the same titles. Releases use the same ids for different things."""
    titles = dict(zip(first.ids, first.titles, strict=True))
    pairs = zip(second.ids, second.titles, strict=True)
    retitled = [titles[article] != title for article, title in pairs if article in titles]
    return sum(retitled) <= _MOST_RETITLED * len(retitled)


def _file(split: File, name: str) -> File:
    """Finds a file in a split, or one folder further down, where some downloads put it."""
    root = files.open_zip(split) if isinstance(split, Path) and split.is_file() else split
    for folder in root, *(child for child in files.children(root) if child.is_dir()):
        for child in files.children(folder):
            if child.name.lower() == name and child.is_file():
                return child
    raise DataError(f"{split} has no {name}")


def _joined_news(train: File, test: File) -> Articles:
    names = (_SPLIT.fullmatch(split.name) for split in (train, test))
    if len({match[1].lower() for match in names if match and match[1]}) > 1:
        raise DataError(f"{train} and {test} are of different releases of MIND")
    first, second = (read_news(_file(split, "news.tsv")) for split in (train, test))
    if not one_release(as_articles(first), as_articles(second)):
        raise DataError(
            f"{train} and {test} give many ids different titles; do not mix releases of MIND"
        )
    return as_articles(first | second | first)  # the order and the text of the first to list an id


def as_articles(news: dict[str, News]) -> Articles:
    categories, subcategories, titles, abstracts = map(list, zip(*news.values(), strict=True))
    return Articles(list(news), titles, categories, subcategories, abstracts)
