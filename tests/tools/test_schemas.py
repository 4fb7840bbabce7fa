"""Schemas as real servers write them."""

import cProfile
import json
from collections import Counter, defaultdict
from typing import Annotated

import pydantic
import pytest
from jsonschema import Draft202012Validator
from jsonschema.validators import validator_for
from sample_tools import call

from xmlprompt import ArgumentError, Bridge, Registry, Tool
from xmlprompt.export import to_anthropic

DRAFT_7 = {"$schema": "http://json-schema.org/draft-07/schema#"}
TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


def tool_for(schema, **keywords):
    return Tool.from_schema("f", "", {"type": "object", "properties": {"v": schema}, **keywords}, dict)


def registry_of(tool):
    registry = Registry()
    registry.add(tool)
    return registry


def bridge_for(tool):
    return Bridge(registry_of(tool))


def listing(tool):
    return bridge_for(tool).instructions().partition("<tools>\n")[2].partition("\n</tools>")[0].splitlines()[1:]


def check(tool, good, bad):
    assert bridge_for(tool).handle(call("f", v=good)).results[0].data == {"v": good}
    with pytest.raises(ArgumentError):
        tool.call({"v": bad})


@pytest.mark.parametrize(
    ("pattern", "good", "bad"),
    [
        (r"^\p{L}+$", "café", "c4"),
        (r"^[\p{Lu}\p{Number}_-]+$", "É٣-_", "é"),
        (r"^[^\P{Ll}]\PL$", "é1", "É1"),
        (r"^\p{Script=Greek}\p{sc=Han}$", "λ字", "a字"),
        (r"^(?<year>\d{4})-\k<year>$", "2027-2027", "2027-2028"),
        (r"^\p{sc=Latn}\p{Nonspacing_Mark}\p{LC}\p{Any}$", "e\u0301a😀", "e\u0301字😀"),
        (r"^\p{White_Space}\P{White_Space}\p{ASCII_Hex_Digit}$", "\tgF", "\t\u2003F"),
        (r"^\p{ID_Start}\p{ID_Continue}*$", "é_1", "1a"),
        (r"(?<!a)(?<=b)c", "bc", "ac"),
        (r"^\d+$", "12", "١٢"),
        (r"^[a-z]+$", "abc", "abc\n"),
        (r"^[\w-.]+\$[$]$", "a-b.c$$", "a b$$"),
        (r"^[^]{2}$", "a\n", "a"),
        (r"^a[]|b$", "b", "a"),
        (r"^[[&&]$", "&", "a"),
        (r"^\u{1F600}[\uD83D\uDE00-\uD83D\uDE4F]\cI$", "😀😁\t", "😀a\t"),
        (r"^\\p\\d$", r"\p\d", "a"),
        (r"(?i)^(?P<word>[^]]+)\w\Z", "CAFÉ", "a]b"),
        (r"^[[:alpha:]_][[:alnum:]-.]*[^[:space:][:punct:]]$", "_a-1z", "a1!"),
        (r"^\p{Alnum}\P{XDigit}\p{ASCII}[\x{4e00}-\x{9fa5}]$", "1g~字", "1f~字"),
        (r"(?m)^b$", "a\nb\nc", "abc"),
    ],
)
@pytest.mark.filterwarnings("error")
def test_patterns(pattern, good, bad):
    check(tool_for({"type": "string", "pattern": pattern}), good, bad)
    check(tool_for({"patternProperties": {pattern: {}}, "additionalProperties": False}), {good: 1}, {bad: 1})


def test_a_pattern_is_published_and_reported_as_written_even_through_a_reference_to_the_root():
    tool = Tool.from_schema(
        "f", "", {**DRAFT_7, "properties": {"v": {"pattern": r"^\p{L}$"}, "in": {"$ref": "#"}}}, dict
    )
    assert tool.schema["properties"]["v"] == {"pattern": r"^\p{L}$"}
    with pytest.raises(ArgumentError, match=r"in\.v: .*p\{L\}"):
        tool.call({"in": {"v": "1"}})


