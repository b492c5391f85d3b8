"""The sum or mean of tables, whose rows and columns are matched by their labels."""

import json
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg import codecs
from secagg.cli import sheets, tables
from secagg.cli.settings import CodecOptions, Kind
from secagg.cli.tasks import NumericTask, Reading, in_order, naming, unordered
from secagg.codecs.fields import MAX_INTEGER
from secagg.errors import UsageError
from secagg.parties.admission import task_context
from secagg.parties.keyfiles import read_text


class TableTask(NumericTask):
    suffix = ".csv"
    alike = "a table with the same labels"

    def __init__(self, settings: CodecOptions, path: Path, reading: Reading) -> None:
        text, self._mark = read_text(path, sheets.MAX_BYTES), reading.decimal
        with naming(path):
            table = tables.read_table(text, reading.columns, reading.ignore)
            values: NDArray[Any] = (
                np.zeros(table.shape) if reading.shapes_only else table.values(self._mark)
            )
        # The options choose the type: one party's numbers may all be whole by chance.
        if settings.bound is None and not settings.needs_floats:
            if np.any(values % 1) or np.abs(values).max() > MAX_INTEGER:
                raise UsageError(
                    f"{path} has fractions or numbers beyond 2^32, so this sum needs --bound, "
                    "the largest magnitude of any value"
                )
            values = values.astype(np.int64)
        self._adopt(values, settings, reading)
        self._table, self._averages = table, settings.kind is Kind.mean
        self.summary = "a table of {:,} rows and {:,} columns of numbers".format(*table.shape)
        self.remarks = [*table.summary, *self.remarks]
        self.result_room = self.largest_result = table.most_bytes

    def earlier_contents(self) -> Iterator[tuple[Iterable[bytes], Iterable[bytes]]]:
        yield from super().earlier_contents()
        for values in self._table.values_by_one_label(self._mark):
            yield unordered({"": values}), in_order({"": values})

    def context(self, label: str) -> bytes:
        return task_context(super().context(label), json.dumps(self._table.labels).encode())

    def _tidied(self, value: Any, inputs: int) -> Any:
        exact = (codecs.Sum, codecs.Mean, codecs.WeightedMean)
        if not isinstance(self.codec, exact) or value.dtype.kind != "f":
            return value
        error = self.codec.fields[0].step / 2
        return tables.shortest_within(value, error * (1 if self._averages else inputs))

    def result_bytes(self, result: Any) -> bytes:
        return self._table.text(result).encode()

    def _parse_result(self, data: bytes) -> Any:
        return self._table.read_result(data.decode())
