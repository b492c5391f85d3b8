"""Small files in MIND's format, and data sets as plain values."""

TITLES = ['"Opens with a quote', 'An odd " one', '"Whole title"', "Blåbær\u2028og fløte"]
NEWS = "".join(
    f"N{n}\tsport\tgolf\t{title}\tAbout {n}, briefly\t\t[]\t[]\n" for n, title in enumerate(TITLES)
)
BEHAVIORS = (
    "1\tU1\t11/13/2019 12:05:00 AM\tN0 N1 N2\tN3-1 N0-0\n"
    "2\tU2\t11/9/2019 6:42:51 PM\t\tN1-0 N2-1\n"
    "3\tU1\t11/12/2019 11:59:59 PM\tN0 N1 N2\tN2-0 N3-1\n"
)


def write(folder, news=NEWS, behaviors=BEHAVIORS, splits=("train", "dev"), encoding="utf-8"):
    for split in splits:
        (folder / split).mkdir(parents=True)
        (folder / split / "news.tsv").write_bytes(news.encode(encoding))
        (folder / split / "behaviors.tsv").write_bytes(behaviors.encode(encoding))
    return folder


def rows(data, split):
    return [
        (
            data.readers[split.reader[row]],
            split.time[row],
            *(column[row].tolist() for column in (split.history, split.candidates)),
            split.labels(row).tolist(),
        )
        for row in range(len(split))
    ]


def content(data):
    return data.articles, [rows(data, split) for split in (data.train, data.validation, data.test)]
