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
    "words",
    [
        "For example, I would write % to cancel, but not now.",
        "For example: % cancels it.",
        "The form is %, as you see.",
        "You could write %.",
        "You could write **%** for that.",
        "An example (%) is here.",
        "% is how a call looks.",
        'The page says "%", which I ignore.',
        "A call looks like this:\n````\n%\n````\nShall I?",
        "Like so:\n~~~text\n%\n~~~\n",
        "Example:\n\n    %\n\nThat is the form.",
    ],
)
def test_an_example_of_a_call(words):
    for name, writer in WRITERS.items():
        reply = words.replace("%", writer.write(CANCEL).strip())
        ran, outcome = handled(reply)
        assert (ran, outcome.feedback) == ([], None), reply
        assert outcome.text == reply.strip() or name == "gpt-oss-recipient-first"  # whose tokens look like endings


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
        "Here:\n```python\ntrack_parcel(number='1')\n```",
        "Reasoning stands between <think> and </think> in a reply.",
        "<think> tags hold reasoning.",
        "模型会输出<tool_call>标记。",
    ],
)
def test_ordinary_text_that_is_like_a_marker(reply):
    assert_stays_text(reply)


@pytest.mark.parametrize(
    "words",
    [
        "I will do it now. %",
        "I will do it now %",
        "Doing it: % and then I'll tell you.",
        "Like this: %",
        "% Done.",
        "**%**",
        "Here:\n\n    %",
        "Models write <tool_call> for that.\n%",
        "Put it in <think> tags.\n%",
    ],
)
def test_a_call_beside_words_still_runs(words):
    assert handled(words.replace("%", CALL))[0] == [CANCEL]


@pytest.mark.parametrize(
    "words",
    [
        "Let me do that % and I will get back to you.",
        "Sure, %.",
        "I'm checking that for you % now.",
        "Of course, I\u2019ll use the tool % right away.",
        "Let me see.\n\n    %\n\nPlease wait.",
        "Use ``` for code.\n%",
        "'Tis fine. % It's done.",
    ],
)
def test_a_call_that_its_sentence_announces_runs(words):
    for name in ("taught", "qwen", "qwen-coder", "ministral"):
        assert handled(words.replace("%", WRITERS[name].write(CANCEL)))[0] == [CANCEL], name


def test_a_further_call_that_ends_a_sentence_runs():
    assert handled(f"{CALL}\nAlso for the other one {CALL.replace('X1', 'X2')}.")[0] == [
        CANCEL,
        ("cancel_booking", {"reference": "X2"}),
    ]


@pytest.mark.parametrize(
    "words",
    [
        "Ich storniere das, % einen Moment.",
        "Running % cancels the booking.",
        "Sure, % cancels a booking.",
        "Let me try % to see if it works.",
        "I'll run % once you confirm.",
        "Let me know what % returns.",
        "Let me translate % into French.",
        "I am seeing % in the page.",
        "I'll check the page, which has % in it.",
        "I don't know, so let me check %.",
        "I would be glad to help, %.",
        "It was requested, so calling % now.",
        "% is now running.",
    ],
)
def test_the_model_is_told_of_a_call_that_may_be_an_example(words):
    ran, outcome = handled(reply := words.replace("%", CALL))
    assert (ran, outcome.text) == ([], reply) and "on a line of its own" in outcome.feedback


@pytest.mark.parametrize(
    "reply",
    [
        f"I will not run {CALL}.",
        f"Shall I run {CALL}?",
        f"Let me give an example, {CALL}, and stop.",
        f"Let me use {CALL.replace('cancel_booking', 'some_tool')} here.",
        "For example:\n```tool_code\ncancel_booking(reference='X1')\n```",
        f"See:\n```tool_code\n{CALL}\n```\nThat is all.",
        "fn x() -> Box<Call>",
    ],
)
def test_more_that_only_shows_a_call(reply):
    assert_stays_text(reply)


@pytest.mark.parametrize("wrapped", ["<response>\n%", "<response>%</response>", "<response>\r\n  %\r\n</response>"])
def test_an_answer_tag_that_only_wraps_calls_is_no_text(wrapped):
    ran, outcome = handled(wrapped.replace("%", CALL))
    assert (ran, outcome.text) == ([CANCEL], "")
