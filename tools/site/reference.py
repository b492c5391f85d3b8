"""An MkDocs hook that fails the build when the API reference leaves a public name undescribed."""

import logging
import re
from collections.abc import Iterator
from pathlib import Path

from griffe import Alias, Object
from mkdocs.config.defaults import MkDocsConfig

log = logging.getLogger("mkdocs.hooks.reference")


def on_post_build(config: MkDocsConfig) -> None:
    """Check what the public modules export, and whatever else a page of the reference lists."""
    handlers = config.plugins["mkdocstrings"].handlers
    python = handlers.get_handler("python")
    options = python.get_options({})
    pages = "\n".join(page.read_text("utf-8") for page in Path(config.docs_dir).rglob("*.md"))
    names = set(re.findall(r"^::: (\S+)", pages, re.M))
    modules = set(config.extra["public_modules"])
    for module in modules:
        names |= {f"{module}.{name}" for name in python.collect(module, options).exports}
    for name in sorted(names - modules):
        found = python.collect(name, options)
        for path in without_docstring(found):
            log.warning(f"{path} is public, but has no docstring.")
        if found.docstring and name not in handlers.inventory:
            log.warning(f"{name} is public, but no page in docs/reference has it.")


def without_docstring(found: Object | Alias) -> Iterator[str]:
    """The paths of the object, and of its public methods and properties, that need a docstring.

    A class describes its plain fields itself, and a base class describes what others override.
    """
    if not found.docstring:
        yield found.canonical_path
    if not found.is_class:
        return
    for name, member in found.all_members.items():
        if name.startswith("_") or not (member.is_function or "property" in member.labels):
            continue
        owners = [each for each in (found, *found.mro()) if name in each.members]
        if not any(owner.members[name].docstring for owner in owners):
            yield member.canonical_path
