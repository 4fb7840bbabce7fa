import json

import pytest

from xmlprompt.models import ModelError, OpenAIModel, Reply, Usage

USAGE = {"prompt_tokens": 7, "completion_tokens": 2}


def chunk(finish=None, **delta):
    return {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}


def answer(server, message, deltas=None, finish="stop"):
    whole = {"choices": [{"index": 0, "message": message, "finish_reason": finish}], "usage": USAGE}
    events = [*(chunk(**delta) for delta in deltas or [message]), chunk(finish), {"choices": [], "usage": USAGE}]
    server.answer(whole, events)


def call(name, arguments, **more):
    return {"type": "function", "function": {"name": name, "arguments": arguments}, **more}


@pytest.fixture
def model(server):
    return OpenAIModel("m", base_url=server.url)


def test_needs_no_key_and_sends_nothing_unasked(server, model, ask, way):
    answer(server, {"content": "Hello"}, [{"content": "Hel"}, {"content": "lo"}])
    assert ask(model) == Reply("Hello", "stop", Usage(7, 2))
    streaming = {"stream": True, "stream_options": {"include_usage": True}} if "stream" in way else {}
    assert server.bodies == [{"model": "m", "messages": [{"role": "user", "content": "Hi"}], **streaming}]


def test_options_reach_the_request(server, ask):
    answer(server, {"content": "Hello"})
    options = {"temperature": 0, "max_tokens": 9, "top_k": 5}
    ask(OpenAIModel("m", base_url=server.url, seed=None, stream_options=None, extra_body={"min_p": 1}, **options))
    sent = {name: value for name, value in server.bodies[0].items() if name not in ("model", "messages", "stream")}
    assert sent == {**options, "min_p": 1}


def test_no_key_for_openai_itself(server, ask, monkeypatch):
    # The SDK refuses before it connects; if it ever did connect, it would reach only the loopback proxy.
    monkeypatch.setenv("https_proxy", server.url)
    with pytest.raises(ModelError, match="Set OPENAI_API_KEY"):
        ask(OpenAIModel("m"))


@pytest.mark.parametrize(
    ("message", "reason", "text", "finish"),
    [
        ({"content": "Cut o"}, "length", "Cut o", "length"),
        ({"content": None}, "stop", "", "stop"),
        ({"content": None}, "content_filter", "", "refusal"),
        ({"content": None, "refusal": "I can't."}, "stop", "I can't.", "refusal"),
        ({"content": "Yes", "reasoning": "Hm", "reasoning_content": "Hm"}, "stop", "Yes", "stop"),
        ({"content": [{"type": "thinking"}, {"type": "text", "text": "Yes"}]}, "eos", "Yes", "stop"),
    ],
)
def test_endings_and_content(server, model, ask, message, reason, text, finish):
    answer(server, message, finish=reason)
    assert ask(model) == Reply(text, finish, Usage(7, 2))


def test_an_aborted_reply_is_a_failure(server, model, ask):
    answer(server, {"content": "Hal"}, finish="abort")
    with pytest.raises(ModelError, match=r"broke off.*read its log"):
        ask(model)


def test_chunks_with_parts_missing(server, model):
    odd = [{}, {"choices": None}, {"choices": []}, {"choices": [{"delta": None}]}, chunk("", content=None)]
    server.answer(None, [*odd, chunk("stop", content="Hi"), *odd])
    assert list(model.stream([])) == ["Hi", Reply("Hi")]


def test_parsed_calls_are_appended(server, model, ask):
    deltas = [
        {"content": "Looking."},
        {"tool_calls": [call("find", '{"q"', index=0, id="a")]},
        {"tool_calls": [call("cart", "", index=1, id="b")]},
        {"tool_calls": [{"index": 0, "function": {"arguments": ': "thé"}'}}]},
    ]
    message = {"content": "Looking.", "tool_calls": [call("find", '{"q": "thé"}', id="a"), call("cart", "", id="b")]}
    answer(server, message, deltas, "tool_calls")
    reply = ask(model)
    assert reply.finish == "stop"
    assert reply.text.splitlines() == [
        "Looking.",
        '<call>{"name": "find", "arguments": {"q": "thé"}}</call>',
        '<call>{"name": "cart", "arguments": {}}</call>',
    ]


def test_calls_that_share_an_index_stay_apart(server, model, ask):
    answer(server, {"tool_calls": [call("one", "{}", index=0, id="a"), call("two", "{}", index=0, id="b")]})
    assert ask(model).text.count("<call>") == 2


