"""A stream shows the model's thinking apart from its answer."""

import json

import pytest
from chat_ways import events_of
from services import SERVICES, Anthropic, Call, ChatCompletions

from xmlprompt import Chat, Reasoning
from xmlprompt.models import OpenAIModel, RecordedModel, ResponsesModel, ScriptedModel, WrappedModel

streams = pytest.mark.parametrize("way", ["stream", "astream"])


def add(a: int, b: int):
    return a + b


def streamed(chat, way="stream"):
    """The reasoning, the streamed text, and the turn's text."""
    *events, turn = events_of(getattr(chat, way)("Go"))
    thoughts = [event.text for event in events if isinstance(event, Reasoning)]
    assert all(thoughts)
    return "".join(thoughts), "".join(event for event in events if isinstance(event, str)), turn.text


@streams
@pytest.mark.parametrize(("api", "thought"), [(Anthropic, "Thought"), (ChatCompletions, "Reasoning")])
def test_reasoning_comes_from_each_reply_of_a_turn_and_is_replayed(server, way, api, thought, tmp_path):
    path, expected = tmp_path / "replies.jsonl", (f"{thought} 1.{thought} 2.", "Three.", "Three.")
    model = WrappedModel(api(Call("add", {"a": 1, "b": 2}), "Three.").model(server))
    assert streamed(Chat(RecordedModel(path, model), tools=[add]), way) == expected
    assert streamed(Chat(RecordedModel(path), tools=[add]), way) == expected


@pytest.mark.parametrize(
    "delta",
    [
        {"reasoning": "Hm."},
        {"reasoning": "Hm.", "reasoning_content": "Hm."},
        {"reasoning": "Hm.", "reasoning_details": [{"type": "reasoning.text", "text": "Hm."}]},
        {"reasoning_details": [{"type": "reasoning.summary", "summary": "Hm."}, {"type": "other", "data": "x"}]},
        {"thinking_blocks": [{"type": "thinking", "thinking": "Hm."}]},
        {"content": [{"type": "thinking", "thinking": [{"type": "text", "text": "Hm."}]}]},
    ],
)
@pytest.mark.parametrize("native", [False, True])
def test_each_field_is_shown_once(server, delta, native):
    last = {"delta": {"content": "Yes."}, "finish_reason": "stop"}
    server.answer(None, [{"choices": [{"delta": delta}]}, {"choices": [last]}])
    assert streamed(Chat(OpenAIModel("m", base_url=server.url, native=native))) == ("Hm.", "Yes.", "Yes.")


def test_reasoning_that_is_repeated_with_its_signature_is_shown_once(server):
    blocks = [{"type": "thinking", "thinking": text} for text in ("H", "m.", "Hm.")]
    blocks[-1]["signature"] = "s"
    last = {"choices": [{"delta": {"content": "Yes."}, "finish_reason": "stop"}]}
    server.answer(None, [*({"choices": [{"delta": {"thinking_blocks": [each]}}]} for each in blocks), last])
    assert streamed(Chat(OpenAIModel("m", base_url=server.url)))[0] == "Hm."


@pytest.mark.parametrize("kind", ["reasoning_summary_text", "reasoning_text", None])
def test_reasoning_from_responses(server, kind):
    item = {"type": "reasoning", "id": "rs", "summary": [{"type": "summary_text", "text": "Hm."}]}
    answer = {"type": "message", "content": [{"type": "output_text", "text": "Yes."}]}
    events = [{"type": f"response.{kind}.delta", "delta": text} for text in ("H", "m.") if kind]
    events.append({"type": "response.output_item.done", "item": item})
    server.answer(None, [*events, {"type": "response.completed", "response": {"output": [item, answer]}}])
    assert streamed(Chat(ResponsesModel("m", base_url=server.url))) == ("Hm.", "Yes.", "Yes.")


THOUGHT = "Is 1 < 2? " + "I would say so. " * 30 + "Yes"


@pytest.mark.parametrize(
    "form",
    [
        "<think>\n{}</think>\n\nIt is.",
        "[THINK]{}[/THINK]It is.",
        "<|channel|>analysis<|message|>{}<|end|><|start|>assistant<|channel|>final<|message|>It is.",
        "analysis{}assistantfinalIt is.",
        "{}</think>\n\nIt is.",
    ],
)
@pytest.mark.parametrize("size", [1, 3, 7, 10_000])
def test_reasoning_in_the_text_however_it_is_split(form, size):
    thoughts, shown, text = streamed(Chat(ScriptedModel(form.format(THOUGHT), chunk_size=size), tools=[add]))
    assert (thoughts, text) == (THOUGHT, "It is.")
    assert shown == text or form.startswith("{}")  # until the closer comes, such reasoning looks like an answer


@pytest.mark.parametrize(
    ("reply", "thoughts"),
    [
        ("<think>\n\n</think>Yes.", ""),
        ("Use the `<think>` tag.", ""),
        ("<think>So far <", "So far <"),
        ('Draft: <call>{"name": "add", "arguments": {}}</call> No.</think>Yes.', "DRAFT"),
    ],
)
def test_what_is_reasoning_and_what_is_not(reply, thoughts):
    thoughts = thoughts.replace("DRAFT", reply.partition("</think>")[0])
    assert streamed(Chat(ScriptedModel(reply), tools=[add]))[0] == thoughts


def test_reasoning_flows_before_it_ends():
    events = Chat(ScriptedModel(f"<think>{THOUGHT}</think>Yes.")).stream("Go")
    first = next(events)
    assert isinstance(first, Reasoning) and len(first.text) < 20


@pytest.mark.parametrize("api", SERVICES)
def test_reasoning_that_goes_back_counts_as_history(server, api):
    class Thoughtful(api):
        def check(self, body):
            pass

        def write(self, *arguments):
            whole, events = super().write(*arguments)
            padded = json.dumps(whole)
            for word in ("Thought", "Reasoning", "encrypted-"):
                padded = padded.replace(word, "hmm " * 200)
            return json.loads(padded), events

    chat = Chat(Thoughtful(*["Yes."] * 12).model(server), max_history_tokens=4000, count=len)
    for number in range(12):
        chat.send(f"Is {number} a number?")
    sizes = [len(json.dumps(body)) for body in server.bodies]
    assert 1500 < max(sizes) < 4500
