"""`xmlprompt mcp` in a subprocess."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import nullcontext

import pytest
from mcp import Client, MCPError, StdioServerParameters

from xmlprompt import File, ToolError
from xmlprompt.mcp import connect

SOURCE = '''
import os
from typing import Annotated
from xmlprompt import Grounded, Injected, Registry, ToolError, ToolResult

print("importing")
os.write(1, b"importing, without a line end")
app = Registry()

@app.tool
def divide(a: int, b: int):
    """Divide."""
    print("dividing", end="")
    if a == 99:
        raise SystemExit(2)
    if a < 0:
        raise ToolError("Too small.")
    return {"quotient": a // b}

@app.tool
def odd_name():
    return {"name": "\\udcff"}

@app.tool
def pay(accounts: list[Annotated[str, Grounded]]): ...

@app.tool
def noted(memo: Annotated[str, Grounded(False)] = ""):
    return ToolResult(message="Only some.", data={"n": 1})

@app.tool(approval=True)
def wipe(user: Injected[str] = "nobody"):
    return f"wiped by {user}"

@app.tool
def whoami(user: Injected[str]):
    return user

@app.tool(when=lambda context: context.get("admin"))
def audit(): ...

@app.prompt
class Brief:
    """A brief."""
    words: int
    rules: list[str] = []
'''

CHANGING = """
import os
from xmlprompt import Registry

app, state = Registry(), {}

@app.tool
def log_in():
    state["in"] = True

@app.tool
def learn():
    app.tool(lambda: 1, name="learned")
    app.tool(lambda: 1, name="risky", approval=True)

@app.tool(when=lambda _: state.get("in"))
def inbox(): ...

@app.tool(when=lambda _: os.path.exists(__file__ + ".flag"))
def flagged(): ...
"""

RETURNING = """
from dataclasses import dataclass
from typing import Annotated
import pydantic
from xmlprompt import File, Registry, ToolError, ToolResult

app, PNG, PDF = Registry(), File(b"\\x89PNG"), File(b"%PDF-", name="a b.pdf")

@dataclass
class Part:
    count: Annotated[int, "How many."]
    parts: "list[Part]"

class Stamp(pydantic.BaseModel):
    at: Annotated[int, pydantic.PlainSerializer(lambda at: f"{at}s", return_type=str)]

@app.tool(approval=lambda call, context: False)
def part(kind: str) -> Part:
    if kind == "failed":
        raise ToolError("No.")
    return {"right": Part(1, [Part(2, [])]), "wrong": Part(1.5, []), "noted": ToolResult(message="None left.")}[kind]

@app.tool
def stamp() -> Stamp:
    return Stamp(at=3)

@app.tool
def picture() -> File:
    return PNG

@app.tool
def show(kind: str) -> object:
    return {"mixed": ["Before", PDF, "after"], "nested": {"charts": iter([PNG])}}[kind]
