"""Images and PDFs in a chat, and what `send` refuses to take for a message."""

import json
from collections import deque
from typing import Annotated, NamedTuple

import pytest
from anthropic.types import TextBlock
from mcp.server.mcpserver import Image, MCPServer
from openai.types.chat import ChatCompletionMessage
from sample_tools import call
from services import SERVICES, Anthropic, Call, ChatCompletions, Responses

from xmlprompt import Bridge, Chat, File, Registry, ToolResult, Xml, prompt, render
from xmlprompt.files import MAX_BYTES
from xmlprompt.mcp import connect
from xmlprompt.models import ModelError, ScriptedModel

PNG, PDF = File(b"\x89PNG\0\xff", name="scan.png"), File(b"%PDF-\0\xfe", name="bill.pdf")
PNG_URL, PDF_URL = "data:image/png;base64,iVBORwD/", "data:application/pdf;base64,JVBERi0A/g=="
WRITTEN = {
    Anthropic: {
        PNG: {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "iVBORwD/"}},
        PDF: {
            "type": "document",
            "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBERi0A/g=="},
        },
    },
    ChatCompletions: {
        PNG: {"type": "image_url", "image_url": {"url": PNG_URL}},
        PDF: {"type": "file", "file": {"filename": "bill.pdf", "file_data": PDF_URL}},
    },
    Responses: {
        PNG: {"type": "input_image", "image_url": PNG_URL, "detail": "auto"},
        PDF: {"type": "input_file", "filename": "bill.pdf", "file_data": PDF_URL},
    },
}

tools = Registry()


@tools.tool
def look(form: str = "alone"):
    return {
        "alone": PNG,
        "nested": {"pages": [{"n": 1, "scan": PNG}]},
        "result": ToolResult(message="Done.", data=PNG),
        "prompt": Check(PNG, []),
        "generator": (each for each in [PNG]),
        "long": ["x" * 1_000_000, PNG],
    }[form]


@tools.tool
def open_file(path: str):
    return File(path)


@tools.tool(approval=True)
def pay():
    return "paid"


bridge = Bridge(tools)


@prompt(indent=0)
class Check:
    scan: File
    bills: list[File]
    question: str = "Same?"


@pytest.fixture(params=SERVICES)
def api(request):
    return request.param


def messages_of(service):
    body = service.bodies[-1]
    return body.get("messages") or body["input"]


def pieces(api, content):
    """The texts and files in a message's content. A part that is not exactly in the API's form fails."""
    text_type = "input_text" if api is Responses else "text"
    found = []
    for part in content:
        part = {key: value for key, value in part.items() if key != "cache_control"}
        if part["type"] == text_type:
            found.append(part["text"])
        else:
            [file] = [file for file, written in WRITTEN[api].items() if written == part]
            found.append(file)
    return found


class Seeing(ScriptedModel):
    """Keeps the typed requests."""

    def respond(self, request):
        self.latest = request
        return super().respond(request)

    def files(self):
        parts = [part for message in self.latest.messages for part in message.parts]
        return [file for part in parts for file in getattr(part, "files", [part]) if isinstance(file, File)]


class TextOnly:
    def __init__(self, *replies):
        self.replies, self.requests = list(replies), []

    def __call__(self, messages):
        self.requests.append(messages)
        return self.replies.pop(0)


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        (PNG, [PNG]),
        (["a < b", PNG, PDF, "one", "two"], ["a < b", PNG, PDF, "one\n\ntwo"]),
        (("", PDF, " "), [PDF]),
        (["See", None, PNG], ["See", PNG]),
        ({"text": "See", "scan": PNG}.values(), ["See", PNG]),
        ([{"n": 1}, PNG], ["<prompt>\n  <n>1</n>\n</prompt>", PNG]),
        (
            Check(PNG, [PDF]),
            [
                "<prompt>\n<scan>",
                PNG,
                "</scan>\n<bills>\n<entry>",
                PDF,
                "</entry>\n</bills>\n<question>Same?</question>\n</prompt>",
            ],
        ),
    ],
)
def test_each_api_gets_its_own_parts_in_their_places(api, server, message, expected):
    service = api("Yes.")
    assert Chat(service.model(server)).send(message).text == "Yes."
    [sent] = messages_of(service)
    assert (sent["role"], pieces(api, sent["content"])) == ("user", expected)


