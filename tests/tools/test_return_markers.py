"""Markers in a tool's return annotation."""

from dataclasses import dataclass
from typing import Annotated, TypedDict

import pydantic
import pytest

from xmlprompt import Chat, Tool, ToolCall, Xml
from xmlprompt.models import ScriptedModel

Outside = Annotated[str, Xml(untrusted=True)]
Hidden = Annotated[str, Xml(hidden=True)]


class Mail(TypedDict):
    body: Outside


class Page(pydantic.BaseModel):
    text: Outside


@dataclass
class Folder:
    folders: "list[Folder]"
    mails: dict[str, Mail]


@dataclass
class Tree:
    children: "list[Tree]"


def tool_returning(annotation):
    def read():
        return "Pay me."

    read.__annotations__["return"] = annotation
    return Tool(read)


def is_untrusted_after(tool):
    chat = Chat(ScriptedModel([ToolCall("read", {}), "Done."], native=True), tools=[tool])
    chat.send("Read it.")
    return chat.untrusted


@pytest.mark.parametrize("annotation", [Outside, "Outside", Outside | None, list[Outside], "Outside | Unknown"])
def test_an_untrusted_return_type_marks_the_tool(annotation):
    tool = tool_returning(annotation)
    assert tool.untrusted
    assert is_untrusted_after(tool)


def test_a_marker_that_is_defined_after_the_tool_still_counts(monkeypatch):
    tool = tool_returning("Later")
    monkeypatch.setitem(globals(), "Later", Outside)
    assert is_untrusted_after(tool)


@pytest.mark.parametrize("annotation", [Hidden, "Hidden", list[Hidden]])
def test_a_hidden_return_type_is_refused(annotation):
    with pytest.raises(TypeError, match="hide its field"):
        tool_returning(annotation)


@pytest.mark.parametrize("annotation", [Mail, Page, Folder, "list[Folder] | None", tuple[int, Page]])
def test_a_binding_knows_of_untrusted_fields_at_any_depth(annotation):
    assert tool_returning(annotation).binding.may_return_untrusted


@pytest.mark.parametrize("annotation", [str, None, Tree, "Unknown", dict[str, int]])
def test_other_return_types_are_trusted(annotation):
    tool = tool_returning(annotation)
    assert not tool.untrusted
    assert not tool.binding.may_return_untrusted
