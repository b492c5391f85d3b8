"""A copy of the library and its protocol tests, so that the working tree is never mutated."""

import contextlib
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

TESTS = ["tests/crypto", "tests/protocol", "tests/proofs", "tests/test_vectors.py"]

_ROOT = Path(__file__).resolve().parent.parent
_PACKAGES = ["secagg/protocol", "secagg/crypto"]


@contextlib.contextmanager
def inside_a_copy() -> Iterator[list[Path]]:
    """Make a temporary copy the working directory, and yield the modules to be mutated."""
    with tempfile.TemporaryDirectory() as copy, contextlib.chdir(copy):
        for name in ("secagg", "tests/reference", "tests/vectors", *TESTS):
            if (_ROOT / name).is_dir():
                shutil.copytree(_ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(_ROOT / name, name)
        settings = '[tool.pytest.ini_options]\npythonpath = ["."]\n'
        settings += '[tool.mutmut]\nsource_paths = ["secagg"]\n'
        Path("pyproject.toml").write_text(settings, "utf-8")
        yield [path for package in _PACKAGES for path in sorted(Path(package).rglob("*.py"))]
