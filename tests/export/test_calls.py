import json

import httpx2
import native_loop
import pytest
from anthropic.types import Message
from openai import OpenAI
from openai.types.chat import ChatCompletion
from openai.types.responses import Response

from xmlprompt import Bridge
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
