"""MkDocs hooks that turn pages written for the repository into a site that stands alone.

A page links to other files by their paths in the repository. Each file outside docs/ that is
linked to becomes a page too, so the site needs no public address for the repository. Diagrams are
drawn during the build, so a reader's browser fetches nothing from anyone else.
"""

import logging
import posixpath
import re
from pathlib import Path

import mmdr
from mkdocs.config.defaults import MkDocsConfig
from mkdocs.exceptions import PluginError
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

log = logging.getLogger("mkdocs.hooks.pages")

# Code is matched too, so that what looks like a link inside it is left alone.
CODE_OR_LINK = re.compile(
    r"^ *(?P<fence>`{3,}).*?(?P=fence)|`[^`]*`|\]\((?P<path>[^)#:\s]+)(?=[)#])", re.M | re.S
)
DIAGRAM = re.compile(r"^```mermaid\n(.*?)^```", re.M | re.S)
NATURAL_WIDTH = re.compile(r'width="100%"([^>]*max-width:([\d.]+)px)')
REMOTE_RESOURCE = re.compile(r"""<(?:link\b[^>]*\bhref|\w+[^>]*\bsrc)=["']((?:\w+:)?//[^"']*)""")
# The theme's script can fetch optional parts from a CDN. With this, the browser forbids that.
OWN_ORIGIN_ONLY = (
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'self' 'unsafe-inline' data:\">"
)


def on_files(files: Files, config: MkDocsConfig) -> Files:
    """Add the README and whatever the pages link to, mend the links, and draw the diagrams."""
    root = Path(config.config_file_path).parent
    waiting = ["README.md", *(f"docs/{file.src_uri}" for file in files.documentation_pages())]
    seen = set(waiting)
    while waiting:
        path = waiting.pop()
        markdown, linked = with_site_links(root, path, as_markdown(root, path))
        waiting += [each for each in linked - seen if not each.startswith("docs/")]
        seen |= linked
        uri = site_uri(path)
        markdown = with_drawn_diagrams(markdown, uri, files, config)
        if page := files.get_file_from_path(uri):
            page.content_string = markdown
        else:
            optional = InclusionLevel.NOT_IN_NAV
            files.append(File.generated(config, uri, content=markdown, inclusion=optional))
    return files


def on_post_page(html: str, page: Page, config: MkDocsConfig) -> str:
    """Fail the build if a page loads anything from another site."""
    for address in REMOTE_RESOURCE.findall(html):
        log.warning(f"{page.file.src_uri} loads {address} from a third party.")
    return html.replace("<head>", f"<head>{OWN_ORIGIN_ONLY}", 1)


def site_uri(path: str) -> str:
    """Where a file of the repository stands among the site's sources."""
    if path == "README.md":
        return "index.md"
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    # MkDocs leaves out whatever begins with a dot.
    return f"repository/{path.removeprefix('.').removesuffix('.md')}.md"


def as_markdown(root: Path, path: str) -> str:
    """A page as it is, any other file as a block of code, and a folder as a list of links."""
    source = root / path
    if source.suffix == ".md":
        return source.read_text("utf-8")
    if source.is_dir():
        names = sorted(each.name for each in source.iterdir() if not each.name.startswith("."))
        body = "\n".join(
            f"- [`{name}`]({source.name}/{name})" for name in names if name != "__pycache__"
        )
    else:
        body = f"````{source.suffix[1:] or 'text'}\n{source.read_text('utf-8')}\n````"
    return f"---\ntitle: {path}\nsearch:\n  exclude: true\n---\n# `{path}`\n\n{body}\n"


def with_site_links(root: Path, path: str, markdown: str) -> tuple[str, set[str]]:
    """Return the page with its links led to the site's pages, and the paths that it links to."""
    linked = set()

    def mend(match: re.Match[str]) -> str:
        if not match["path"]:
            return match[0]
        target = posixpath.normpath(posixpath.join(posixpath.dirname(path), match["path"]))
        if target.startswith(("..", "/")) or not (root / target).exists():
            log.warning(f"{path} links to {match['path']}, which is not in the repository.")
            return match[0]
        linked.add(target)
        return f"]({posixpath.relpath(site_uri(target), posixpath.dirname(site_uri(path)) or '.')}"

    return CODE_OR_LINK.sub(mend, markdown), linked


def with_drawn_diagrams(markdown: str, uri: str, files: Files, config: MkDocsConfig) -> str:
    """Return the page with a picture in place of each Mermaid block, and add those to `files`."""
    for number, block in enumerate(list(DIAGRAM.finditer(markdown)), 1):
        try:
            svg = mmdr.render(block[1]).svg()
        except (ValueError, RuntimeError) as error:
            raise PluginError(f"Diagram {number} of {uri} cannot be drawn: {error}") from error
        # Without a width of its own, a picture is stretched over the whole page.
        svg = NATURAL_WIDTH.sub(r'width="\2"\1', svg, count=1)
        picture = File.generated(config, f"{uri.removesuffix('.md')}-{number}.svg", content=svg)
        files.append(picture)
        image = f"![Diagram {number}]({posixpath.basename(picture.src_uri)})"
        markdown = markdown.replace(block[0], image, 1)
    return markdown
