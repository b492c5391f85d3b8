"""What is aggregated: a codec, and the files on either side of it."""

import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence, Set
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg import codecs
from secagg.cli import arrays, clipping, ids, sheets, tables
from secagg.cli.numerals import Mark
from secagg.cli.settings import CodecOptions, Kind, forbid
from secagg.codecs.fields import MAX_INTEGER
from secagg.errors import BadMessage, UsageError
from secagg.parties.admission import task_context
from secagg.parties.keyfiles import read_text
from secagg.protocol.result import Result

# A union's size is not known beforehand, and its worst case can be far beyond any real one.
_MOST_ROOM_FOR_IDS = 2**28


@dataclass(frozen=True)
class Reading:
    """The options that concern only this party's own input."""

    weight: int | None = field(default=None, repr=False)
    columns: Sequence[str] = ()
    ignore: Sequence[str] = ()
    decimal: Mark | None = None
    shapes_only: bool = False
    """Whether the file gives only the shapes or the labels, as a server's does."""


class FileTask(ABC):
    """A codec and the file that goes with it. `value` is this party's input.

    On a server the file gives only the shapes or the labels of the inputs.
    """

    codec: codecs.Codec[Any]
    value: Any
    suffix: str
    summary: str
    remarks: Sequence[str] = ()
    """What the party hears of its input before that is sent."""
    alike: str
    """How a message describes another input that has the same `layout`."""
    largest_result: int
    result_room: int
    """The disk space to hold for the result."""

    @abstractmethod
    def content(self) -> Iterator[bytes]:
        """Yield the input in a form that does not depend on how its file was saved."""

    @abstractmethod
    def earlier_contents(self) -> Iterator[tuple[Iterable[bytes], Iterable[bytes]]]:
        """Yield each way in which a release may have read the file, as 0.2 and 0.1 recorded it."""

    @abstractmethod
    def layout(self) -> Iterator[bytes]:
        """Yield what stays the same when some of the input's values are corrected."""

    def context(self, label: str) -> bytes:
        return os.fsencode(label)

    def saved(self, result: Result[Any]) -> bytes:
        value = result.value.value if isinstance(result.value, codecs.Weighted) else result.value
        return self.result_bytes(self._tidied(value, len(result.included)))

    def _tidied(self, value: Any, inputs: int) -> Any:
        return value

    @abstractmethod
    def result_bytes(self, result: Any) -> bytes: ...

    @abstractmethod
    def _parse_result(self, data: bytes) -> Any: ...

    def checked_result(self, data: bytes) -> bytes:
        """Write out afresh what the server sent, so that nothing else can ride in the file."""
        try:
            return self.result_bytes(self._parse_result(data))
        except (UsageError, UnicodeDecodeError) as error:
            raise BadMessage(f"the server's result is unusable: {error}") from None

    def check_output(self, path: Path) -> None:
        if path.suffix.lower() != self.suffix:
            raise UsageError(f"the result is a {self.suffix} file, so --out must end in that")


class _NumericTask(FileTask):
    def _adopt(self, numbers: arrays.Arrays, settings: CodecOptions, reading: Reading) -> None:
        self._tensors = arrays.by_name(numbers)
        self.codec, self.value = settings.tensor_codec(numbers), numbers
        self._size = sum(array.size for array in self._tensors.values())
        self.summary = f"{self._size:,} values"
        if reading.shapes_only:
            return
        self.remarks = list(clipping.remarks(self._tensors.values(), settings))
        if (reading.weight is None) != (settings.max_weight is None):
            raise UsageError("a weighted mean needs your --weight, and everyone's --max-weight")
        if reading.weight is not None:
            self.value = codecs.Weighted(numbers, reading.weight)

    def content(self) -> Iterator[bytes]:
        return _unordered(self._tensors)

    def earlier_contents(self) -> Iterator[tuple[Iterable[bytes], Iterable[bytes]]]:
        yield _unordered(self._tensors), _in_order(self._tensors)

    def layout(self) -> Iterator[bytes]:
        yield self.context("")
        yield str(self._size).encode()


def _unordered(tensors: dict[str, NDArray[Any]]) -> Iterator[bytes]:
    # Rounded to float32, the same numbers reveal as much. Adding zero turns -0 into 0.
    with np.errstate(over="ignore"):
        rounded = [x.astype("<f4").ravel() + np.float32(0) for x in tensors.values()]
    yield np.sort(np.concatenate(rounded)).tobytes()


def _in_order(tensors: dict[str, NDArray[Any]]) -> Iterator[bytes]:
    for name, array in tensors.items():
        yield name.encode()
        yield np.add(array, 0.0, dtype="<f8").tobytes()


