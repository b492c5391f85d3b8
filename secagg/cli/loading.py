"""Chooses the task that a command's options and file describe.

Tables and ids are imported on demand, since polars takes as long to load as all else in a command.
"""

from pathlib import Path

from secagg.cli.settings import CodecOptions, Kind, forbid
from secagg.cli.tasks import FileTask, Reading
from secagg.cli.tensor_task import TensorTask
from secagg.errors import UsageError

_TABLES = ".csv", ".tsv"


def load_task(
    settings: CodecOptions, path: Path | None, reading: Reading | None = None
) -> FileTask:
    own = reading or Reading(shapes_only=True)
    if not all(heading.strip() for heading in (*own.columns, *own.ignore)):
        raise UsageError("--column and --ignore need the heading of a column")
    if settings.kind is not Kind.mean:
        forbid(f"a {settings.kind}", weight=own.weight)
    if settings.kind is Kind.union:
        forbid("a union", decimal=own.decimal, ignore=bool(own.ignore))
        if len(own.columns) > 1:
            raise UsageError("a union takes its ids from one --column")
        from secagg.cli.union_task import UnionTask

        return UnionTask(settings, path, next(iter(own.columns), None))
    if path is None:
        raise UsageError(
            f"a {settings.kind} needs --like FILE, with the labels or shapes of the inputs"
        )
    if path.suffix.lower() in _TABLES:
        from secagg.cli.table_task import TableTask

        return TableTask(settings, path, own)
    given = {"decimal": own.decimal, "column": bool(own.columns), "ignore": bool(own.ignore)}
    forbid("a file that is not a table", **given)
    return TensorTask(settings, path, own)
