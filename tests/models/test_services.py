"""What gateways want back, what they refuse, and what their errors mean."""

import json
import re
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import anthropic
import pytest
from services import SERVICES, Anthropic, Call, ChatCompletions, demand

from xmlprompt import Bridge, Chat, File, Registry, Tool, ToolCall, ToolResult
from xmlprompt.models import AnthropicModel, ModelError, OpenAIModel, ResponsesModel, ScriptedModel, Usage

HI = [{"role": "user", "content": "Hi"}]
CALL = {"id": "call_0123456789abcdef", "type": "function", "function": {"name": "add", "arguments": '{"a": 1, "b": 2}'}}
PNG = File(b"\x89PNG-picture")

tools = Registry()
tools.tool(lambda a, b: int(a) + int(b), name="add")
tools.tool(lambda: ToolResult(ok=False, message="Hidden.", data=PNG), name="click")
bridge = Bridge(tools)


def made(kind, server, name="m", **options):
    return kind(name, base_url=server.url, max_retries=0, **{"native": True, **options})


def chunk(finish=None, **delta):
    return {"choices": [{"delta": delta, "finish_reason": finish}]}


def say(server, text):
    server.answer({"choices": [{"message": {"content": text}}]}, [chunk("stop", content=text)])


def turn_of(chat, message, stream):
    return list(chat.stream(message))[-1] if stream else chat.send(message)


def failure_of(ask, model):
    with pytest.raises(ModelError) as caught:
        ask(model)
    return caught.value


def detail(**fields):
    return {"type": "reasoning.text", "index": 0, **fields}


def thinking(text, **fields):
    return {"type": "thinking", "thinking": text, **fields}


def part(text):
    return {"type": "text", "text": text}


SUMMARY, ENCRYPTED = {"type": "reasoning.summary", "index": 0}, {"type": "reasoning.encrypted", "index": 0, "data": "x"}
REDACTED = {"type": "redacted_thinking", "data": "x"}
REASONING_FORMS = [
    *((field, ["One ", "two."], "One two.") for field in ("reasoning_content", "reasoning", "reasoning_text")),
    (
        "reasoning_details",
        [[detail(text="One ", signature="")], [detail(text="two.")], [detail(signature="s")]],
        [detail(text="One two.", signature="s")],
    ),
    (
        "reasoning_details",
        [[detail(text="One ")], [detail(signature="s")], [detail(text="two.")], [detail(signature="t")]],
        [detail(text="One ", signature="s"), detail(text="two.", signature="t")],
    ),
    (
        "reasoning_details",
        [[detail(text="One ")], [detail(text="two.", index=1)], [detail(signature="s")]],
        [detail(text="One ", signature="s"), detail(text="two.", index=1)],
    ),
    (
        "reasoning_details",
        [[{**SUMMARY, "summary": "One "}], [{**SUMMARY, "summary": "two."}], [ENCRYPTED], [ENCRYPTED]],
        [{**SUMMARY, "summary": "One two."}, ENCRYPTED, ENCRYPTED],
    ),
    (
        "thinking_blocks",
        [[thinking("One ", signature="")], [thinking("two.")], [thinking("", signature="s")], [REDACTED]],
        [thinking("One two.", signature="s"), REDACTED],
    ),
    (
        "thinking_blocks",
        [[thinking("One ")], [thinking("two.")], [thinking("One two.", signature="s")]],
        [thinking("One two.", signature="s")],
    ),
    (
        "content",
        ["", [thinking([part("One ")])], [thinking([part("two.")])], "Add", "ing."],
        [thinking([part("One two.")]), part("Adding.")],
    ),
    ("extra_content", [{"google": {"thought_signature": "s"}}], {"google": {"thought_signature": "s"}}),
    ("reasoning_opaque", ["s"], "s"),
]


@pytest.mark.parametrize(("field", "pieces", "whole"), REASONING_FORMS)
@pytest.mark.parametrize("stream", [False, True])
def test_reasoning_goes_back_whole(server, field, pieces, whole, stream):
    events = [*(chunk(**{field: piece}) for piece in pieces), chunk("tool_calls", tool_calls=[CALL])]
    server.answer({"choices": [{"message": {field: whole, "tool_calls": [CALL]}}]}, events)
    say(server, "Three.")
    assert turn_of(Chat(made(OpenAIModel, server), bridge), "Add.", stream).text == "Three."
    assert server.bodies[1]["messages"][1][field] == whole


