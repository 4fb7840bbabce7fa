import asyncio
import subprocess
import sys
import threading

import pytest
from mcp import MCPError, types
from mcp.server import Server

from xmlprompt import Bridge, Chat, Registry, ToolCall, ToolError
from xmlprompt.mcp import connect
from xmlprompt.models import ScriptedModel

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
NAMES = ["echo", "structured", "picture", "bad name", "fail", "refuse", "hang"]
SCRIPT = ['<call>{"name": "x_echo", "arguments": {"text": "hi"}}</call>', "It said hi."]


async def list_tools(_, params):
    index = int((params and params.cursor) or 0)
    tool = types.Tool(name=NAMES[index], description="A tool.", input_schema=SCHEMA)
    return types.ListToolsResult(tools=[tool], next_cursor=str(index + 1) if NAMES[index + 1 :] else None)


async def call_tool(_, params):
    if params.name == "hang":
        await hang()
    if params.name == "refuse":
        raise MCPError(types.INVALID_PARAMS, "Not today.")
    content = [types.TextContent(type="text", text=params.arguments.get("text", ""))]
    if params.name == "picture":
        content.append(types.ImageContent(type="image", data="AAAA", mime_type="image/png"))
    structured = {"n": 1} if params.name == "structured" else None
    return types.CallToolResult(content=content, is_error=params.name == "fail", structured_content=structured)


async def hang(*_):
    await asyncio.Event().wait()


def server(on_list_tools=list_tools):
    return Server("test", on_list_tools=on_list_tools, on_call_tool=call_tool)


@pytest.fixture(autouse=True)
def no_thread_is_left():
    before = set(threading.enumerate())
    yield
    assert set(threading.enumerate()) <= before


def test_all_pages_with_a_prefix(caplog):
    with connect(server(), prefix="x_") as registry:
        assert list(registry.tools) == [f"x_{name}" for name in NAMES if name != "bad name"]
        assert registry.tools["x_echo"].schema == SCHEMA
    assert "bad name" in caplog.text


def test_sync_chat():
    with connect(server(), prefix="x_") as registry:
        turn = Chat(ScriptedModel(SCRIPT), Bridge(registry)).send("Say hi.")
    assert (turn.text, turn.results[0].data) == ("It said hi.", "hi")
    with pytest.raises(ToolError, match="closed"):
        registry.tools["x_echo"].call({})


def test_async_chat():
    async def talk():
        async with connect(server(), prefix="x_") as registry:
            assert registry.tools["x_echo"].call({"text": "as in a notebook"}) == "as in a notebook"
            return await Chat(ScriptedModel(SCRIPT), Bridge(registry)).asend("Say hi.")

    assert asyncio.run(talk()).results[0].data == "hi"


def test_results_and_failures():
    with connect(server()) as registry:
        names = ["structured", "picture", "fail", "refuse"]
        calls = [*(ToolCall(name, {"text": "t"}) for name in names), ToolCall("echo", {"text": []})]
        structured, picture, failed, refused, unfit = Bridge(registry).handle(calls).results
    assert (structured.data, picture.data) == ({"n": 1}, "t\n[image, not shown]")
    assert (failed.ok, failed.message) == (False, "t")
    assert "Not today." in refused.message and "Not run" in unfit.message


def test_a_call_times_out_and_the_connection_lives_on():
    with connect(server()) as registry:
        assert registry.tools["hang"].timeout == 60
        registry.tools["hang"].timeout = 0.01
        with pytest.raises(ToolError, match="timed out"):
            registry.tools["hang"].call({})
        assert registry.tools["echo"].call({"text": "still here"}) == "still here"


def test_closing_ends_a_call_that_is_under_way():
    async def leave_early():
        async with connect(server()) as registry:
            registry.tools["hang"].timeout = None
            call = asyncio.create_task(registry.tools["hang"].acall({}))
            await registry.tools["echo"].acall({})
        await call

    with pytest.raises(ToolError, match="closed"):
        asyncio.run(leave_early())


def test_approval():
    with connect(server(), approval=True) as registry:
        assert Bridge(registry).handle([ToolCall("echo", {})]).pending


def test_two_servers_clash():
    app = Registry()
    with pytest.raises(ValueError, match="prefix"), connect(server()) as first, connect(server()) as second:
        app.include(first)
        app.include(second)


def test_failures_to_connect(tmp_path):
    with pytest.raises(ConnectionError, match="no answer"), connect(server(hang), timeout=0.05):
        pass
    with pytest.raises(ConnectionError, match="absent"), connect([tmp_path / "absent"]):
        pass
    with pytest.raises(ConnectionError, match="closed"), connect([sys.executable, "-c", "pass"]):
        pass
    with pytest.raises(ValueError, match="as a list"):
        connect("server --flag")
    with pytest.raises(ValueError, match="prefix"):
        connect(server(), prefix="a b")


def test_cancelling_while_connecting():
    async def enter():
        async with asyncio.timeout(0.05), connect(server(hang)):
            pass

    with pytest.raises(TimeoutError):
        asyncio.run(enter())


def test_a_server_starts_where_stderr_is_no_file(tmp_path):
    """As in a notebook. A process of its own, because the SDK takes note of stderr when it is imported."""
    (tmp_path / "served.py").write_text("from xmlprompt import tool\n@tool\ndef ping(): return 'pong'")
    program = """
import io, sys
sys.stderr = io.StringIO()
from xmlprompt.mcp import connect
with connect([sys.executable, "-m", "xmlprompt", "mcp", "served"]) as remote:
    print(remote.tools["ping"].call({}))
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stdout == "pong\n"


def test_the_client_does_not_import_the_server():
    program = "import sys; from xmlprompt.mcp import connect; print({'mcp', 'xmlprompt.cli._server'} & {*sys.modules})"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "set()\n"
