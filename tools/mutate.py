"""Try mutmut's mutants of the protocol and crypto packages, and demand that 90% of them die.

Every mutant counts: none is excused as equivalent. mutmut leaves module and class constants alone.
"""

import argparse
import ast
import difflib
import hashlib
import json
import math
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

from mutmut.mutation.file_mutation import mutate_file_contents
from mutmut.mutation.trampoline import set_mutant_under_test

from tools.snapshot import inside_a_copy
from tools.trials import SURVIVED, TIMED_OUT, Line, Trials

_REQUIRED = 0.9


class Mutant(NamedTuple):
    name: str
    original: list[str]
    mutated: list[str]
    site: list[Line]

    @property
    def fingerprint(self) -> str:
        return hashlib.sha256(repr((self.name, self.original, self.mutated)).encode()).hexdigest()

    def __str__(self) -> str:
        lines = difflib.unified_diff(self.original, self.mutated, lineterm="", n=0)
        return "\n".join([self.name, *list(lines)[3:]])


class _Undecorate(ast.NodeTransformer):
    """mutmut skips decorated functions, which would spare the plan and every property."""

    def visit_FunctionDef(self, node: ast.FunctionDef) -> list[ast.stmt]:
        decorators = "".join(map(ast.unparse, node.decorator_list))
        if decorators == "property":
            node.decorator_list = []
            return [node, *ast.parse(f"{node.name} = property({node.name})").body]
        if decorators.startswith("lru_cache"):  # a warm cache would hide a mutant, too
            node.decorator_list = []
        return [node]


def _plant_mutants(path: Path) -> Iterator[Mutant]:
    source = ast.unparse(_Undecorate().visit(ast.parse(path.read_bytes())))
    planted = mutate_file_contents(str(path), source + "\n")
    path.write_text(planted.code, "utf-8")
    module, lines = ".".join(path.with_suffix("").parts), planted.code.splitlines()

    def numbered_lines(name: str) -> dict[int, str]:
        span = planted.line_span_by_function_name[name]
        numbered = enumerate(lines[span.start - 1 : span.end], start=span.start)
        return {
            number: line.replace(name, "f").strip() for number, line in numbered if line.strip()
        }

    for name in planted.mutant_names:
        original = numbered_lines(name.rpartition("_")[0] + "_orig")
        mutated = list(numbered_lines(name).values())
        pairs = zip_longest(original.items(), mutated)
        first = next((old[0] for old, new in pairs if old and old[1] != new), None)
        # A default value takes effect wherever the function is called.
        numbers = original if first is None or original[first].startswith("def ") else [first]
        site = [(str(path.resolve()), number) for number in numbers]
        yield Mutant(f"{module}.{name}", list(original.values()), mutated, site)


def main(record: Path | None, seconds: float) -> int:
    known = json.loads(record.read_bytes()) if record and record.exists() else {}
    with inside_a_copy() as modules:
        mutants = [mutant for path in modules for mutant in _plant_mutants(path)]
        sites = {mutant.name: mutant.site for mutant in mutants if mutant.fingerprint not in known}
        outcomes = Trials(sites, set_mutant_under_test, seconds).run()
    survivors = [mutant for mutant in mutants if outcomes.get(mutant.name) == SURVIVED]
    dead = {
        mutant.fingerprint: outcomes.get(mutant.name) or known[mutant.fingerprint]
        for mutant in mutants
        if outcomes.get(mutant.name) != SURVIVED
    }
    if record:
        record.write_text(json.dumps(dead), "utf-8")
    print("Survivors:", *survivors, sep="\n\n")
    score, timed_out = len(dead) / len(mutants), Counter(dead.values())[TIMED_OUT]
    print(f"\nKilled {len(dead)} of {len(mutants)} mutants ({score:.1%}), {timed_out} by time-out")
    return 0 if score >= _REQUIRED else 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--record",
        type=Path,
        help="keeps the kills, so a later run tries only survivors and changes",
    )
    parser.add_argument(
        "--seconds",
        type=float,
        default=math.inf,
        help="of tests for each mutant (default: no limit)",
    )
    sys.exit(main(**vars(parser.parse_args())))
