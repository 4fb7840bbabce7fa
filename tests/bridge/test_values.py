"""Arguments that are already valid reach the tool exactly as they were written."""

import json
import random

import pytest
from jsonschema import Draft202012Validator
from sample_tools import call

from xmlprompt import Bridge, Registry, Tool


def bridge_for(schema, **keywords):
    registry, got = Registry(), []
    registry.add(Tool.from_schema("f", "", {"type": "object", "properties": {"v": schema}, **keywords}, got.append))
    return Bridge(registry), got


def received(schema, value):
    bridge, got = bridge_for(schema)
    bridge.handle(call("f", v=value))
    return json.dumps(got[0]) if got else None  # as text, where 1, 1.0 and true differ


TEXT, INTEGER = {"type": "string"}, {"type": "integer"}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        *(({"properties": {"city": TEXT}}, value) for value in ("", "null", "{}", None, 7, ["1"])),
        *(({"items": INTEGER}, value) for value in ({"id": "1"}, "7", 7)),
        (INTEGER, 1.0),
        ({"enum": [1, "1", "a", "A"]}, "A"),
        ({"anyOf": [{"required": ["a"]}, {"type": "array", "items": INTEGER}]}, ["1"]),
        (
            {
                "anyOf": [
                    {"type": "object", "properties": {"a": {"type": "null"}, "b": TEXT}, "required": ["a"]},
                    {"type": "object", "properties": {"b": INTEGER}},
                ]
            },
            {"a": None, "b": "1"},
        ),
        ({"properties": {"a": TEXT}, "unevaluatedProperties": TEXT}, {"b": "x"}),
        ({"required": ["id"], "patternProperties": {"^i": TEXT}, "additionalProperties": INTEGER}, {"id": "1"}),
        ({"allOf": [{"prefixItems": [TEXT]}, {"prefixItems": [TEXT, TEXT], "items": INTEGER}]}, ["1", "2"]),
        ({"anyOf": [*({"const": n} for n in range(4100)), TEXT]}, "7"),
        (
            {"$id": "urn:a", "properties": {"n": {"$ref": "#/$defs/n"}}, "$defs": {"n": {"properties": {"m": TEXT}}}},
            {"n": {"m": "1"}},
        ),
    ],
)
def test_a_valid_value_is_not_repaired(schema, value):
    assert received(schema, value) == json.dumps({"v": value})


@pytest.mark.parametrize(
    ("schema", "value", "meant"),
    [
        (INTEGER, "3.0", 3),
        (TEXT, 7, "7"),
        ({"type": "array", "items": INTEGER}, "7", [7]),
        ({"type": "string", "format": "date"}, " 2027-03-09", "2027-03-09"),
        ({"properties": {"n": INTEGER}}, {"N": "1"}, {"n": 1}),
    ],
)
def test_an_invalid_value_still_is(schema, value, meant):
    assert received(schema, value) == json.dumps({"v": meant})


def test_a_key_that_the_schema_does_not_list_is_refused():
    assert received({"properties": {"limit": INTEGER}}, {"max_results": 5}) is None


ATOMS = [
    None,
    True,
    False,
    0,
    1,
    1.0,
    2.5,
    "",
    " ",
    "a",
    "A",
    " a",
    "1",
    "1.0",
    "null",
    "true",
    "[1]",
    "{}",
    "<a>1</a>",
]
TYPES = ["null", "boolean", "integer", "number", "string", "array", "object"]


def random_value(rng, depth):
    kind = rng.randrange(4) if depth else 0
    if kind == 2:
        return [random_value(rng, depth - 1) for _ in range(rng.randrange(3))]
    if kind == 3:
        return {key: random_value(rng, depth - 1) for key in rng.sample("ab", rng.randrange(3))}
    return rng.choice(ATOMS)


def random_schema(rng, depth, may_refer=True):
    """Where it lists properties, it lists all that a random value can have."""

    def part():
        return random_schema(rng, depth - 1, may_refer)

    choices = [
        lambda: {"type": rng.choice(TYPES)},
        lambda: {"type": rng.sample(TYPES, 3)},
        lambda: {"enum": [random_value(rng, 1) for _ in range(4)]},
        lambda: {"minimum": 1, "maxLength": 2},
        lambda: {"$ref": "#/$defs/shared"} if may_refer else {},
    ]
    if depth:
        choices += 2 * [
            lambda: {"properties": {"a": part(), "b": part()}, "required": rng.sample("ab", rng.randrange(2))},
            lambda: {rng.choice(["items", "additionalProperties", "not", "contains"]): part()},
            lambda: {"prefixItems": [part()]},
            lambda: {"patternProperties": {rng.choice("ab"): part()}},
            lambda: {rng.choice(["anyOf", "anyOf", "oneOf", "allOf"]): [part(), part()]},
            lambda: {"if": part(), "then": part()},
        ]
    return {key: value for make in rng.choices(choices, k=rng.randint(1, 2)) for key, value in make().items()}


def test_no_valid_value_is_changed_or_refused(seed=11, schemas=150):
    rng, valid = random.Random(seed), 0
    for _ in range(schemas):
        schema, keywords = random_schema(rng, rng.randrange(4)), {"$defs": {"shared": random_schema(rng, 1, False)}}
        bridge, got = bridge_for(schema, **keywords)
        oracle = Draft202012Validator({**schema, **keywords})
        for value in filter(oracle.is_valid, [random_value(rng, 3) for _ in range(25)]):
            got.clear()
            bridge.handle(call("f", v=value))
            assert json.dumps(got) == json.dumps([{"v": value}]), (schema, keywords)
            valid += 1
    assert valid > 1000


def record(*required, **properties):
    return {"type": "object", "properties": properties, "required": list(required)}


ADDRESS = record("city", city=TEXT, floor=INTEGER)


@pytest.mark.parametrize(
    ("schema", "written", "meant"),
    [
        (record("to", to=ADDRESS), {"city": "Oslo"}, {"to": {"city": "Oslo"}}),
        (record("to", to=ADDRESS), {"City": "Oslo", "floor": "2"}, {"to": {"city": "Oslo", "floor": 2}}),
        (record("to", id=INTEGER, to=ADDRESS), {"city": "Oslo", "id": 7}, {"id": 7, "to": {"city": "Oslo"}}),
    ],
)
def test_fields_written_in_place_of_their_object_are_put_into_it(schema, written, meant):
    registry, got = Registry(), []
    registry.add(Tool.from_schema("f", "", schema, got.append))
    Bridge(registry).handle(call("f", **written))
    assert got == [meant]
    assert received(schema, written) == json.dumps({"v": meant})


@pytest.mark.parametrize(
    ("schema", "written"),
    [
        (record("to", to=ADDRESS, back=ADDRESS), {"city": "Oslo"}),
        (record("to", to=ADDRESS, floor=INTEGER), {"city": "Oslo", "floor": 2}),
        (record("to", to=ADDRESS), {"city": "Oslo", "street": "Storgata"}),
        (record("to", to=record(city=TEXT, floor=INTEGER)), {"to": {"city": "Oslo"}, "floor": 2}),
        (record(to=ADDRESS), {"city": "Oslo"}),
        ({"anyOf": [record("to", to=ADDRESS), record("back", back=ADDRESS)]}, {"city": "Oslo"}),
        (record("to", to={"type": "array", "items": ADDRESS}), {"city": "Oslo"}),
    ],
)
def test_fields_that_could_belong_elsewhere_are_refused(schema, written):
    assert received(schema, written) is None
