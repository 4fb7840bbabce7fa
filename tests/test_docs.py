import importlib
import re
import sys
import types
from pathlib import Path
from typing import Annotated

import pytest

from xmlprompt import Registry, Xml, prompt, render
from xmlprompt.models import ScriptedModel

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```\n(?:\s*```(?:text|xml)\n(.*?)^```)?", re.DOTALL | re.MULTILINE)
# What LocalModel() replies in the README's example, so that these tests need no torch.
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
    (code,) = re.findall(r"```py\n(from tokenizers.*?)```", text_of(ROOT / "docs" / "budgets.md"), re.DOTALL)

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
        if anchor:
            assert anchor in [title.lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text_of(target))]


@pytest.mark.parametrize(
    "name", ["xmlprompt", "xmlprompt.models", "xmlprompt.export", "xmlprompt.mcp", "xmlprompt.otel"]
)
def test_every_public_name_is_documented(name):
    module, manual = importlib.import_module(name), "".join(map(text_of, PAGES))
    for public in module.__all__:
        assert re.search(rf"\b{public}\b", manual), public
        assert getattr(module, public).__doc__, public
