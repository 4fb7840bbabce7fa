"""Chats on each API's own tool calling, against stand-ins that are as strict as the services."""

import asyncio
import json
from dataclasses import dataclass

import chat_ways
import pytest
from openai import AsyncOpenAI
from sample_tools import FIXTURES, call, ran
from services import SERVICES, Anthropic, Call, ChatCompletions, Refused, Responses

from xmlprompt import Bridge, Chat, File, Registry, Tool, ToolCall
from xmlprompt.models import (
    Message,
    ModelError,
    OpenAIModel,
    RecordedModel,
    Request,
    ResponsesModel,
    ResultPart,
    ScriptedModel,
    ToolDefinition,
    WrappedModel,
)

PNG, PDF = File(b"\x89PNG-picture"), File(b"%PDF-paper", name="paper.pdf")
ADD, PAY = Call("add", {"a": 1, "b": 2}), Call("pay", {"amount": 5})

tools = Registry()


@tools.tool
def add(a: int, b: int):
    return a + b


@tools.tool(approval=True)
def pay(amount: int):
    return f"paid {amount}"


@tools.tool(when=lambda context: context.get("camera"))
def photo():
    return {"shots": [PNG]}


bridge = Bridge(tools)


@pytest.fixture(params=SERVICES)
def api(request):
    return request.param


@pytest.fixture
def send(way):
    def send(chat, message, **options):
        if "call" in way:
            return chat_ways.send(way, chat, message, **options)
        *events, turn = chat_ways.events_of(getattr(chat, way)(message, **options))
        assert "".join(event for event in events if isinstance(event, str)).endswith(turn.text)
        return turn

    return send


def sent_back(service):
    """For each piece of reasoning but the last, whether the last request held it."""
    return [each in json.dumps(service.bodies[-1]) for each in service.issued[:-1]]


def test_calls_run_and_the_turn_goes_back_as_it_came(api, server, send):
    service = api(["One moment.", ADD, Call("add", {"a": "3", "b": 4})], "Three and seven.", "Bye.")
    chat = Chat(service.model(server), bridge, system="Be kind.")
    turn = send(chat, "Add them.")
    assert (turn.text, [result.data for result in turn.results]) == ("Three and seven.", [3, 7])
    assert (turn.usage.input_tokens, turn.usage.cached_tokens) == (20, 8)
    assert json.dumps(service.bodies[1]).count(turn.results[0].call.id) == 2
    send(chat, "Thanks.")
    assert sent_back(service) == [True, True]
    assert "<call>" not in json.dumps(service.bodies)


@pytest.mark.parametrize("second_api", [*SERVICES, None])
def test_a_paused_chat_resumes_on_any_model(api, server, second_api):
    first = api(ADD, ["Paying.", PAY])
    chat = Chat(first.model(server), bridge)
    (pending,) = chat.send("Pay.").pending
    second = first if second_api is api else second_api and second_api()
    if second:
        second.replies += ["Paid.", "Bye."]
    later = Chat(second.model(server) if second else ScriptedModel(["Paid.", "Bye."]), bridge)
    later.load(chat.save())
    turn = later.resume({pending.id: True})
    assert (turn.text, turn.results[-1].data, later.send("Thanks").text) == ("Paid.", "paid 5", "Bye.")
    if second:
        assert [each in json.dumps(second.bodies[-1]) for each in first.issued[:2]] == [second is first] * 2
        assert "paid 5" in json.dumps(second.bodies[-1])


def test_reasoning_goes_to_no_other_model_on_the_same_api(server):
    service = ChatCompletions(ADD, "Three.", "Bye.")
    chat = Chat(service.model(server), bridge)
    chat.send("Add.")
    other = Chat(OpenAIModel("gemini-3", base_url=server.url, native=True), bridge)
    other.load(chat.save())
    other.send("Thanks.")
    assert sent_back(service) == [False, False]
    assert "skip_thought_signature_validator" in json.dumps(service.bodies[-1])


