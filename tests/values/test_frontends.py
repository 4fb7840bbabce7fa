"""The command line and the MCP server keep to the same rules as a chat."""

import asyncio
import json
import os
import sys

import pytest
from mcp import Client, StdioServerParameters

from xmlprompt.cli import main

MODULE = """
from dataclasses import dataclass
from decimal import Decimal
from typing import Annotated, TypedDict
import pydantic
from xmlprompt import Registry, Xml

app = Registry()
Hidden = Annotated[str, Xml(hidden=True)]

class Row(TypedDict):
    name: str
    password: Hidden

class User(pydantic.BaseModel):
    name: str
    password: Hidden

@app.tool
def row() -> Row:
    return {"name": "Ann", "password": "s3cret"}

@app.tool
def user(at: tuple[int, int] = (0, 0)) -> User:
    return User(name="Ann", password="s3cret")

@app.tool
def pay(amount: Decimal):
    return amount

@app.tool
def broken():
    return {"rows": [print]}

@app.prompt
class Ask:
    question: str
    password: Hidden = "s3cret"
"""


@pytest.fixture
def target(tmp_path, monkeypatch):
    (tmp_path / "hiding.py").write_text(MODULE)
    monkeypatch.setattr(sys, "path", sys.path[:])
    yield f"{tmp_path / 'hiding.py'}:app"
    sys.modules.pop("hiding", None)


def test_the_command_line(target, capsys):
    def run(command, *words):
        return main([command, target, *words]), *capsys.readouterr()

    assert run("call", "row")[1] == run("call", "user")[1] == '{"name": "Ann"}\n'
    assert "password" not in run("tools")[1]
    for words in (["--set", "amount=1.000000000000000001"], ["--json", '{"amount": 1.000000000000000001}']):
        assert run("call", "pay", *words)[1] == "1.000000000000000001\n"
    status, out, err = run("call", "broken")
    assert (status, out, "data.rows[0]" in err) == (1, "", True)


def test_the_mcp_server(target):
    async def answers():
        command = ["-m", "xmlprompt", "mcp", target]
        async with Client(StdioServerParameters(command=sys.executable, args=command, env=dict(os.environ))) as client:
            tools, prompts = await client.list_tools(), await client.list_prompts()
            return tools, prompts, await client.call_tool("row"), await client.call_tool("user")

    tools, _, row, user = found = asyncio.run(answers())
    assert row.structured_content == user.structured_content == {"name": "Ann"}
    assert [list(tool.output_schema["properties"]) for tool in tools.tools[:2]] == [["name"]] * 2
    assert "items" in tools.tools[1].input_schema["properties"]["at"]
    text = json.dumps([each.model_dump(mode="json") for each in found])
    assert ("password" in text, "s3cret" in text) == (False, False)
