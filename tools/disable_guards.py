"""Switch off each `raise` of the core packages in turn, and demand that a test fails."""

import ast
import math
import os
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from tools.fingerprints import fingerprint, logic_of
from tools.record import Record
from tools.snapshot import argument_parser, inside_a_copy
from tools.trials import KILLED, Fault, Trials

# It is an environment variable, so that a process which a test starts lacks the guard too.
_DISABLED = "DISABLED_GUARD"


def _add_switches(module: Path) -> Iterator[Fault]:
    """Put each `raise` under an `if`, and keep every line at its number."""
    source = module.read_text("utf-8")
    lines, functions = source.splitlines(), {}
    # Outer functions come first, so each guard ends up with the innermost one.
    for function in ast.walk(ast.parse(source)):
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef):
            guards = sorted(n.lineno for n in ast.walk(function) if isinstance(n, ast.Raise))
            functions |= {line: (function, place) for place, line in enumerate(guards)}
    for line, (function, place) in sorted(functions.items()):
        name, logic = f"{module}:{line}", logic_of(ast.unparse(function))
        switch = f"if __import__('os').environ.get({_DISABLED!r}) != {name!r}: raise"
        lines[line - 1] = lines[line - 1].replace("raise", switch, 1)
        yield Fault(name, fingerprint(str(module), function.name, logic, place), module, [line])
    module.write_text("\n".join(lines), "utf-8")


def main(paths: list[Path], tests: list[str] | None, seconds: float) -> int:
    record = Record()
    with inside_a_copy(paths) as modules:
        guards = [guard for module in modules for guard in _add_switches(module)]
        disable = partial(os.environ.__setitem__, _DISABLED)
        Trials(guards, disable, record, seconds, fatal=[KILLED]).run(tests)
    missed = [guard for guard in guards if record.deaths.get(guard.fingerprint) != KILLED]
    for guard in missed:
        print(f"No test fails without the guard at {guard.name}")
    print(f"A test fails for {len(guards) - len(missed)} of {len(guards)} guards")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main(**vars(argument_parser(__doc__, math.inf).parse_args())))
