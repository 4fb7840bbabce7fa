"""However a gateway cuts, labels or repeats a reply, it reads as the whole reply does."""

import json
import random

import pytest
from openai import OpenAI

from xmlprompt import Bridge, Chat, Registry
from xmlprompt.models import (
    AnthropicModel,
    Message,
    ModelError,
    OpenAIModel,
    Request,
    ResponsesModel,
    ToolDefinition,
    Usage,
)

TOOLS = tuple(ToolDefinition(name, "", {"type": "object"}) for name in ("delete", "delete_draft", "find"))
VALUES = ["a", "", "}{", '{"q": 1}', "thé \U0001f600", 1, True, None, {}, {"q": {"n": [{}, {"m": 2}]}}]
ID = "call_0123456789abcdef"


def chunk(finish=None, choice=0, **delta):
    return {"choices": [{"index": choice, "delta": delta, "finish_reason": finish}]}


def piece(arguments=None, name=None, call_id=None, index=0, choice=0):
    given = {"index": index, "id": call_id, "function": {"name": name, "arguments": arguments}}
    return chunk(choice=choice, tool_calls=[{key: value for key, value in given.items() if value is not None}])


def items_of(model, stream=True, tools=TOOLS):
    return list(model.respond(Request((Message("user", ("Go",)),), tools=tools, stream=stream)))


def calls_of(reply):
    def parsed(arguments):
        return json.loads(arguments or "{}") if isinstance(arguments, str) else arguments

    return [(call.name, parsed(call.arguments)) for call in reply.calls]


def made(kind, server, **options):
    return kind("m", base_url=server.url, native=True, max_retries=0, **options)


@pytest.fixture
def model(server):
    return made(OpenAIModel, server)


