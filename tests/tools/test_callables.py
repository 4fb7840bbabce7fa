from __future__ import annotations

import asyncio
import functools
import subprocess
import sys
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated, NotRequired, TypedDict, Unpack

import pytest
from pydantic import Field
from typing_extensions import Doc

from xmlprompt import ArgumentError, Injected, Registry, Tool

if TYPE_CHECKING:
    from sqlite3 import Connection


def notes(tool):
    return {name: schema.get("description") for name, schema in tool.schema["properties"].items()}


@pytest.mark.parametrize(
    "docstring",
    [
        "Find it.\n\nArgs:\n    a: First,\n        note: long.\n    b (int, optional): Second.\n\nReturns:\n    x: y",
        "Find it.\n    Args:\n        a: First, note: long.\n        b:\n            Second.\n    Returns: it",
        "Find it.\r\n\r\n\targuments:\r\n\t- a: First,\r\n\t  note: long.\r\n\t- b: Second.\r\n",
        "Find it.\n\nParameters\n----------\na : str\n    First,\n    note: long.\nb : int\n    Second.\n",
        "Find it.\n\nArgs:\n    **a** [str]: First,\n    note: long.\n    b -- Second.\n\n:raises X: never".replace(
            "    note", "      note"
        ),
        "Find it.\n:param dict[str, int] a: First, note: long.\n:param int or None b: Second.",
        "Find it.\n:param a: First,\n    note: long.\n:param int b: Second.\n:returns: it",
    ],
)
def test_docstring_styles(docstring):
    def find(a: str, b: int = 2): ...

    find.__doc__ = docstring
    tool = Tool(find)
    assert (tool.name, tool.description, notes(tool)) == (
        "find",
        "Find it.",
        {"a": "First, note: long.", "b": "Second."},
    )
    assert tool.schema["properties"]["b"]["default"] == 2


def test_docstrings_lose_nothing():
    def f(example: str, mode: str):
        """Do it.

        Args:
            example: A sample.
            mode: One of:
            - fast: Rough.
        Note:
            It can't be undone.
        """

    assert notes(Tool(f)) == {"example": "A sample.", "mode": "One of: - fast: Rough."}
    assert "undone" in Tool(f).description


def test_names_in_a_class_and_a_renamed_partial():
    class Service:
        Unit = Annotated[int, "A unit."]

        def f(self, unit: Unit): ...

    assert notes(Tool(Service().f)) == {"unit": "A unit."}
    assert list(notes(Tool(functools.update_wrapper(functools.partial(add, 1), add)))) == ["n", "step"]


def test_other_drafts_and_decimal_steps():
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "dependencies": {"a": ["b"]},
        "properties": {"b": {"multipleOf": 0.01}},
    }
    tool = Tool.from_schema("f", "", schema, len)
    assert tool.call({"a": 1, "b": 19.99}) == 2
    with pytest.raises(ArgumentError):
        tool.call({"a": 1})


def test_where_descriptions_come_from():
    @dataclass
    class Place:
        """Somewhere.

        Attributes:
            city: Its name.
        """

        city: str

    def go(a: Annotated[int, "A."], b: Annotated[int, Doc("B.")], c: Place, d: int = Field(4, description="D.", gt=0)):
        """Args:
        a: Loses.
        """
        return c, d

    tool = Tool(go)
    assert notes(tool) == {"a": "A.", "b": "B.", "c": "Somewhere.", "d": "D."}
    assert tool.schema["properties"]["c"]["properties"]["city"]["description"] == "Its name."
    assert tool.call({"a": 1, "b": 1, "c": {"city": "x"}}) == (Place("x"), 4)
    with pytest.raises(ArgumentError, match="greater than 0"):
        tool.call({"a": 1, "b": 1, "c": {"city": "x"}, "d": 0})


def test_parameter_kinds_and_names():
    def f(self: int, schema: int = 2, /, *args: int, type: int, _id: int = 5, model_config=6, **more: str):
        return self, schema, args, type, _id, model_config, more

    assert Tool(f).call({"self": 1, "args": [3], "type": 4, "x": "y"}) == (1, 2, (3,), 4, 5, 6, {"x": "y"})


class Options(TypedDict):
    size: int
    label: NotRequired[str]


class Adder:
    """Adds."""

    def __call__(self, n: int):
        return n + 1

    def method(self, n: int):
        """Adds."""
        return n + 1

    @classmethod
    async def of_class(cls, n: int):
        """Adds."""
        return n + 1


