"""The sum or mean of .npy or .safetensors files."""

from pathlib import Path
from typing import Any

import numpy as np

from secagg.cli import arrays
from secagg.cli.settings import CodecOptions, Kind
from secagg.cli.tasks import NumericTask, Reading, naming
from secagg.errors import UsageError


class TensorTask(NumericTask):
    alike = "a file with as many values"

    def __init__(self, settings: CodecOptions, path: Path, reading: Reading) -> None:
        self.suffix = path.suffix.lower()
        if self.suffix not in arrays.SUFFIXES:
            raise UsageError(f"{path} must be a .csv, {' or '.join(arrays.SUFFIXES)} file")
        with naming(path):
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
