"""Chats as tools, and random walks through all the ways in which a turn can pause."""

import asyncio
import json
import random
from collections import Counter
from itertools import count, repeat
from typing import Annotated

import pytest
from chat_ways import both_formats, moved, resume, send

from xmlprompt import (
    Bridge,
    Chat,
    Defer,
    Grounded,
    Injected,
    Limits,
    Registry,
    Reply,
    Tool,
    ToolCall,
    ToolError,
    ToolResult,
)
from xmlprompt.models import Model, ModelError, ScriptedModel, Usage

ASK, REFUND = ToolCall("ask", {"message": "Refund 20."}), ToolCall("refund", {"amount": 20})


@pytest.fixture
def ran():
    return []


@pytest.fixture
def desk(ran):
    registry = Registry()

    @registry.tool(approval=True)
    def refund(amount: int, user: Injected[str] = "") -> str:
        ran.append((amount, user))
        return "Refunded."

    @registry.tool
    def note(account: Annotated[str, Grounded] = "") -> str:
        ran.append(account)
        return "Noted."

    @registry.tool
    def locate() -> str:
        ran.append("locate")
        raise Defer

    return registry


def nested(desk, outer, inner, *, native=False, inner_options=None, **options):
    helper = Chat(ScriptedModel(inner, native=native), tools=desk, **inner_options or {})
    return Chat(ScriptedModel(outer, native=native), tools=[helper.as_tool("ask", "Ask the desk."), desk], **options)


def costing(tokens, *calls):
    return Reply("" if calls else "Done.", usage=Usage(tokens, 0), calls=calls)


@both_formats
def test_an_inner_approval_survives_a_restart_and_runs_once(way, native, desk, ran):
    first = nested(desk, [ASK], [REFUND], native=native)
    turn = send(way, first, "I want my money back.")
    (call,) = turn.pending
    assert (turn.status, call.name, call.arguments, ran) == ("pending", "refund", {"amount": 20}, [])
    later = moved(first, nested(desk, ["On its way."], ["I refunded 15."], native=native))
    assert later.turn.pending == [call]
    turn = resume(way, later, {call.id: {"amount": 15}}, {"user": "u7"})
    assert (turn.text, [result.data for result in turn.results]) == ("On its way.", ["I refunded 15."])
    resume(way, moved(later, nested(desk, [], [])), {call.id: True})
    assert ran == [(15, "u7")]


def test_an_inner_call_may_be_deferred(way, desk, ran):
    first = nested(desk, [ASK], [ToolCall("locate", {})])
    (call,) = send(way, first, "Where?").deferred
    later = moved(first, nested(desk, ["Oslo."], ["It is Oslo."]))
    assert resume(way, later, {call.id: ToolResult(data="Oslo")}).results[0].data == "It is Oslo."
    assert ran == ["locate"]


@pytest.mark.parametrize(("decision", "outcome"), [(True, "succeeded"), (False, "skipped")])
def test_later_outer_calls_wait_for_the_inner_decision(desk, ran, decision, outcome):
    chat = nested(desk, [[ASK, ToolCall("note", {})], "Done."], [REFUND, "Dealt with."])
    turn = chat.send("Refund and note it.")
    assert ([call.name for call in turn.waiting], ran) == (["refund", "note"], [])
    assert chat.resume({turn.pending[0].id: decision}).results[1].outcome == outcome


def test_a_new_message_drops_the_inner_call_too(desk, ran):
    chat = nested(desk, [ASK, "Fine."], [REFUND])
    chat.send("Refund.")
    assert ([each.call.name for each in chat.send("Stop.").dropped], ran) == (["refund", "ask"], [])
    chat.load(chat.save())


def test_a_dropped_helper_says_what_it_has_done(desk):
    chat = nested(desk, [ASK, "Fine."], [ToolCall("note", {}), ToolCall("locate", {})])
    chat.send("Note it.")
    turn = chat.send("Stop.")
    assert [(call["name"], call["outcome"]) for call in turn.dropped[-1].data] == [
        ("note", "succeeded"),
        ("locate", "dropped"),
    ]
    assert '"outcome": "succeeded"' in turn.transcript()


@pytest.mark.parametrize("decision", [True, False])
def test_the_outer_stream_tells_how_a_shown_inner_call_ended(desk, decision):
    chat = nested(desk, [ASK, "Done."], [REFUND, ToolCall("note", {}), "Dealt with."])
    events = chat.stream_resume({chat.send("Refund.").pending[0].id: decision})
    assert [event.call.name for event in events if isinstance(event, ToolResult)] == ["refund", "ask"]


