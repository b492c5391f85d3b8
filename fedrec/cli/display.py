"""Terminal output. Results go to standard output; progress and errors to standard error."""

import re
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import msgspec
import rich.progress
from rich.console import Console

from fedrec.evaluation.metrics import HEADINGS, Evaluation
from fedrec.progress import JOINT_NEWS

# Paths and titles are the user's text, so nothing is read as markup.
out = Console(markup=False, emoji=False, highlight=False, soft_wrap=True)
err = Console(markup=False, emoji=False, highlight=False, soft_wrap=True, stderr=True)

_CONTROLS = re.compile(r"[\x00-\x1f\x7f-\x9f]")


class Bars:
    """A progress bar for each task. A log file gets a line each tenth, or minute, instead."""

    def __init__(self, display: rich.progress.Progress) -> None:
        self._display = display
        self._bars: dict[str, rich.progress.TaskID] = {}
        self._tenths: dict[str, int] = {}
        self._printed = time.monotonic()

    def __call__(self, task: str, done: int, total: int) -> None:
        if task == JOINT_NEWS:
            err.print(f"{task}: {done:,} of {total:,}")
            return
        if task not in self._bars:
            self._bars[task] = self._display.add_task(task)
        self._display.update(self._bars[task], completed=done, total=total)
        tenth, now = 10 * done // total, time.monotonic()
        if not err.is_terminal and (tenth > self._tenths.get(task, 0) or now > self._printed + 60):
            self._tenths[task], self._printed = tenth, now
            err.print(f"{task}: {done} of {total}")


@contextmanager
def progress_bars() -> Iterator[Bars]:
    columns = *rich.progress.Progress.get_default_columns(), rich.progress.MofNCompleteColumn()
    with rich.progress.Progress(
        *columns, console=err, transient=True, disable=not err.is_terminal
    ) as display:
        yield Bars(display)


def print_metrics(heading: str, rows: Mapping[str, Evaluation]) -> None:
    first = next(iter(rows.values()))
    lines = [[heading, *(HEADINGS.get(name, name) for name in first.metrics)]]
    for name, result in rows.items():
        lines.append([name, *(f"{value:.4f}" for value in result.metrics.values())])
    print_table(lines, text_columns=1)
    out.print(counts(first))


def counts(result: Evaluation) -> str:
    left_out = f"; {result.skipped:,} with one class only left out" if result.skipped else ""
    unit = "clicks" if "hr5" in result.metrics else "impressions"
    return f"{result.scored:,} {unit} scored{left_out}."


def note_skipped(skipped: Mapping[str, int]) -> None:
    for reason, count in skipped.items():
        err.print(f"Skipped {count:,} {reason}.")


def note_other_release() -> None:
    err.print("The run trained on another release of the data, so every reader counts as new.")


def printable(text: str) -> str:
    """Replaces the control characters in a user's text, which a terminal would obey."""
    return _CONTROLS.sub(" ", text)


def print_json(value: object) -> None:
    out.print(msgspec.json.encode(value).decode())


def print_table(lines: list[list[str]], text_columns: int) -> None:
    """Prints the headings and rows whole, since cutting them to the terminal would hide digits."""
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        cells = (
            cell.ljust(width) if place < text_columns else cell.rjust(width)
            for place, (cell, width) in enumerate(zip(line, widths, strict=True))
        )
        out.print(printable("  ".join(cells).rstrip()))
