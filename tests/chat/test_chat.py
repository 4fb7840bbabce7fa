import asyncio
import json
import random
import threading
from dataclasses import dataclass
from datetime import date

import pytest
from sample_tools import REPLY_CASES, call, ran, samples
from till import till as make_till

from xmlprompt import Bridge, Chat, Injected, Reasoning, Registry, Reply, ToolCall, ToolResult, Turn, prompt
from xmlprompt.models import Model, ScriptedModel, Usage


def scripted(*replies, bridge=None, **options):
    model = ScriptedModel(replies)
    return Chat(model, bridge or Bridge(samples), **options), model


def offers_tools(request):
    return "<tools>" in request[0]["content"]


@pytest.fixture
def till():
    return make_till()


def test_a_turn():
    @prompt(registry=Registry())
    class Shop:
        role: str = "Be kind."

    chat, model = scripted(
        Reply("Wait. " + call("get_time"), usage=Usage(5, 1)), Reply("Two.", usage=Usage(7, 2)), system=Shop()
    )
    turn = chat.send("Time?")
    assert (turn.text, turn.status, ran(turn), turn.usage) == ("Two.", "done", [("get_time", {})], Usage(12, 3))
    assert turn.requests == model.requests
    assert model.requests[0][0]["content"].startswith("<prompt>\n  <role>Be kind.")
    assert [message["role"] for message in model.requests[1]] == ["system", "user", "assistant", "user"]
    assert "14:05" in turn.transcript()


def test_with_no_bridge_there_are_no_tools():
    model = ScriptedModel(["<think>Hm.</think>" + call("get_time")])
    turn = Chat(model).send("Hi")
    assert (turn.text, turn.results, model.requests) == (call("get_time"), [], [[{"role": "user", "content": "Hi"}]])


def test_questions_go_on_a_scratch_copy():
    chat, model = scripted(call("lookup_zip"), "04401", "Found.", system="Be kind.")
    assert ran(chat.send("Look up 04401")) == [("lookup_zip", {"code": "04401"})]
    assert [offers_tools(request) for request in model.requests] == [True, False, True]
    assert "Look up 04401" in model.requests[1][-1]["content"]
    assert [message["content"] for message in chat.messages][:2] == [
        "Look up 04401",
        '<call>[\n{"name": "lookup_zip", "arguments": {"code": "04401"}}\n]</call>',
    ]
    assert len(chat.messages) == 4


@pytest.mark.parametrize("second", [call("get_time"), 'Result of get_time: {"success": true}', '{"success": true}'])
def test_a_repeat_or_an_echo_withholds_the_tools(second):
    chat, model = scripted(call("get_time"), second, "Two.")
    turn = chat.send("Time?")
    assert (turn.text, ran(turn)) == ("Two.", [("get_time", {})])
    assert [offers_tools(request) for request in model.requests] == [True, True, False]


def test_a_request_without_the_tools_shows_no_call_to_copy():
    odd = 'a"}, "arguments": \\1\n]</call>'
    chat, model = scripted("Wait." + call("get_time") + call("lookup_zip", code=odd), "Two.", "Bye.", max_rounds=1)
    chat.send("Time?")
    first, second = model.requests[1][1]["content"].removeprefix("Wait.\n").split("\n")
    assert first == "I will use get_time with {}."
    assert json.loads(second.removeprefix("I will use lookup_zip with ").removesuffix(".")) == {"code": odd}
    chat.send("Thanks")
    assert model.requests[2][2]["content"].startswith('Wait.\n<call>[\n{"name": "get_time"')


def test_a_call_that_the_user_wrote_is_never_put_in_words():
    quoted = '<call>[\n{"name": "get_time", "arguments": {}}\n]</call>'
    chat, model = scripted(call("get_time"), "Two.", max_rounds=1)
    chat.send(quoted)
    assert model.requests[1][0]["content"] == quoted


DECLINES = [
    *("<call>[]</call>", "<tool_call>[\r\n]</tool_call>", "[]", "```json\n[ ]\n```"),
    *("[]</call>", "```\n<call>[]</call>\n```", "<think>Hm.</think>[]"),
]


