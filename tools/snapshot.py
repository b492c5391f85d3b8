"""What is mutated and which tests judge it, in a copy, so that the working tree never changes."""

import argparse
import contextlib
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent

_OF_THE_PROTOCOL = [
    "tests/crypto",
    "tests/protocol",
    "tests/proofs",
    "tests/drivers",
    "tests/test_vectors.py",
    "tests/test_series_vectors.py",
    "tests/test_committee_vectors.py",
    "tests/test_proved_vectors.py",
    "tests/test_stored_formats.py",
]
TESTS = {
    "secagg/crypto": _OF_THE_PROTOCOL,
    "secagg/protocol": _OF_THE_PROTOCOL,
    "secagg/privacy": ["tests/privacy", "tests/drivers", "tests/test_stored_formats.py"],
    "secagg/parties": [
        "tests/drivers",
        "tests/flower",
        "tests/cli/test_commands.py",
        "tests/cli/test_signed_rosters.py",
    ],
}


def argument_parser(description: str | None, seconds: float) -> argparse.ArgumentParser:
    """Return a parser of the arguments that both tools take."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "paths",
        nargs="*",
        type=_mutable_path,
        default=list(map(Path, TESTS)),
        help=f"packages or files (default: {' '.join(TESTS)})",
    )
    parser.add_argument("--tests", nargs="+", help="to run in place of the packages' usual tests")
    parser.add_argument(
        "--seconds",
        type=float,
        default=seconds,
        help="CPU time of tests for each fault, or inf for no limit (default: %(default)s)",
    )
    return parser


def _mutable_path(text: str) -> Path:
    if not (ROOT / text).exists() or not any(map(Path(text).is_relative_to, TESTS)):
        raise argparse.ArgumentTypeError(f"{text} is not a path inside {', '.join(TESTS)}")
    return Path(text)


def tests_of(modules: Iterable[Path]) -> list[str]:
    packages = sorted({"/".join(module.parts[:2]) for module in modules})
    own = dict.fromkeys(tests for package in packages for tests in TESTS[package])
    return ["tests/test_guards.py", *own]


@contextlib.contextmanager
def inside_a_copy(paths: Iterable[Path]) -> Iterator[list[Path]]:
    """Make a temporary copy the working directory, and yield the modules under `paths`."""
    with tempfile.TemporaryDirectory() as copy, contextlib.chdir(copy):
        for name in "secagg", "tests", "fuzz", "docs", "examples":
            shutil.copytree(ROOT / name, name, ignore=shutil.ignore_patterns("__pycache__"))
        for name in "conftest.py", "README.md":
            shutil.copy(ROOT / name, name)
        settings = '[tool.pytest.ini_options]\npythonpath = ["."]\n'
        settings += '[tool.mutmut]\nsource_paths = ["secagg"]\n'
        Path("pyproject.toml").write_text(settings, "utf-8")
        found = (path.rglob("*.py") if path.is_dir() else [path] for path in paths)
        yield sorted({module for modules in found for module in modules})
