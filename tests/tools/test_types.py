import random
from collections.abc import Mapping, Sequence
from dataclasses import InitVar, dataclass, field, make_dataclass
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from ipaddress import IPv4Address
from pathlib import Path
from typing import Annotated, Any, Generic, Literal, NamedTuple, NewType, NotRequired, TypedDict, TypeVar, Union
from uuid import UUID

import annotated_types as at
import attrs
import pydantic
import pytest
import typing_extensions as te
from jsonschema import Draft202012Validator, FormatChecker

from xmlprompt import ArgumentError, Tool, Xml, register_type
from xmlprompt.schema import to_json

T = TypeVar("T")
Color = Enum("Color", {"RED": "red", "ONE": 1})
Level = IntEnum("Level", "LOW HIGH")
Size = StrEnum("Size", "S M")
Json = te.TypeAliasType("Json", "int | list[Json]")
OldJson = Union[int, list["OldJson"]]
Pair = te.TypeAliasType("Pair", tuple[T, T], type_params=(T,))
ID = "12345678-1234-5678-1234-567812345678"


@dataclass
class Cat:
    kind: Literal["cat"]
    age: int


@dataclass
class Dog:
    kind: Literal["dog"]
    age: int


@dataclass
class Tree:
    value: int
    children: "list[Tree]" = field(default_factory=list)


@dataclass
class Box(Generic[T]):
    items: list[T]


@dataclass
class DateBox(Box[date]):
    pass


@dataclass
class Span:
    start: int
    length: InitVar[int]
    end: int = field(init=False)

    def __post_init__(self, length):
        if length < 0:
            raise ValueError("length is negative")
        self.end = self.start + length


class Point(NamedTuple):
    x: int
    y: int = 0


class Movie(TypedDict):
    title: str
    year: "NotRequired[int]"


class Partial(te.TypedDict, total=False):
    title: "te.Required[str]"
    year: te.ReadOnly[int]


@attrs.define
class Stock:
    count: int = attrs.field(validator=attrs.validators.ge(0))
    _tags: list[str] = attrs.Factory(list)


class User(pydantic.BaseModel):
    name: str = pydantic.Field(alias="userName", min_length=2, description="Their handle.")
    born: date | None = None
    site: pydantic.HttpUrl | None = None

    @pydantic.field_validator("name")
    @classmethod
    def greet(cls, name):
        assert name != "root", "reserved"
        return "@" + name


@pydantic.dataclasses.dataclass
class Cents:
    amount: Annotated[int, pydantic.AfterValidator(lambda n: n * 100)] = pydantic.Field(gt=0)


class Range(pydantic.BaseModel):
    low: int
    high: Annotated[int, pydantic.AfterValidator(lambda n, info: n + info.data["low"])]
    extra: dict[str, pydantic.JsonValue] = {}
    raw: bytes = b""
    secret: str = pydantic.Field("hidden", repr=False)


@dataclass
class Link:
    next: te.Self | None = None


def identity_tool(hint):
    def identity(value):
        return value

    identity.__annotations__ = {"value": hint}
    return Tool(identity)