def test_a_signature_in_a_piece_of_its_own_goes_back_on_its_call(server):
    signed = {"extra_content": {"google": {"thought_signature": "s"}}}
    server.answer(None, [chunk(tool_calls=[CALL]), chunk("stop", tool_calls=[signed])])
    say(server, "Three.")
    list(Chat(made(OpenAIModel, server), bridge).stream("Add."))
    assert server.bodies[1]["messages"][1]["tool_calls"] == [CALL | signed]


def moved_to(model):
    first, chat = Chat(ScriptedModel([ToolCall("add", {"a": 1, "b": 2}), "Three."]), bridge), Chat(model, bridge)
    first.send("Add.")
    chat.load(first.save())
    return chat


@pytest.mark.parametrize(
    ("holds", "complaint"),
    [
        (lambda turn: turn.get("reasoning_content"), "reasoning_content is missing in assistant tool call message"),
        (lambda turn: "thought_signature" in json.dumps(turn), "Function call is missing a thought_signature"),
    ],
)
def test_another_models_calls_get_the_stand_in_that_a_server_asks_for(server, holds, complaint):
    class Demanding(ChatCompletions):
        def check(self, body):
            demand(holds(body["messages"][1]), complaint)

    chat = moved_to(Demanding("One.", "Two.").model(server))
    assert [chat.send(text).text for text in "ab"] == ["One.", "Two."]
    assert len(server.bodies) == 3


def test_reasoning_stays_away_from_a_server_that_refuses_it(server):
    class Refusing(ChatCompletions):
        def check(self, body):
            demand("reasoning_content" not in json.dumps(body), "property 'reasoning_content' is unsupported")

    chat = Chat(Refusing("One.", "Two.", "Three.").model(server))
    assert [chat.send(text).text for text in "abc"] == ["One.", "Two.", "Three."]
    assert len(server.bodies) == 4


@pytest.mark.parametrize(("call", "options"), [(Call("add", {"a": 1, "b": 2}), {"max_rounds": 1}), (Call("click"), {})])
def test_no_users_message_follows_a_result(server, call, options):
    Chat(ChatCompletions(call, "Done.").model(server), bridge, **options).send("Go.")
    assert [message["role"] for message in server.bodies[-1]["messages"]][-3:] == ["tool", "assistant", "user"]


def test_a_failed_result_with_a_file_is_no_error_to_anthropic(server):
    Chat(Anthropic([Call("click"), Call("add")], *["No."] * 5).model(server), bridge).send("Click.")
    with_file, without = server.bodies[-1]["messages"][2]["content"]
    assert (with_file["is_error"], with_file["content"][1]["type"], without["is_error"]) == (False, "image", True)
    assert json.loads(with_file["content"][0]["text"])["success"] is False


@pytest.mark.parametrize("stream", [False, True])
def test_keys_that_anthropic_refuses_get_aliases(server, stream):
    keys = ["page[size]", "page(size)", "größe", "x" * 70, "page_size_"]
    inner = {"type": "object", "properties": {"$top": {"type": "integer"}}, "required": ["$top"]}
    schema = {"type": "object", "properties": dict.fromkeys(keys, inner), "required": keys}
    odd = Registry()
    odd.add(Tool.from_schema("search", "Search.", schema, dict))
    service = Anthropic("Hello.")
    chat = Chat(service.model(server), Bridge(odd))
    chat.send("Hi.")
    sent = server.bodies[0]["tools"][0]["input_schema"]
    assert list(sent["properties"]) == sent["required"]
    arguments = {key: {each["required"][0]: n} for n, (key, each) in enumerate(sent["properties"].items())}
    service.replies += [Call("search", arguments), "Found."]
    assert turn_of(chat, "Search.", stream).results[0].data == {key: {"$top": n} for n, key in enumerate(keys)}
    assert server.bodies[-1]["messages"][-2]["content"][-1]["input"] == arguments


@pytest.mark.parametrize("number", ["NaN", "-Infinity", "1e999"])
@pytest.mark.parametrize("api", SERVICES)
def test_a_number_that_is_not_finite_never_goes_back(server, api, number):
    chat = Chat(api(Call("add", f'{{"a": {number}, "b": 1, "c": 2}}'), *["No."] * 6).model(server), bridge)
    list(chat.stream("Add."))
    assert chat.send("Hi.").status == "done"
    json.dumps(server.bodies[-1], allow_nan=False)


