"""A pydantic object shows what its serializers give, with its computed and extra fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Annotated

import pydantic
import pytest
from pydantic import BaseModel, Field, PlainSerializer, computed_field, field_serializer, model_serializer

from xmlprompt import File, Xml, prompt, render
from xmlprompt.prompts import render_parts

Masked = Annotated[str, PlainSerializer(lambda _: "****")]


def inside(value, **options):
    return render(value, indent=0, **options).replace("\n", "").removeprefix("<prompt>").removesuffix("</prompt>")


class User(BaseModel):
    name: Annotated[str, Xml(attribute=True)] = "a"
    token: Annotated[str, Xml(hidden=True)] = "4711"
    quiet: str = Field("4711", repr=False)


@pytest.mark.parametrize("when", ["always", "json"])
@pytest.mark.parametrize("deferred", [False, True])
def test_field_serializer(when, deferred):
    class Account(BaseModel, defer_build=deferred):
        pin: Annotated[str, Xml(tag="code")] = Field("4711", serialization_alias="PIN")
        path: PurePosixPath = PurePosixPath("a")

        @field_serializer("pin", when_used=when)
        def mask(self, _):
            return "<*>"

        @pydantic.model_validator(mode="after")
        def check(self):
            return self

    assert inside(Account()) == "<code>&lt;*&gt;</code><path>a</path>"


@dataclass
class Card:
    pin: Masked


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Masked | None, "4711"),
        (list[Masked], ["4711"]),
        (dict[str, tuple[Masked, int]], {"type": ("4711", 1)}),
        (Card, Card("4711")),
        (pydantic.SecretStr, "4711"),
        (pydantic.RootModel[Masked], "4711"),
        (Annotated[User, PlainSerializer(lambda _: "****")], User()),
    ],
)
def test_a_serializer_anywhere_in_a_type(hint, value):
    xml = render(pydantic.create_model("Holder", a=hint, b=hint)(a=value, b=value))
    assert "4711" not in xml
    assert xml.count(">****") == 2


@pytest.mark.parametrize("decorate", [lambda cls: cls, prompt])
def test_pydantic_dataclass(decorate):
    @decorate
    @pydantic.dataclasses.dataclass
    class Account:
        pin: Masked

    assert inside(Account("4711")) == "<pin>****</pin>"


def test_model_serializer():
    class Point(BaseModel):
        x: int = 1

        @model_serializer
        def short(self):
            return f"({self.x})"

    class Line(BaseModel):
        start: Point = Point()

    assert inside(Line()) == "<start>(1)</start>"


def test_markers_and_files_survive_a_serializer():
    class Team(BaseModel, arbitrary_types_allowed=True):
        users: list[User]
        scan: File
        tags: set[str]

        @model_serializer(mode="wrap")
        def with_size(self, handler):
            return {**handler(self), "size": len(self.users)}

    team = Team(users=[User()], scan=File(b"%PDF-1"), tags=set("edcba"))
    assert '<users><entry name="a"></entry></users>' in inside(team)
    assert inside(team).endswith("".join(f"<entry>{tag}</entry>" for tag in "abcde") + "</tags><size>1</size>")
    assert render_parts(team)[1] is team.scan


def test_computed_fields():
    class Line(BaseModel):
        users: Sequence[User] = [User()]

        @computed_field
        @property
        def total(self) -> Annotated[int, Xml(attribute=True)]:
            return 339

        @computed_field
        def pin(self) -> Masked:
            return "4711"

        @computed_field(repr=False)
        def quiet(self) -> str:
            return "4711"

    assert inside([Line()]) == '<entry total="339"><users><entry name="a"></entry></users><pin>****</pin></entry>'


def test_extra_fields():
    class Item(User, extra="allow"):
        pass

    class Secrets(BaseModel, extra="allow"):
        __pydantic_extra__: dict[str, Masked]

    assert inside([Item(**{"colour": "teal", "a/b": 1})]) == (
        '<entry name="a"><colour>teal</colour><entry key="a/b">1</entry></entry>'
    )
    assert inside(Secrets(pin="4711")) == "<pin>****</pin>"


def test_exclude_if():
    class Note(BaseModel):
        text: str = Field(exclude_if=lambda text: text.startswith("private"))

    assert [inside(Note(text=text)) for text in ("private", "hi")] == ["", "<text>hi</text>"]


def test_a_recursive_model_and_a_cycle():
    class Node(BaseModel):
        pin: Masked = "4711"
        next: "Node | None" = None

    node = Node()
    node.next = node
    assert inside(node) == "<pin>****</pin><next><self></self></next>"


@pytest.mark.parametrize("wrap", [lambda user: user, lambda user: [user], lambda user: {"a": user}])
def test_a_subclass_that_is_defined_after_a_render_shows_only_the_declared_fields(wrap):
    class Public(BaseModel):
        name: str = "Ann"

    class Team(BaseModel):
        lead: Public | list[Public] | dict[str, Public]

    before = render(Team(lead=wrap(Public())))

    class Stored(Public):
        password: str = "4711"

    assert render(Team(lead=wrap(Stored()))) == render(Team(lead=wrap(Public()))) == before


@dataclass
class Link:
    next: "Link | None" = None


def test_a_subclass_deep_inside_a_dataclass_shows_only_the_declared_fields():
    @dataclass
    class Stored(Link):
        password: str = "4711"

    class Chain(BaseModel):
        first: Link

    assert "4711" not in render(Chain(first=Link(Stored())))
