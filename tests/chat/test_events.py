import asyncio
from types import SimpleNamespace

import pytest
from chat_ways import both_formats, moved, resume, send
from services import SERVICES, Call

from xmlprompt import Bridge, Chat, Registry, Reply, ReplyEvent, RequestEvent, ToolCall, ToolResult
from xmlprompt.models import ModelError, ScriptedModel, Usage

tools = Registry()


@tools.tool
def double(n: int):
    return 2 * n


@tools.tool(approval=True)
def pay():
    return "paid"


bridge = Bridge(tools)


def outline(events):
    words = {RequestEvent: "request", ReplyEvent: "reply", ToolCall: "call", ToolResult: "result"}
    return " ".join(words[type(event)] for event in events)


@both_formats
@pytest.mark.parametrize("is_async", [False, True])
def test_every_request_call_and_result_is_heard_in_order(way, native, is_async):
    heard = []

    async def hear(event):
        await asyncio.sleep(0)
        heard.append(event)

    replies = [
        Reply("", usage=Usage(10, 1), calls=[ToolCall("double", {"n": "some"})]),
        Reply("2", usage=Usage(20, 2)),
        Reply('[{"n": 4}]', usage=Usage(30, 3)),
        "[4]",
    ]
    model = ScriptedModel(replies, native=native)
    turn = send(way, Chat(model, bridge, on_event=hear if is_async else heard.append), "Go.", returns=list[int])
    assert outline(heard) == "request reply request reply call result request reply request reply"
    requests, ends = ([event for event in heard if type(event) is kind] for kind in (RequestEvent, ReplyEvent))
    assert [e.purpose for e in requests] == [e.purpose for e in ends] == ["reply", "question", "reply", "correction"]
    assert [event.request.as_dicts() for event in requests] == model.requests
    assert sum((event.usage for event in ends), Usage()) == turn.usage == Usage(60, 6)
    assert (heard[4].arguments, heard[5].data) == ({"n": 2}, 4)


@pytest.mark.parametrize("api", SERVICES)
def test_the_usage_of_the_services_is_heard(api, server, way):
    heard = []
    send(way, Chat(api(Call("double", {"n": 1}), "Two.").model(server), bridge, on_event=heard.append), "Go.")
    assert [event.usage for event in heard if isinstance(event, ReplyEvent)] == [Usage(10, 2)] * 2


def test_seconds_are_those_of_the_request_alone(way, monkeypatch):
    clock, heard = [0], []
    monkeypatch.setattr("xmlprompt.chat._requests.time", SimpleNamespace(perf_counter=lambda: clock[0]))

    def model(messages):
        clock[0] += 3
        return "Hello."

    def slow_listener(event):
        clock[0] += 100
        heard.append(event)

    send(way, Chat(model, on_event=slow_listener), "Hi")
    assert heard[1].seconds == 3


def test_a_failed_request_is_heard(way):
    heard, error = [], ModelError("down")
    with pytest.raises(ModelError):
        send(way, Chat(ScriptedModel(error), on_event=heard.append), "Hi")
    assert (outline(heard), heard[1].error, heard[1].reply) == ("request reply", error, None)


@both_formats
@pytest.mark.parametrize("decision", [True, False])
def test_a_paused_call_is_heard_once_when_it_is_decided(way, native, decision):
    heard, model = [], ScriptedModel([ToolCall("pay", {}), "Done."], native=native)
    chat = Chat(model, bridge, on_event=heard.append)
    (call,) = send(way, chat, "Pay.").pending
    resume(way, moved(chat, Chat(model, bridge, on_event=heard.append)), {call.id: decision})
    assert (outline(heard), heard[3].ok) == ("request reply call result request reply", decision)


def test_a_stream_has_no_events_of_requests():
    events = list(Chat(ScriptedModel("Hi"), on_event=lambda event: None).stream("Hi"))
    assert events[:-1] == ["Hi"]


@both_formats
@pytest.mark.parametrize("failing_event", range(6))
def test_a_listener_that_raises_stops_the_turn_and_no_call_runs_twice(way, native, failing_event):
    heard, runs, registry = [], [], Registry()

    @registry.tool
    def order():
        runs.append(1)

    def hear(event):
        heard.append(event)
        if len(heard) == failing_event + 1:
            raise OSError("the log is full")

    def script():
        while True:
            yield "Done." if runs else ToolCall("order", {})

    chat = Chat(ScriptedModel(script(), native=native), Bridge(registry), on_event=hear)
    with pytest.raises(OSError, match="the log is full"):
        send(way, chat, "Order.")
    assert (resume(way, chat).text, runs) == ("Done.", [1])


@both_formats
def test_a_refused_call_that_was_held_up_is_heard_after_loading(way, native):
    heard = []
    model = ScriptedModel([[ToolCall("nope", {}), ToolCall("pay", {}), ToolCall("pay", {})], "Paid."], native=native)
    chat = Chat(model, bridge, on_event=heard.append)
    for call in send(way, chat, "Pay twice.").pending:
        chat = moved(chat, Chat(model, bridge, on_event=heard.append))
        resume(way, chat, {call.id: True})
    assert [event.call.name for event in heard if isinstance(event, ToolResult)] == ["nope", "pay", "pay"]