def test_a_pydantic_field_with_a_unicode_property():
    def f(v: Annotated[str, pydantic.Field(pattern=r"^\p{L}+$")]):
        return {"v": v}

    check(Tool(f), "café", "c4")


@pytest.mark.parametrize("draft", [{}, DRAFT_7], ids=["no draft", "draft 7"])
@pytest.mark.parametrize(
    ("schema", "good", "bad"),
    [
        ({"items": [TEXT, INTEGER]}, ["mug", 2, None], ["mug", "many"]),
        ({"items": [TEXT], "additionalItems": False}, ["a"], ["a", "b"]),
        ({"items": [TEXT, {"$ref": "#/properties/v/items/0"}]}, ["1", "2"], ["1", 2]),
        ({"dependencies": {"a": {"required": ["b"]}, "c": ["d"]}}, {"c": 1, "d": 1}, {"c": 1}),
        ({"dependencies": {"c": ["d"], "a": {"required": ["b"]}}}, {"a": 1, "b": 1}, {"a": 1}),
        ({"items": {"$ref": "#n"}, "definitions": {"n": {"$id": "#n", **INTEGER}}}, [1], ["a"]),
        ({"type": "string", "enum": ["a"], "nullable": True}, None, "b"),
        ({"allOf": [INTEGER], "nullable": True}, None, "b"),
        ({"minimum": 0, "exclusiveMinimum": True}, 1, 0),
        ({"properties": {"a": {"required": True}}}, {"a": 1}, {}),
        ({"prefixItems": [TEXT], "items": False}, ["a"], ["a", "b"]),
        ({**TEXT, "description": None, "enum": None, "maxLength": None, "examples": "a"}, "b", 1),
        ({"type": ["object", "object"], "properties": [], "required": ["a", "a"]}, {"a": 1}, {}),
        ({"const": None, "default": None, "required": None}, None, 1),
    ],
)
def test_older_spellings(schema, good, bad, draft):
    tool = tool_for(schema, **draft)
    check(tool, good, bad)
    validator_for(tool.schema).check_schema(tool.schema)
    exported = to_anthropic(registry_of(tool))[0]["input_schema"]
    Draft202012Validator.check_schema(exported)
    assert [Draft202012Validator(exported).is_valid({"v": value}) for value in (good, bad)] == [True, False]


@pytest.mark.parametrize(
    ("name", "good", "bad"),
    [
        ("duration", "P1Y2M", "P2M1Y"),
        ("duration", "P6M3DT2H", "P1YT"),
        ("date-time", "2016-12-31T23:59:60Z", "2016-12-31T23:58:60Z"),
    ],
)
def test_a_format_allows_what_only_pythons_types_could_not_hold(name, good, bad):
    check(tool_for({**TEXT, "format": name}), good, bad)


def test_definitions_where_openapi_keeps_them():
    tool = tool_for({"$ref": "#/components/schemas/n"}, components={"schemas": {"n": {**INTEGER, "nullable": True}}})
    check(tool, None, "a")
    assert listing(tool) == ["- v (integer, optional)"]


def test_a_schema_that_cannot_be_described_is_refused_at_once():
    with pytest.raises(ValueError, match="not valid"):
        tool_for({"dependentRequired": 1, "dependencies": {"a": ["b"]}}, **DRAFT_7)


def test_spellings_of_the_first_drafts():
    check(tool_for({"minimum": 0, "exclusiveMinimum": True, "maximum": 1, "exclusiveMaximum": False}), 1, 0)
    check(tool_for({"properties": {"a": {"required": True}, "b": {"required": False}}}), {"a": 1}, {"b": 1})


def test_data_that_looks_like_an_older_spelling_is_left_alone():
    data = {"items": [1], "nullable": True}
    check(tool_for({"properties": {"items": {"const": data}, "nullable": True}}), {"items": data}, {"items": {}})