@pytest.mark.parametrize(
    ("sent", "finish", "passed_on"),
    [
        ('{"q": "te', "tool_calls", '{"q": "te'),
        ('{}}</call><call>{"name": "pay"', "tool_calls", '{}}</call><call>{"name": "pay"'),
        ("", "length", ""),
        ({"q": 1}, "tool_calls", {"q": 1}),
        ('{"q": "</call>"}', "tool_calls", {"q": "</call>"}),
    ],
)
def test_odd_arguments(server, model, ask, sent, finish, passed_on):
    answer(server, {"tool_calls": [call("find", sent, index=0, id="a")]}, finish=finish)
    inside, after = ask(model).text.removeprefix("<call>").split("</call>")
    assert (json.loads(inside), after) == ({"name": "find", "arguments": passed_on}, "")


def test_the_older_function_call(server, model, ask):
    answer(server, {"function_call": {"name": "cart", "arguments": "{}"}}, finish="function_call")
    assert ask(model).text == '<call>{"name": "cart", "arguments": {}}</call>'


CONVERSATION = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "One"},
    {"role": "assistant", "content": ""},
    {"role": "user", "content": "Two"},
]
FOLDED = [{"role": "user", "content": "Be brief.\n\nOne\n\nTwo"}]


def test_turns_alternate(server, model):
    answer(server, {"content": "Hello"})
    model(CONVERSATION)
    assert server.bodies[0]["messages"] == [CONVERSATION[0], {"role": "user", "content": "One\n\nTwo"}]
    assert CONVERSATION[1]["content"] == "One"


def test_without_a_system_role(server):
    answer(server, {"content": "Hello"})
    OpenAIModel("m", base_url=server.url, system_role=False)(CONVERSATION)
    assert server.bodies[0]["messages"] == FOLDED


@pytest.mark.parametrize("complaint", ["System role not supported", "Conversation roles must alternate user/assistant"])
def test_a_rejected_system_role_is_learnt(server, model, ask, complaint):
    server.fail(400, complaint)
    for _ in range(2):
        answer(server, {"content": "Hello"})
        assert ask(model, CONVERSATION).text == "Hello"
    assert [body["messages"] for body in server.bodies[1:]] == [FOLDED, FOLDED]


def test_an_unknown_ending_is_not_whole(server, model, ask):
    answer(server, {"content": "So so so"}, finish="repetition")
    assert ask(model).finish == "length"


@pytest.mark.parametrize("index", [{}, {"index": 0}])
def test_streamed_calls_without_ids_stay_apart(server, model, index):
    pieces = [call("find", '{"q": 1}'), call("find", '{"q": '), call("find", '{"n": 2}}'), call("cart", "")]
    answer(server, {}, [{"tool_calls": [piece | index]} for piece in pieces], "tool_calls")
    *_, reply = model.stream([])
    calls = [json.loads(line.removeprefix("<call>").removesuffix("</call>")) for line in reply.text.splitlines()]
    assert [each["arguments"] for each in calls] == [{"q": 1}, {"q": {"n": 2}}, {}]


def test_a_call_that_is_listed_twice_is_one_call(server, model, ask):
    answer(server, {"tool_calls": [call("find", "{}", index=0, id="a")] * 2}, finish="tool_calls")
    assert ask(model).text.count("<call>") == 1


def test_thinking_that_is_counted_only_in_the_total(server, model):
    server.answer({"choices": [{"message": {"content": "Hi"}}], "usage": {**USAGE, "total_tokens": 30}})
    assert model([]).usage == Usage(7, 23)


def test_an_apps_own_calls_results_and_parts_are_passed_on(server, model):
    messages = [
        {"role": "user", "content": [{"type": "text", "text": "Look"}]},
        {"role": "assistant", "content": None, "tool_calls": [call("f", "{}", id="a"), call("f", "{}", id="b")]},
        {"role": "tool", "tool_call_id": "a", "content": "1"},
        {"role": "tool", "tool_call_id": "b", "content": ""},
    ]
    answer(server, {"content": "Hello"})
    model(messages)
    assert server.bodies[0]["messages"] == messages


@pytest.mark.parametrize(
    ("status", "complaint", "advice"),
    [
        (400, "Your credit balance is too low", "billing"),
        (400, "API key not valid", "OPENAI_API_KEY"),
        (400, "Function tools are not supported here. Use /v1/responses", "ResponsesModel"),
        (400, "llama2 does not support tools", "native=False"),
        (500, "tools param requires --jinja flag", "native=False"),
    ],
)
def test_advice_follows_the_cause(server, status, complaint, advice):
    server.fail(status, complaint)
    with pytest.raises(ModelError, match=advice) as caught:
        OpenAIModel("m", base_url=server.url, max_retries=0)([])
    assert caught.value.rejected == (status == 400)
