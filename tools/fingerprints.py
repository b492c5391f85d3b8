"""Tell functions apart by what they do, whatever their wording and their place in a file."""

import ast
import hashlib
import re
import textwrap

_THREE_WORDS = re.compile(r"[a-z][,:;.]? [a-z']+[,:;.]? [a-z]", re.IGNORECASE)
_SQL = re.compile(r"\b(SELECT|INSERT|UPDATE|DELETE|CREATE|PRAGMA)\b")


def logic_of(function: str) -> str:
    """Return a function's syntax without its name, its docstring and the text of its messages."""
    return ast.dump(_WithoutWording().visit(ast.parse(textwrap.dedent(function))))


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


class _WithoutWording(ast.NodeTransformer):
    """A message is any text in a `raise`, or a text of three words or more that is not SQL."""

    _raising = False

    def visit_FunctionDef(self, node: ast.FunctionDef) -> ast.AST:
        node.name, node.body = "", node.body[ast.get_docstring(node) is not None :]
        return self.generic_visit(node)

    def visit_Raise(self, node: ast.Raise) -> ast.AST:
        self._raising = True
        self.generic_visit(node)
        self._raising = False
        return node

    def visit_Constant(self, node: ast.Constant) -> ast.AST:
        return self._blanked(node, node.value) if isinstance(node.value, str) else node

    def visit_JoinedStr(self, node: ast.JoinedStr) -> ast.AST:
        parts = (part.value if isinstance(part, ast.Constant) else "x" for part in node.values)
        return self._blanked(node, "".join(map(str, parts)))

    def _blanked(self, node: ast.AST, text: str) -> ast.AST:
        is_message = self._raising or (_THREE_WORDS.search(text) and not _SQL.search(text))
        # mutmut also puts None in place of a message, which is no more than other wording.
        return ast.Constant(None) if is_message else node