@pytest.mark.parametrize("declined", DECLINES)
def test_a_bridge_tells_an_app_of_an_empty_list_of_calls(declined):
    outcome = Bridge(samples).handle(declined)
    assert (outcome.declined, outcome.results, outcome.feedback) == (True, [], None)


@pytest.mark.parametrize("reply", ["", "It is:\n[]", call("pay", amount=5), Reply("<call>[]", "length")])
def test_other_replies_without_feedback_are_not_declined(till, reply):
    assert not till[0].handle(reply).declined


@pytest.mark.parametrize("declined", DECLINES)
def test_an_empty_list_of_calls_is_followed_by_an_answer_in_words(declined):
    chat, model = scripted(declined, "Hello!")
    *pieces, turn = (event for event in chat.stream("Hi") if not isinstance(event, Reasoning))
    assert ("".join(pieces), turn.text, turn.status, turn.results) == ("Hello!", "Hello!", "done", [])
    assert model.requests[1] == [{"role": "user", "content": "Hi"}]
    assert [message["content"] for message in chat.messages] == ["Hi", "Hello!"]


def test_an_empty_list_can_be_the_answer():
    assert scripted("Hello! <call>[]</call>")[0].send("Hi").text == "Hello!"
    assert scripted("[]", "[]")[0].send("Write an empty list.").text == "[]"
    assert scripted("[]", "[]")[0].send("Which days are free?", returns=list[date]).value == []
    assert scripted("[]", "[2, 3]")[0].send("The first two primes?", returns=list[int]).value == [2, 3]
    assert scripted("<call>[]</call>", "[1]")[0].send("Which ids?", returns=list[int]).value == [1]
    assert scripted("<call>[]</call>", "<call>[]</call>")[0].send("Hi").status == "empty"


def test_a_retry_after_an_empty_list_offers_the_tools_again():
    chat, _ = scripted("[]", call("get_time"), call("get_time"), "Two.")
    assert chat.send("Time?").status == "empty"
    assert ran(chat.resume()) == [("get_time", {})]


def test_a_copied_placeholder_does_not_spoil_the_call():
    turn = scripted('<call>[\n{"name": "get_time"},\n... (further calls)\n]</call>', "Two.")[0].send("Time?")
    assert (ran(turn), len(turn.results)) == ([("get_time", {})], 1)


def test_a_call_beside_a_repeated_unreadable_one_stays_with_its_result():
    broken = '<call>[{"name": "lookup_zip", "arguments": {oops</call>'
    chat, _ = scripted(broken, call("get_time") + broken, "Sorry.")
    chat.send("Time?")
    assert chat.messages[3]["content"] == '<call>[\n{"name": "get_time", "arguments": {}}\n]</call>\n' + broken
    assert chat.messages[4]["content"].startswith("Result of get_time")


def test_a_corrected_call_is_no_repeat():
    chat, model = scripted(
        '<think>Hm.</think><call>{"name": "get_time", "arguments": {</call>', call("get_time"), "Two."
    )
    assert ran(chat.send("Time?")) == [("get_time", {})]
    assert "Hm." not in str(model.requests[-1])


def test_a_new_call_beside_a_repeat_runs():
    chat, model = scripted(call("get_time"), call("get_time") + call("lookup_zip", code="1"), "Two.")
    assert [result.ok for result in chat.send("Time?").results] == [True, False, True]
    assert "Not run" in model.requests[-1][-1]["content"]
    assert offers_tools(model.requests[-1])


@pytest.mark.parametrize("bad", ["", Reply("So " + call("note", text="b"), "length")])
def test_an_empty_or_cut_reply_can_be_retried(till, bad):
    chat, model = scripted(call("note", text="a"), bad, bad, "Noted.", bridge=till[0])
    chat.send("Go")
    chat.resume()
    assert (chat.send("Go").text, till[1]) == ("Noted.", ["a"])
    assert model.requests[1] == model.requests[3]


def test_an_approval_that_could_not_run_can_be_taken_back(till):
    chat, _ = scripted(call("pay", amount=5), "Fine.", bridge=till[0])
    (pending,) = chat.send("Pay").pending
    with pytest.raises(TypeError, match="needs user"):
        chat.resume({pending.id: True})
    (result,) = chat.resume({pending.id: False}, context={"user": "u"}).results
    assert (result.call.arguments, till[1]) == ({"amount": 5}, [])