def paused(server, number, reason="pause_turn"):
    search = {"type": "server_tool_use", "id": f"srvtoolu_{number}", "name": "web_search", "input": {"q": number}}
    blocks, usage = [part(f"Step {number}. "), search], {"input_tokens": 10, "output_tokens": 1}
    events = [{"type": "content_block_start", "index": n, "content_block": block} for n, block in enumerate(blocks)]
    events.append({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage})
    server.answer({"content": blocks, "stop_reason": reason, "usage": usage}, events)
    return blocks


def test_a_paused_turn_goes_on_from_where_it_stood(server, ask):
    first, second, _ = paused(server, 1), paused(server, 2), paused(server, 3, "end_turn")
    reply = ask(made(AnthropicModel, server))
    assert (reply.text, reply.finish, reply.usage) == ("Step 1. Step 2. Step 3. ", "stop", Usage(30, 3))
    turns = [[{"role": "assistant", "content": blocks}] for blocks in (first, first + second)]
    assert [body["messages"] for body in server.bodies] == [HI, HI + turns[0], HI + turns[1]]
    assert len(reply.provider_data.data["content"]) == 6


def test_a_turn_that_pauses_for_ever_is_cut_off(server):
    for number in range(30):
        paused(server, number)
    assert (made(AnthropicModel, server)(HI).finish, len(server.bodies)) == ("length", 21)


def test_a_budget_for_thinking_leaves_room_for_the_answer(server):
    Anthropic("Hello.").model(server, thinking={"type": "enabled", "budget_tokens": 10_000})(HI)
    assert server.bodies[0]["max_tokens"] == 18_192


@pytest.mark.parametrize(
    ("written", "status", "sums"),
    [
        ('{"name": "add", "arguments": {"a": 1, "b": 2}}', "done", [3]),
        ('[{"name": "add", "parameters": {"a": 1, "b": 2}}]', "done", [3]),
        ('<function=add>{"a": 1, "b": 2}</function>', "done", [3]),
        ("I have added them.", "cut_off", []),
        ("", "cut_off", []),
    ],
)
@pytest.mark.parametrize("native", [False, True])
@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_comes_back_in_an_error(server, written, status, sums, native, stream):
    error = {
        "error": {"message": "Failed to call a function.", "code": "tool_use_failed", "failed_generation": written}
    }
    server.answer(error, [error], status=200 if stream else 400)
    say(server, "Three.")
    turn = turn_of(Chat(made(OpenAIModel, server, native=native), bridge), "Add 1 and 2.", stream)
    assert (turn.status, [result.data for result in turn.results]) == (status, sums)


@dataclass
class Note:
    title: str


@pytest.mark.parametrize("api", SERVICES)
def test_a_refused_schema_turns_off_the_constraint_for_its_type_alone(server, api):
    def constraint(body):
        return json.dumps([body.get(key) for key in ("response_format", "text", "output_config")])

    class Picky(api):
        def check(self, body):
            demand("title" not in constraint(body), "No.")

    model = Picky('{"title": "a"}', '{"answer": 2}', '{"title": "b"}').model(server)
    assert [Chat(model).send("?", returns=each).value for each in (Note, int, Note)] == [Note("a"), 2, Note("b")]
    assert ["json_schema" in constraint(body) for body in server.bodies[-3:]] == [False, True, False]


@pytest.mark.parametrize(
    "body",
    [
        [{"error": {"code": 400, "message": "The reason", "status": "INVALID_ARGUMENT"}}],
        {"error": "The reason"},
        {"error": "Bad Request", "message": "The reason"},
        {"detail": [{"loc": ["body", "n"], "msg": "The reason", "input": "a private text"}]},
        {"object": "error", "message": {"detail": [{"msg": "The reason"}]}},
        {"error": {"message": "Provider returned error", "metadata": {"raw": '{"error": {"message": "The reason"}}'}}},
        {"errors": [{"title": "The reason"}]},
        {"why": "The reason"},
        "<h1>The reason</h1>",
    ],
)
@pytest.mark.parametrize("api", SERVICES)
def test_an_error_gives_the_servers_reason(server, api, body):
    server.answer(body, status=400)
    with pytest.raises(ModelError, match=r"status 400.*The reason") as caught:
        made(api.model_class, server)(HI)
    assert "private" not in str(caught.value)


