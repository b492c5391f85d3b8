"""The union of lists of ids."""

from collections.abc import Iterable, Iterator, Set
from pathlib import Path
from typing import Any

from secagg import codecs
from secagg.cli import ids
from secagg.cli.settings import CodecOptions
from secagg.cli.tasks import FileTask, naming
from secagg.parties.keyfiles import read_text

# A union's size is not known beforehand, and its worst case can be far beyond any real one.
_MOST_ROOM_FOR_IDS = 2**28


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
            with naming(path):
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
