"""Whatever made a server refuse a request, the next message is answered, and no more is left out than it takes."""

import json
from contextlib import suppress

import httpx2
import openai
import pytest
from chat_ways import send
from services import SERVICES, Call, demand

from xmlprompt import Chat, File, Reply, ToolCall
from xmlprompt.models import ModelError, OpenAIModel, ResponsesModel, ScriptedModel

PNG = File(b"\x89PNG-picture")


def photo():
    return {"taken": "at noon", "shot": PNG}


def log():
    return "line " * 2000


def word():
    return "rhubarb"


def pay():
    return "receipt 4711"


TOOLS = [photo, log, word, pay]


@pytest.fixture(params=SERVICES)
def strict(request, server):
    """A model whose server refuses, in words of its own, a picture, one word, and a long request."""

    class Strict(request.param):
        def check(self, body):
            text = json.dumps(body.get("messages") or body["input"])
            demand(PNG.base64() not in text and "rhubarb" not in text and len(text) < 6000, "Nein.")
            super().check(body)

    return lambda *replies: Strict(*replies, *["Fine."] * 40).model(server)


def refused(chat, message, way="call"):
    with pytest.raises(ModelError) as caught:
        send(way, chat, message)
    return caught.value.rejected


def reloaded(chat):
    later = Chat(chat.model, tools=TOOLS)
    later.load(chat.save())
    return later


def said(chat):
    return [message["content"] for message in chat.messages if message["role"] == "user"]


@pytest.mark.parametrize("message", [["See", PNG], "rhubarb", "word " * 2000], ids=["file", "word", "size"])
def test_a_refused_message_is_left_out(strict, way, message):
    chat = Chat(strict("Hello."))
    send(way, chat, "Hi")
    assert refused(chat, message, way)
    turn = send(way, chat := reloaded(chat), "Go on")
    assert (turn.status, said(chat), [each.role for each in turn.left_out]) == ("done", ["Hi", "Go on"], ["user"])
    assert send(way, chat, "Bye").left_out == []


@pytest.mark.parametrize("tool", ["photo", "log", "word"])
@pytest.mark.parametrize("how", ["new message", "same message", "resume"])
def test_a_refused_result_is_cut_down_and_its_call_stays(strict, server, tool, how):
    chat = Chat(strict([Call("pay"), Call(tool)]), tools=TOOLS)
    assert refused(chat, "Look")
    chat = reloaded(chat)
    turn = chat.resume() if how == "resume" else chat.send("Look" if how == "same message" else "Go on")
    assert (turn.status, turn.left_out[0].parts[1].name) == ("done", tool)
    sent = json.dumps(server.bodies[-1])
    assert sent.count('\\"success\\": true') == 2
    assert ("receipt 4711" in sent, "at noon" in sent) == (tool != "word", tool == "photo")
    assert reloaded(chat).send("Bye").status == "done"


@pytest.mark.parametrize("again", ["Question", "Another"])
def test_a_chat_that_has_outgrown_the_context_loses_its_oldest_turns(strict, again):
    starting = [{"role": role, "content": f"{n} " + "x" * 400} for n in range(10) for role in ("user", "assistant")]
    chat = Chat(strict(), messages=starting)
    assert refused(chat, "Question")
    turn = chat.send(again)
    assert (turn.status, [text.split()[0] for text in said(chat)]) == ("done", [*"56789", again])
    assert len(turn.left_out) == 10 + (again != "Question")


def test_a_refused_reply_of_the_model_costs_only_its_turn(strict):
    chat = Chat(strict("One.", "Two.", "Try rhubarb."))
    for message in "abc":
        chat.send(message)
    assert refused(chat, "d")
    assert (chat.send("e").status, said(chat)) == ("done", [*"abe"])


def test_an_old_file_that_a_new_model_refuses_costs_only_the_file(strict):
    chat = Chat(ScriptedModel(["A cat.", "Yes."]))
    chat.send(["What is this?", PNG])
    chat.send("Sure?")
    chat.model = strict()
    assert refused(chat, "Why?")
    assert chat.send("Why?").left_out[0].parts[1] == PNG
    assert [text[:5] for text in said(chat)] == ["What ", "Sure?", "Why?"]


def test_a_bad_message_whose_first_request_met_an_outage(strict, server):
    chat = Chat(strict("Hello."))
    chat.send("Hi")
    server.fail(503, "Overloaded")
    assert not refused(chat, "rhubarb")
    turn = chat.send("Go on")
    assert (said(chat), [each.text for each in turn.left_out]) == (["Hi", "Go on"], ["rhubarb"])


def test_a_second_bad_message_costs_no_history(strict):
    chat = Chat(strict("One.", "Two."))
    chat.send("a")
    chat.send("b")
    assert all([refused(chat, "rhubarb"), refused(chat, "rhubarb"), refused(chat, "more rhubarb")])
    assert (chat.send("c").status, said(chat)) == ("done", [*"abc"])


@pytest.mark.parametrize("status", [401, 404, 429, 500, 503])
def test_an_outage_loses_nothing(strict, server, status):
    chat = Chat(strict(), tools=TOOLS)
    chat.model = ScriptedModel([ToolCall("pay", {}), ModelError("down", retryable=True)])
    assert not refused(chat, "Pay")
    chat.model = strict()
    server.fail(status, "Nein.")
    with suppress(ModelError):  # after a second failure in a row, the chat may try again by itself
        chat.send("Well?")
    assert chat.send("Go on").left_out == []
    assert all(text in json.dumps(server.bodies[-1]) for text in ("receipt 4711", "Well?"))


