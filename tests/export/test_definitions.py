from dataclasses import dataclass, field
from datetime import date
from decimal import Decimal
from pathlib import Path
from typing import Annotated, Any, Literal

import pytest
from annotated_types import Ge, MaxLen
from jsonschema import Draft202012Validator

from xmlprompt import Bridge, Injected, Registry, Tool, ToolCall
from xmlprompt.export import to_anthropic, to_openai


@dataclass
class Line:
    sku: str
    quantity: int = 1


@dataclass
class Gift:
    note: str
    wrapped: bool = True


@dataclass
class Node:
    name: str
    children: "list[Node]" = field(default_factory=list)


def taking(hint, **options):
    def use(value: hint):
        """Use a value."""
        return value

    registry = Registry()
    registry.tool(use, **options)
    return registry


def handwritten(schema):
    registry = Registry()
    registry.add(Tool.from_schema("use", "", schema, lambda arguments: arguments))
    return registry


def openai_strict(registry):
    return to_openai(registry, strict=True)[0]["function"]["parameters"]


def anthropic_strict(registry):
    return to_anthropic(registry, strict=True)[0]["input_schema"]


def parts(schema):
    yield schema
    inner = [*schema.get("properties", {}).values(), *schema.get("$defs", {}).values(), *schema.get("anyOf", ())]
    for part in inner + ([schema["items"]] if "items" in schema else []):
        yield from parts(part)


def test_the_three_formats():
    registry = taking(int)
    named, schema = {"name": "use", "description": "Use a value."}, registry.tools["use"].schema
    assert to_openai(registry) == [{"type": "function", "function": {**named, "parameters": schema}}]
    assert to_openai(registry, api="responses") == [
        {"type": "function", **named, "parameters": schema, "strict": False}
    ]
    assert to_anthropic(registry) == [{**named, "input_schema": schema}]
    assert to_openai(registry, strict=True)[0]["function"]["strict"] is True
    assert to_openai(registry, api="responses", strict=True)[0]["strict"] is True
    assert to_anthropic(registry, strict=True)[0]["strict"] is True
    with pytest.raises(ValueError, match="responses"):
        to_openai(registry, api="response")


@pytest.mark.parametrize("strict", [False, True])
def test_an_export_shares_nothing_with_the_tool(strict):
    registry = taking(list[Line] | Literal["a"])
    before, first = repr(registry.tools["use"].schema), to_anthropic(registry, strict=strict)
    exported = repr(first)
    for part in list(parts(first[0]["input_schema"])):
        part.get("required", []).clear()
        part.clear()
    assert repr(registry.tools["use"].schema) == before
    assert repr(to_anthropic(registry, strict=strict)) == exported


@pytest.mark.parametrize("export", [to_openai, to_anthropic])
def test_conditions_and_injected_parameters(export):
    registry = Registry()

    @registry.tool(when=lambda context: context.get("admin"))
    def wipe(database: Injected[str]): ...

    assert export(registry) == []
    [definition] = export(registry, context={"admin": True}, strict=True)
    assert "database" not in str(definition)


@pytest.mark.parametrize(
    ("export", "name"), [(to_openai, "a.b"), (to_openai, "x" * 65), (to_anthropic, "café"), (to_anthropic, "x" * 129)]
)
def test_bad_names(export, name):
    with pytest.raises(ValueError, match=f"'{name}'.*name="):
        export(taking(int, name=name))


@pytest.mark.parametrize("export", [openai_strict, anthropic_strict])
@pytest.mark.parametrize(
    ("hint", "good", "bad"),
    [
        (list[Line], [{"sku": "a", "quantity": 2}], [{"sku": "a", "quantity": 2, "x": 1}]),
        (Line | Gift | None, {"note": "n", "wrapped": False}, {"note": 1, "wrapped": False}),
        (Literal[1, "a", None], "a", "b"),
        (tuple[int, str], [1, "a"], [True, "a"]),
        (set[date], ["2027-01-01"], [1]),
        (Decimal, "1.5", None),
        (Path, "a", 1),
        (Annotated[str | None, MaxLen(3), "A code."], None, 1),
    ],
)
def test_strict_schemas_stay_in_the_subset(export, hint, good, bad):
    schema = export(taking(hint))
    Draft202012Validator.check_schema(schema)
    assert Draft202012Validator(schema).is_valid({"value": good})
    assert not Draft202012Validator(schema).is_valid({"value": bad})
    allowed = {
        "type",
        "description",
        "anyOf",
        "enum",
        "format",
        "items",
        "properties",
        "required",
        "additionalProperties",
    }
    for part in parts(schema):
        assert part.keys() <= allowed | ({"minItems", "maxItems"} if export is openai_strict else {"default"})
        assert part.get("format") != "path"
        if part.get("type") == "object":
            assert part["additionalProperties"] is False
            assert export is anthropic_strict or part["required"] == list(part["properties"])


