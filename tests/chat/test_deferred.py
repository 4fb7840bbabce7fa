"""Results that come later."""

import pickle

import pytest
from chat_ways import both_formats, events_of, moved, resume, send

from xmlprompt import Bridge, Chat, Defer, Registry, Tool, ToolCall, ToolResult
from xmlprompt.models import ScriptedModel


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    registry = Registry()

    @registry.tool
    def locate(who: str = "me") -> str:
        ran.append(who)
        raise Defer

    @registry.tool(timeout=5)
    async def alocate(who: str = "me") -> str:
        ran.append(who)
        raise Defer()

    def handler(arguments):
        ran.append("me")
        raise Defer

    registry.add(Tool.from_schema("plain", "", {"type": "object"}, handler))
    registry.tool(lambda: ran.append("paid"), name="pay", approval=True)
    return registry


def chat_with(tools, *replies, native=False, **options):
    return Chat(ScriptedModel(replies, native=native), Bridge(tools, **options))


@both_formats
@pytest.mark.parametrize("name", ["locate", "alocate", "plain"])
def test_the_result_arrives_in_another_process(way, native, name, tools, ran):
    first = chat_with(tools, ToolCall(name, {}), native=native, on_error="raise")
    turn = send(way, first, "Where am I?")
    (call,) = turn.deferred
    assert (turn.status, turn.results, turn.waiting) == ("deferred", [], [])
    later = moved(first, chat_with(tools, "In Oslo.", native=native))
    assert resume(way, later).deferred == [call]
    turn = resume(way, later, {call.id: ToolResult(data="Oslo")})
    assert (turn.status, turn.results[0].data, turn.results[0].call.id, ran) == ("done", "Oslo", call.id, ["me"])
    assert "Oslo" in turn.requests[0][-1]["content"]


@pytest.mark.parametrize("concurrent", [False, True])
def test_results_come_in_any_order_and_each_event_once(tools, concurrent):
    chat = chat_with(tools, [ToolCall("locate", {"who": who}) for who in "ab"], "Done.", concurrent=concurrent)
    *calls, turn = events_of(chat.stream("Find them."))
    a, b = turn.deferred
    assert [call.id for call in calls] == [a.id, b.id]
    chat.load(chat.save())
    result, turn = events_of(chat.stream_resume({b.id: ToolResult(ok=False, message="No signal.")}))
    assert (result.call.id, result.outcome, turn.deferred) == (b.id, "failed", [a])
    result, *_, turn = events_of(chat.stream_resume({a.id: ToolResult(data=1)}))
    assert (result.call.id, [each.call.id for each in turn.results]) == (a.id, [a.id, b.id])


def test_a_result_is_never_taken_for_an_approval(tools, ran):
    chat = chat_with(tools, ToolCall("pay", {}))
    (call,) = chat.send("Pay.").pending
    saved = chat.save()
    with pytest.raises(ValueError, match="takes no result"):
        chat.resume({call.id: ToolResult(data="paid")})
    assert (chat.save(), ran) == (saved, [])


@pytest.mark.parametrize("wrong", [True, False, "Oslo", {"city": "Oslo"}, "unknown id", "finished"])
def test_a_wrong_answer_raises_and_changes_nothing(tools, wrong):
    chat = chat_with(tools, [ToolCall("locate", {"who": who}) for who in "abc"])
    a, b, c = chat.send("Find them.").deferred
    chat.resume({c.id: ToolResult(data=3)})
    saved = chat.save()
    mistake = {"unknown id": {"x": ToolResult()}, "finished": {c.id: ToolResult()}}.get(str(wrong), {b.id: wrong})
    with pytest.raises(ValueError, match="call"):
        chat.resume({a.id: ToolResult(data=1), **mistake})
    assert chat.save() == saved


def test_a_new_message_drops_the_call(tools):
    chat = chat_with(tools, ToolCall("locate", {}), "Fine.")
    (call,) = chat.send("Where am I?").deferred
    assert [(each.call.id, each.outcome) for each in chat.send("Never mind.").dropped] == [(call.id, "dropped")]
    with pytest.raises(ValueError, match="No call has the id"):
        chat.resume({call.id: ToolResult(data="Oslo")})


def test_a_bridge_gives_no_feedback_until_the_result_is_there(tools, ran):
    bridge = Bridge(tools)
    outcome = bridge.handle([ToolCall("locate", {})])
    assert (outcome.feedback, outcome.waiting) == (None, [])
    outcome = bridge.resume(outcome, {outcome.deferred[0].id: ToolResult(data="Oslo")})
    assert (outcome.deferred, ran) == ([], ["me"])
    assert "Oslo" in outcome.feedback


def test_a_turn_can_be_handed_to_a_job_queue(tools):
    turn = chat_with(tools, ToolCall("locate", {"who": "Oslo"})).send("Find Oslo.")
    copy = pickle.loads(pickle.dumps(turn))
    assert (copy, copy.origins(copy.deferred[0])) == (turn, {"who": "user"})