CASES = [
    (int, [(3, 3), (3.0, 3)], ["3", True, 2.5, None]),
    (float, [(3, 3.0)], [True, "1", float("nan"), float("inf"), 10**400]),
    (bool, [(True, True)], ["yes", 1]),
    (int | str, [(7, 7), ("7", "7")], [True, 1.5, []]),
    (float | int | None, [(7, 7), (7.0, 7.0), (None, None)], ["7"]),
    (Cat | Dog, [({"kind": "dog", "age": 1}, Dog("dog", 1))], [{"age": 1}, {"kind": "cow", "age": 1}]),
    (Literal["a", 1, None], [("a", "a"), (1, 1), (None, None)], [True, "1", [], {}]),
    (Color, [("red", Color.RED), (1, Color.ONE)], ["RED", True]),
    (Level, [(2, Level.HIGH)], ["HIGH", 3]),
    (Size | None, [("s", Size.S), (None, None)], ["S"]),
    (Sequence[int], [([1], [1])], ["1", [True], {}]),
    (set[int], [([2, 1], {1, 2})], [[1, 1]]),
    (frozenset[str], [(["a"], frozenset("a"))], ["a"]),
    (tuple[int, str], [([1, "a"], (1, "a"))], [[1], [1, "a", 2], ["a", 1]]),
    (tuple[int, ...], [([], ())], [["a"]]),
    (tuple[()], [([], ())], [[1]]),
    (Mapping[str, date], [({"a": "2027-01-02"}, {"a": date(2027, 1, 2)})], [{"a": 0}, {1: "2027-01-02"}]),
    (dict[int, str], [({"-1": "a"}, {-1: "a"})], [{"x": "a"}, {"01": "a"}, {"9" * 5000: "a"}]),
    (dict[Level, int], [({"1": 1}, {Level.LOW: 1})], [{"3": 1}]),
    (Any, [({"a": [None]}, {"a": [None]})], [[float("nan")], object()]),
    (dict, [({"a": 1}, {"a": 1})], [[]]),
    (Movie, [({"title": "a"}, {"title": "a"})], [{}, {"title": "a", "x": 1}]),
    (Partial, [({"title": "a"}, {"title": "a"})], [{"year": 1}]),
    (Tree, [({"value": 1, "children": [{"value": 2}]}, Tree(1, [Tree(2)]))], [{"value": 1, "children": [{"v": 2}]}]),
    (Box[int], [({"items": [1]}, Box([1]))], [{"items": ["1"]}]),
    (DateBox, [({"items": ["2027-01-02"]}, DateBox([date(2027, 1, 2)]))], [{"items": [1]}]),
    (Span, [({"start": 1, "length": 2}, Span(1, 2))], [{"start": 1, "length": -1}, {"start": 1, "end": 2}]),
    (Point, [([1], Point(1)), ({"x": 1, "y": 2}, Point(1, 2))], [[], [1, 2, 3], {"y": 1}]),
    (Stock, [({"count": 1}, Stock(1))], [{"count": -1}, {"count": 1, "tags": ["a"]}]),
    (User, [({"userName": "ab"}, User(userName="ab"))], [{"userName": "root"}, {"userName": "ab", "born": 0}]),
    (User, [], [{"userName": "a"}, {"userName": "ab", "x": 1}, {"userName": "ab", "site": "no"}]),
    (pydantic.RootModel[list[int]], [([1], pydantic.RootModel[list[int]]([1]))], [["1"]]),
    (date, [("2027-02-28", date(2027, 2, 28))], [0, "2027-02-30", "20270228", "2027-02-28\n"]),
    (datetime, [("2027-01-02T03:04:05Z", datetime(2027, 1, 2, 3, 4, 5, tzinfo=UTC))], [0, "2027-01-02"]),
    (datetime, [("2027-01-02 03:04", datetime(2027, 1, 2, 3, 4))], []),
    (time, [("03:04:05", time(3, 4, 5)), ("03:04:05+00:00", time(3, 4, 5, tzinfo=UTC))], ["25:00", 3]),
    (timedelta, [("P1DT2H0.5S", timedelta(1, 7200.5)), ("-PT1M", timedelta(minutes=-1))], ["P1M", "P", "PT", 60]),
    (UUID, [(ID, UUID(ID))], [ID.replace("-", "")]),
    (Decimal, [("0.10", Decimal("0.10")), (19.99, Decimal("19.99"))], ["NaN", True, "1,5", 1.123456789012345678]),
    (Path, [("a/b", Path("a/b"))], [1, ""]),
    (NewType("UserId", int), [(1, 1)], ["1"]),
    (Json, [([1, [2]], [1, [2]])], [[1, ["2"]]]),
    (OldJson, [([1, [[2]]], [1, [[2]]])], [[1, [["2"]]]]),
    (Pair[int], [([1, 2], (1, 2))], [[1, "2"]]),
    (Annotated[int | None, at.Interval(gt=0, le=5)], [(5, 5), (None, None)], [0, 6]),
    (Annotated[list[int], at.Len(1, 2)], [([1], [1])], [[], [1, 2, 3]]),
    (Annotated[Decimal, at.MultipleOf(0.01), at.Ge(0.1)], [("0.1", Decimal("0.1"))], ["0.101", "0.09"]),
    (Annotated[date, at.Ge(date(2027, 1, 1))], [("2027-01-01", date(2027, 1, 1))], ["2026-12-31"]),
    (Annotated[str, at.Predicate(str.islower)], [("a", "a")], ["A"]),
    (Annotated[str, pydantic.Field(pattern="^a", max_length=2)], [("ab", "ab")], ["b", "abc"]),
    (Annotated[int, pydantic.AfterValidator(lambda n: n * 2)], [(2, 4)], ["2"]),
    (pydantic.constr(to_upper=True, min_length=1), [("a", "A")], [""]),
    (Cents, [({"amount": 1}, Cents(1))], [{"amount": 0}]),
    (
        Range,
        [({"low": 1, "high": 2, "extra": {"a": [1]}, "raw": "x"}, Range(low=1, high=2, extra={"a": [1]}, raw=b"x"))],
        [],
    ),
    (Link, [({"next": {}}, Link(Link()))], [{"next": 1}]),
    (Annotated[str, pydantic.Field(pattern=r"^\d$")], [("1", "1")], ["1\n"]),
    (Annotated[float, at.Interval(ge=0, le=float("inf"))], [(1, 1.0)], [-1]),
    (pydantic.PositiveInt, [(1, 1)], [0]),
]


