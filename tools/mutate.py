"""Try mutmut's mutants of the core packages, and demand that 90% of them die.

A mutant that changes only the wording of a message is left out. Every other one counts, and none is
excused as equivalent. mutmut leaves module and class constants alone.
"""

import ast
import difflib
import sys
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import zip_longest
from pathlib import Path

from mutmut.mutation.file_mutation import mutate_file_contents
from mutmut.mutation.trampoline import set_mutant_under_test

from tools.fingerprints import fingerprint, logic_of
from tools.record import Record
from tools.snapshot import TESTS, argument_parser, inside_a_copy
from tools.trials import TIMED_OUT, Fault, Trials

_REQUIRED = 0.9
# Survivors take most of a run's time. A limit on their tests can only lower the score.
_SECONDS = 1.0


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


def _plant_mutants(module: Path) -> Iterator[tuple[Fault, str]]:
    """Rewrite a module so that it holds all its mutants, and yield each with its diff."""
    source = ast.unparse(_Undecorate().visit(ast.parse(module.read_bytes())))
    planted = mutate_file_contents(str(module), source + "\n")
    module.write_text(planted.code, "utf-8")
    dotted, lines = ".".join(module.with_suffix("").parts), planted.code.splitlines()

    @cache
    def lines_and_logic(name: str) -> tuple[dict[int, str], str]:
        span = planted.line_span_by_function_name[name]
        own = [line.replace(name, "f") for line in lines[span.start - 1 : span.end]]
        numbered = {n: line.strip() for n, line in enumerate(own, span.start) if line.strip()}
        return numbered, logic_of("\n".join(own))

    for name in planted.mutant_names:
        function = name.rpartition("_")[0]
        original, logic = lines_and_logic(f"{function}_orig")
        mutated, mutated_logic = lines_and_logic(name)
        if mutated_logic == logic:
            continue
        pairs = zip_longest(original.items(), mutated.values())
        first = next((old[0] for old, new in pairs if old and old[1] != new), None)
        # A default value takes effect wherever the function is called.
        site = list(original) if first is None or original[first].startswith("def ") else [first]
        diff = difflib.unified_diff([*original.values()], [*mutated.values()], lineterm="", n=0)
        mark = fingerprint(dotted, function, logic, mutated_logic)
        yield Fault(f"{dotted}.{name}", mark, module, site), "\n".join(list(diff)[3:])


def main(paths: list[Path], tests: list[str] | None, seconds: float) -> int:
    record = Record()
    with inside_a_copy(paths) as modules:
        planted = [pair for module in modules for pair in _plant_mutants(module)]
        mutants = [mutant for mutant, _ in planted]
        Trials(mutants, set_mutant_under_test, record, seconds).run(tests)
    for mutant, diff in planted:
        if mutant.fingerprint not in record.deaths:
            print(f"\nSurvived: {mutant.name}\n{diff}")
    print()
    for package in TESTS:
        if own := [mutant for mutant in mutants if mutant.module.is_relative_to(package)]:
            _print_score(package, own, record)
    return 0 if not mutants or _print_score("In all", mutants, record) >= _REQUIRED else 1


def _print_score(name: str, mutants: list[Fault], record: Record) -> float:
    outcomes = Counter(record.deaths.get(mutant.fingerprint) for mutant in mutants)
    dead = len(mutants) - outcomes[None]
    print(
        f"{name}: killed {dead} of {len(mutants)} mutants ({dead / len(mutants):.1%}), "
        f"{outcomes[TIMED_OUT]} by time-out"
    )
    return dead / len(mutants)


if __name__ == "__main__":
    sys.exit(main(**vars(argument_parser(__doc__, _SECONDS).parse_args())))