@pytest.mark.parametrize(("words", "kept"), [("", ["b"]), ("I can't.", ["a", "b"])])
def test_a_message_whose_reply_a_filter_stopped_is_left_out(words, kept):
    chat = Chat(ScriptedModel([Reply(words, "refusal"), "Fine."]))
    assert (chat.send("a").status, chat.send("b").status, said(chat)) == ("refused", "done", kept)


def test_an_outage_during_the_search_keeps_the_history():
    no = ModelError("no", rejected=True)
    chat = Chat(ScriptedModel(["One.", no, no, ModelError("down", retryable=True), "Two."]))
    chat.send("a")
    assert [refused(chat, "b"), refused(chat, "c")] == [True, False]
    assert (chat.resume().text, said(chat)) == ("Two.", ["a", "c"])


def test_resume_on_a_model_that_takes_it_all_leaves_nothing_out(strict):
    chat = Chat(strict(Call("log")), tools=TOOLS)
    assert refused(chat, "Look")
    chat.model = ScriptedModel(["Long."])
    turn = chat.resume()
    assert (turn.text, turn.left_out, "line line" in str(turn.requests[-1])) == ("Long.", [], True)


@pytest.mark.parametrize("way", ["stream", "astream"])
def test_an_overflow_in_the_middle_of_a_stream(server, way):
    error = {"type": "error", "code": "context_length_exceeded", "message": "Nein."}
    output = [{"type": "message", "content": [{"type": "output_text", "text": "Fine."}]}]
    for _ in range(2):
        server.answer(None, [{"type": "response.output_text.delta", "delta": "So"}, error])
    server.answer(None, [{"type": "response.completed", "response": {"output": output}}])
    for _ in range(2):
        server.answer(None, [error])
    starting = [{"role": "user", "content": "Long"}, {"role": "assistant", "content": "Yes."}]
    chat = Chat(ResponsesModel("m", base_url=server.url), messages=starting)
    assert refused(chat, "a", way)
    assert (send(way, chat, "b").text, said(chat)) == ("Fine.", ["b"])


def gateway(failure_of):
    """A model whose server gives the status and the words that `failure_of` has for a request's text, if any."""

    def answer(request):
        text = request.content.decode()
        status, words = failure_of(text) or (200, "")
        said = {"content": f"Read {len(json.loads(text)['messages'])}."}
        body = {"choices": [{"message": said, "delta": said, "finish_reason": "stop"}]}
        if words:
            body = {"error": {"message": words}}
        if status == 200 and json.loads(text).get("stream"):
            return httpx2.Response(200, text=f"data: {json.dumps(body)}\n\n")
        return httpx2.Response(status, json=body)

    transport = httpx2.Client(transport=httpx2.MockTransport(answer))
    return OpenAIModel("m", client=openai.OpenAI(api_key="key", http_client=transport, max_retries=0))


def chat_of(model, questions):
    starting = [{"role": role, "content": text} for text in questions for role in ("user", "assistant")]
    return Chat(model, messages=starting)


WORDINGS = [
    (200, "Input is too long for requested model."),
    (400, "Too many tokens: 'What is my credit balance?'"),
    (400, "This file is only supported in the Responses API"),
    (403, "Forbidden by guardrail"),
    (404, "No endpoints found"),
    (500, "Failed to load image"),
]


@pytest.mark.parametrize("failure", WORDINGS)
def test_the_next_message_is_answered_whatever_the_status_and_the_words(failure, way):
    chat = chat_of(gateway(lambda text: "rhubarb" in text and failure), "ab")
    refused(chat, "rhubarb", way)
    turn = send(way, chat := reloaded(chat), "c")
    assert (turn.status, said(chat), [each.text for each in turn.left_out]) == ("done", [*"abc"], ["rhubarb"])


@pytest.mark.parametrize("failure", WORDINGS)
def test_an_overflow_is_mended_whatever_the_status_and_the_words(failure):
    chat = chat_of(gateway(lambda text: text.count("role") > 6 and failure), "abcd")
    refused(chat, "e")
    *pieces, turn = chat.stream("e")
    assert ("".join(pieces), turn.text, said(chat)) == ("Read 5.", "Read 5.", [*"cde"])


@pytest.mark.parametrize("status", [400, 500])
@pytest.mark.parametrize("fails", ["xxx", "xxxx", "xx.x", "xxx.x"])
def test_a_passing_failure_costs_no_history_and_its_answer_is_shown_once(status, fails):
    script = iter(fails)
    chat = chat_of(gateway(lambda text: next(script, "") == "x" and (status, "Model is unloaded")), "abcdef")
    refused(chat, "g")
    *pieces, turn = chat.stream("g")
    assert ("".join(pieces), turn.left_out, said(chat)) == ("Read 13.", [], [*"abcdefg"])


def test_a_passing_failure_beside_a_real_cause_costs_only_the_cause():
    script = iter("xxxx")
    chat = chat_of(gateway(lambda text: (next(script, "") or "rhubarb" in text) and (500, "Nein.")), "abcdef")
    refused(chat, "rhubarb")
    assert ([each.text for each in chat.send("g").left_out], said(chat)) == (["rhubarb"], [*"abcdefg"])


def test_a_passing_refusal_costs_no_result():
    chat = Chat(ScriptedModel([ToolCall("pay", {}), ModelError("unloaded", rejected=True), "Paid."]), tools=TOOLS)
    assert refused(chat, "Pay")
    turn = chat.send("Well?")
    assert (turn.left_out, "receipt 4711" in str(turn.requests[-1])) == ([], True)


@pytest.mark.parametrize("status", [401, 429, 503])
def test_a_limit_that_shorter_requests_would_pass_costs_no_history(status):
    chat = chat_of(gateway(lambda text: text.count("role") > 3 and (status, "No room for the context size")), "ab")
    assert [refused(chat, "c"), refused(chat, "d"), said(chat)] == [False, False, [*"abcd"]]
