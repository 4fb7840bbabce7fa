"""A call that is drafted in reasoning never runs."""

import pytest
from fixtures.dialect_writers import WRITERS, handled

from xmlprompt import Limits, Tool
from xmlprompt.reader import read
from xmlprompt.reader._scanner import Scanner

DRAFT = ("cancel_booking", {"reference": "X1"})
MEANT = ("track_parcel", {"number": "0042"})
TAUGHT_DRAFT = WRITERS["taught"].write(DRAFT)
THOUGHTS = [
    "Maybe:\n%\nNo.",
    "%",
    "I could do % but no",
    "Try `%",
    "It's \"%\n```\n",
    "Maybe:\n%\nNo, wait ",
    "> a\n%\n> b",
]
REASONERS = {name: writer for name, writer in WRITERS.items() if writer.reasoning}

each_reasoner = pytest.mark.parametrize("writer", REASONERS.values(), ids=REASONERS)


@each_reasoner
def test_only_what_follows_reasoning_counts(writer):
    drafts = [TAUGHT_DRAFT, WRITERS["qwen-coder"].write(DRAFT)]
    if writer.family != "ReAct":  # where a call is what ends reasoning
        drafts.append(writer.write(DRAFT))
    for reasoning in (writer.reason(thoughts.replace("%", draft)) for thoughts in THOUGHTS for draft in drafts):
        for after, calls, text in [(writer.write(MEANT), [MEANT], ""), (writer.say("Which one?"), [], "Which one?")]:
            ran, outcome = handled(reasoning + after + writer.ending)
            assert (ran, outcome.text) == (calls, text), reasoning + after


def test_a_draft_runs_with_the_guard_off(monkeypatch):
    reply = f"<think>Maybe:\n{TAUGHT_DRAFT}"
    assert handled(reply)[0] == []
    monkeypatch.setattr(Scanner, "_reasoning_marker", lambda scanner, marker: scanner._keep(marker.end))
    assert handled(reply)[0] == [DRAFT]


@pytest.mark.parametrize(
    "opener",
    [
        "<think>",
        "Well. <think>",
        "<think> well. ",
        "[THINK]",
        "◁think▷",
        "<|channel>thought\n",
        "<|channel|>analysis<|message|>",
        "analysis",
    ],
)
def test_reasoning_that_is_cut_off_runs_nothing(opener):
    assert handled(f"{opener}Maybe:\n{TAUGHT_DRAFT}\nOr else")[0] == []


@pytest.mark.parametrize(
    "markers",
    [
        "<thinking>%</thinking>",
        "<acme:think>%</acme:think>",
        "<|begin_of_thought|>%<|end_of_thought|>",
        "<THINK>%</THINK>",
    ],
)
def test_reasoning_tags_need_no_row(markers):
    ran, outcome = handled(markers.replace("%", f"Maybe:\n{TAUGHT_DRAFT}\n") + "Which one?")
    assert (ran, outcome.text) == ([], "Which one?")


@pytest.mark.parametrize("ending", ["no wait </think> which one?", "no wait </think>", "Hm.</think> is it X1?"])
def test_a_closer_that_may_only_be_mentioned_still_stops_the_calls_before_it(ending):
    assert handled(f"Maybe:\n{TAUGHT_DRAFT}\n{ending}")[0] == []


@pytest.mark.parametrize(
    "form",
    [
        "thought\n%call:track_parcel{number:0042}",
        'analysis%assistantcommentary to=functions.track_parcel{"number": "0042"}',
        'analysis%assistantanalysis to=functions.track_parcel json{"number": "0042"}',
    ],
)
def test_reasoning_that_lost_its_special_tokens_ends_at_the_last_calls(form):
    ran, outcome = handled(form.replace("%", f"Maybe:\n{TAUGHT_DRAFT}\nNo."))
    assert (ran, outcome.text) == ([MEANT], "")


def test_a_closer_in_backticks_does_not_end_reasoning():
    ran, outcome = handled(f"<think>I end with `</think>`. Maybe:\n{TAUGHT_DRAFT}\n</think>Which one?")
    assert (ran, outcome.text) == ([], "Which one?")


@pytest.mark.parametrize("markers", ["<think>%</thinking>", "<thinking>%</think>"])
def test_reasoning_may_end_in_the_other_spelling_of_its_tag(markers):
    assert handled(markers.replace("%", TAUGHT_DRAFT) + WRITERS["taught"].write(MEANT))[0] == [MEANT]


def test_reasoning_with_a_broken_call_ends_at_its_closer():
    reading = read('<call>{"name": "x" hmm, no.</think>The answer.', {}, Limits())
    assert (reading.reasoning, reading.text, reading.attempts) == ('<call>{"name": "x" hmm, no.', "The answer.", [])


@pytest.mark.parametrize("label", ["tool_output", "result"])
def test_no_call_counts_that_rests_on_a_made_up_result_in_a_fence(label):
    first = WRITERS["taught"].write(MEANT)
    ran, outcome = handled(f"{first}\n```{label}\nLost.\n```\n{TAUGHT_DRAFT}")
    assert (ran, len(outcome.results), outcome.text) == ([MEANT], 1, "")


def test_a_broken_call_after_reasoning_in_plain_words_is_refused():
    ran, outcome = handled('Thought: I should look.\nAction: track_parcel\nAction Input: {"number": "0042"} maybe')
    assert (ran, [result.outcome for result in outcome.results]) == ([], ["refused"])


@pytest.mark.parametrize("reply", ['<think thought="a"/>', '<think>{"thought": "a"}</think>'])
def test_a_tool_may_be_named_like_reasoning(reply):
    def think(thought: str): ...

    reading = read(reply, {"think": Tool(think)}, Limits())
    assert ([each.arguments for each in reading.attempts], reading.reasoning) == ([{"thought": "a"}], "")
