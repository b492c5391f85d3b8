"""Every block of the manual has something that runs it, and every name and link in it is real."""

import re
import subprocess
import tomllib
from importlib import import_module

import pytest
from typer.main import get_command

from tests.pages import DOCS, ROOT

PAGES = [*sorted(ROOT.glob("*.md")), *sorted(DOCS.glob("*.md"))]
FENCED = re.compile(r"^ *```(\w*)\n.*?```", re.M | re.S)
NOT_CODE = ("text", "mermaid")  # output, formulas and diagrams
# Each page's blocks in order, and the file that runs them.
# The README's shell block holds make targets and an install command, which `make extras` runs.
RUN_BY = {
    "README.md": ("sh python", "examples/test_library_examples.py"),
    "command-line.md": ("sh sh sh sh", "cli/test_page.py"),
    "data.md": ("python", "fedrec/test_user_pages.py"),
    "deploying.md": ("python sh python", "fedrec/deploying/test_page.py"),
    "differential-privacy.md": ("python python", "examples/test_library_examples.py"),
    "experiments.md": ("sh", "fedrec/test_research_pages.py"),
    "fedrec.md": ("sh sh python sh", "fedrec/test_user_pages.py"),
    "flower.md": ("python sh python", "flower/test_page.py"),
    "guide.md": ("python python python python", "examples/test_library_examples.py"),
    "http.md": ("python", "net/test_service_pages.py"),
    "membership.md": ("sh", "cli/test_signed_rosters.py"),
    "network.md": ("python python python", "net/test_page.py"),
    "nvflare.md": ("sh toml sh json python", "nvflare/manual.py"),
    "privacy.md": ("sh", "fedrec/test_user_pages.py"),
    "recipes.md": ("python toml sh python", "fedrec/test_research_pages.py"),
    "reproducing.md": ("sh", "fedrec/test_research_pages.py"),
    "results.md": ("sh", "fedrec/test_research_pages.py"),
    "runbook.md": ("sh sh sh sh sh sh sh sh", "cli/test_runbook.py"),
    "service.md": ("python nginx", "net/test_service_pages.py"),
    "testing.md": ("python python python python python python python", "testing/test_manual.py"),
    "tutorial.md": ("python python python python python python", "examples/test_tutorial.py"),
}
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def prose(page):
    return FENCED.sub("", page.read_text("utf-8"))


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@each_page
def test_something_runs_every_block(page):
    found = [kind for kind in FENCED.findall(page.read_text("utf-8")) if kind not in NOT_CODE]
    listed, runner = RUN_BY.get(page.name, ("", None))
    assert found == listed.split(), "run the block in a test, and list it in RUN_BY"
    assert not runner or page.name in (ROOT / "tests" / runner).read_text("utf-8")
    assert not re.findall(r"\n\n {4}\S.*", prose(page)), "fence this block"


@each_page
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_the_readme_lists_every_page():
    readme = prose(ROOT / "README.md")
    assert [page.name for page in DOCS.glob("*.md") if f"(docs/{page.name}" not in readme] == []


@each_page
def test_make_targets_and_extras_exist(page):
    text = page.read_text("utf-8")
    in_sentences = re.findall(r"`make (?:-\w+ )?([\w-]+)", text)
    if targets := in_sentences + re.findall(r"^make ([\w-]+) +#", text, re.M):
        subprocess.run(["make", "--dry-run", *targets], cwd=ROOT, check=True)
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    for extras in re.findall(r"'\.\[(.*?)\]'", text):
        assert set(extras.split(",")) <= project["optional-dependencies"].keys()


@pytest.mark.parametrize(
    ("name", "module"), [("secagg", "secagg.cli.app"), ("fedrec", "fedrec.cli")]
)
def test_commands_and_options_in_sentences_exist(name, module):
    program = get_command(import_module(module).app)
    text = " ".join(prose(page) for page in (ROOT / "README.md", *DOCS.glob("*.md")))
    for mention in re.findall(f"`{name}\\s([^`]*)`", text):
        command, words = program, mention.split()
        while words and hasattr(command, "commands"):
            command = command.commands[words.pop(0)]
        options = {option for each in command.params for option in each.opts + each.secondary_opts}
        assert {word for word in words if word.startswith("--")} <= options, mention