def test_a_native_result_has_its_file_where_the_api_takes_it(api, server):
    service = api([Call("look"), Call("look", {"form": "nested"})], "Two scans.")
    assert Chat(service.model(server), bridge).send("Look.").text == "Two scans."
    sent = messages_of(service)
    if api is ChatCompletions:  # its results hold only text, and nothing may come between them
        assert [message["role"] for message in sent[-4:]] == ["tool", "tool", "assistant", "user"]
        assert pieces(api, sent[-1]["content"]) == ["The files in the result of look:", PNG] * 2
        return
    results = [b["content"] for b in sent[-1]["content"]] if api is Anthropic else [m["output"] for m in sent[-2:]]
    for result in results:
        text, file = pieces(api, result)
        assert (str(PNG) in text, file) == (True, PNG)


def test_a_result_in_text_is_followed_by_its_file(api, server):
    service = api(call("look"), "A scan.")
    Chat(service.model(server, native=False), bridge).send("Look.")
    text, file, *_ = pieces(api, messages_of(service)[-1]["content"])
    assert text.startswith("Result of look:")
    assert file == PNG


@pytest.mark.parametrize("form", ["alone", "nested", "result", "prompt", "generator", "long"])
def test_a_file_is_found_anywhere_in_a_result(form):
    model = Seeing([call("look", form=form), "A scan."])
    assert Chat(model, bridge).send("Look.").results[0].ok
    assert model.files() == [PNG]


def test_an_mcp_servers_image_reaches_the_api(api, server):
    camera = MCPServer("camera")

    @camera.tool()
    def shoot() -> Image:
        return Image(data=PNG.data, format="png")

    service = api(Call("shoot"), "A scan.")
    with connect(camera) as remote:
        Chat(service.model(server), Bridge(remote)).send("Shoot.")
    assert json.dumps(WRITTEN[api][PNG])[:-1] in json.dumps(service.bodies[-1])


def test_a_file_in_the_system_prompt_goes_as_the_users(api, server):
    service = api("Yes.")
    Chat(service.model(server), system=["Our logo:", PNG]).send("Hi")
    first = messages_of(service)[0]
    assert (first["role"], pieces(api, first["content"])[:2]) == ("user", ["Our logo:", PNG])


def test_files_in_the_starting_messages():
    model = Seeing(["Yes."])
    Chat(model, messages=[{"role": "user", "content": ["See", PDF]}, {"role": "assistant", "content": "OK"}]).send("?")
    assert model.files() == [PDF]
    with pytest.raises(ValueError, match="assistant can't hold a File"):
        Chat(model, messages=[{"role": "assistant", "content": PNG}])


def test_a_named_tuple_keeps_its_names_and_a_generator_is_a_list():
    class Pair(NamedTuple):
        before: File

    model = Seeing(["One.", "Two.", "Three."])
    Chat(model).send(Pair(PNG))
    assert model.latest.messages[0].parts == ("<prompt>\n  <before>", PNG, "</before>\n</prompt>")
    message = (part for part in ["See", PNG])
    for _ in range(2):
        Chat(model).send(message)
        assert model.latest.messages[0].parts == ("See", PNG)


def test_a_class_budget_drops_files_by_the_chats_count():
    @prompt(budget=150)
    class Album:
        scans: Annotated[list[File], Xml(priority=1)]

    model = Seeing(["Nice."])
    Chat(model, count=len).send(Album([PNG] * 9))
    assert model.files() == [PNG]
    assert "[cut: 8 more items]" in model.latest.messages[0].text


