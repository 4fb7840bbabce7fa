import pytest

from xmlprompt.models import AnthropicModel, ModelError, Reply, Usage

HELLO = {"type": "text", "text": "Hello"}


def answer(server, blocks, reason="end_turn", deltas=None):
    """`deltas` maps a block's index to its empty form and the deltas that fill it."""
    usage = {"input_tokens": 3, "cache_read_input_tokens": 4, "output_tokens": 1}
    events = [{"type": "message_start", "message": {"content": [], "usage": usage}}]
    for index, block in enumerate(blocks):
        start, *rest = (deltas or {}).get(index, [block])
        events.append({"type": "content_block_start", "index": index, "content_block": start})
        events += [{"type": "content_block_delta", "index": index, "delta": delta} for delta in rest]
        events.append({"type": "content_block_stop", "index": index})
    events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": {"output_tokens": 2}})
    whole = {"content": blocks, "stop_reason": reason, "usage": {**usage, "output_tokens": 2}}
    server.answer(whole, [*events, {"type": "message_stop"}])


@pytest.fixture
def model(server):
    return AnthropicModel("m", base_url=server.url, api_key="key")


def test_text_usage_and_request(server, model, ask, way):
    pieces = [{"type": "text_delta", "text": text} for text in ("Hel", "lo")]
    answer(server, [HELLO], deltas={0: [{"type": "text", "text": ""}, *pieces]})
    user = {"role": "user", "content": "Hi"}
    assert ask(model, [{"role": "system", "content": "Be brief."}, user]) == Reply("Hello", "stop", Usage(7, 2))
    streaming = {"stream": True} if "stream" in way else {}
    assert server.bodies == [{"model": "m", "max_tokens": 8192, "system": "Be brief.", "messages": [user], **streaming}]


@pytest.mark.parametrize(
    ("given", "sent"),
    [
        ([("system", "Go")], [("user", "Go")]),
        ([("user", "A"), ("assistant", " "), ("user", "B")], [("user", "A\n\nB")]),
        ([("assistant", "Hi"), ("user", "")], [("user", "(no text)"), ("assistant", "Hi"), ("user", "(no text)")]),
    ],
)
def test_turns_alternate_and_none_is_empty(server, model, given, sent):
    answer(server, [HELLO])
    model([{"role": role, "content": content} for role, content in given])
    assert [(turn["role"], turn["content"]) for turn in server.bodies[0]["messages"]] == sent
    assert "system" not in server.bodies[0]


@pytest.mark.parametrize(
    ("reason", "finish"),
    [
        ("end_turn", "stop"),
        ("stop_sequence", "stop"),
        ("max_tokens", "length"),
        ("model_context_window_exceeded", "length"),
        ("pause_turn", "length"),
        ("refusal", "refusal"),
        ("something_new", "length"),
    ],
)
def test_endings_of_an_empty_reply(server, model, ask, reason, finish):
    answer(server, [], reason)
    assert ask(model) == Reply("", finish, Usage(7, 2))


def test_output_that_failed_its_schema_is_discarded(server, model):
    answer(server, [HELLO], "schema_enforcement_failed")
    assert model([]) == Reply("", "refusal", Usage(7, 2))


def test_thinking_is_left_out_and_calls_are_appended(server, model, ask):
    thinking = {"type": "thinking", "thinking": "Hm", "signature": "s"}
    use = {"type": "tool_use", "id": "a", "name": "find", "input": {"q": "tea"}}
    deltas = {
        0: [thinking, {"type": "thinking_delta", "thinking": "Hm"}],
        2: [
            {**use, "input": {}},
            *({"type": "input_json_delta", "partial_json": part} for part in ('{"q"', ': "tea"}')),
        ],
    }
    answer(server, [thinking, HELLO, use], "tool_use", deltas)
    assert ask(model).text == 'Hello\n<call>{"name": "find", "arguments": {"q": "tea"}}</call>'


def test_a_limit_that_the_sdk_only_streams(server, ask):
    answer(server, [HELLO])
    assert ask(AnthropicModel("m", base_url=server.url, api_key="key", max_tokens=64_000)).text == "Hello"
    assert server.bodies[0]["max_tokens"] == 64_000


def test_no_key(server, ask, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    with pytest.raises(ModelError, match="Set ANTHROPIC_API_KEY"):
        ask(AnthropicModel("m"))
