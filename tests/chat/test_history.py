"""What a chat starts from, and how its history and its turns are kept within limits."""

from itertools import pairwise, repeat

import pytest
from chat_ways import both_formats, moved, resume, send
from services import SERVICES, Call

from xmlprompt import Bridge, Chat, File, Registry, Reply, ToolCall, prompt
from xmlprompt.models import ModelError, ScriptedModel, Usage

tools = Registry()


@tools.tool
def add(a: int, b: int = 0):
    return a + b


@tools.tool(approval=True)
def pay():
    return "paid"


bridge = Bridge(tools)
EXAMPLES = [{"role": "user", "content": "cat"}, {"role": "assistant", "content": "chat"}]


@prompt
class Shop:
    visitor: str


def contents(request):
    return [message["content"] for message in request]


async def later(context):
    return Shop(context["visitor"])


@both_formats
@pytest.mark.parametrize("system", [lambda context: Shop(context["visitor"]), later])
def test_a_system_function_gets_the_context_of_each_send_and_resume(way, native, system):
    model = ScriptedModel(["Hello.", ToolCall("pay", {}), "Paid."], native=native)
    chat = Chat(model, bridge, system=system)
    send(way, chat, "Hi", {"visitor": "v1"})
    (call,) = send(way, chat, "Pay.", {"visitor": "v2"}).pending
    resume(way, moved(chat, Chat(model, bridge, system=system)), {call.id: True}, {"visitor": "v3"})
    for number, request in enumerate(model.requests, 1):
        assert request[0]["role"] == "system" and f"<visitor>v{number}</visitor>" in request[0]["content"]
        assert str(request).count("<visitor>") == 1


def test_a_system_function_is_called_once_a_turn_and_may_give_nothing():
    contexts, model = [], ScriptedModel([ToolCall("add", {"a": 1}), "One."], native=True)
    Chat(model, bridge, system=contexts.append).send("Hi")
    assert (contexts, model.requests[0]) == ([{}], [{"role": "user", "content": "Hi"}])


def test_a_system_function_that_fails_changes_nothing(way):
    chat = Chat(ScriptedModel([ToolCall("pay", {}), "Paid."]), bridge, system=lambda context: context["who"])
    (call,) = send(way, chat, "Pay.", {"who": "v1"}).pending
    saved = chat.save()
    for go in (lambda: send(way, chat, "Hi"), lambda: resume(way, chat, {call.id: True})):
        with pytest.raises(KeyError):
            go()
        assert chat.save() == saved


@both_formats
def test_given_messages_come_first_and_are_saved(way, native):
    model = ScriptedModel(["chien", "vache"], native=native)
    options = {"system": "Be brief.", "messages": [{"role": "system", "content": "Translate."}, *EXAMPLES]}
    chat = Chat(model, **options)
    assert (chat.messages, chat.turn) == (EXAMPLES, None)
    send(way, chat := moved(chat, Chat(model, **options)), "dog")
    send(way, moved(chat, Chat(model, **options)), "cow")
    assert contents(model.requests[1]) == ["Be brief.\n\nTranslate.", "cat", "chat", "dog", "chien", "cow"]


@pytest.mark.parametrize("api", SERVICES)
@pytest.mark.parametrize(
    "messages",
    [EXAMPLES[1:], EXAMPLES[:1], [*EXAMPLES, EXAMPLES[1]], [EXAMPLES[0], {"role": "assistant", "content": ""}]],
)
def test_the_services_take_given_messages_in_any_order(api, server, messages):
    chat = Chat(api(Call("add", {"a": 1}), "One.").model(server), bridge, messages=messages)
    assert chat.send("Add.").text == "One."


@pytest.mark.parametrize("messages", ["Hi", EXAMPLES[0], [{"role": "tool", "content": "1"}], [{"role": "user"}]])
def test_messages_in_another_form_are_refused(messages):
    with pytest.raises(ValueError, match=r"messages\[0\]|list of messages"):
        Chat(ScriptedModel([]), messages=messages)


@both_formats
@pytest.mark.parametrize("is_reloaded", [False, True])
def test_the_start_of_a_long_history_seldom_moves(native, is_reloaded):
    model = ScriptedModel(repeat("x" * 50), native=native)
    options = {"system": "Be brief.", "max_history_tokens": 1500, "count": len}
    chat = Chat(model, **options)
    for number in range(200):
        chat = moved(chat, Chat(model, **options)) if is_reloaded else chat
        chat.send(f"{number:050}")
    assert 0 < sum(new[: len(old)] != old for old, new in pairwise(model.requests)) < 40
    assert all(request[0]["content"] == "Be brief." and request[1]["role"] == "user" for request in model.requests)
    assert 1400 < max(sum(map(len, contents(request[1:]))) for request in model.requests) <= 1500


@pytest.mark.parametrize("api", SERVICES)
def test_the_services_take_a_history_that_was_trimmed(api, server, way):
    service = api(*[Call("add", {"a": 1}), "One."] * 6)
    chat = Chat(service.model(server), bridge, max_history_tokens=300, count=len)
    assert [send(way, chat, f"Question {n}").text for n in range(6)] == ["One."] * 6
    assert "Question 0" not in str(service.bodies[-1])