def test_a_chat_of_version_1_resumes(api, server):
    chat = Chat(api("Paid.").model(server), bridge)
    chat.load((FIXTURES / "chat_v1.json").read_bytes())
    assert chat.resume({"call_2": True}).text == "Paid."


def test_the_interview_serves_native_calls(api, server, send):
    service = api(Call("add", {"a": 1}), "2", "Three.")
    assert ran(send(Chat(service.model(server), bridge), "Add 1 and 2.")) == [("add", {"a": 1, "b": 2})]
    assert ["tools" in body for body in service.bodies] == [True, False, True]
    assert sent_back(service) == [True, False]
    assert "the arguments were" in json.dumps(service.bodies[-1])


@pytest.mark.parametrize(
    "reply",
    [
        Call("no such tool!", {}),
        Call("add", '{"a": 1, "b'),
        Call("add", {"a": 1, "b": 2, "c": 3}),
        '<call>{"name": "add", "arguments": {oops</call>',
    ],
)
def test_a_bad_call_is_answered(api, server, reply):
    service = api(reply, "Sorry.")
    turn = Chat(service.model(server), bridge).send("Add.")
    assert ([result.ok for result in turn.results], turn.text) == ([False], "Sorry.")
    assert "Not run" in json.dumps(service.bodies[-1])


@pytest.mark.parametrize(
    ("reply", "sums"),
    [(call("add", a=1, b=2), [3]), ([call("add", a="1", b=2), ADD], [3]), ([call("add", a=5, b=5), ADD], [3, None])],
)
def test_a_call_in_text_is_read_and_runs_once(api, server, send, reply, sums):
    service = api(reply, "Done.")
    assert [result.data for result in send(Chat(service.model(server), bridge), "Add.").results] == sums
    assert sent_back(service) == [True]


@pytest.mark.parametrize("given", ["", "call_0"])
def test_ids_are_unique_whatever_the_server_sends(api, server, send, given):
    calls = [Call("add", {"a": n, "b": 0}, given) for n in range(3)]
    turn = send(Chat(api(calls[:2], calls[2], "Done.").model(server), bridge), "Add.")
    assert len({result.call.id for result in turn.results if result.ok}) == 3


def test_a_counted_id_goes_back_but_is_no_idempotency_key(server):
    service = ChatCompletions(*[ADD._replace(id="call_0"), "Three."] * 2)
    first, second = (Chat(service.model(server), bridge).send("Add.").results[0].call.id for _ in range(2))
    assert first != second
    assert service.bodies[1]["messages"][-1]["tool_call_id"] == "call_0"


def test_names_ids_and_schemas_that_a_provider_refuses(api, server):
    odd = Registry()
    pair = {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]}
    draft_7 = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"pair": pair}}
    forms = {"anyOf": [{"properties": {key: {"type": "string"}}, "required": [key]} for key in "ab"]}
    for name, schema in {"geo.find": draft_7, "geo_find": forms, "café/" + "x" * 90: {"type": "object"}}.items():
        odd.add(Tool.from_schema(name, "", schema, lambda arguments: "ok"))

    @odd.tool
    def plot(point: tuple[int, str]): ...

    chat = Chat(ScriptedModel([ToolCall("geo.find", {}, "functions.geo.find:0"), "Found."]), Bridge(odd))
    chat.send("Find.")
    service = api("Hello.")
    later = Chat(service.model(server), Bridge(odd))
    later.load(chat.save())
    later.send("Hi.")
    names = [tool.get("function", tool)["name"] for tool in service.bodies[0]["tools"]]
    service.replies += [[Call(names[0], {"pair": ["a", 1]}), Call(names[1], {"b": "x"}), Call(names[2])], "Done."]
    assert [name for name, _ in ran(later.send("Go."))] == list(odd.tools)[:3]


def test_withholding_the_tools_changes_nothing_that_came_before(api, server):
    service = api(ADD, "Three.", "Bye.")
    chat = Chat(service.model(server), bridge, max_rounds=1)
    chat.send("Add.")
    chat.send("Thanks.")
    assert [body.get("tool_choice") in ("none", {"type": "none"}) for body in service.bodies] == [False, True, False]
    assert service.bodies[0]["tools"] == service.bodies[1]["tools"]
    assert sent_back(service) == [True, True]


