import copy
import json
import threading

import chat_ways
import pytest
from sample_tools import call
from till import till

from xmlprompt import ArgumentError, Bridge, Chat, Registry, ToolCall, ToolResult
from xmlprompt.models import ScriptedModel

USER = {"user": "u"}


@pytest.fixture(params=["text", "native"])
def chat_on(request):
    def chat_on(bridge, *replies):
        model = ScriptedModel(replies, native=request.param == "native")
        return Chat(model, bridge), model

    return chat_on


@pytest.fixture
def resume(way):
    return lambda chat, decisions: chat_ways.resume(way, chat, decisions, USER)


def pay(amount):
    return ToolCall("pay", {"amount": amount})


def test_approval_across_processes(chat_on, resume):
    bridge, done = till()
    chat, _ = chat_on(bridge, pay(5))
    turn = chat.send("Pay", context={"user": "private"})
    assert (turn.status, done, "private" in chat.save()) == ("pending", [], False)
    later, _ = chat_on(bridge, "Paid.")
    later.load(chat.save())
    assert resume(later, {}).pending == turn.pending
    assert [resume(later, {turn.pending[0].id: True}).text for _ in range(2)] == ["Paid."] * 2
    assert done == [["u", 5]]


def test_a_paused_turn_shows_the_calls_that_it_holds_up(chat_on):
    bridge, done = till()
    turn = chat_on(bridge, [ToolCall("note", {"text": "a"}), pay(5)])[0].send("Go")
    assert ([each.name for each in turn.waiting], done) == (["note", "pay"], [])


@pytest.mark.parametrize(("decision", "expected"), [(False, []), (True, ["a", ["u", 5], "b"])])
def test_a_call_that_is_only_held_up_can_be_denied(chat_on, decision, expected):
    bridge, done = till()
    chat, _ = chat_on(bridge, [ToolCall("note", {"text": "a"}), pay(5), ToolCall("note", {"text": "b"})], "Fine.")
    turn = chat.resume({each.id: decision for each in chat.send("Go").waiting}, USER)
    assert (turn.text, done) == ("Fine.", expected)


def test_a_new_message_drops_a_pending_call(chat_on):
    bridge, done = till()
    chat, model = chat_on(bridge, pay(5), "Fine.")
    (pending,) = chat.send("Pay").pending
    first, *_, turn = chat.stream("Never mind")
    assert (turn.dropped, first.call, first.ok) == ([first], pending, False)
    assert "Not run" in json.dumps(model.requests[1])
    with pytest.raises(ValueError, match="No call"):
        chat.resume({pending.id: True}, USER)
    assert done == []


def test_a_denied_call_that_is_made_again_is_not_put_to_the_user_again(chat_on, resume):
    bridge, done = till()
    chat, _ = chat_on(bridge, pay(5), ToolCall("note", {"text": "a"}), pay(5), "As you wish.", pay(5))
    (pending,) = chat.send("Pay").pending
    turn = resume(chat, {pending.id: False})
    assert (turn.status, done, turn.results[-1].outcome) == ("done", ["a"], "denied")
    assert chat.send("Pay after all").status == "pending"


def test_an_edit_is_what_runs_and_the_model_is_told(chat_on, resume):
    bridge, done = till()
    chat, _ = chat_on(bridge, pay(500))
    (pending,) = chat.send("Pay").pending
    later, model = chat_on(bridge, "Paid.")
    later.load(chat.save())
    (result,) = resume(later, {pending.id: {"amount": "50"}}).results
    assert (done, result.call) == ([["u", 50]], ToolCall("pay", {"amount": 50}, pending.id))
    assert 'changed the arguments to {\\"amount\\": 50}' in model.requests[0][-1]["content"]


def test_an_edit_that_is_held_up_survives_saving(chat_on):
    bridge, done = till()
    chat, _ = chat_on(bridge, [pay(1), pay(500)])
    first, second = chat.send("Pay").pending
    chat.resume({second.id: {"amount": 50}}, USER)
    later, model = chat_on(bridge, "Paid.")
    later.load(chat.save())
    later.resume({first.id: True}, USER)
    assert (done, "changed the arguments" in model.requests[0][-1]["content"]) == ([["u", 1], ["u", 50]], True)