@pytest.mark.parametrize(
    ("status", "error", "verdict"),
    [
        *((status, "Nein.", "rejected") for status in (400, 413, 415, 422, 451)),
        *((status, "Nein.", "retryable") for status in (408, 409, 429, 500, 502, 503, 529)),
        *((status, "Nein.", None) for status in (401, 402, 403, 404)),
        (429, "Request too large for m on tokens per min", "rejected"),
        (429, "Rate limit reached. Upgrade at /settings/billing", "retryable"),
        (429, {"message": "You exceeded your quota", "code": "insufficient_quota"}, None),
        (413, "Too large for your credit balance", "rejected"),
        (500, "image input is not supported", "retryable"),
        (500, "tools param requires --jinja flag", "retryable"),
        (403, "m requires moderation, and your input was flagged", None),
        (400, "Blocked: 'What is my credit balance?'", "rejected"),
        (400, "This file is only supported in the Responses API", "rejected"),
        (429, "Rate limit reached: context window exceeded", "retryable"),
        (503, "Request too large for the context size; server busy", "retryable"),
    ],
)
@pytest.mark.parametrize("api", SERVICES)
def test_whether_an_error_is_rejected_or_retryable(server, api, status, error, verdict):
    server.answer({"error": error if isinstance(error, dict) else {"message": error}}, status=status)
    with pytest.raises(ModelError) as caught:
        made(api.model_class, server)(HI)
    assert (caught.value.rejected, caught.value.retryable) == (verdict == "rejected", verdict == "retryable")


def inside_a_response(error):
    failed = {"status": "failed", "error": error, "output": []}
    choice = {"choices": [{"error": error, "finish_reason": "error"}]}
    return [
        (OpenAIModel, {"error": error}, [chunk(content="So"), {"error": error}]),
        (OpenAIModel, choice, [choice]),
        (ResponsesModel, failed, [{"type": "response.failed", "response": failed}]),
        (ResponsesModel, failed, [{**error, "type": "error", "code": error.get("code") or error.get("type")}]),
        (AnthropicModel, {"error": error}, [{"type": "error", "error": error}]),
    ]


@pytest.mark.parametrize(
    ("fields", "is_rejected"),
    [
        ({"code": "context_length_exceeded"}, True),
        ({"type": "invalid_request_error"}, True),
        ({"code": "image_too_large"}, True),
        ({"code": 400}, True),
        ({"code": 502}, False),
        ({"type": "overloaded_error"}, False),
        ({"code": "rate_limit_exceeded"}, False),
        ({}, False),
    ],
)
@pytest.mark.parametrize("way", ["call", "astream"])
def test_an_error_inside_a_response_is_judged_by_its_code(server, ask, fields, is_rejected):
    for kind, whole, events in inside_a_response({"message": "Der Grund", **fields}):
        server.answer(whole, events)
        error = failure_of(ask, made(kind, server))
        assert (error.rejected, error.retryable, "Der Grund" in str(error)) == (is_rejected, not is_rejected, True)


@pytest.mark.parametrize("then", ["drop", "end"])
@pytest.mark.parametrize("way", ["stream", "astream"])
@pytest.mark.parametrize("api", SERVICES)
def test_a_lost_connection_is_retryable(server, ask, api, then):
    server.answer(None, [{"type": "ping"}], then=then)
    error = failure_of(ask, made(api.model_class, server))
    assert (error.rejected, error.retryable) == (False, True)


PAGE = (Path(__file__).parents[2] / "docs" / "models.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("line", re.findall(r"(?m)^\| [^|]+ \| `(.+?)` \|", PAGE))
@pytest.mark.parametrize("stream", [False, True])
def test_each_line_of_the_docs_connects(server, monkeypatch, line, stream):
    (api,) = [each for each in SERVICES if line.startswith(each.model_class.__name__)]
    monkeypatch.setenv(f"{api.model_class.provider.upper()}_BASE_URL", server.url)
    names = {api.model_class.__name__: api.model_class, "name": "m", "key": "made-up-key"}
    names["AnthropicBedrockMantle"] = partial(anthropic.AnthropicBedrockMantle, base_url=server.url)
    model = eval(re.sub(r"https?://[^/\"]+", server.url, line), names)
    server.service = api(Call("add", {"a": 1, "b": 2}), "Three.")
    turn = turn_of(Chat(model, bridge), "Add 1 and 2.", stream)
    assert (turn.text, turn.results[0].data) == ("Three.", 3)
    assert ("made-up-key" in str(server.headers[0])) == ("key" in line)
