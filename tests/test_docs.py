import importlib
import pkgutil
import re
import sys
import tomllib
import types
from pathlib import Path
from typing import Annotated, get_args, get_type_hints

import pytest

import xmlprompt
from xmlprompt import Registry, ToolResult, Turn, Xml, prompt, render
from xmlprompt.models import ScriptedModel

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\s*```(?:text|xml)\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
# What LocalModel() replies in the README's example, so that these tests need no model.
RECORDED = [
    '<call>[{"name": "track", "arguments": {"parcel": 4711}}]</call>',
    "Parcel 4711 left the Leeds depot and is due on Friday.",
]


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", [page for page in PAGES if BLOCK.search(text_of(page))], ids=lambda page: page.name)
def test_code_prints_what_the_page_shows(page, capsys, monkeypatch):
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    monkeypatch.setattr("xmlprompt.default_registry._tools", Registry()._tools)
    monkeypatch.setattr("xmlprompt.models.LocalModel", lambda: ScriptedModel(RECORDED))
    monkeypatch.chdir(ROOT)
    for code, shown in BLOCK.findall(text_of(page)):
        exec(compile(code, page.name, "exec", dont_inherit=True), vars(module))
        printed = capsys.readouterr().out
        assert not shown or printed == shown


def test_the_budget_holds_by_a_real_tokenizer():
    tokenizers = pytest.importorskip("tokenizers")
    (code,) = re.findall(r"```py\n(from tokenizers.*?)```", text_of(ROOT / "docs" / "prompts.md"), re.DOTALL)

    @prompt(registry=Registry())
    class Pages:
        texts: Annotated[list[str], Xml(priority=1)]

    names = {"render": render, "p": Pages([f"This is page {n}." for n in range(100)])}
    exec(code.replace(".compile()", "") if tokenizers.__version__.startswith("0.") else code, names)
    assert 0.8 * 200 <= len(names["tokenizer"].encode(names["xml"]).ids) <= 200


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!http)([^)#\s]*)#?([^)\s]*)\)", text_of(page)):
        target = page.parent / path if path else page
        assert target.exists()
        if target.name == "api.md" and anchor:
            assert pkgutil.resolve_name(anchor)
        elif anchor:
            assert anchor in map(anchor_of, re.findall(r"(?m)^#+ (.*)", text_of(target)))


def anchor_of(title):
    return re.sub(r"[^\w -]", "", title).lower().replace(" ", "-")


@pytest.mark.parametrize(
    "name", ["xmlprompt", "xmlprompt.models", "xmlprompt.export", "xmlprompt.mcp", "xmlprompt.otel"]
)
def test_every_public_name_is_in_the_api_reference(name):
    assert f"::: {name}\n" in text_of(ROOT / "docs" / "api.md")
    module = importlib.import_module(name)
    for public in module.__all__:
        assert getattr(module, public).__doc__, public


def literals_in(hint):
    if isinstance(hint, str):
        return [hint]
    return [literal for part in get_args(hint) for literal in literals_in(part)]


@pytest.mark.parametrize(("owner", "field"), [(Turn, "status"), (ToolResult, "outcome")])
def test_troubleshooting_has_every_status_and_outcome(owner, field):
    values = literals_in(get_type_hints(owner)[field])
    page = text_of(ROOT / "docs" / "troubleshooting.md")
    assert values
    assert [value for value in values if f'`"{value}"`' not in page] == []


def test_troubleshooting_quotes_real_messages():
    quotes = re.findall(r'Error`: "(.+?)"', text_of(ROOT / "docs" / "troubleshooting.md"))
    source = "".join(map(text_of, (ROOT / "xmlprompt").rglob("*.py")))
    assert quotes
    assert [quote for quote in quotes if quote not in source] == []


def test_the_architecture_names_real_files():
    names = re.findall(r"`([\w/]+\.py)`", text_of(ROOT / "docs" / "architecture.md"))
    assert names
    assert [name for name in names if not (ROOT / "xmlprompt" / name).exists()] == []


def test_the_version_is_the_changelogs_and_the_packages():
    assert xmlprompt.__version__ == re.search(r"(?m)^## (.+)", text_of(ROOT / "CHANGELOG.md"))[1]
    settings = tomllib.loads(text_of(ROOT / "pyproject.toml"))
    assert "version" in settings["project"]["dynamic"]
    assert ROOT / settings["tool"]["hatch"]["version"]["path"] == ROOT / "xmlprompt" / "__init__.py"