def test_a_server_that_ignores_tool_choice_gets_no_tools_next_time(server):
    service = ChatCompletions(ADD, Call("add", {"a": 0, "b": 0}), "Three.")
    chat = Chat(service.model(server), bridge, max_rounds=1)
    assert [result.ok for result in chat.send("Add.").results] == [True, False]
    assert (chat.resume().text, "tools" in service.bodies[-1]) == ("Three.", False)


def test_calls_stay_in_the_history_when_no_tools_are_left(api, server):
    service = api(ADD, "Three.", "Bye.")
    chat, later = Chat(service.model(server), bridge), Chat(service.model(server))
    chat.send("Add.")
    later.load(chat.save())
    assert later.send("Thanks.").text == "Bye."
    assert "I will use add" in json.dumps(service.bodies[-1])


def test_a_new_message_answers_the_calls_that_it_drops(api, server):
    chat = Chat(api([ADD, PAY], "Fine.").model(server), bridge)
    chat.send("Pay.")
    assert [result.call.name for result in chat.send("Never mind.").dropped] == ["add", "pay"]


@pytest.mark.parametrize("cache", [False, True])
@pytest.mark.parametrize("change", ["system", "tools", "trim"])
def test_thinking_is_dropped_when_its_history_changes_and_kept_after_that(server, change, cache):
    service = Anthropic("One.", "Two.", ADD, "Three.")
    options = {"system": lambda context: f"Day {context.get('day')}", "max_messages": 4 if change == "trim" else None}
    chat = Chat(service.model(server, cache=cache), bridge, **options)
    chat.send("a")
    chat.send("b")
    chat.send("c", context={"system": {"day": 2}, "tools": {"camera": True}, "trim": {}}[change])
    assert sent_back(service) == [False, False, True]


def test_thinking_is_never_left_out_of_the_middle(server):
    service = Anthropic("One.", "Two.", "Three.")
    chat = Chat(service.model(server), system=lambda context: context["system"])
    for system in "aba":
        chat.send("Hi", context={"system": system})
    assert sent_back(service) == [False, False]


def test_cache_marks(server):
    service = Anthropic(ADD, "Three.")
    chat = Chat(service.model(server, cache=True), bridge, system="Be kind.")
    chat.send("Add.")
    body = service.bodies[-1]
    assert all("cache_control" in part[-1] for part in (body["tools"], body["system"], body["messages"][-1]["content"]))
    assert (json.dumps(body).count("cache_control"), "cache_control" in chat.save()) == (3, False)
    assert sent_back(service) == [True]


@pytest.mark.parametrize(
    ("api", "damage"),
    [
        *((api, ('"add"', '"a.dd"')) for api in SERVICES),
        *((api, ("000000000001", "0000 0000001")) for api in SERVICES),
        (Anthropic, ("Thought 1", "Thought one")),
        (Anthropic, ("Add.", "Subtract.")),
        (Anthropic, ('"type": "tool_result"', '"type": "image"')),
        (ChatCompletions, ('"role": "tool"', '"role": "user"')),
        (Responses, ('"type": "function_call_output"', '"role": "user"')),
        (Responses, ("-whole", "")),
    ],
)
def test_the_stand_ins_are_strict(server, api, damage):
    service = api(ADD, "Three.")
    Chat(service.model(server), bridge).send("Add.")
    with pytest.raises(Refused):
        service.check(json.loads(json.dumps(service.bodies[-1]).replace(*damage)))


def test_native_false_uses_text(api, server, send):
    service = api(call("add", a=1, b=2), "Three.")
    assert ran(send(Chat(service.model(server, native=False), bridge), "Add.")) == [("add", {"a": 1, "b": 2})]
    assert ("tools" in service.bodies[0], sent_back(service)) == (False, [False])