def cut(text, rng):
    """Pieces of the text, cut between UTF-16 units."""
    data = text.encode("utf-16-le")
    places = sorted(rng.sample(range(2, len(data), 2), min(rng.randrange(6), len(data) // 2 - 1)))
    return [data[a:b].decode("utf-16-le", "surrogatepass") for a, b in zip([0, *places], [*places, None], strict=True)]


def argument_pieces(arguments, habit, rng):
    text = json.dumps(arguments, ensure_ascii=False)
    pieces = cut(text, rng)
    return {
        "plain": pieces,
        "after a placeholder": ["{}", *pieces],
        "twice": [*pieces, *cut(text, rng)],
        "then whole": [*pieces, json.dumps(arguments)],
        "some, then whole": [*pieces[:-1], text],
        "ever longer": [text[:end] for end in range(1, len(text) + 1, 3)] + [text],
    }[habit]


def stream_of(calls, rng):
    """The events of a gateway with habits picked at random, except those that leave two readings."""
    ids = rng.choice(["own", "own, on every piece", "shared", "none", "new on every piece"])
    places = rng.choice(["own", "own", "zero", "none", "own choice"])
    habit = rng.choice(
        ["plain", "plain", "after a placeholder", "twice", "then whole", "some, then whole", "ever longer"]
    )
    repeats_name = rng.random() < 0.3 and (ids != "new on every piece" or habit == "plain")
    streams = []
    for number, (name, arguments) in enumerate(calls):
        index = {"own": number, "none": None}.get(places, 0)
        names = [name[:6], name[6:]] if name == "delete_draft" and rng.random() < 0.3 else [name]
        texts = [*[""] * len(names), *argument_pieces(arguments, habit, rng)]
        if len(names) == 1 and rng.random() < 0.5:
            del texts[0]
        events = []
        for step, text in enumerate(texts):
            call_id = {
                "own": f"{ID}{number}" if step == 0 else None,
                "own, on every piece": f"{ID}{number}",
                "shared": "call_0",
                "new on every piece": f"{ID}{number}_{step}",
            }.get(ids)
            shown = names[step] if step < len(names) else name if repeats_name else None
            events.append(piece(text, shown, call_id, index, number if places == "own choice" else 0))
        streams.append(events)
    may_interleave = places.startswith("own") or ids == "own, on every piece"
    if not may_interleave or rng.random() < 0.5:
        return [event for events in streams for event in events]
    mixed = [events.pop(0) for events in streams]
    while streams := [events for events in streams if events]:
        mixed.append(rng.choice(streams).pop(0))
    return mixed


def random_calls(rng):
    calls = []
    for number in range(rng.randint(1, 3)):
        calls.append((rng.choice(TOOLS).name, {f"k{key}": rng.choice(VALUES) for key in range(rng.randrange(3))}))
        calls[-1][1]["n"] = number
    if rng.random() < 0.3:
        calls.insert(rng.randrange(len(calls) + 1), ("now", {}))
    return calls


@pytest.mark.parametrize("seed", range(4))
def test_any_stream_gives_the_calls_of_the_whole_reply_once_each(server, model, seed):
    rng, tools = random.Random(seed), (*TOOLS, ToolDefinition("now", "", {"type": "object"}))
    for _ in range(100):
        calls = random_calls(rng)
        server.answer(None, [*(events := stream_of(calls, rng)), chunk("tool_calls")])
        reply = items_of(model, tools=tools)[-1]
        assert (calls_of(reply), reply.finish) == (calls, "stop"), events


@pytest.mark.parametrize(
    ("events", "calls"),
    [
        ([piece("", "find", ID), piece('{"q": 1}', "find", ID, index=1)], [("find", {"q": 1})]),
        ([piece("", "find", ID), piece('{"q"', index=1), piece(": 1}", None, "other", 2)], [("find", {"q": 1})]),
        ([piece('{"q": 1}'), piece(None, "find", ID)], [("find", {"q": 1})]),
        ([piece('{"q": 1}', "find", ID), piece("", "find", ID)], [("find", {"q": 1})]),
        ([piece('{"q": 1}', "find", ID), piece('{"q":1}', "find", ID, index=1)], [("find", {"q": 1})]),
        ([piece("", "find"), piece("", "delete")], [("find", {}), ("delete", {})]),
        ([piece("", "delete"), piece('{"q": 1}', "_all")], [("delete_all", {"q": 1})]),
        ([piece({"q": 1}, "find<|channel|>commentary")], [("find", {"q": 1})]),
    ],
)
def test_odd_pieces(server, model, events, calls):
    server.answer(None, [*events, chunk("tool_calls")])
    assert calls_of(items_of(model)[-1]) == calls


Q = '{"q": 1}'
ECHOES = [("", Q), ("{}", Q), (Q, "{}"), (Q, '{"q":1}'), ("", "{}")]


def listed(*events):
    return chunk(tool_calls=[event["choices"][0]["delta"]["tool_calls"][0] for event in events])


@pytest.mark.parametrize("texts", ECHOES)
@pytest.mark.parametrize("ids", ["xx", "xy", ("x", None), (None, "y"), (None, None)])
@pytest.mark.parametrize("indexes", [(0, 0), (0, 1), (None, None)])
def test_an_echo_is_a_second_call_only_under_another_id_and_another_index(server, model, texts, ids, indexes):
    server.answer(None, [*map(piece, texts, ["find"] * 2, ids, indexes), chunk("tool_calls")])
    both = [("find", json.loads(text or "{}")) for text in texts]
    one = [max(both, key=lambda call: len(call[1]))]
    assert calls_of(items_of(model)[-1]) == (both if (ids, indexes) == ("xy", (0, 1)) else one)


def test_pieces_under_changing_ids_and_then_the_whole_are_one_call(server, model):
    events = [piece(Q[:4], "find", "x"), piece(Q[4:], None, "y"), piece(Q, "find", "z")]
    server.answer(None, [*events, chunk("tool_calls")])
    assert calls_of(items_of(model)[-1]) == [("find", {"q": 1})]


@pytest.mark.parametrize("ids", ["xy", (None, None)])
@pytest.mark.parametrize("first", ["", "{}", Q])
@pytest.mark.parametrize("times", [1, 2])
def test_calls_that_one_event_lists_are_two_however_often_it_comes(server, model, ids, first, times):
    event = listed(piece(first, "find", ids[0]), piece(Q, "find", ids[1]))
    server.answer(None, [*[event] * times, chunk("tool_calls")])
    assert calls_of(items_of(model)[-1]) == [("find", json.loads(first or "{}")), ("find", {"q": 1})]


def test_a_call_keeps_the_place_of_its_placeholder_among_the_others(server, model):
    events = [piece("{}", "find", "x"), piece(Q, "delete", "y", 1), piece(Q, "find", "z")]
    server.answer(None, [*events, chunk("tool_calls")])
    assert calls_of(items_of(model)[-1]) == [("find", {"q": 1}), ("delete", {"q": 1})]


def test_the_signature_of_a_placeholder_goes_back_with_its_call(server, model):
    placeholder = piece("{}", "find", "x")
    placeholder["choices"][0]["delta"]["tool_calls"][0]["thought_signature"] = "signed"
    server.answer(None, [placeholder, piece(Q, "find", "x", 1), chunk("tool_calls")])
    (call,) = items_of(model)[-1].provider_data.data["tool_calls"]
    assert (call["thought_signature"], call["function"]["arguments"]) == ("signed", Q)


@pytest.mark.parametrize("second", ['{"q": 2}', '{"q": true}', '{"q": 1'])
def test_two_different_arguments_for_one_call_are_not_guessed_at(server, model, second):
    server.answer(None, [piece('{"q": 1}', "find", ID), piece(second), chunk("tool_calls")])
    assert [call.arguments for call in items_of(model)[-1].calls] == ['{"q": 1}' + second]


def test_a_character_that_is_split_is_shown_whole(server, model):
    server.answer(None, [chunk(content="a\ud83d"), chunk(content="\ude00b"), chunk("stop")])
    *pieces, reply = items_of(model)
    assert (pieces, reply.text) == (["a", "\U0001f600b"], "a\U0001f600b")


@pytest.mark.parametrize(("options", "calls"), [({}, [("find", {"q": 1})]), ({"n": 2}, [])])
@pytest.mark.parametrize("stream", [False, True])
def test_a_second_choice_is_part_of_the_reply_unless_it_was_asked_for(server, options, calls, stream):
    call = {"id": ID, "function": {"name": "find", "arguments": '{"q": 1}'}}
    events = [chunk("stop", content="Looking."), chunk("tool_calls", choice=1, tool_calls=[call])]
    choices = [{**event["choices"][0], "message": event["choices"][0]["delta"]} for event in events]
    server.answer({"choices": choices}, events)
    reply = items_of(made(OpenAIModel, server, **options), stream)[-1]
    assert (reply.text, calls_of(reply), reply.finish) == ("Looking.", calls, "stop")


def use(index, arguments, *pieces, call_id="toolu_1"):
    block = {"type": "tool_use", "id": call_id, "name": "find", "input": arguments}
    deltas = [{"type": "input_json_delta", "partial_json": each} for each in pieces]
    return [
        {"type": "content_block_start", "index": index, "content_block": block},
        *({"type": "content_block_delta", "index": index, "delta": delta} for delta in deltas),
    ]


@pytest.mark.parametrize(
    ("events", "arguments"),
    [
        (use(0, {}, "{}", '{"q"', ": 1}"), [{"q": 1}]),
        (use(0, {"q": 1}, '{"q": 1}', '{"q": 1}'), [{"q": 1}]),
        (use(0, {}, '{"q": "\ud83d', '\ude00"}'), [{"q": "\U0001f600"}]),
        (use(0, {}) + use(1, {}, '{"q": 1}'), [{"q": 1}]),
        (use(0, {"q": 1}) + use(1, {}, '{"q":1}'), [{"q": 1}]),
        (use(0, {}, '{"q": 1}') + use(0, {}, '{"q": 2}', call_id="toolu_2"), [{"q": 1}, {"q": 2}]),
        (use(0, {}, ""), [{}]),
    ],
)
def test_anthropics_calls(server, events, arguments):
    server.answer(None, [*events, {"type": "message_delta", "delta": {"stop_reason": "tool_use"}}])
    reply = items_of(made(AnthropicModel, server))[-1]
    assert calls_of(reply) == [("find", each) for each in arguments]
    assert [block["input"] for block in reply.provider_data.data["content"]] == arguments


@pytest.mark.parametrize("seed", range(2))
def test_responses_calls_whichever_events_are_missing(server, seed):
    rng, model = random.Random(seed), made(ResponsesModel, server)
    for _ in range(50):
        calls = random_calls(rng)
        output, events = [{"type": "reasoning", "id": "rs", "summary": []}], []
        lists_all, habit = rng.random() < 0.6, rng.choice(["plain", "twice", "after a placeholder"])
        for index, (name, arguments) in enumerate(calls, 1):
            item = {"type": "function_call", "id": f"fc{index}", "call_id": f"c{index}", "name": name}
            output.append({**item, "arguments": json.dumps(arguments)})
            event = {"type": "response.output_item.added", "output_index": index}
            begun = [{**event, "item": {**item, "arguments": "", "status": "in_progress"}}]
            for text in argument_pieces(arguments, habit, rng):
                begun.append({**event, "type": "response.function_call_arguments.delta", "delta": text})
            done = [{**event, "type": "response.output_item.done", "item": output[-1]}]
            events += rng.choice([begun + done, begun + done + done, done, begun, *([[]] if lists_all else [])])
        end = {"type": "response.completed", "response": {"output": output if lists_all else []}}
        server.answer(None, [*events, end])
        assert calls_of(items_of(model)[-1]) == calls, events


def whole(finish, tokens=2, **message):
    usage = {"prompt_tokens": 1, "completion_tokens": tokens}
    choice = {"message": {"content": "I am on it.", **message}, "finish_reason": finish}
    return {"choices": [choice], "usage": usage}, [chunk(finish, **choice["message"]), {"choices": [], "usage": usage}]


BLANK_CALL = [{"id": ID, "function": {"name": "delete", "arguments": ""}}]
TEXT = {"type": "text", "text": "I am on it."}
LOST_AT_ANTHROPIC = (
    {"content": [TEXT], "stop_reason": "tool_use"},
    [
        {"type": "content_block_start", "index": 0, "content_block": TEXT},
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}},
    ],
)


@pytest.mark.parametrize(
    ("kind", "answer"),
    [
        (OpenAIModel, whole("tool_calls")),
        (OpenAIModel, whole("function_call", function_call={"name": "", "arguments": ""})),
        (OpenAIModel, whole("tool_calls", tool_calls=[{"type": "custom", "custom": {"name": "delete"}}])),
        (OpenAIModel, whole("function_call_filter: MALFORMED_FUNCTION_CALL")),
        (OpenAIModel, whole(None, tokens=9)),
        (OpenAIModel, whole("tool_calls", tokens=9, tool_calls=BLANK_CALL)),
        (OpenAIModel, (whole("length")[0], [chunk("length", tool_calls=BLANK_CALL), chunk("stop")])),
        (OpenAIModel, (whole("length")[0], [chunk("length", content="I"), {"error": {"code": 400}}])),
        (AnthropicModel, LOST_AT_ANTHROPIC),
    ],
)
@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_that_lost_its_call_or_ran_out_of_tokens_is_cut_off(server, kind, answer, stream):
    tools, ran = Registry(), []
    tools.tool(lambda only="all": ran.append(only), name="delete")
    server.answer(*answer)
    chat = Chat(made(kind, server, max_tokens=9), Bridge(tools))
    turn = list(chat.stream("Delete."))[-1] if stream else chat.send("Delete.")
    assert (turn.status, ran) == ("cut_off", [])


@pytest.mark.parametrize("answer", [whole(None, tokens=8), whole("", function_call={"name": "", "arguments": ""})])
@pytest.mark.parametrize("stream", [False, True])
def test_a_reply_with_no_reason_is_whole_below_its_limit(server, answer, stream):
    server.answer(*answer)
    reply = items_of(made(OpenAIModel, server, max_tokens=9), stream)[-1]
    assert (reply.finish, reply.calls) == ("stop", ())


def test_usage_on_every_chunk_does_not_close_a_stream(server, model):
    server.answer(None, [{**chunk(content="The total"), "usage": {"prompt_tokens": 1, "completion_tokens": 2}}])
    with pytest.raises(ModelError, match="no finish reason"):
        items_of(model)


@pytest.mark.parametrize("cached", ["num_cached_tokens", "prompt_cache_hit_tokens", "cached_tokens"])
@pytest.mark.parametrize("place", ["event", "choice", "x_groq"])
def test_usage_wherever_it_stands(server, model, place, cached):
    last = chunk("stop", content="Hi")
    holder = {"event": last, "choice": last["choices"][0], "x_groq": last.setdefault("x_groq", {})}[place]
    holder["usage"] = {"prompt_tokens": 9, "completion_tokens": 3, cached: 7}
    server.answer(None, [last])
    usage = items_of(model)[-1].usage
    assert (usage, usage.cached_tokens) == (Usage(9, 3), 7)


@pytest.mark.parametrize("final", [{"input_tokens": 0, "cache_read_input_tokens": 500}, {"input_tokens": 0}, {}])
def test_anthropics_input_is_counted_once(server, final):
    start = {"type": "message_start", "message": {"usage": {"input_tokens": 500}}}
    end = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {**final, "output_tokens": 3}}
    server.answer(None, [start, end])
    assert items_of(made(AnthropicModel, server))[-1].usage == Usage(500, 3)


def test_an_event_that_is_null_does_not_end_a_stream(server, model):
    server.answer({}, [piece("{}", "delete", ID), chunk("tool_calls"), None, {"error": {"message": "Broken."}}])
    with pytest.raises(ModelError):
        items_of(model)


def test_a_tracing_library_may_wrap_the_stream(server):
    class Wrapped:
        def __init__(self, stream):
            self.stream, self.close = stream, stream.close

        def __iter__(self):
            yield from self.stream

    client = OpenAI(base_url=server.url, api_key="unused")
    create = client.chat.completions.create
    client.chat.completions.create = lambda **body: Wrapped(create(**body))
    server.answer({}, [chunk("stop", content="Hello.")])
    assert items_of(OpenAIModel("m", client=client))[-1].text == "Hello."


def test_a_refused_option_is_named_as_the_cause(server, model):
    server.fail(400, "Unsupported parameter: 'temperature' is not supported with this model.")
    with pytest.raises(ModelError, match=r"Check the model's options\.$"):
        items_of(model)
