"""What the client makes of a server's answers."""

import asyncio
import json
import sys
from base64 import b64encode

import pytest
from mcp import MCPError, types
from mcp.server import MCPServer, Server

from xmlprompt import Bridge, Chat, File, ToolCall, ToolError
from xmlprompt.mcp import connect
from xmlprompt.models import Model, Reply

PNG, PDF = File(b"\x89PNG picture"), File(b"%PDF-1.7", name="a b.pdf")
# A server without the SDK, which would refuse to send what is malformed. Its argument is the result of each method.
BARE_SERVER = """
import json, sys
results = json.loads(sys.argv[1])
about = {"capabilities": {"tools": {}}, "serverInfo": {"name": "bare", "version": "1"}}
results["initialize"] = {"protocolVersion": "2025-06-18", **about}
for message in map(json.loads, sys.stdin):
    result = results.get(message["method"])
    answer = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown method"}}
    if "id" in message:
        print(json.dumps({"jsonrpc": "2.0", "id": message["id"], **answer}), flush=True)
"""


def text(words, **more):
    return {"type": "text", "text": words, **more}


def image(data=PNG.data, mime_type="image/png", **more):
    return {"type": "image", "data": b64encode(data).decode(), "mime_type": mime_type, **more}


def answering(*content, error=None, **fields):
    async def list_tools(*_):
        demanding = {"type": "object", "required": ["absent"]}
        tool = types.Tool(name="ask", input_schema={"type": "object"}, output_schema=demanding)
        return types.ListToolsResult(tools=[tool])

    async def call_tool(*_):
        if error:
            raise error
        return types.CallToolResult(content=list(content), **fields)

    return Server("test", on_list_tools=list_tools, on_call_tool=call_tool)


def outcome_of(server):
    with connect(server) as remote:
        return Bridge(remote).handle([ToolCall("ask", {})])


def result_of(*content, **fields):
    result = outcome_of(answering(*content, **fields)).results[0]
    return result.ok, result.message, result.data


def test_text_beside_structured_content_reaches_the_model():
    outcome = outcome_of(answering(text('{ "n":4711 }'), text("Only page one."), structured_content={"n": 4711}))
    assert (outcome.results[0].message, outcome.results[0].data) == ("Only page one.", {"n": 4711})
    assert "Only page one." in outcome.feedback and outcome.feedback.count("4711") == 1


@pytest.mark.parametrize(
    "value, hint", [("hi", str), ("7", str), (7, int), (True, bool), (["a", "b"], list[str]), ([{"a": 1}], list[dict])]
)
def test_text_that_repeats_the_structured_content_is_dropped(value, hint):
    server = MCPServer("test")

    @server.tool()
    def ask() -> hint:
        return value

    result = outcome_of(server).results[0]
    assert (result.message, result.data) == ("", {"result": value})


def test_a_result_that_does_not_fit_the_output_schema_is_no_failure():
    assert result_of(structured_content={"n": 1}) == (True, "", {"n": 1})
    assert result_of(text("a"), text("b")) == (True, "", "a\nb")
    assert result_of() == (True, "", "")


def test_errors_keep_their_details():
    details = {"reason": "quota_used_up"}
    assert result_of(text("No."), structured_content=details, is_error=True) == (False, "No.", details)
    assert result_of(text("No."), image(), is_error=True) == (False, "No.", PNG)
    assert result_of(error=MCPError(-32602, "No.", details)) == (False, "The tool's server failed: No.", details)
    assert "may or may not" in result_of(error=MCPError(-32603, "Broken."))[1]
    assert "quota_used_up" in outcome_of(answering(structured_content=details, is_error=True)).feedback


def test_a_direct_call_gives_the_data_or_raises():
    with connect(answering(text("A remark."), structured_content={"n": 1})) as remote:
        assert remote.tools["ask"].call({}) == asyncio.run(remote.tools["ask"].acall({})) == {"n": 1}
    failing = answering(text("No."), structured_content={"n": 1}, is_error=True)
    with connect(failing) as remote, pytest.raises(ToolError, match=r'No.\n{"n": 1}'):
        remote.tools["ask"].call({})


def test_content_for_the_user_only_is_kept_from_the_model():
    user, both = {"audience": ["user"]}, {"audience": ["user", "assistant"]}
    data = result_of(text("secret", annotations=user), image(annotations=user), text("open", annotations=both))[2]
    assert data == "[text for the user only, not shown]\n[image for the user only, not shown]\nopen"