@pytest.mark.parametrize("edit", [{"amount": "lots"}, {"amount": None}, {"sum": 50}, {"user": "other"}])
def test_a_bad_edit_raises_and_decides_nothing(chat_on, resume, edit):
    bridge, done = till()
    chat, _ = chat_on(bridge, [pay(1), pay(500)])
    first, second = chat.send("Pay").pending
    with pytest.raises(ArgumentError, match=next(iter(edit))):
        resume(chat, {first.id: True, second.id: edit})
    assert (chat.turn.pending, done) == ([first, second], [])


def test_an_edit_through_a_bridge():
    bridge, done = till()
    outcome = bridge.handle(call("pay", amount=500))
    feedback = bridge.resume(outcome, {outcome.pending[0].id: {"amount": 50}}, USER).feedback
    assert (done, "changed the arguments" in feedback) == ([["u", 50]], True)


def test_pending_arguments_are_read_only_at_any_depth(chat_on):
    registry = Registry()

    @registry.tool(approval=True)
    def refund(amounts: dict[str, list[int]]): ...

    (pending,) = chat_on(Bridge(registry), ToolCall("refund", {"amounts": {"a": [500]}}))[0].send("Go").pending
    for change in (
        pending.arguments.clear,
        pending.arguments["amounts"].popitem,
        pending.arguments["amounts"]["a"].pop,
    ):
        with pytest.raises(TypeError, match="read-only"):
            change()
    mine = copy.deepcopy(pending.arguments)
    mine["amounts"]["a"][0] = 50
    assert json.dumps(pending.arguments) == '{"amounts": {"a": [500]}}'


@pytest.mark.parametrize(("text", "status"), [("short", "done"), ("much longer", "pending")])
def test_a_function_of_the_call_and_the_context_decides_who_waits(chat_on, text, status):
    bridge, done = till(note_needs_approval=lambda call, context: len(call.arguments["text"]) > context["most"])
    chat, _ = chat_on(bridge, ToolCall("note", {"text": text}), "Noted.")
    assert (chat.send("Go", {"most": 5}).status, done) == (status, [text] * (status == "done"))


def test_a_call_that_waits_is_not_freed_by_another_context(chat_on):
    bridge, done = till(note_needs_approval=lambda call, context: not context["trusted"])
    chat, _ = chat_on(bridge, ToolCall("note", {"text": "a"}))
    chat.send("Go", {"trusted": False})
    assert (chat.resume({}, {"trusted": True}).status, done) == ("pending", [])


def test_an_approval_function_that_fails_runs_nothing(chat_on):
    bridge, done = till(note_needs_approval=lambda call, context: context["missing"])
    chat, _ = chat_on(bridge, ToolCall("note", {"text": "a"}))
    with pytest.raises(KeyError):
        chat.send("Go")
    assert (chat.resume({}, {"missing": True}).status, done) == ("pending", [])


def test_a_second_resume_does_not_run_later_calls_first():
    registry, order, charging, may_finish = Registry(), [], threading.Event(), threading.Event()
    registry.tool(lambda: (charging.set(), may_finish.wait(20), order.append("charge")), name="charge", approval=True)
    registry.tool(lambda: order.append("ship"), name="ship")
    bridge = Bridge(registry)
    outcome = bridge.handle("[charge(), ship()]")
    clicks = [threading.Thread(target=bridge.resume, args=(outcome, {outcome.pending[0].id: True})) for _ in range(2)]
    clicks[0].start()
    assert charging.wait(20)
    clicks[1].start()
    clicks[1].join(0.3)
    may_finish.set()
    for click in clicks:
        click.join(20)
    assert order == ["charge", "ship"]


def test_a_stream_gives_an_approved_call_and_then_its_result(chat_on):
    chat, _ = chat_on(till()[0], pay(5), "")
    (paused,) = chat.stream("Pay")
    events = list(chat.stream_resume({paused.pending[0].id: True}, USER))
    assert [type(event) for event in events[:2]] == [ToolCall, ToolResult]
