"""`xmlprompt mcp` in a subprocess."""

import asyncio
import json
import signal
import subprocess
import sys

import pytest
from mcp import Client, MCPError, StdioServerParameters

from xmlprompt.mcp import connect

SOURCE = '''
import os
from xmlprompt import Injected, Registry, ToolError, ToolResult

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
def noted():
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