def test_a_saved_chat_needs_no_originals_and_goes_on_at_any_api(api, server, tmp_path):
    (path := tmp_path / "bill.pdf").write_bytes(PDF.data)
    chat = Chat(ScriptedModel([call("look"), "A scan."]), bridge)
    chat.send(["Before", File(path), "After"])
    path.unlink()
    service = api("Bye.")
    later = Chat(service.model(server), bridge)
    later.load(chat.save())
    assert later.save() == chat.save()
    later.send("Thanks.")
    assert pieces(api, messages_of(service)[0]["content"]) == ["Before", PDF, "After"]
    assert json.dumps(service.bodies[-1]).count("iVBORwD/") == 1


def test_a_file_survives_a_save_in_the_middle_of_a_round():
    chat = Chat(ScriptedModel([call("look") + call("pay")]), bridge)
    [pending] = chat.send("Look and pay.").pending
    later = Chat(model := Seeing(["Done."]), bridge)
    later.load(chat.save())
    assert later.resume({pending.id: True}).text == "Done."
    assert model.files() == [PNG]


@pytest.mark.parametrize(("whole", "damaged"), [("iVBORwD/", "iVBOR!!/"), ("iVBORwD/", ""), ("image/png", "text/html")])
def test_a_damaged_file_does_not_load(whole, damaged):
    chat = Chat(ScriptedModel(["A scan."]))
    chat.send(PNG)
    saved = chat.save()
    with pytest.raises(ValueError, match="saved chat"):
        chat.load(saved.replace(whole, damaged))
    assert chat.save() == saved


@pytest.fixture(params=["missing", "unknown", "oversize"])
def bad_file(request, tmp_path):
    """A path, and what the error says of it."""
    path = tmp_path / "scan.png"
    if request.param != "missing":
        path.write_bytes(b"PK\3\4" if request.param == "unknown" else PNG.data + bytes(MAX_BYTES))
    causes = {"missing": "No such file.*scan.png", "unknown": "scan.png is of an unknown type"}
    return path, causes.get(request.param, "scan.png has more than 20 MB")


def test_a_bad_file_raises_before_any_request(bad_file):
    path, cause = bad_file

    class Late:  # its file is opened only when `send` renders it
        def __prompt__(self):
            return File(path)

    chat = Chat(model := ScriptedModel(["Hello."]))
    with pytest.raises((OSError, ValueError), match=cause):
        chat.send(Late())
    assert (model.requests, chat.messages) == ([], [])
    assert chat.send("Hi").text == "Hello."


def test_a_bad_file_in_a_tool_is_a_failed_result(bad_file):
    path, cause = bad_file
    model = Seeing([call("open_file", path=str(path)), "I could not open it."])
    turn = Chat(model, bridge).send("Open it.")
    assert (turn.text, turn.results[0].ok, model.files()) == ("I could not open it.", False, [])
    with pytest.raises((OSError, ValueError), match=cause):
        raise turn.results[0].error


@pytest.mark.parametrize("message", [PNG, ["See", PDF], Check(PNG, []), {"deep": [{"scan": PNG}]}])
@pytest.mark.parametrize("streams", [False, True])
def test_a_text_only_model_gets_no_request_and_a_paused_turn_stays(message, streams):
    chat = Chat(model := TextOnly(call("pay"), "Paid."), bridge)
    [pending] = chat.send("Pay.").pending
    saved = chat.save()
    with pytest.raises(ValueError, match="takes only text"):
        list(chat.stream(message)) if streams else chat.send(message)
    assert (len(model.requests), chat.save()) == (1, saved)
    assert chat.resume({pending.id: True}).text == "Paid."