def test_images_and_pdfs_become_files():
    pdf = {"type": "resource", "resource": {"uri": "file:///docs/a%20b.pdf", "blob": PDF.base64()}}
    assert result_of(image(mime_type="image/jpeg"))[2].media_type == "image/png"
    assert result_of(text("a"), text("b"), image(), text("c"), pdf)[2] == ["a\nb", PNG, "c", PDF]
    assert result_of(image(), structured_content={"n": 1})[2] == [{"n": 1}, PNG]
    assert result_of(image(), structured_content={"shots": [PNG.base64()]})[2] == {"shots": [PNG]}


def test_content_that_is_no_file_becomes_a_note():
    blocks = [
        image(b"<svg/>", "image/svg+xml"),
        image() | {"data": "é"},
        {"type": "audio", "data": "AAAA", "mime_type": "audio/wav"},
        {"type": "resource", "resource": {"uri": "file:///a.zip", "blob": "AAAA"}},
        {"type": "resource_link", "uri": "file:///a.png", "name": "Plan", "description": "The ground floor"},
    ]
    notes = ["image, not shown"] * 2 + ["audio, not shown", "resource: file:///a.zip, not shown"]
    notes.append("resource_link: file:///a.png, Plan, The ground floor")
    assert result_of(*blocks)[2].splitlines() == [f"[{note}]" for note in notes]


def test_an_image_that_comes_as_a_data_url():
    assert result_of(image() | {"data": f"data:image/png;base64,{PNG.base64()}"})[2] == PNG


@pytest.mark.parametrize("mime_type", ["text/csv; charset=utf-8", "application/json", "application/ld+json"])
def test_text_that_comes_as_a_blob_is_decoded(mime_type):
    resource = {"uri": "file:///a", "blob": b64encode('"café"'.encode()).decode(), "mime_type": mime_type}
    assert result_of({"type": "resource", "resource": resource})[2] == '"café"'


def test_base64_that_is_not_shown_as_a_block_is_not_shown_in_the_structured_content_either():
    audio = {"type": "audio", "data": "AAAA", "mime_type": "audio/wav"}
    assert result_of(audio, structured_content={"sound": "AAAA"}) == (True, "", {"sound": "[audio, not shown]"})
    private = image(annotations={"audience": ["user"]})
    assert result_of(private, structured_content={"shot": PNG.base64()})[2] == {
        "shot": "[image for the user only, not shown]"
    }


def test_a_servers_image_reaches_the_model_and_survives_saving():
    class Seeing(Model):
        native = takes_files = True

        def respond(self, request):
            seen.append([file for part in request.messages[-1].parts for file in getattr(part, "files", ())])
            yield Reply("Seen.") if seen[-1] else Reply("", calls=(ToolCall("ask", {}),))

    seen = []
    with connect(answering(text("The logo:"), image())) as remote:
        chat = Chat(Seeing(), Bridge(remote))
        assert chat.send("Show it.").text == "Seen."
    assert seen == [[], [PNG]] and PNG.base64() in chat.save()


def test_one_malformed_tool_or_block_does_not_cost_the_rest(caplog):
    tools = [
        {"name": "ask", "inputSchema": {}, "description": None, "outputSchema": {"type": "array"}},
        {"name": "bare", "annotations": {"title": 5}},
        {"name": "listy", "inputSchema": {"type": "array"}},
        {"name": "huge", "inputSchema": {"properties": {"a": {"type": "string", "pattern": "("}}}},
        {"inputSchema": {"type": "object"}},
        None,
    ]
    results = {"tools/list": {"tools": tools}, "tools/call": {"content": [text("kept"), {"type": "video"}]}}
    with connect([sys.executable, "-c", BARE_SERVER, json.dumps(results)]) as remote:
        assert list(remote.tools) == ["ask", "bare"]
        assert remote.tools["ask"].call({}) == "kept\n[unreadable content, not shown]"
    assert "listy" in caplog.text and "huge" in caplog.text


def test_answers_that_the_protocol_does_not_allow():
    def answer(**fields):
        results = {"tools/list": {"tools": [{"name": "ask"}]}, "tools/call": fields}
        return outcome_of([sys.executable, "-c", BARE_SERVER, json.dumps(results)]).results[0]

    assert answer(structuredContent=[1, 2]).data == [1, 2]
    for content in ("Done.", ["Done."], text("Done.")):
        assert answer(content=content).data == "Done."
    assert answer(content=[{"type": "text", "text": {"id": 7}}]).data == answer(content={"id": 7}).data == '{"id": 7}'
    assert "may or may not" in answer(content=[], isError={}).message