def test_wrapping_and_recording_lose_nothing(api, server, send, tmp_path):
    class Counted(WrappedModel):
        def respond(self, request):
            seen.append(request.stream)
            yield from super().respond(request)

    service, seen, path = api(ADD, "Three."), [], tmp_path / "replies.jsonl"
    live = send(Chat(RecordedModel(path, Counted(service.model(server))), bridge), "Add.")
    replayed = send(Chat(RecordedModel(path), bridge), "Add.")
    assert (replayed, replayed.usage.cached_tokens) == (live, 8)
    assert (seen, sent_back(service)) == ([bool(service.bodies[0].get("stream"))] * 2, [True])
    with pytest.raises(ModelError, match=r"no reply to this request.*Subtract"):
        send(Chat(RecordedModel(path), bridge), "Subtract.")


@pytest.mark.parametrize("native", [True, False])
def test_files_keep_their_place_also_after_loading(api, server, native):
    service = api(Call("photo") if native else call("photo"), "A cat.", "Bye.")
    chat, later = (Chat(service.model(server, native=native), bridge) for _ in range(2))
    chat.send(["Before", PDF, "After"], context={"camera": True})
    later.load(chat.save())
    later.send("Thanks.", context={"camera": True})
    body = json.dumps(service.bodies[-1])
    pdf, image = {Anthropic: ("document", "image"), ChatCompletions: ("file", "image_url")}.get(
        api, ("input_file", "input_image")
    )
    expected = ["Before", f'"type": "{pdf}"', PDF.base64(), "After", f'"type": "{image}"', PNG.base64(), "A cat."]
    assert sorted(expected, key=body.index) == expected


@dataclass
class Point:
    x: int
    label: str = "none"


@pytest.mark.parametrize(
    ("returns", "reply", "value"), [(Point, '{"x": 1, "label": null}', Point(1)), (list[int], '{"answer": [1]}', [1])]
)
def test_a_typed_answer_is_constrained_and_still_validated(api, server, returns, reply, value):
    service = api('{"x": 1, "stray": 2}', reply)
    assert Chat(service.model(server)).send("Where?", returns=returns).value == value
    for body in service.bodies:
        asked = body.get("response_format") or (body.get("text") or body["output_config"])["format"]
        assert (asked["type"], asked.get("json_schema", asked)["schema"]["type"]) == ("json_schema", "object")


def test_no_constraint_keeps_a_model_from_calling(server):
    service = ChatCompletions(call("add", a=1, b=2), '{"x": 3}')
    assert Chat(service.model(server, native=False), bridge, max_rounds=1).send("?", returns=Point).value == Point(3)
    assert ["response_format" in body for body in service.bodies] == [False, True]


def test_a_server_that_refuses_the_constraint_is_asked_without_it(server):
    class Older(ChatCompletions):
        def check(self, body):
            if "response_format" in body:
                raise Refused("unknown field response_format")

    service = Older(*['{"x": 1}'] * 2)
    chat = Chat(service.model(server))
    assert [chat.send(text, returns=Point).value for text in "ab"] == [Point(1)] * 2
    assert [body.get("response_format", {}).get("type") for body in service.bodies] == [
        "json_schema",
        "json_object",
        None,
        None,
    ]


def test_a_passing_fault_does_not_end_the_constraint_for_good(server):
    service = Anthropic(*['{"x": 1}'] * 2)
    server.fail(500, "Internal server error")
    chat = Chat(service.model(server))
    assert [chat.send(text, returns=Point).value for text in "ab"] == [Point(1)] * 2
    assert ["output_config" in body for body in server.bodies] == [True, False, True]


@pytest.mark.parametrize("complaint", ["max_tokens is too large: 99999", "prompt is too long"])
@pytest.mark.parametrize(("status", "is_kept"), [(400, False), (503, True)])
def test_the_status_and_not_the_words_decide_whether_a_message_stays(api, server, complaint, status, is_kept):
    server.fail(status, complaint)
    chat = Chat(api("Hello.").model(server))
    with pytest.raises(ModelError):
        chat.send("My order is 77.")
    chat.send("Hi")
    assert ("77" in str(chat.messages)) == is_kept


