"""A class's own `to_dict`, serializer or `__str__` gives no hidden field away, and changes no other value."""

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Annotated, Any, NamedTuple

import pydantic
import pytest
from pydantic.alias_generators import to_camel

from xmlprompt import Xml, render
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
