"""A history that the app gives or changes."""

from dataclasses import replace

import pytest
from chat_ways import both_formats, moved, resume

from xmlprompt import Chat, File, Reply, ToolCall, TrimEvent
from xmlprompt.models import Message, ProviderData, ResultPart, ScriptedModel

PNG = File(b"\x89PNG....")
USER = {"role": "user", "content": "Add 1."}


def calling(*ids, arguments='{"a": 1}'):
    calls = [{"id": each, "type": "function", "function": {"name": "add", "arguments": arguments}} for each in ids]
    return {"role": "assistant", "content": None, "tool_calls": calls}


def result(call_id):
    return {"role": "tool", "tool_call_id": call_id, "content": "The sum is 1."}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def make(ran):
    def add(a: int) -> int:
        ran.append(a)
        return a

    return lambda *replies, native=False, **options: Chat(ScriptedModel(replies, native=native), tools=[add], **options)


@both_formats
def test_given_calls_are_shown_and_never_run(make, ran, native):
    given = [USER, calling("a", "b"), result("b"), result("a"), calling("a"), result("a"), USER]
    chat = moved(make(messages=given), make("Done.", native=native))
    turn = chat.send("Thanks.")
    assert (ran, str(turn.requests).count("The sum is 1.")) == ([], 3)
    assert len({call.id for message in chat.history for call in message.calls}) == 3
    assert make(messages=chat.history).history == chat.history


def test_content_parts_become_text_and_files(make):
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PNG.base64()}"}}
    chat = make(messages=[{"role": "user", "content": [{"type": "text", "text": "<b>"}, image]}])
    assert chat.history == [Message("user", ("<b>", PNG))]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ([USER, calling("a")], "no result"),
        ([USER, calling("a"), USER, result("a")], "no result"),
        ([USER, calling("a", "b"), result("a")], "no result"),
        ([USER, result("a")], "no call"),
        ([USER, calling("a"), result("a"), result("a")], "no call"),
        ([USER, calling("a", "a"), result("a")], "Two calls"),
        ([USER, calling("a", arguments="{"), result("a")], r"messages\[1\]"),
        ([USER, calling("a", arguments="[1]"), result("a")], "JSON object"),
        ([Message("user", (ToolCall("add", {}),))], "can't hold"),
        ([{"role": "robot", "content": "Hi"}], "role"),
        ([{"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://a.test"}}]}], "fetched"),
    ],
)
def test_a_history_that_a_provider_would_refuse_changes_nothing(make, given, cause):
    chat = make("Hello.")
    chat.send("Hi")
    saved = chat.save()
    with pytest.raises(ValueError, match=cause):
        chat.history = given
    assert chat.save() == saved


@both_formats
def test_regenerating_runs_no_call_again(way, make, ran, native):
    chat = make(ToolCall("add", {"a": 1}), "One.", native=native)
    chat.send("Add 1.")
    chat.history = chat.history[:-1]
    chat = moved(chat, make("It is 1.", native=native))
    assert (resume(way, chat).text, ran, len(chat.history)) == ("It is 1.", [1], 4)


def test_a_regenerated_turn_keeps_its_results_and_refuses_a_repeat(make, ran):
    chat = make(*[ToolCall("add", {"a": 1}), "One."] * 2)
    chat.send("Add 1.")
    chat.history = chat.history[:-1]
    assert ([result.outcome for result in chat.resume().results], ran) == (["succeeded", "repeated"], [1])


def test_provider_data_stays_only_before_the_first_change(make):
    chat = make(*(Reply(text, provider_data=ProviderData("p", text)) for text in "abc"), native=True)
    for text in "123":
        chat.send(text)
    history = chat.history
    history[2] = Message("user", ("two",))
    chat.history = history
    assert [part.data for each in chat.history for part in each.parts if isinstance(part, ProviderData)] == ["a"]
    assert [message.text for message in chat.history] == ["1", "a", "two", "b", "3", "c"]


def test_a_history_with_an_unreadable_call_can_be_edited(make):
    chat = make('<call>[{"name": "add", "arguments": {"a": ]</call>', "Sorry.")
    chat.send("Add.")
    chat.history = [Message("user", ("Sum.",)), *chat.history[1:]]
    assert [message.role for message in chat.history] == ["user", "assistant", "tool", "assistant"]


def test_an_id_that_was_rewound_is_not_used_again(make):
    chat = make(*[ToolCall("add", {"a": 1}, "c1"), "One."] * 2, native=True)
    assert chat.send("Add.").results[0].call.id == "c1"
    chat.history = []
    assert chat.turn is None
    assert chat.send("Add.").results[0].call.id != "c1"


def test_a_cleared_result_is_not_sent(make):
    chat = make(ToolCall("add", {"a": 4711}), "Done.", "Yes.")
    chat.send("Add.")
    history = chat.history
    (part,) = history[2].parts
    assert isinstance(part, ResultPart)
    history[2] = Message("tool", (replace(part, content='"cleared"'),))
    chat.history = history
    assert chat.send("Sure?").requests[0][3]["content"] == 'Result of add: "cleared"'


@pytest.mark.parametrize("limit", [{"max_messages": 2}, {"max_history_tokens": 12, "count": len}])
def test_the_app_hears_what_is_trimmed(make, limit):
    events = []
    chat = make("First.", "Second.", on_event=events.append, **limit)
    chat.send("One.")
    before = chat.history
    chat.send("Two.")
    assert [event.messages for event in events if isinstance(event, TrimEvent)] == [before]
