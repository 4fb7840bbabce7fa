"""Brings the files outside docs/ that the manual links to into the site, so that one link works in both places."""

import posixpath
import re
from pathlib import Path

from mkdocs.config.defaults import MkDocsConfig
from mkdocs.structure.files import File, Files, InclusionLevel
from mkdocs.structure.pages import Page

ROOT = Path(__file__).parent.parent
ROOT_PAGES = {"README.md": "index.md", "CHANGELOG.md": "changelog.md"}
LINKED_PATH = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
TABLE_ROW = re.compile(r"^\|.*", re.MULTILINE)
LANGUAGES = {".py": "python", ".js": "js", ".html": "html", ".json": "json"}


def on_files(files: Files, config: MkDocsConfig) -> Files:
    for path, name in ROOT_PAGES.items():
        files.append(File.generated(config, name, content=(ROOT / path).read_text(encoding="utf-8")))
    linked = set()
    for file in files.documentation_pages():
        linked.update(in_repository(link, file) for link in LINKED_PATH.findall(file.content_string))
    for path in sorted(linked):
        # A missing file gets no page, so that the build reports the link.
        if in_site(path).startswith("source/") and (ROOT / path).is_file():
            page = File.generated(config, in_site(path), content=listing(path), inclusion=InclusionLevel.NOT_IN_NAV)
            files.append(page)
    return files


def on_page_markdown(markdown: str, page: Page, **unused: object) -> str:
    if page.file.src_uri.startswith("source/"):
        return markdown
    markdown = TABLE_ROW.sub(unescape_bars, markdown)
    return LINKED_PATH.sub(lambda link: in_site(in_repository(link[0], page.file)), markdown)


def unescape_bars(row: re.Match[str]) -> str:
    """GitHub needs a backslash before a bar in a cell's code, but MkDocs would show it."""
    return re.sub(r"`[^`]*`", lambda code: code[0].replace("\\|", "|"), row[0])


def in_repository(link: str, file: File) -> str:
    if file.src_uri in ROOT_PAGES.values():
        return link
    return posixpath.normpath(f"docs/{link}")


def in_site(path: str) -> str:
    if path in ROOT_PAGES:
        return ROOT_PAGES[path]
    if path.startswith("docs/"):
        return path.removeprefix("docs/")
    return f"source/{path}.md"


def listing(path: str) -> str:
    """A page that shows a source file, and stays out of the search."""
    file = ROOT / path
    fence = "`" * 10  # longer than any in the file
    code = f"{fence}{LANGUAGES.get(file.suffix, 'text')}\n{file.read_text(encoding='utf-8')}\n{fence}"
    return f"---\nsearch:\n  exclude: true\n---\n# `{path}`\n\n{code}\n"