@pytest.mark.parametrize(("hint", "good", "bad"), CASES, ids=[str(case[0])[:50] for case in CASES])
def test_types(hint, good, bad):
    tool = identity_tool(hint)
    Draft202012Validator.check_schema(tool.schema)
    for written, wanted in good:
        value = tool.call({"value": written})
        assert (value, type(value)) == (wanted, type(wanted))
        assert Draft202012Validator(tool.schema).is_valid({"value": written})
    for written in bad:
        with pytest.raises(ArgumentError, match="value"):
            tool.call({"value": written})


def test_schemas_are_small():
    assert identity_tool(list[Cat] | None).schema["properties"]["value"] == {
        "type": ["array", "null"],
        "items": {
            "type": "object",
            "properties": {"kind": {"type": "string", "enum": ["cat"]}, "age": {"type": "integer"}},
            "required": ["kind", "age"],
            "additionalProperties": False,
        },
    }
    assert list(identity_tool(tuple[Tree, Tree]).schema["$defs"]) == ["Tree"]
    name = identity_tool(User).schema["properties"]["value"]["properties"]["userName"]
    assert name == {"type": "string", "minLength": 2, "description": "Their handle."}


def test_every_fault_is_listed_by_path():
    with pytest.raises(ArgumentError) as caught:
        identity_tool(list[Cat | Dog]).call('{"value": [{"kind": "dog", "age": "1"}, {"kind": "cat"}], "x": 1}')
    assert [str(fault).split(":")[0] for fault in caught.value.faults] == ["value[0].age", "value[1].age", "x"]


@pytest.mark.parametrize("text", ["{", "[]", '{"value": NaN}', '{"value": ' + "[" * 100_000], ids=range(4))
def test_bad_json_text(text):
    with pytest.raises(ArgumentError):
        identity_tool(Any).call(text)


@dataclass
class Plus:
    left: "Plus | Times | int"


@dataclass
class Times:
    left: "Plus | Times | int"


def test_ambiguous_recursive_unions_do_not_blow_up():
    value = "bad"
    for _ in range(50):
        value = {"left": value}
    with pytest.raises(ArgumentError):
        identity_tool(Plus | Times).call({"value": value})


@pytest.mark.parametrize("hint", [range, list[complex], set[Cat], dict[Cat, int], Annotated[str, at.Gt(1)]])
def test_an_unsupported_type_fails_at_once(hint):
    with pytest.raises(TypeError, match="parameter value"):
        identity_tool(hint)


def test_a_type_of_your_own():
    register_type(IPv4Address, source=Annotated[str, "An address."])
    tool = identity_tool(list[IPv4Address])
    assert tool.schema["properties"]["value"]["items"] == {"type": "string", "description": "An address."}
    assert to_json(tool.call({"value": ["127.0.0.1"]})) == ["127.0.0.1"]
    with pytest.raises(ArgumentError, match=r"value\[0\]"):
        tool.call({"value": ["x"]})