def test_a_moved_rule_is_described_and_still_enforced():
    registry = taking(Annotated[int, Ge(1), "Seats."])
    assert openai_strict(registry)["properties"]["value"] == {"type": "integer", "description": "Seats.", "minimum": 1}
    assert anthropic_strict(registry)["properties"]["value"] == {
        "type": "integer",
        "description": "Seats. (minimum: 1)",
    }
    assert not Bridge(registry).handle([ToolCall("use", {"value": 0})]).results[0].ok


@pytest.mark.parametrize(
    ("hint", "sent", "received"),
    [
        (list[Line], [{"sku": "a", "quantity": None}], [Line("a")]),
        (Line | Gift, {"note": "n", "wrapped": None}, Gift("n")),
        (Node, {"name": "a", "children": [{"name": "b", "children": None}]}, Node("a", [Node("b")])),
    ],
)
def test_strict_nulls_mean_omitted(hint, sent, received):
    registry = taking(hint)
    Draft202012Validator(openai_strict(registry)).validate({"value": sent})
    assert Bridge(registry).handle([ToolCall("use", {"value": sent})]).results[0].data == received


def test_a_strict_null_does_not_pick_another_member_of_a_union():
    @dataclass
    class Parcel:
        weight: int
        speed: Literal["slow", "fast"] = "slow"

    [result] = Bridge(taking(Parcel | Gift)).handle([ToolCall("use", {"value": {"weight": 1, "speed": None}})]).results
    assert result.data == Parcel(1)


def test_recursion():
    schema = openai_strict(taking(Annotated[Node, "A tree."]))
    references = [part for part in parts(schema) if "$ref" in part]
    assert references and all(len(part) == 1 for part in references)
    with pytest.raises(ValueError, match=r"'use': value.children is recursive.*strict=False"):
        anthropic_strict(taking(Node))


@pytest.mark.parametrize("export", [openai_strict, anthropic_strict])
@pytest.mark.parametrize("hint", [dict[str, int], dict, Any, list, list[dict[str, Line]] | None])
def test_what_strict_mode_cannot_express(export, hint):
    with pytest.raises(ValueError, match=r"'use': value may .*strict=False"):
        export(taking(hint))


def test_openai_size_limits():
    with pytest.raises(ValueError, match=r"'use'.*1,000 enum values"):
        openai_strict(taking(Literal[tuple(range(1001))]))
    schema = {"type": "integer"}
    for _ in range(11):
        schema = {"type": "object", "properties": {"inner": schema}}
    with pytest.raises(ValueError, match=r"'use'.*10 levels"):
        openai_strict(handwritten(schema))


def test_handwritten_schemas():
    registry = handwritten(
        {
            "properties": {
                "default": {"oneOf": [{"const": "a"}, {"$ref": "#/$defs/count"}]},
                "title": {"allOf": [{"$ref": "#/$defs/count"}, {"maximum": 5}]},
            },
            "anyOf": [{"required": ["default"]}, {"required": ["title"]}],
            "$defs": {"count": {"type": "integer"}},
        }
    )
    loose = to_anthropic(registry)[0]["input_schema"]
    assert loose["type"] == "object" and "anyOf" not in loose and "anyOf" in loose["description"]
    assert anthropic_strict(registry)["properties"] == {
        "default": {"anyOf": [{"type": "string", "enum": ["a"]}, {"type": "integer"}]},
        "title": {"type": "integer", "description": "(maximum: 5)"},
    }
    assert openai_strict(handwritten({"type": "object"}))["properties"] == {}
    with pytest.raises(ValueError, match=r"'use'.*several forms"):
        to_openai(handwritten({"oneOf": [{"required": ["a"]}, {"required": ["b"]}]}))


DRAFT_7 = "http://json-schema.org/draft-07/schema#"
PAIR = [{"type": "integer"}, {"type": "string"}]


@pytest.mark.parametrize(
    "registry",
    [
        taking(tuple[int, str]),
        taking(Annotated[tuple[int, str] | None, "A pair."]),
        handwritten({"properties": {"value": {"type": "array", "prefixItems": PAIR, "items": False}}}),
        handwritten(
            {"$schema": DRAFT_7, "properties": {"value": {"type": "array", "items": PAIR, "additionalItems": False}}}
        ),
    ],
)
def test_a_tuple_goes_in_the_current_draft_and_with_items(registry):
    for schema in to_openai(registry)[0]["function"]["parameters"], to_anthropic(registry)[0]["input_schema"]:
        Draft202012Validator.check_schema(schema)
        assert "$schema" not in schema
        [array] = [part for part in parts(schema) if "prefixItems" in part]
        assert isinstance(array["items"], dict)
        verdicts = [Draft202012Validator(schema).is_valid({"value": v}) for v in ([1, "a"], ["a", 1], [1, "a", 2])]
        assert verdicts == [True, False, False]


@pytest.mark.parametrize("hint", [list, list[Any], tuple, list[list]])
def test_every_array_has_items(hint):
    arrays = [
        part for part in parts(to_openai(taking(hint))[0]["function"]["parameters"]) if part.get("type") == "array"
    ]
    assert arrays and all("items" in array for array in arrays)