def test_a_value_that_another_needs_is_asked_for():
    tool = Tool.from_schema("f", "", {"properties": {"a": TEXT, "b": TEXT}, "dependencies": {"a": ["b"]}}, dict)
    assert bridge_for(tool).handle(call("f", a="x"), ask=lambda _: '{"b": "y"}').results[0].data == {"a": "x", "b": "y"}


@pytest.mark.parametrize(
    ("schema", "told"),
    [
        ({"pattern": "^[a-z]{1,9007199254740991}$"}, "pattern .* too large"),
        ({"pattern": "(?<=a+)b"}, "look-behind"),
        ({"patternProperties": {r"\p{Emoji}": {}}}, "Emoji is not known"),
        ({"pattern": r"\u{110000}"}, "pattern"),
        ({"$ref": "#/type"}, "no schema"),
        ({"$ref": "#/type/x"}, "tool 'f'"),
        ({"$dynamicRef": "#gone"}, "copy it to"),
        ({"default": {1, 2}}, "not valid"),
        ({"dependencies": {"a": 1}}, "not valid"),
        ({"$ref": "#/properties/v/x", "x": {"enum": 0}}, "not valid"),
        ({"$schema": 7}, "not valid"),
        ({"anyOf": [{"$ref": "#/properties/v"}, TEXT]}, "leads back to itself"),
        (json.loads('{"items":' * 400 + "{}" + "}" * 400), "nested too deeply"),
    ],
)
def test_a_schema_that_cannot_be_used_raises_value_error(schema, told):
    with pytest.raises(ValueError, match=told):
        tool_for(schema)


CITY = {"properties": {"city": TEXT}}
CITY_LINES = ["- v (object or null)", "  - city (string, optional)"]
PAGES = [{**TEXT, "description": "A slug"}, {**INTEGER, "description": "A row"}]


@pytest.mark.parametrize(
    ("schema", "lines"),
    [
        ({"type": ["object", "null"], **CITY}, CITY_LINES),
        ({"type": "object", "nullable": True, **CITY}, CITY_LINES),
        ({"anyOf": [{"type": "object"}, {"type": "null"}], **CITY}, CITY_LINES),
        ({"type": ["string", "integer"], "minLength": 2}, ["- v (string, minLength 2 or integer)"]),
        ({"anyOf": [{"not": {}}, TEXT]}, ["- v (string)"]),
        ({"type": "array", "items": [TEXT, INTEGER]}, ["- v (array [string, integer])"]),
        ({"description": "Page", "anyOf": PAGES}, ["- v (string or integer): Page (string: A slug; integer: A row)"]),
        (
            {"description": "Page", "allOf": [{"anyOf": PAGES}]},
            ["- v (string or integer): Page (string: A slug; integer: A row)"],
        ),
        (
            {"oneOf": [{"const": "s", "title": "Small"}, {"const": "l", "title": "Large"}]},
            ['- v ("s" or "l"): "s": Small; "l": Large'],
        ),
        (
            {**TEXT, "description": "One\r\nof:\r\n- a: first,\r\n  wrapped\r\n- b: second\r\nUse a."},
            ["- v (string): One of:", "    * a: first, wrapped", "    * b: second", "    Use a."],
        ),
        ({**TEXT, "description": "From 1\n- or so"}, ["- v (string): From 1 - or so"]),
        (
            {"properties": {"a": TEXT}, "oneOf": [{"required": ["a"]}, {"maxProperties": 0}]},
            [
                "- v (object or object, maxProperties 0)",
                *("  object 1:", "  - a (string)", "  object 2:", "  - a (string, optional)"),
            ],
        ),
    ],
)
def test_listings(schema, lines):
    assert listing(tool_for(schema, required=["v"])) == lines


