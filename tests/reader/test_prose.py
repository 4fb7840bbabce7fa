"""Prose, sample code and talk about markers stay text."""

import pytest
from fixtures.dialect_writers import WRITERS, handled

from xmlprompt.reader._dialects import DIALECTS

CANCEL = ("cancel_booking", {"reference": "X1"})
CALL = WRITERS["taught"].write(CANCEL)
MARKERS = sorted(
    {
        marker
        for row in DIALECTS
        for marker in (*row.calls, *row.call_ends, *row.reasoning, *row.answer, *row.results, *row.endings, *row.quotes)
        if "{" not in marker and "\n" not in marker
    }
)


def assert_stays_text(reply):
    ran, outcome = handled(reply)
    assert (ran, outcome.feedback, outcome.text) == ([], None, reply.strip())


@pytest.mark.parametrize(
    "sentence",
    [
        "The marker % is used by some models.",
        "Some models write %.",
        "Look for %, then stop.",
        "Is it % or %?",
        "Use `%` here.",
        'It prints "%" first.',
        "A token (%) appears.",
        "The token is: %. It is rare.",
        "% is a special token.",
        "**%** comes first.",
        "Markers:\n- % opens it\n- that is all",
        "1. % starts it\n2. Done",
        "| Marker | Use |\n|---|---|\n| % | rare |",
        "```\n%\n```\nThat is it.",
    ],
)
def test_talk_about_a_marker(sentence):
    for marker in MARKERS:
        assert_stays_text(sentence.replace("%", marker))


@pytest.mark.parametrize(
    "reply",
    [
        "analysis of the data shows a rise.",
        "analysisResults is a variable.",
        "all\nof it",
        "thought\nthrough\ntough",
        "Thought: maybe not.",
        "Final Answer: 42",
        "Action: call the bank\nAction Input: none",
        "Action: review\nObservation: fine",
        'Action:\n```json\n{"type": "ADD_TODO"}\n```',
        "import functools\nfunctools.partial(f)",
        ">>> x\n{'a': 1}",
        "call:me{now}",
        "A function call {like this}",
        "<response>ok</response>",
        "<s>old</s> new",
        "List<Tool> x; Call<Result> y;",
        "usage: cmd [OPTIONS] [ARGS]...",
        "f <$> a <|> b",
        "track_parcel\nis a tool",
        "def track_parcel(number):\n    pass",
        "```python\ntrack_parcel(number='1')\nprint(2)\n```",
        "fn x() -> Box<Call>",
        "You can use track_parcel(number='1')",
        "Try `track_parcel(number='1')`",
        'The record is {"name": "Oak shelf", "parameters": {"width": 3}}',
        "Reasoning stands between <think> and </think> in a reply.",
        "<think> tags hold reasoning.",
        "模型会输出<tool_call>标记。",
    ],
)
def test_ordinary_text_that_is_like_a_marker(reply):
    assert_stays_text(reply)


@pytest.mark.parametrize("wrapped", ["<response>\n%", "<response>%</response>", "<response>\r\n  %\r\n</response>"])
def test_an_answer_tag_that_only_wraps_calls_is_no_text(wrapped):
    ran, outcome = handled(wrapped.replace("%", CALL))
    assert (ran, outcome.text) == ([CANCEL], "")
