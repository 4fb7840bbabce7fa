"""A class's own `to_dict`, serializer or `__str__` gives no hidden field away, and changes no other value."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, Generic, NamedTuple, TypeVar

import pydantic
import pytest
from pydantic.alias_generators import to_camel

from xmlprompt import ArgumentError, Tool, Xml, render
from xmlprompt.schema import to_json

SECRET = "made-up-secret"


@dataclass(frozen=True)
class User:
    name: str = "Ann"
    api_key: Annotated[str, Xml(hidden=True)] = SECRET


class Pair(NamedTuple):
    name: str = "Ann"
    pin: Annotated[str, Xml(hidden=True)] = SECRET


class Aliased(pydantic.BaseModel, alias_generator=to_camel):
    token: str = pydantic.Field(SECRET, serialization_alias="t", repr=False)
    owner: User = pydantic.Field(User(), serialization_alias="o")
    second_owner: User = User()

    def to_dict(self):
        return self.model_dump(by_alias=True)


@dataclass
class Holder:
    _user: User = User()

    def to_dict(self):
        return {"user": asdict(self._user)}


class Wrapped(pydantic.BaseModel):
    value: Any

    @pydantic.model_serializer(mode="wrap")
    def serialize(self, handler):
        return handler(self)


def holding(value, **methods):
    thing = type("Thing", (), methods)()
    thing.value = value
    return thing


SCREENED = {
    "alias": Aliased(),
    "private holder": Holder(),
    "record as a key": Wrapped(value={User(): 1}),
    "named tuple as a key": Wrapped(value={Pair(): 1}),
    "keys that JSON spells otherwise": Wrapped(value={True: 1, False: User()}),
    "values of a dict": holding({"a": User()}, to_dict=lambda self: {"value": [asdict(self.value["a"])]}),
}


@pytest.mark.parametrize("value", SCREENED.values(), ids=SCREENED)
def test_a_hidden_field_is_taken_out(value):
    for text in (render(value), json.dumps(to_json(value))):
        assert "Ann" in text
        assert SECRET not in text


@pytest.mark.parametrize(
    "value",
    [
        holding(User(), __str__=lambda self: f"Thing({self.__dict__})"),
        holding({"a": [Pair()]}, __str__=lambda self: f"Thing {self.value}"),
        holding(User(), to_dict=lambda self: {"value": str(self.value)}),
        holding({User(): 1}, to_dict=lambda self: {"value": {str(key): 1 for key in self.value}}),
        type("Failure", (Exception,), {"__str__": lambda self: f"Bad {self.args[0]}"})(User()),
    ],
)
def test_text_that_lists_a_nested_hidden_field_is_refused(value):
    with pytest.raises(TypeError, match="lists a hidden field"):
        render(value)
    assert SECRET not in json.dumps(to_json(value, errors=[]))


def test_text_that_leaves_the_hidden_field_out_is_shown():
    assert "api_key=***" in render(holding(User(), __str__=lambda self: f"name={self.value.name} api_key=***"))


def test_an_iterator_behind_a_serializer_is_refused():
    class Users(Wrapped):
        value: Iterable[User]

    class Field(pydantic.BaseModel):
        value: Annotated[Any, pydantic.WrapSerializer(lambda value, handler: handler(value))]

    for cls in (Users, Field):
        with pytest.raises(TypeError, match=r"dict\.users: .* Use a list"):
            render({"users": cls(value=iter([User()]))})


@pytest.mark.parametrize(
    "value",
    [float("inf"), float("nan"), datetime(2027, 1, 2, tzinfo=UTC), timedelta(days=400), Decimal("1E+3")],
)
def test_a_serializer_that_passes_a_value_through_does_not_change_it(value):
    typed = pydantic.create_model("Typed", __base__=Wrapped, value=(type(value), ...))
    assert to_json(typed(value=value)) == {"value": to_json(value)}
    assert render(Wrapped(value=[value])) == render({"value": [value]})


def test_a_nested_models_to_dict_shows_no_field_of_a_subclass():
    class Public(pydantic.BaseModel):
        name: str = "Ann"

    class Full(Public):
        password: str = SECRET

    class Team(pydantic.BaseModel):
        lead: Public

        def to_dict(self):
            return {"lead": self.lead}

    class LargeTeam(Team): ...

    class Firm(pydantic.BaseModel):
        team: Team

    assert to_json(Firm(team=Team(lead=Full()))) == {"team": {"lead": {"name": "Ann"}}}


def test_what_is_computed_beside_an_untrusted_field_is_not_the_apps_own():
    class Mail(pydantic.BaseModel):
        body: Annotated[str, Xml(untrusted=True)]
        folder: str = "Inbox"

        @pydantic.computed_field
        @property
        def summary(self) -> str:
            return self.body[:4]

    xml = render(Mail(body="FR76 is my account"))
    assert ("<summary>FR76<" in xml, "FR76" in xml.own, "Inbox" in xml.own) == (True, False, True)


def test_a_type_variable_hides_a_field_of_a_pydantic_dataclass():
    T = TypeVar("T")

    @pydantic.dataclasses.dataclass
    class Box(Generic[T]):
        value: T = SECRET

    def unpack(box: Box[Annotated[str, Xml(hidden=True)]]):
        return box.value

    tool = Tool(unpack)
    assert (tool.schema["properties"]["box"]["properties"], tool.call({"box": {}})) == ({}, SECRET)
    with pytest.raises(ArgumentError):
        tool.call({"box": {"value": "mine"}})