def add(base: int, n: int, step: int = 0):
    """Adds."""
    return base + n + step


@functools.wraps(add)
def logged(*args, **kwargs):
    return add(*args, **kwargs)


@pytest.mark.parametrize(
    "function",
    [
        *(Adder(), Adder().method, Adder.of_class, functools.lru_cache(Adder().method)),
        *(functools.partial(add, 0, step=1), functools.partial(logged, base=1, step=0)),
    ],
)
def test_callables(function):
    tool = Tool(function)
    assert (tool.description, list(tool.schema["properties"])) == ("Adds.", ["n"])
    assert tool.call('{"n": 1}') == asyncio.run(tool.acall({"n": 1})) == 2


def test_unpacked_keywords():
    def f(**options: Unpack[Options]):
        return options

    assert Tool(f).schema["required"] == ["size"]
    assert Tool(f).call({"size": 1}) == {"size": 1}


def early(value: Late, database: Injected[Connection]) -> Connection:
    return value, database


EARLY = Tool(early)


@dataclass
class Late:
    n: int


def test_names_that_are_defined_later_or_never():
    assert EARLY.call({"value": {"n": 1}}, context={"database": "db"}) == (Late(1), "db")

    def broken(database: Connection): ...

    tool = Tool(broken)
    with pytest.raises(TypeError, match=r"database.*TYPE_CHECKING"):
        tool.call({})


def test_local_types_outlive_their_function():
    def make():
        @dataclass
        class Inner:
            n: int

        class Service:
            @Registry().tool
            def f(self, outer: Outer):
                return outer.inner.n

        @dataclass
        class Outer:
            inner: Inner

        return Service()

    registry = Registry()
    registry.include(make())
    assert registry.tools["f"].call({"outer": {"inner": {"n": 1}}}) == 1


def test_no_source_and_no_heavy_imports_are_needed():
    program = (
        "import sys; from xmlprompt import tool, prompt, Bridge, default_registry\n"
        "@tool\ndef f(n: 'int'):\n  'Doc.'\n  return n\n"
        "assert Bridge().handle('f(n=1)').results[0].data == 1\n"
        "print(sorted({'jsonschema', 'asyncio', 'pydantic', 'attr', 'openai'} & set(sys.modules)))"
    )
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "[]\n"


def test_overrides():
    schema = {"type": "object", "properties": {"n": {"maximum": 3}}}
    tool = Tool(Adder(), name="plus", description="", schema=schema)
    assert (tool.name, tool.description, tool.schema, tool.call({"n": 3})) == ("plus", "", schema, 4)
    for arguments in ({"n": 4}, {"n": "x"}, {}):
        with pytest.raises(ArgumentError):
            tool.call(arguments)


@pytest.mark.parametrize(
    ("make", "told"),
    [
        (lambda: Tool(lambda: 1), "name="),
        (lambda: Tool(lambda *args, **kwargs: 1, name="f"), "wraps"),
        (lambda: Tool.from_schema("f", "", "{", dict), "schema of tool 'f'"),
        (lambda: Tool.from_schema("f", "", {"type": "dict"}, dict), "not valid"),
        (lambda: Tool.from_schema("f", "", {"type": "string"}, dict), "an object"),
        (lambda: Tool.from_schema("f", "", {"properties": {"a": {"$ref": "other.json"}}}, dict), "nothing is fetched"),
    ],
)
def test_bad_definitions_name_the_fix(make, told):
    with pytest.raises((TypeError, ValueError), match=told):
        make()


def test_from_schema():
    schema = """{"type": "object", "required": ["day", "self"], "properties": {
        "day": {"format": "date"}, "at": {"format": "date-time"}, "n": {"default": 1}, "u": {"uniqueItems": true}}}"""
    tool = Tool.from_schema("a.b", "", schema, lambda arguments: arguments)
    assert tool.call({"day": "2027-01-02", "self": 1, "u": [1, True]}) == {
        "day": "2027-01-02",
        "self": 1,
        "u": [1, True],
    }
    with pytest.raises(ArgumentError) as caught:
        tool.call({"day": "2027-02-30", "at": "noon", "u": [{}, {}]})
    assert {fault.path for fault in caught.value.faults} == {("day",), ("at",), ("self",), ("u",)}
