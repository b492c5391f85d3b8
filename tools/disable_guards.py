"""Turn each `raise` in the protocol and crypto packages into a no-op, and demand a failing test.

Usage: python -m tools.disable_guards
"""

import ast
import builtins
import sys
from pathlib import Path

from tools.snapshot import inside_a_copy
from tools.trials import KILLED, Line, Trials


def _add_switches(path: Path) -> dict[str, list[Line]]:
    """Put each `raise` under an `if`, and keep every line at its number."""
    source, guards = path.read_text("utf-8"), {}
    lines = source.splitlines()
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Raise):
            guard, line = f"{path}:{node.lineno}", lines[node.lineno - 1]
            lines[node.lineno - 1] = line.replace(
                "raise", f"if {guard!r} not in DISABLED: raise", 1
            )
            guards[guard] = [(str(path.resolve()), node.lineno)]
    path.write_text("\n".join(lines), "utf-8")
    return guards


def main() -> int:
    disabled: set[str] = set()
    vars(builtins)["DISABLED"] = disabled
    with inside_a_copy() as modules:
        sites = {guard: at for path in modules for guard, at in _add_switches(path).items()}
        outcomes = Trials(sites, disabled.add).run()
    missed = [guard for guard, outcome in outcomes.items() if outcome != KILLED]
    for guard in missed:
        print(f"No test fails without the guard at {guard}")
    print(f"A test fails for {len(sites) - len(missed)} of {len(sites)} guards")
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
