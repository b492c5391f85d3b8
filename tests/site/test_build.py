"""The site's own settings and hooks, on a tiny project: each kind of mistake fails the build."""

import pytest
from mkdocs.commands.build import build
from mkdocs.config import load_config
from mkdocs.exceptions import Abort

from tests.pages import ROOT

PROJECT = {
    "README.md": "# Tiny\n\n[Guide](docs/guide.md#a-heading), [examples](examples)\n",
    "examples/first.py": "print('first example')\n",
    "docs/guide.md": (
        "# A heading\n\n[Home](../README.md#tiny), `table[row](column)`\n\n"
        "```mermaid\nsequenceDiagram\n    Client->>Server: masked input\n```\n"
    ),
    "docs/reference.md": "# Reference\n\n::: tiny.Box\n",
    "tiny/__init__.py": "from tiny.box import Box, bare, described\n__all__ = ['Box']\n",
    "tiny/box.py": (
        "def bare(): ...\n"
        "def described():\n    'Described.'\n"
        "class Base:\n    def open(self):\n        'Opens.'\n"
        'class Box(Base):\n    """A box.\n\n    >>> Box()\n    """\n'
        "    def open(self): ...\n"
        "    def _private(self): ...\n"
    ),
}


def build_site(root, additions):
    for path in PROJECT.keys() | additions.keys():
        (root / path).parent.mkdir(exist_ok=True)
        (root / path).write_text(PROJECT.get(path, "") + additions.get(path, ""), "utf-8")
    settings = (ROOT / "mkdocs.yml").read_text("utf-8").replace("tools/", f"{ROOT}/tools/")
    (root / "mkdocs.yml").write_text(settings, "utf-8")
    nav, extra = ["index.md", "guide.md", "reference.md"], {"public_modules": ["tiny"]}
    build(load_config(str(root / "mkdocs.yml"), nav=nav, extra=extra, extra_css=[]))
    return lambda path: (root / "build/site" / path).read_text("utf-8")


def test_the_site_holds_outside_files_diagrams_and_the_reference(tmp_path):
    read = build_site(tmp_path, {})
    assert 'href="repository/examples.html"' in read("index.html")
    assert 'href="examples/first.py.html"' in read("repository/examples.html")
    assert "first example" in read("repository/examples/first.py.html")
    assert 'href="index.html#tiny"' in read("guide.html")
    assert 'src="guide-1.svg"' in read("guide.html")
    assert "masked input" in read("guide-1.svg")
    assert 'width="100%"' not in read("guide-1.svg").partition(">")[0]
    assert "default-src 'self'" in read("guide.html")
    assert "A box." in read("search/search_index.json")
    assert "<blockquote>" not in read("reference.html")


@pytest.mark.parametrize(
    ("path", "addition", "complaint"),
    [
        ("docs/guide.md", "[x](gone.md)", "links to gone.md"),
        ("README.md", "[x](examples/gone.py)", "links to examples/gone.py"),
        ("docs/guide.md", "[x](../README.md#gone)", "does not contain an anchor '#gone'"),
        ("docs/orphan.md", "# Orphan", 'not included in the "nav"'),
        ("docs/guide.md", "![x](https://example.invalid/x.png)", "from a third party"),
        ("docs/guide.md", "```mermaid\nsequenceDiagram\n    A->>\n```", "cannot be drawn"),
        ("tiny/__init__.py", "__all__ += ['bare']", "tiny.box.bare is public, but has no"),
        ("tiny/__init__.py", "__all__ += ['described']", "tiny.described is public, but no page"),
        ("tiny/box.py", "    def shut(self): ...", "Box.shut is public, but has no"),
        ("tiny/box.py", "    @property\n    def size(self): ...", "Box.size is public, but has no"),
    ],
)
def test_a_mistake_fails_the_build(tmp_path, caplog, path, addition, complaint):
    with pytest.raises(Abort):
        build_site(tmp_path, {path: addition})
    assert complaint in caplog.text