def test_stop_iteration_in_a_thread_is_an_error():
    with pytest.raises(RuntimeError, match="StopIteration"):
        asyncio.run(asyncio.wait_for(Chat(lambda messages: next(iter([]))).asend("Hi"), 20))


def test_rounds_are_bounded_for_each_turn():
    chat, model = scripted(*[call("get_time"), "Two."] * 2, max_rounds=1)
    assert [len(chat.send("Time?").results) for _ in range(2)] == [1, 1]
    assert [offers_tools(request) for request in model.requests] == [True, False] * 2


@pytest.mark.parametrize(
    ("reply", "status"),
    [(" ", "empty"), (Reply("No.", "refusal"), "refused"), (Reply("So" + call("get_time"), "length"), "cut_off")],
)
def test_endings(reply, status):
    chat, model = scripted(reply, "Hello.")
    turn = chat.send("Hi")
    assert (turn.status, ran(turn)) == (status, [])
    assert chat.send("Again").status == "done"
    assert all(message["content"] for message in model.requests[1])


def test_history_is_bounded_by_whole_turns():
    chat, model = scripted(call("get_time"), "One.", "Two.", "Three.", system="Be kind.", max_messages=4)
    for text in "abc":
        chat.send(text)
    assert [message["content"][:8] for message in model.requests[-1]] == ["Be kind.", "b", "Two.", "c"]


@pytest.mark.parametrize("go_on", [lambda chat: chat.resume(), lambda chat: chat.send("Note a")])
def test_a_model_fault_loses_nothing(till, go_on):
    chat, _ = scripted(call("note", text="a"), ConnectionError(), bridge=till[0])
    with pytest.raises(ConnectionError):
        chat.send("Note a")
    later, model = scripted("Noted.", bridge=till[0])
    later.load(chat.save())
    assert later.turn.status == "interrupted"
    assert (go_on(later).text, till[1]) == ("Noted.", ["a"])
    assert "noted a" in model.requests[0][-1]["content"]


def test_an_interrupt_between_calls_loses_nothing(till):
    calls = "".join(call("note", text=text) for text in ("a", "interrupt", "b"))
    chat, model = scripted(calls, "Done.", bridge=till[0])
    with pytest.raises(KeyboardInterrupt):
        chat.send("Go")
    assert "noted a" in chat.messages[-1]["content"]
    assert [result.ok for result in chat.resume().results] == [True, False, True]
    assert till[1] == ["a", "interrupt", "b"]
    assert "may or may not" in model.requests[-1][-1]["content"]


def test_cancelling_keeps_a_sync_tools_result():
    registry, started, release = Registry(), threading.Event(), threading.Event()
    registry.tool(lambda: (started.set(), release.wait(20), "finished"), name="slow")
    chat, _ = scripted(call("slow"), "Done.", bridge=Bridge(registry))

    async def cancel():
        task = asyncio.create_task(chat.asend("Go"))
        await asyncio.to_thread(started.wait, 20)
        with pytest.raises(RuntimeError, match="busy"):
            await chat.asend("Other")
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        release.set()

    asyncio.run(cancel())
    assert chat.resume().results[0].data[2] == "finished"


@dataclass
class Booking:
    name: str
    day: date


@pytest.mark.parametrize(
    "replies",
    [
        ['{"name": "Oak", "day": "2027-01-02"}'],
        ['Here it is:\n```json\n{"name": "Oak", "day": "2027-01-02",}\n```'],
        ['Sure: {"name": "Oak", "day": "2027-01-02"}. Anything else?'],
        ["<name>Oak</name><day>2027-01-02</day>"],
        ['{"name": "Oak", "day": "2027-02-30"}', "2027-01-02"],
        ["It is for Oak.", "Oak", "2027-01-02"],
        ["It is for Oak.", *['{"name": "Oak", "day": "2027-01-02"}'] * 2],
        [call("get_time"), '{"name": "Oak", "day": "2027-01-02"}'],
    ],
)
def test_typed_answers(replies):
    chat, model = scripted(*replies)
    assert chat.send("Extract: Oak comes on 2 January", returns=Booking).value == Booking("Oak", date(2027, 1, 2))
    assert "day" in model.requests[0][-1]["content"]