class TableTask(_NumericTask):
    suffix = ".csv"
    alike = "a table with the same labels"

    def __init__(self, settings: CodecOptions, path: Path, reading: Reading) -> None:
        text, self._mark = read_text(path, sheets.MAX_BYTES), reading.decimal
        with _naming(path):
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
            yield _unordered({"": values}), _in_order({"": values})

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


class TensorTask(_NumericTask):
    alike = "a file with as many values"

    def __init__(self, settings: CodecOptions, path: Path, reading: Reading) -> None:
        self.suffix = path.suffix.lower()
        if self.suffix not in arrays.SUFFIXES:
            raise UsageError(f"{path} must be a .csv, {' or '.join(arrays.SUFFIXES)} file")
        with _naming(path):
            numbers = arrays.from_bytes(path.read_bytes(), self.suffix)
        # A model's integer counters must stay integers, but a table's mean has fractions.
        if settings.needs_floats and isinstance(numbers, np.ndarray) and numbers.dtype.kind != "f":
            numbers = numbers.astype(np.float64)
        self._adopt(numbers, settings, reading)
        tensors = self._tensors
        if settings.kind is Kind.mean and any(x.dtype.kind != "f" for x in tensors.values()):
            self.remarks = [*self.remarks, "the means of its integer tensors will be rounded"]
        header = 2**16 + sum(6 * len(name.encode()) + 2_000 for name in tensors)
        self.largest_result = header + sum(8 * array.size for array in tensors.values())
        self.result_room = header + sum(
            array.size * (max(4, array.itemsize) if array.dtype.kind == "f" else 8)
            for array in tensors.values()
        )

    def result_bytes(self, result: Any) -> bytes:
        return arrays.to_bytes(result)

    def _parse_result(self, data: bytes) -> Any:
        result = arrays.from_bytes(data, self.suffix)
        own, sent = (
            {k: a.shape for k, a in x.items()} for x in (self._tensors, arrays.by_name(result))
        )
        if own != sent:
            raise UsageError("its names or shapes are not those of the input")
        return result


class UnionTask(FileTask):
    # The result is no .csv file, since a spreadsheet would run another party's id as a formula.
    suffix = ".txt"
    alike = "another list of ids"

    def __init__(self, settings: CodecOptions, path: Path | None, column: str | None) -> None:
        self.codec = self._union = settings.union_codec()
        if not isinstance(self._union, codecs.SketchUnion):
            self.largest_result = 11 * self._union.universe
        else:
            self.largest_result = (2 * self._union.max_length + 3) * self._union.capacity
        self.result_room = min(self.largest_result, _MOST_ROOM_FOR_IDS)
        self.value, self._list = set(), ids.IdList("")
        if path is not None:
            text = read_text(path, ids.MAX_LIST_BYTES)
            with _naming(path):
                self._list = ids.IdList(text, column)
                self.value = self._parse(self._list)
        self.summary = f"{len(self.value):,} ids"
        self.remarks = [f"ids are {self._list.source}"]

    def content(self) -> Iterator[bytes]:
        return _sorted_ids(self.value)

    def earlier_contents(self) -> Iterator[tuple[Iterable[bytes], Iterable[bytes]]]:
        texts = set(map(str, self.value))
        for each in texts, *self._list.earlier_readings(texts):
            content = list(_sorted_ids(each))
            yield content, content

    def layout(self) -> Iterator[bytes]:
        yield b"union"

    def result_bytes(self, result: Any) -> bytes:
        # An empty payload means that nothing was shared, so an empty union is one blank line.
        return ids.ids_text(result).encode() or b"\n"

    def _parse_result(self, data: bytes) -> Any:
        return self._parse(ids.IdList(data.decode()))

    def _parse(self, items: ids.IdList) -> set[int] | set[str]:
        if not isinstance(self._union, codecs.SketchUnion):
            return items.numbers(self._union.universe)
        return items.texts(self._union.max_length)


def _sorted_ids(items: Set[Any]) -> Iterator[bytes]:
    yield "\n".join(sorted(map(str, items))).encode()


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
        return UnionTask(settings, path, next(iter(own.columns), None))
    if path is None:
        raise UsageError(
            f"a {settings.kind} needs --like FILE, with the labels or shapes of the inputs"
        )
    if path.suffix.lower() in sheets.SUFFIXES:
        return TableTask(settings, path, own)
    given = {"decimal": own.decimal, "column": bool(own.columns), "ignore": bool(own.ignore)}
    forbid("a file that is not a table", **given)
    return TensorTask(settings, path, own)


@contextmanager
def _naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