"""


@pytest.fixture
def command(tmp_path):
    (tmp_path / "served.py").write_text(SOURCE)
    return [sys.executable, "-m", "xmlprompt", "mcp", f"{tmp_path / 'served.py'}:app"]


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_with_the_official_client(command, mode):
    async def check():
        server = StdioServerParameters(command=command[0], args=command[1:])
        async with Client(server, mode=mode, read_timeout_seconds=60) as client:
            assert [tool.name for tool in (await client.list_tools()).tools] == ["divide", "odd_name", "noted"]
            result = await client.call_tool("divide", {"a": 7, "b": 2})
            assert (result.is_error, result.structured_content) == (False, {"quotient": 3})
            assert result.content[0].text == '{"quotient": 3}'
            for arguments, message in [
                (None, "a: a value is required"),
                ({"a": 1.5, "b": 1}, "a: expected an integer"),
                ({"a": 1, "b": 1, "c": 1}, "c: unknown"),
                ({"a": 99, "b": 1}, "The tool failed."),
                ({"a": -1, "b": 1}, "Too small."),
                ({"a": 1, "b": 0}, "The tool failed."),
            ]:
                result = await client.call_tool("divide", arguments)
                assert result.is_error and message in result.content[0].text
            assert json.loads((await client.call_tool("odd_name")).content[0].text) == {"name": "\udcff"}
            assert (await client.call_tool("noted")).content[0].text == 'Only some.\n{"n": 1}'
            for name in ("wipe", "whoami", "audit", "nothing"):
                with pytest.raises(MCPError, match="Unknown tool"):
                    await client.call_tool(name)

            [brief] = (await client.list_prompts()).prompts
            assert brief.description == "A brief."
            assert [(each.name, each.required) for each in brief.arguments] == [("words", True), ("rules", False)]
            [message] = (await client.get_prompt("Brief", {"words": "5", "rules": '["a < b"]'})).messages
            assert "<words>5</words>" in message.content.text and "<entry>a &lt; b</entry>" in message.content.text
            with pytest.raises(MCPError, match="words: expected an integer"):
                await client.get_prompt("Brief", {"words": "many"})

    asyncio.run(check())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_changes_to_the_list_are_announced(command, mode, tmp_path):
    (tmp_path / "served.py").write_text(CHANGING)

    async def check():
        server, heard = StdioServerParameters(command=command[0], args=command[1:]), asyncio.Queue()

        async def names_after_a_change():
            assert (await asyncio.wait_for(heard.get(), 60)).method == "notifications/tools/list_changed"
            return [tool.name for tool in (await client.list_tools()).tools][2:]

        async with (
            Client(server, mode=mode, message_handler=heard.put) as client,
            nullcontext() if mode == "legacy" else client.listen(tools_list_changed=True),
        ):
            assert client.server_capabilities.tools.list_changed
            assert len((await client.list_tools()).tools) == 2
            await client.call_tool("log_in")
            assert await names_after_a_change() == ["inbox"]
            await client.call_tool("inbox")
            (tmp_path / "served.py.flag").touch()
            assert await names_after_a_change() == ["inbox", "flagged"]
            await client.call_tool("learn")
            assert await names_after_a_change() == ["inbox", "flagged", "learned"]
            assert heard.empty()

    asyncio.run(check())


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_annotations_output_schemas_and_files(command, mode, tmp_path):
    """The official client raises for a result that does not fit the tool's output schema."""
    (tmp_path / "served.py").write_text(RETURNING)

    async def check():
        server = StdioServerParameters(command=command[0], args=[*command[1:], "--approve"])
        async with Client(server, mode=mode, read_timeout_seconds=60) as client:
            part, stamp, picture, show = (await client.list_tools()).tools
            assert (
                part.annotations.destructive_hint and not show.annotations.read_only_hint and show.output_schema is None
            )
            assert picture.output_schema is None
            assert part.output_schema["properties"]["count"] == {"type": "integer", "description": "How many."}
            assert stamp.output_schema is None  # its serializer decides the form
            assert (await client.call_tool("stamp")).structured_content == {"at": "3s"}
            for kind, structured in {
                "right": {"count": 1, "parts": [{"count": 2, "parts": []}]},
                "wrong": {"_result": {"count": 1.5, "parts": []}},
                "noted": {"_result": "None left."},
                "failed": None,
            }.items():
                assert (await client.call_tool("part", {"kind": kind})).structured_content == structured

            [image] = (await client.call_tool("picture")).content
            assert (image.type, image.mime_type, image.data) == ("image", "image/png", "iVBORw==")
            before, pdf, after = (await client.call_tool("show", {"kind": "mixed"})).content
            assert (before.text, pdf.resource.mime_type, after.text) == ("Before", "application/pdf", "after")
            words, chart = (await client.call_tool("show", {"kind": "nested"})).content
            assert (words.text, chart) == ('{"charts": ["[file: image/png, 4 bytes]"]}', image)

    asyncio.run(check())


def test_results_come_back_whole_through_our_own_client(command, tmp_path):
    (tmp_path / "served.py").write_text(RETURNING)
    with connect([*command, "--approve"]) as remote:
        assert remote.tools["show"].call({"kind": "mixed"}) == ["Before", File(b"%PDF-", name="a b.pdf"), "after"]
        assert remote.tools["part"].call({"kind": "wrong"}) == {"count": 1.5, "parts": []}


def test_approval_and_context_through_our_own_client(command):
    with connect([*command, "--approve", "--context", '{"user": "u1", "admin": true}']) as registry:
        assert list(registry.tools)[3:] == ["wipe", "whoami", "audit"]
        assert registry.tools["wipe"].call({}) == "wiped by u1"


@pytest.mark.skipif(sys.platform == "win32", reason="needs SIGINT")
def test_stdout_holds_only_the_protocol_and_ctrl_c_is_quiet(command):
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    with subprocess.Popen(command, text=True, **pipes) as server:
        print(json.dumps({"jsonrpc": "2.0", "id": 1, "method": "ping"}), file=server.stdin, flush=True)
        assert json.loads(server.stdout.readline())["id"] == 1
        server.send_signal(signal.SIGINT)
        assert server.wait(60) == 130
        log = server.stderr.read()
    assert "Not serving wipe" in log and "whoami needs user from --context" in log and "Traceback" not in log
    assert "Not serving pay. It has a Grounded value" in log and "Not serving noted" not in log


MARKED = """
from xmlprompt import Chat, Defer, Registry, ToolCall
from xmlprompt.models import ScriptedModel

app, inner = Registry(), Registry()
inner.tool(lambda: "Paid.", name="pay", approval=True)
app.add(Chat(ScriptedModel([ToolCall("pay", {}), "Paid."]), tools=inner).as_tool("ask", "Ask."))

@app.tool(untrusted=True, read_only=True)
def read():
    raise Defer
"""


def test_marks_are_published_and_nothing_waits_or_is_approved(command, tmp_path):
    (tmp_path / "served.py").write_text(MARKED)
    with connect(command, read_only=lambda name, hints: hints.read_only_hint) as remote:
        assert [(tool.untrusted, tool.read_only) for tool in remote.tools.values()] == [(False, False), (True, True)]
        for name, arguments in (("ask", {"message": "Pay."}), ("read", {})):
            with pytest.raises(ToolError, match="no result yet"):
                remote.tools[name].call(arguments)