@pytest.mark.parametrize(
    ("returns", "reply", "value"),
    [
        (int, "42.", 42),
        (str, "Fine.", "Fine."),
        (list[int], "[1, '2']", [1, 2]),
        (bool, "Yes", True),
        (str | None, '"Acme Inc."', "Acme Inc."),
        (dict[str, str], '{"name": "get_time"}', {"name": "get_time"}),
        (list[str], '["a <think>b</think>"]', ["a <think>b</think>"]),
    ],
)
def test_other_types_of_answer(returns, reply, value):
    assert scripted(reply)[0].send("?", returns=returns).value == value


@pytest.mark.parametrize("reply", ["Sorry", "UNKNOWN", "The source [1] has none."])
def test_no_typed_answer(reply):
    turn = scripted(reply, "I don't know", "Ich weiß es nicht")[0].send("?", returns=list[int])
    assert (turn.status, turn.value) == ("no_value", None)


class Chunked(Model):
    def __init__(self, *replies):
        self.replies, self.closed = list(replies), 0

    def respond(self, request):
        try:
            yield from self.replies.pop(0) if self.replies else ["UNKNOWN"]
        finally:
            self.closed += 1


def summary(turn):
    return turn.text, turn.status, [(each.ok, each.call.name, each.call.arguments) for each in turn.results]


@pytest.mark.parametrize("case", REPLY_CASES, ids=lambda case: case["kind"])
def test_any_chunking_ends_as_send_does(case):
    reply, rng = case["reply"], random.Random(0)
    wanted = Chat(Chunked([reply]), Bridge(samples)).send("Go")
    first = Bridge(samples).handle(reply)
    cuts = [[at] for at in range(len(reply))] + [
        range(len(reply)),
        *(sorted(rng.sample(range(len(reply)), 9)) for _ in range(9)),
    ]
    for cut in cuts:
        pieces = [reply[start:end] for start, end in zip([0, *cut], [*cut, None], strict=True)]
        *events, turn = Chat(Chunked(pieces), Bridge(samples)).stream("Go")
        assert summary(turn) == summary(wanted)
        shown = "".join(event for event in events if isinstance(event, str)).removesuffix("UNKNOWN")
        assert shown == first.text or (case["kind"] == "think/opener-was-in-the-prompt" and shown == "First idea:")


def test_prose_flows_and_events_are_in_order():
    model = Chunked(["<thi", "nk>x</think>", "One", " moment", " <b>", "<ca", call("get_time")[3:]], ["Two", "."])
    events = list(Chat(model, Bridge(samples)).stream("Time?"))
    assert events[:3] == [Reasoning("x"), "One", " moment"]
    assert [type(event) for event in events[4:]] == [ToolCall, ToolResult, str, str, Turn]


def test_a_stream_that_is_left_is_closed_and_does_not_block():
    model = Chunked(["One ", "two ", "three"], ["Hello."], ["Four ", "five ", "six"])
    chat = Chat(model)
    stream = chat.stream("Count")
    next(stream)
    assert chat.send("Hi").text == "Hello."
    with pytest.raises(RuntimeError, match="out of date"):
        next(stream)

    async def leave():
        stream = chat.astream("Count")
        assert await anext(stream) == "Four"
        await stream.aclose()

    asyncio.run(leave())
    assert model.closed == 3


def test_one_bridge_serves_a_thousand_chats():
    registry = Registry()

    @registry.tool
    async def whoami(n: int, user: Injected[int]):
        await asyncio.sleep(0)
        return [n, user]

    @registry.tool
    def whoami_sync(user: Injected[int]):
        return user

    bridge = Bridge(registry)

    async def converse(n):
        chat, _ = scripted(call("whoami") + call("whoami_sync"), str(n), f"Bye {n}", bridge=bridge)
        turn = [event async for event in chat.astream("Hi", context={"user": n})][-1]
        return turn.text, [result.data for result in turn.results]

    async def crowd():
        return await asyncio.gather(*map(converse, range(1000)))

    assert asyncio.run(crowd()) == [(f"Bye {n}", [[n, n], n]) for n in range(1000)]


def test_an_async_function_is_a_model():
    async def model(messages):
        return messages[-1]["content"].upper()

    assert Chat(model).send("a").text == asyncio.run(Chat(model).asend("a")).text == "A"