def test_each_call_starts_from_the_given_messages_alone():
    model = ScriptedModel(["Hello.", "One.", "Two."])
    helper = Chat(model, messages=[{"role": "user", "content": "a"}, {"role": "assistant", "content": "b"}])
    helper.send("A private word.")
    tool = helper.as_tool("ask", "Ask.")
    for secret in ("first", "second"):
        Chat(ScriptedModel([ToolCall("ask", {"message": secret}), "Done."]), tools=[tool]).send("Go.")
    assert [message["content"] for message in model.requests[2]] == ["a", "b", "second"]
    assert len(helper.history) == 4


def test_inner_calls_never_share_an_id(desk):
    same = ToolCall("refund", {"amount": 20}, "call_0")
    tool = Chat(ScriptedModel([same, same], native=True), tools=desk).as_tool("ask", "Ask.")
    asks = [ToolCall("ask", {"message": "a"}, "call_0"), ToolCall("ask", {"message": "b"}, "call_1")]
    registry = Registry()
    registry.add(tool)
    turn = Chat(ScriptedModel([asks], native=True), Bridge(registry, concurrent=True)).send("Go.")
    assert len({call.id for call in turn.pending} - {"call_0", "call_1"}) == 2


def test_the_cap_stops_an_inner_chat_and_resume_goes_on_with_it(way, desk, ran):
    outer = [costing(100, ASK), costing(100)]
    inner = [costing(600, ToolCall("note", {})), costing(600, ToolCall("note", {"account": "A1"})), costing(50)]
    first = nested(desk, outer[:1], inner[:2], max_total_tokens=1000)
    turn = send(way, first, "Note A1.")
    assert (turn.status, turn.usage, turn.results) == ("over_budget", Usage(1300, 0), [])
    turn = resume(way, moved(first, nested(desk, outer[1:], inner[2:], max_total_tokens=1000)))
    assert (turn.status, turn.usage, ran) == ("done", Usage(1450, 0), ["", "A1"])


def test_an_inner_chat_that_gives_no_answer_says_what_it_has_done(desk):
    inner = [costing(600, ToolCall("note", {}))]
    (result,) = nested(desk, [ASK, "Sorry."], inner, inner_options={"max_total_tokens": 500}).send("Go.").results
    assert (result.ok, result.data) == (False, [{"name": "note", "arguments": {}, "outcome": "succeeded"}])


@pytest.mark.parametrize("rejected", [False, True])
def test_an_inner_model_error_reaches_the_app(way, desk, ran, rejected):
    chat = nested(desk, [ASK, "Done."], [ToolCall("note", {}), ModelError("Down.", rejected=rejected), "Noted."])
    with pytest.raises(ModelError, match="Down"):
        send(way, chat, "Go.")
    assert (chat.turn.status, chat.turn.results) == ("interrupted", [])
    chat.load(chat.save())
    assert (resume(way, chat).results[0].data, ran) == ("Noted.", [""])


def test_cancelling_the_outer_turn_cancels_the_inner():
    async def main():
        started, seen = asyncio.Event(), []

        async def wait() -> None:
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                seen.append("stopped")

        helper = Chat(ScriptedModel([ToolCall("wait", {}), "Cut short."]), tools=[wait])
        chat = Chat(ScriptedModel([ASK, "Done."]), tools=[helper.as_tool("ask", "Ask.")])
        task = asyncio.create_task(chat.asend("Go."))
        await started.wait()
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert (await chat.aresume()).results[0].data == "Cut short."
        return seen

    assert asyncio.run(main()) == ["stopped"]


def test_a_chat_that_reaches_itself_stops_at_the_limit():
    registry, first_requests = Registry(), []

    def model(messages):
        if len(messages) > 2:
            return "Done."
        first_requests.append(messages)
        return Reply("", calls=[ASK])

    chat = Chat(model, Bridge(registry, limits=Limits(inner_chats=3)))
    registry.add(chat.as_tool("ask", "Ask yourself."))
    assert (chat.send("Go.").status, len(first_requests)) == ("done", 4)


@pytest.mark.parametrize(("said", "expected"), [("Note account 4071.", ["4071"]), ("Note my account.", [])])
def test_the_outer_model_cannot_vouch_for_a_value(desk, ran, said, expected):
    outer = [ToolCall("ask", {"message": "Note account 4071."}), "Done."]
    nested(desk, outer, [ToolCall("note", {"account": "4071"}), "Done."]).send(said)
    assert ran == expected