def test_half_a_character_in_a_reply_does_not_break_later_requests(api, server):
    chat = Chat(api(["Look \ud83d", Call("add", {"a": "\ud83d"})], "UNKNOWN", "Sorry.", "Bye.").model(server), bridge)
    assert [chat.send(text).text for text in "ab"] == ["Sorry.", "Bye."]


def test_a_bare_wrapper_serves_an_async_client(server):
    ChatCompletions("Hello.").model(server)

    async def send():
        async with AsyncOpenAI(base_url=server.url, api_key="unused") as client:
            return await Chat(WrappedModel(OpenAIModel("m", client=client))).asend("Hi")

    assert asyncio.run(send()).text == "Hello."


def test_a_subclass_that_overrides_calling_keeps_its_native_calls(api, server):
    model = api("Hello.").model(server)

    class Loud(type(model)):
        def __call__(self, messages):
            return super().__call__(messages).text.upper()

    model.__class__ = Loud
    assert Chat(model, bridge).send("Hi").text == "Hello."
    assert server.bodies[-1]["tools"]


def test_commentary_is_no_part_of_the_answer(server, send):
    items, events = [], []
    for phase, text in (("commentary", "I will check."), ("final_answer", '{"x": 3}')):
        items.append({"type": "message", "phase": phase, "content": [{"type": "output_text", "text": text}]})
        events.append({"type": "response.output_item.added", "item": items[-1]})
        events.append({"type": "response.output_text.delta", "delta": text})
    whole = {"status": "completed", "output": items}
    server.answer(whole, [*events, {"type": "response.completed", "response": whole}])
    assert send(Chat(ResponsesModel("m", base_url=server.url)), "Where?", returns=Point).value == Point(3)


def test_two_bare_calls_in_one_delta_stay_two(server):
    delta = {"tool_calls": [{"function": {"name": "roll"}}] * 2}
    server.answer(None, [{"choices": [{"delta": delta, "finish_reason": "tool_calls"}]}])
    *_, reply = OpenAIModel("m", base_url=server.url).stream([{"role": "user", "content": "Roll."}])
    assert reply.text.count("roll") == 2


def test_a_message_that_the_server_rejects_does_not_poison_the_chat(server):
    class Small(ChatCompletions):
        def check(self, body):
            if len(json.dumps(body)) > 500:
                raise Refused("maximum context length exceeded")

    chat = Chat(Small("Hello.").model(server))
    with pytest.raises(ModelError, match="context"):
        chat.send("word " * 200)
    assert chat.send("Open caf\udce9.txt").text == "Hello."


@pytest.mark.parametrize(
    ("response", "status"),
    [
        ({"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}, "cut_off"),
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "refused"),
        ({"status": "cancelled"}, "cut_off"),
    ],
)
def test_a_response_that_is_not_whole_runs_nothing(server, send, response, status):
    whole = {
        **response,
        "output": [{"type": "function_call", "call_id": "c", "name": "add", "arguments": '{"a": 1, "b": 2}'}],
    }
    server.answer(whole, [{"type": "response.incomplete", "response": whole}])
    turn = send(Chat(ResponsesModel("m", base_url=server.url), bridge), "Add.")
    assert (turn.status, [result.ok for result in turn.results]) == (status, [False])


def test_a_failed_response_is_an_error(server, ask):
    whole = {"status": "failed", "error": {"message": "Overloaded"}, "output": []}
    server.answer(whole, [{"type": "response.failed", "response": whole}])
    with pytest.raises(ModelError, match=r"Overloaded.*try again later"):
        ask(ResponsesModel("m", base_url=server.url))


def test_a_request_made_by_hand_loses_no_result_under_the_users_role(api, server):
    service, asked = api("Three."), ToolCall("add", {"a": 1, "b": 2})
    messages = [("user", "Add."), ("assistant", asked), ("user", ResultPart(asked.id, "add", True, "the sum"))]
    offered = (ToolDefinition("add", "Add.", tools.tools["add"].schema),)
    list(
        service.model(server).respond(Request(tuple(Message(role, (part,)) for role, part in messages), tools=offered))
    )
    assert "the sum" in json.dumps(service.bodies[0])