@both_formats
@pytest.mark.parametrize("message", ["x" * 1001, ["Look.", File(b"\x89PNG-picture")]])
def test_an_oversize_message_is_refused_and_changes_nothing(way, native, message):
    model = ScriptedModel([ToolCall("pay", {}), "Paid."], native=native)
    chat = Chat(model, bridge, max_history_tokens=1000, count=len)
    (call,) = send(way, chat, "Pay.").pending
    with pytest.raises(ValueError, match="more than max_history_tokens=1,000"):
        send(way, chat, message)
    assert resume(way, chat, {call.id: True}).text == "Paid."


def test_an_oversize_answer_is_dropped_with_its_turn():
    chat = Chat(model := ScriptedModel(["x" * 500, "Yes."]), max_history_tokens=100, count=len)
    chat.send("Talk.")
    chat.send("Done?")
    assert contents(model.requests[1]) == ["Done?"]


@both_formats
@pytest.mark.parametrize(("rejected", "kept"), [(True, False), (False, True)])
def test_a_message_that_the_server_rejects_does_not_go_again(way, native, rejected, kept):
    model = ScriptedModel(["Hello.", ModelError("no", rejected=rejected), "Yes."], native=native)
    chat = Chat(model)
    send(way, chat, "Hi")
    with pytest.raises(ModelError):
        send(way, chat, "Huge")
    send(way, moved(chat, Chat(model)), "Still there?")
    assert ("Huge" in str(model.requests[2]), contents(model.requests[2])[:2]) == (kept, ["Hi", "Hello."])


def costing(tokens, text="", **arguments):
    return Reply(text, usage=Usage(tokens - 1, 1), calls=[ToolCall("add", arguments)] if arguments else [])


@both_formats
def test_a_turn_ends_over_budget_and_resume_goes_on(way, native):
    model = ScriptedModel([*(costing(60, "Adding.", a=n) for n in range(3)), costing(60, "Done.")], native=native)
    chat = Chat(model, bridge, max_total_tokens=100)
    turn = send(way, chat, "Add.")
    assert (turn.status, turn.text, len(turn.results), len(model.requests)) == ("over_budget", "", 2, 2)
    chat = moved(chat, Chat(model, bridge, max_total_tokens=100))
    assert chat.turn.status == "over_budget"
    turn = resume(way, chat)
    assert (turn.status, [result.data for result in turn.results], turn.usage) == ("done", [0, 1, 2], Usage(236, 4))


@both_formats
def test_a_pause_does_not_renew_the_budget_but_a_new_message_does(native):
    paying = Reply("", usage=Usage(100, 0), calls=[ToolCall("pay", {})])
    model = ScriptedModel([paying, costing(5, "Yes.")], native=native)
    chat = Chat(model, bridge, max_total_tokens=100)
    (call,) = chat.send("Pay.").pending
    chat = moved(chat, Chat(model, bridge, max_total_tokens=100))
    turn = chat.resume({call.id: True})
    assert (turn.status, turn.results[0].data) == ("over_budget", "paid")
    assert chat.send("Is it paid?").text == "Yes."


@both_formats
def test_the_budget_stops_an_interview(way, native):
    model = ScriptedModel([costing(60, a="one", b="two"), costing(60, "1")], native=native)
    turn = send(way, Chat(model, bridge, max_total_tokens=100), "Add.")
    assert turn.status == "over_budget"
    assert "ran out of tokens" in turn.results[0].message


def test_the_budget_stops_the_mending_of_a_typed_answer(way):
    model = ScriptedModel([costing(100, '[{"a": 1}]'), costing(100, "[1]")])
    chat = Chat(model, max_total_tokens=100)
    assert send(way, chat, "Which?", returns=list[int]).status == "over_budget"
    assert resume(way, chat).value == [1]


@both_formats
def test_a_model_that_reports_no_usage_is_capped_by_count(native):
    model = ScriptedModel((ToolCall("add", {"a": n}) for n in range(100)), native=native)
    turn = Chat(model, bridge, max_rounds=100, max_total_tokens=5000, count=len).send("Add.")
    assert (turn.status, turn.usage) == ("over_budget", Usage())
    assert 2 < len(model.requests) < 15


@pytest.mark.parametrize("option", ["count", "on_event"])
def test_an_option_that_is_no_function_is_refused_at_once(option):
    with pytest.raises(TypeError, match=f"{option} takes a function"):
        Chat(ScriptedModel([]), **{option: []})


@pytest.mark.parametrize("limit", ["max_history_tokens", "max_total_tokens"])
def test_a_count_that_gives_tokens_is_named(limit):
    with pytest.raises(TypeError, match="count must return a number"):
        Chat(ScriptedModel(["Hi."]), count=str.split, **{limit: 50}).send("Hello there.")


def test_a_forgotten_call_or_await_is_not_sent_as_an_empty_prompt():
    async def fetch():
        return "Hello."

    model, waiting = ScriptedModel([]), fetch()
    for system, message in [(None, " Hello. ".strip), (None, waiting), (lambda context: fetch, "Hello.")]:
        with pytest.raises(TypeError, match="Call or await it first"):
            Chat(model, system=system).send(message)
    waiting.close()
    assert model.requests == []
