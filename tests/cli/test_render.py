"""`xmlprompt render` with a budget and with files."""

import sys

import pytest

from xmlprompt.cli import main
from xmlprompt.prompts import estimate_tokens

MODULE = """
from dataclasses import dataclass
from typing import Annotated
from xmlprompt import File, Registry, Xml

app = Registry()

@dataclass
class Page:
    scan: File
    score: Annotated[float, Xml(hidden=True)]

@app.prompt
class Ask:
    question: str = "Why?"
    notes: Annotated[str, Xml(priority=1)] = "word " * 500
    scan: Annotated[File | None, Xml(tag="page")] = None
    more: list[File] = []
    named: dict[str, File] = {}
    key: Annotated[str, Xml(hidden=True)] = "s3cret"
    pages: list[Page] = []
    captioned: tuple[str, File] | None = None
"""


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    (tmp_path / "asking.py").write_text(MODULE)
    (tmp_path / "a.pdf").write_bytes(b"%PDF-1.7")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield lambda *words: (main(["render", "asking:app", "Ask", *words]), *capsys.readouterr())
    del sys.modules["asking"]


def test_budget(run):
    status, out, _ = run("--budget", "200")
    assert status == 0
    assert "more characters]" in out
    assert 190 < estimate_tokens(out.rstrip()) <= 200


@pytest.mark.parametrize(
    ("words", "files"),
    [
        (["--set", "scan=a.pdf"], 1),
        (["--set", "scan=null"], 0),
        (["--set", "more=a.pdf"], 1),
        (["--set", "more=a.pdf", "--set", "more=a.pdf"], 2),
        (["--set", 'more=["a.pdf", "a.pdf"]'], 2),
        (["--json", '{"scan": "a.pdf", "more": ["a.pdf"], "named": {"x": "a.pdf"}}'], 3),
        (["--json", '{"captioned": ["a.pdf", "a.pdf"]}'], 1),
        (["--json", '{"pages": [{"scan": "a.pdf", "score": 0.5}]}'], 1),
        (["--set", "question=a.pdf"], 0),
    ],
)
def test_a_file_is_given_as_a_path(run, words, files):
    status, out, err = run(*words)
    assert (status, err) == (0, "")
    assert out.count("[file: a.pdf, application/pdf, 8 bytes]") == files
    assert "score" not in out


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--budget", "5"], "over the budget of 5"),
        (["--set", "key=mine"], "key: unknown argument"),
        (["--budget", "-5"], "0 or more"),
        (["--set", "scan=b.pdf"], "scan: could not use b.pdf: No such file"),
        (["--set", "scan=asking.py"], "unknown type"),
        (["--set", "scan=a.pdf", "--set", "scan=b.pdf"], "was given more than once"),
        (["--json", '{"captioned": ["a.pdf"]}'], "expected 2 items"),
        (["--json", '{"scan": true}'], "scan: expected a string"),
    ],
)
def test_mistake(run, words, message):
    status, out, err = run(*words)
    assert (status, out) == (1, "")
    assert message in err
    assert "--debug" not in err