def test_hidden_fields_stay_hidden_at_any_depth():
    outer = pydantic.create_model("Outer", ranges=(list[Range], ...))
    assert to_json(outer(ranges=[Range(low=0, high=1)])) == {"ranges": [{"low": 0, "high": 1, "extra": {}, "raw": ""}]}


@dataclass
class Slot(Generic[T]):
    item: T = None


def test_a_marker_hides_a_parameter_and_a_field_whose_variable_stands_for_it():
    hidden = Annotated[str, Xml(hidden=True)]

    def send(slot: Slot[hidden], key: hidden | None = "secret"): ...

    tool = Tool(send)
    assert list(tool.schema["properties"]) == ["slot"]
    for arguments in ({"slot": {"item": "a"}}, {"slot": {}, "key": "a"}):
        with pytest.raises(ArgumentError, match="unknown argument"):
            tool.call(arguments)


def test_self_is_the_innermost_record():
    @dataclass
    class Chain:
        first: Link
        rest: te.Self | None = None

    value = {"first": {"next": {}}, "rest": {"first": {}}}
    assert identity_tool(Chain).call({"value": value}) == Chain(Link(Link()), Chain(Link()))


def test_results_become_json():
    value = {Level.LOW: [{10, 9}, Point(1), timedelta(hours=36), Stock(1, ["a"]), User(userName="ab"), float("nan")]}
    user = {"userName": "@ab", "born": None, "site": None}
    assert to_json(value) == {"1": [[9, 10], {"x": 1, "y": 0}, "P1DT12H", {"count": 1}, user, "nan"]}


ATOMS = [None, True, False, 0, 1, 2, -1, 1.0, 2.5, "", "a", "1", "red", "s", "2027-01-02", "2027-02-30", ID, [], {}]
LEAVES = [int, float, str, bool, None, Any, Color, Level, Size, date, UUID, Decimal, Path, Literal["a", 1, True]]
LEAVES += [Annotated[float, at.Gt(0)], Annotated[str | int, at.MinLen(1), at.Lt(2)]]


def random_type(rng, depth):
    """A hint, and a maker of values that often fit it."""
    if not depth:
        return rng.choice(LEAVES), lambda: rng.choice(ATOMS)
    (a, make_a), (b, make_b) = (random_type(rng, rng.randrange(depth)) for _ in range(2))

    def fields():
        return {
            key: make()
            for key, make in (("a", make_a), ("b", make_b), ("c", make_a))
            if rng.random() < (key != "c") * 0.8 + 0.1
        }

    hint, make = rng.choice(
        [
            (list[a], lambda: [make_a() for _ in range(rng.randrange(3))]),
            (set[str], lambda: rng.choices(["a", "b", 1], k=2)),
            (tuple[a, b], lambda: [make_a(), make_b()]),
            (dict[rng.choice([str, int, Size]), a], lambda: {rng.choice(["s", "1", "01"]): make_a()}),
            (Union[a, b], lambda: rng.choice([make_a, make_b])()),
            (make_dataclass("Record", [("a", a), ("b", b, field(default=None))]), fields),
            (TypedDict("Typed", {"a": a, "b": NotRequired[b]}), fields),
            (NamedTuple("Row", [("a", a), ("b", b)]), lambda: rng.choice([fields(), [make_a(), make_b()]])),
        ]
    )
    return hint, lambda: make() if rng.random() < 0.9 else rng.choice(ATOMS)


def test_the_decoder_and_the_schema_agree():
    rng, accepted = random.Random(3), 0
    for _ in range(400):
        hint, make = random_type(rng, rng.randrange(4))
        tool = identity_tool(hint)
        oracle = Draft202012Validator(tool.schema, format_checker=FormatChecker())
        for _ in range(20):
            arguments = {"value": make()}
            try:
                to_json(tool.call(arguments))
            except ArgumentError:
                assert not oracle.is_valid(arguments), (hint, arguments)
            else:
                assert oracle.is_valid(arguments), (hint, arguments)
                accepted += 1
    assert accepted > 1000
