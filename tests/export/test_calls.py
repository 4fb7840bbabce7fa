import json

import httpx2
import native_loop
import pytest
from anthropic.types import Message
from openai import OpenAI
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from xmlprompt import Bridge, File, Registry
from xmlprompt.export import read_calls, result_messages

bridge, context = Bridge(native_loop.restaurant), {"guest": "g"}
ARGUMENTS = '{"at": "19:30", "seats": null}'
BOOKED = '{"success": true, "data": "Booked 2 seats at 19:30 for g."}'


def chat(arguments=ARGUMENTS, cut=False):
    call = {"id": "c1", "type": "function", "function": {"name": "book_table", "arguments": arguments}}
    message = {"role": "assistant", "content": None, "tool_calls": [call]}
    return {"choices": [{"index": 0, "finish_reason": "length" if cut else "tool_calls", "message": message}]}


def responses(cut=False):
    call = {"type": "function_call", "id": "item", "call_id": "c1", "name": "book_table", "arguments": ARGUMENTS}
    return {"status": "incomplete" if cut else "completed", "output": [{"type": "reasoning", "summary": []}, call]}


def anthropic(cut=False):
    call = {"type": "tool_use", "id": "c1", "name": "book_table", "input": {"at": "19:30"}}
    return {"stop_reason": "max_tokens" if cut else "tool_use", "content": [{"type": "text", "text": "Sure."}, call]}


@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize(
    ("body", "cls", "expected"),
    [
        (chat(), ChatCompletion, {"role": "tool", "tool_call_id": "c1", "content": BOOKED}),
        (responses(), Response, {"type": "function_call_output", "call_id": "c1", "output": BOOKED}),
        (
            anthropic(),
            Message,
            {
                "role": "user",
                "content": [{"type": "tool_result", "tool_use_id": "c1", "content": BOOKED, "is_error": False}],
            },
        ),
    ],
)
def test_a_round_trip(body, cls, expected, as_object):
    response = cls.construct(**body) if as_object else body
    outcome = bridge.handle(read_calls(response), context=context)
    with pytest.raises(ValueError, match="resume"):
        result_messages(bridge, response, outcome)
    assert result_messages(bridge, response, bridge.resume(outcome, {"c1": True}, context=context)) == [expected]


@pytest.mark.parametrize(
    "response", [chat(cut=True), responses(cut=True), anthropic(cut=True), chat('{"at": "19:'), chat('{"at": "late"}')]
)
def test_a_cut_or_bad_call_is_answered_and_not_run(response):
    [message] = result_messages(bridge, response, bridge.handle(read_calls(response), context=context))
    assert "Not run" in str(message) and "c1" in str(message)


@pytest.mark.parametrize("other", ["text", chat()["choices"][0]["message"], {"choices": [{"delta": {}}]}])
def test_anything_else_is_not_mistaken_for_a_reply_without_calls(other):
    with pytest.raises(TypeError, match="whole response"):
        read_calls(other)


def test_the_example(monkeypatch):
    replies, requests = [chat(), {"choices": [{"finish_reason": "stop", "message": {"content": "Done."}}]}], []

    def serve(request):
        requests.append(json.loads(request.content))
        return httpx2.Response(200, json=replies.pop(0))

    monkeypatch.setattr("builtins.input", lambda _: "y")
    http = httpx2.Client(transport=httpx2.MockTransport(serve))
    client = OpenAI(base_url="http://127.0.0.1/v1", api_key="unused", http_client=http)
    assert native_loop.answer(client, "m", "A table, please.") == "Done."
    assert [message["role"] for message in requests[1]["messages"]] == ["user", "assistant", "tool"]
    assert "Booked 2 seats" in requests[1]["messages"][2]["content"]


def test_the_calls_of_an_unfinished_response_have_no_arguments():
    body = responses()
    body["output"] = [{**item, "status": "incomplete"} for item in body["output"]]
    for response in (body, {**anthropic(), "stop_reason": None}):
        assert [call.arguments for call in read_calls(response)] == [None]