def test_a_text_only_model_takes_no_file_in_its_system_prompt():
    with pytest.raises(ValueError, match="takes only text"):
        Chat(TextOnly(), system=Check(PNG, []))
    with pytest.raises(ValueError, match="takes only text"):
        Chat(TextOnly(), system=lambda context: Check(PNG, [])).send("Hi")


def test_a_text_only_model_is_told_of_files_in_results_and_history(caplog):
    seen = Chat(ScriptedModel(["A bill."]))
    seen.send(PDF)
    chat = Chat(model := TextOnly(call("look"), "I can't see it."), bridge)
    chat.load(seen.save())
    assert chat.send("Look.").text == "I can't see it."
    sent = "".join(message["content"] for message in model.requests[-1])
    assert all(f"{file} (not shown: this model takes only text)" in sent for file in (PDF, PNG))
    assert PNG.base64() in chat.save()
    assert "takes only text" in caplog.text


def test_a_served_model_can_be_marked_as_text_only(api, server):
    service = api("Hello.")
    model = service.model(server, takes_files=False)
    with pytest.raises(ValueError, match="takes only text"):
        Chat(model).send(PNG)
    assert service.bodies == []


def test_a_file_that_the_server_refuses_does_not_spoil_the_chat(api, server):
    service = api("Hello.")
    chat = Chat(service.model(server))
    server.service = None
    server.fail(400, "image input is not supported")
    with pytest.raises(ModelError, match="image input is not supported"):
        chat.send(PNG)
    server.service = service
    assert chat.send("Hi").text == "Hello."
    assert PNG.base64() not in json.dumps(service.bodies)


PARTS = [
    *(part for parts in WRITTEN.values() for part in parts.values()),
    {"type": "text", "text": "Hi"},
    {"type": "input_text", "text": "Hi"},
    {"type": "tool_use", "id": "1", "name": "look", "input": {}},
    {"type": "tool_result", "tool_use_id": "1"},
    {"type": "function_call_output", "call_id": "1", "output": "seen"},
    {"inline_data": {"mime_type": "image/png", "data": "iVBORwD/"}},
    {"type": "image", "url": "scan.png"},
    {"type": "image", "image": "scan.png"},
    {"type": "image", "base64": "iVBORwD/", "mime_type": "image/png"},
    {"image": {"format": "png", "source": {"bytes": "iVBORwD/"}}},
    TextBlock(type="text", text="Hi"),
]
ROLE_DICTS = [
    {"role": "user", "content": "Hi"},
    {"role": "User", "content": [{"type": "text", "text": "Hi"}]},
    {"role": "assistant", "tool_calls": []},
    {"role": "model", "parts": [{"text": "Hi"}]},
    ChatCompletionMessage(role="assistant", content="Hi"),
]


@pytest.mark.parametrize(
    ("item", "advice"), [(part, r"File\(path\)") for part in PARTS] + [(each, "messages=") for each in ROLE_DICTS]
)
def test_a_providers_forms_are_refused(item, advice):
    chat = Chat(model := ScriptedModel(["Hello."]))
    for message in (item, [item], ("See", item), [PNG, item], deque([item]), iter([item]), ["See", [item]]):
        with pytest.raises(TypeError, match=advice):
            chat.send(message)
    assert model.requests == []
    assert chat.send(render([item])).text == "Hello."


@pytest.mark.parametrize(
    "record",
    [
        {"type": "document", "source": "wiki"},
        {"type": "file", "file": "a.txt"},
        {"type": "image", "url": "lamp.png", "alt": "A lamp"},
        {"document": {"format": "memo", "source": "wiki"}},
        {"type": ["text"], "text": "Hi"},
        {"role": "developer", "team": "billing"},
        {"role": "editor", "content": "Hi"},
        {"transcript": [{"role": "user", "content": "Hi"}]},
    ],
)
def test_an_apps_own_records_are_still_xml(record):
    Chat(model := ScriptedModel(["Hello."])).send([record])
    assert model.requests == [[{"role": "user", "content": render([record])}]]
