"""What is aggregated: a codec, and the files on either side of it."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from secagg import codecs
from secagg.cli import arrays, clipping
from secagg.cli.settings import CodecOptions, Mark
from secagg.errors import BadMessage, UsageError
from secagg.protocol.result import Result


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


class NumericTask(FileTask):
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
        return unordered(self._tensors)

    def earlier_contents(self) -> Iterator[tuple[Iterable[bytes], Iterable[bytes]]]:
        yield unordered(self._tensors), in_order(self._tensors)

    def layout(self) -> Iterator[bytes]:
        yield self.context("")
        yield str(self._size).encode()


def unordered(tensors: dict[str, NDArray[Any]]) -> Iterator[bytes]:
    # Rounded to float32, the same numbers reveal as much. Adding zero turns -0 into 0.
    with np.errstate(over="ignore"):
        rounded = [x.astype("<f4").ravel() + np.float32(0) for x in tensors.values()]
    yield np.sort(np.concatenate(rounded)).tobytes()


def in_order(tensors: dict[str, NDArray[Any]]) -> Iterator[bytes]:
    for name, array in tensors.items():
        yield name.encode()
        yield np.add(array, 0.0, dtype="<f8").tobytes()


@contextmanager
def naming(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from None