def calls_in(body):
    """The list of a body's calls, which the last item of each sample is, and the key of their ids."""
    if "choices" in body:
        return body["choices"][0]["message"]["tool_calls"], "id"
    return (body["output"], "call_id") if "output" in body else (body["content"], "id")


@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize("given", [{}, "", None, "c1"], ids=["absent", "empty", "null", "shared"])
@pytest.mark.parametrize(("make", "cls"), [(chat, ChatCompletion), (responses, Response), (anthropic, Message)])
def test_each_call_gets_an_id_of_its_own_that_its_turn_and_its_result_share(make, cls, given, as_object):
    body = make()
    calls, key = calls_in(body)
    calls.append(json.loads(json.dumps(calls[-1]).replace("19:30", "20:00")))
    for call in calls[-2:]:
        call.pop(key) if given == {} else call.update({key: given})
    response = cls.construct(**body) if as_object else body
    ids = [call.id for call in read_calls(response)]
    assert all(ids) and len(set(ids)) == 2
    turn = response.model_dump(exclude_unset=True, warnings=False) if as_object else response
    assert [call[key] for call in calls_in(turn)[0][-2:]] == ids
    outcome = bridge.handle(read_calls(response), context=context)
    outcome = bridge.resume(outcome, dict(zip(ids, (True, False), strict=True)), context=context)
    assert [result.ok for result in outcome.results] == [True, False]
    assert all(call_id in str(result_messages(bridge, response, outcome)) for call_id in ids)


@pytest.mark.parametrize("make", [chat, responses, anthropic])
def test_a_call_that_is_listed_twice_is_one_call(make):
    body = make()
    calls, _ = calls_in(body)
    calls.append(dict(calls[-1]))
    assert [call.id for call in read_calls(body)] == ["c1"]
    assert body == make()


@pytest.mark.parametrize("as_object", [False, True])
@pytest.mark.parametrize(
    ("listed", "times"),
    [
        ([ARGUMENTS, ARGUMENTS.replace(" ", "")], ["19:30:00"]),
        ([ARGUMENTS, '{"seats": null, "at": "19:30"}'], ["19:30:00"]),
        ([ARGUMENTS, '{"at": "20:00"}', '{"at": "20:00"}'], ["19:30:00", "20:00:00"]),
    ],
)
def test_a_repeat_is_dropped_in_any_spelling_and_at_any_place(listed, times, as_object):
    body = chat()
    calls, _ = calls_in(body)
    calls[:] = [calls_in(chat(arguments))[0][0] for arguments in listed]
    outcome = bridge.handle(read_calls(ChatCompletion.construct(**body) if as_object else body), context=context)
    assert [call.arguments["at"] for call in outcome.pending] == times


def test_the_files_in_a_result_are_sent_as_each_api_takes_them():
    png, pdf, registry = File(b"\x89PNG"), File(b"%PDF-", name="a.pdf"), Registry()
    registry.tool(lambda at, seats=None: {"plan": png, "menu": pdf}, name="book_table")
    bridge = Bridge(registry)

    def messages(response):
        return result_messages(bridge, response, bridge.handle(read_calls(response)))

    url, named = (
        "data:image/png;base64,iVBORw==",
        {"filename": "a.pdf", "file_data": "data:application/pdf;base64,JVBERi0="},
    )
    result, files = messages(chat())
    assert (result["role"], files["role"]) == ("tool", "user") and "a.pdf" in result["content"]
    assert files["content"][1:] == [{"type": "image_url", "image_url": {"url": url}}, {"type": "file", "file": named}]
    assert messages(responses())[0]["output"] == [
        {"type": "input_text", "text": result["content"]},
        {"type": "input_image", "image_url": url, "detail": "auto"},
        {"type": "input_file", **named},
    ]
    assert messages(anthropic())[0]["content"][0]["content"] == [
        {"type": "text", "text": result["content"]},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORw=="}},
        {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0="}},
    ]