@pytest.mark.parametrize(
    "section",
    [
        "Args:\n    v: One of:\n        - a: first\n        - b: second",
        "Args:\n    1. v: One of:\n       - a: first\n       - b: second",
        "Parameters\n----------\nv : str\n    One of:\n- a: first\n- b: second",
        ":param v: One of:\n\n    - a: first\n    - b: second",
    ],
)
def test_a_list_in_a_docstring_stays_a_list(section):
    def f(v: str): ...

    f.__doc__ = f"Do it.\n\n{section}"
    assert listing(Tool(f)) == ["- v (string): One of:", "    * a: first", "    * b: second"]


def test_rules_under_a_parameters_heading_are_kept():
    def f():
        """Do it.

        Parameters:
        - Never pass a secret
        """

    assert "Never pass a secret" in Tool(f).description


def function_calls(work):
    profile = cProfile.Profile()
    profile.runcall(work)
    return sum(entry.callcount for entry in profile.getstats())


INNER = {"properties": {"of": {"$ref": "#/$defs/f"}}}
OPERATORS = [{"type": "object", "properties": {"op": {"const": op}, **INNER["properties"]}} for op in "abc"]


@pytest.mark.parametrize("leaf", ["red", 1.5], ids=["valid", "invalid"])
@pytest.mark.parametrize(
    "definition",
    [
        {"anyOf": [*OPERATORS, TEXT]},
        {"oneOf": [*OPERATORS, TEXT]},
        {"type": ["object", "string"], **INNER, "anyOf": [*OPERATORS, TEXT]},
        {
            "type": ["object", "string"],
            "allOf": [
                {"properties": OPERATORS[2]["properties"]},
                {"properties": {"of": {"$ref": "#/$defs/f", "title": "x"}}},
            ],
        },
    ],
)
def test_recursive_schemas_take_linear_work(definition, leaf):
    bridge = bridge_for(tool_for({"$ref": "#/$defs/f"}, **{"$defs": {"f": definition}}))
    assert len(bridge.instructions()) < 5000

    def work(depth):
        value = leaf
        for _ in range(depth):
            value = {"op": "c", "of": value}
        (result,) = bridge.handle(call("f", v=value)).results
        assert result.ok if leaf == "red" else f"v{'.of' * depth}: " in result.message

    work(8)
    assert function_calls(lambda: work(8)) < 3 * function_calls(lambda: work(4))


def test_definitions_that_many_ways_lead_to_are_read_once():
    levels = {f"d{n}": {"allOf": [{"$ref": f"#/$defs/d{n + 1}"}] * 2} for n in range(40)}
    check(tool_for({"$ref": "#/$defs/d0"}, **{"$defs": {**levels, "d40": INTEGER}}), 1, "a")


def test_bytes_are_written_as_text():
    def upload(data: bytes, more: bytearray, end: bytes = b"\n"):
        return data, more

    assert repr(Tool(upload).call({"data": "café", "more": "aGk="})) == repr(("café".encode(), bytearray(b"aGk=")))
    assert Tool(upload).schema["properties"]["end"] == {"type": "string", "default": "\n"}


def test_counters_and_defaultdicts():
    def tally(votes: Counter[str], towns: defaultdict[str, defaultdict[int, list[str]]], bare: defaultdict):
        towns["south"][2].append("Bath")
        return votes.most_common(1), towns, bare.default_factory

    assert Tool(tally).call({"votes": {"tea": 2, "coffee": 5}, "towns": {"north": {"1": ["Leeds"]}}, "bare": {}}) == (
        [("coffee", 5)],
        {"north": {1: ["Leeds"]}, "south": {2: ["Bath"]}},
        None,
    )
    with pytest.raises(ArgumentError, match=r"votes\.tea"):
        Tool(tally).call({"votes": {"tea": "two"}, "towns": {}, "bare": {}})


def test_a_malformed_component_that_nothing_refers_to_does_no_harm():
    schema = {"type": "object", "components": {"schemas": {"unused": {"anyOf": {"type": "string"}}}}}
    assert Tool.from_schema("ping", "", schema, len).call({}) == 0