def test_a_bridge_takes_a_chats_tool(desk, ran):
    registry = Registry()
    registry.add(Chat(ScriptedModel([REFUND, "Refunded."]), tools=desk).as_tool("ask", "Ask."))
    outcome = Bridge(registry).handle([ASK])
    assert (outcome.feedback, ran) == (None, [])
    assert Bridge(registry).resume(outcome, {outcome.pending[0].id: True}).results[0].data == "Refunded."


def test_a_direct_call_answers_but_never_approves(desk, ran):
    tool = Chat(ScriptedModel(["Hello.", REFUND]), tools=desk).as_tool("ask", "Ask.")
    assert (list(tool.schema["properties"]), tool.call({"message": "Hi"})) == (["message"], "Hello.")
    with pytest.raises(ToolError, match="waits"):
        asyncio.run(tool.acall({"message": "Refund."}))
    assert ran == []


def test_a_timeout_is_refused():
    with pytest.raises(TypeError, match="no timeout"):
        Chat(ScriptedModel([])).as_tool("ask", "Ask.", timeout=1)


def test_inner_spans_are_children_of_the_call(desk):
    sdk = pytest.importorskip("opentelemetry.sdk.trace")
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    from xmlprompt.otel import Tracing

    provider, exporter = sdk.TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    chat = nested(desk, [ASK, "Done."], [REFUND, "Done."], on_event=Tracing(provider, name="shop"))
    chat.resume({chat.send("Go.").pending[0].id: True})
    spans = {span.context.span_id: span for span in exporter.get_finished_spans()}
    (span,) = [span for span in spans.values() if span.name == "execute_tool refund"]
    ancestors = []
    while span.parent:
        ancestors.append((span := spans[span.parent.span_id]).name)
    assert ancestors == ["invoke_agent", "execute_tool ask", "invoke_agent shop"]


class Stop(BaseException):
    """Stands for a cancellation."""


@pytest.mark.parametrize("seed", range(60))
def test_no_call_is_lost_or_run_twice(seed):
    chance, numbers = random.Random(seed), count()
    written, started, approved, ended = set(), Counter(), set(), set()

    class RandomModel(Model):
        native = seed % 2 == 0

        def respond(self, request):
            if (roll := chance.random()) < 0.1:
                raise chance.choice([Stop, ModelError])()
            names = chance.choices(["plain", "later", "guarded", "ask"], k=chance.randint(1, 3)) if roll < 0.55 else []
            arguments = [{"message": str(next(numbers))} for _ in names]
            written.update(each["message"] for each in arguments)
            yield Reply("" if names else "Done.", calls=[*map(ToolCall, names, arguments)])

    def work(message: str, call: ToolCall) -> str:
        started[message] += 1
        assert call.name != "guarded" or message in approved
        if chance.random() < 0.1:
            raise Stop
        if call.name == "later":
            raise Defer
        return "ok"

    def fresh():
        registry = Registry()
        for name in ("plain", "later", "guarded"):
            registry.add(Tool(work, name=name, approval=name == "guarded"))
        bridge = Bridge(registry, on_error="raise", limits=Limits(inner_chats=2))
        chat = Chat(RandomModel(), bridge, on_event=lambda event: isinstance(event, ToolResult) and heard(event))
        registry.add(chat.as_tool("ask", "Ask."))
        return chat

    def heard(result):
        ended.add(result.call.arguments["message"])

    def collect(saved):
        """A result that no event told of before a stop is still in the turn."""
        for call in (call for calls in (saved["turn"] or {}).get("rounds", ()) for call in calls):
            if call["result"]:
                ended.add(call["arguments"]["message"])
            if call["chat"]:
                collect(call["chat"])

    chat = fresh()
    for step in range(40):
        turn, roll = chat.turn, chance.random()
        try:
            if roll < 0.25:
                chat = moved(chat, fresh())
                assert (chat.turn and chat.turn.status) == (turn and turn.status)
            elif roll < 0.4 or not turn or turn.status == "done":
                chat.send(f"Message {step}")
            else:
                decisions = {call.id: chance.random() < 0.7 for call in turn.pending if chance.random() < 0.7}
                approved.update(call.arguments["message"] for call in turn.pending if decisions.get(call.id))
                chat.resume(decisions | {call.id: ToolResult() for call in turn.deferred if chance.random() < 0.7})
        except (Stop, ModelError):
            pass
        collect(json.loads(chat.save()))
    chat.model = ScriptedModel(repeat("Bye."))
    chat.send("Goodbye.")
    assert set(started.values()) == {1}
    assert ended == written
