"""Markers on a TypedDict hold wherever a field's type names it."""

from collections.abc import Iterable
from dataclasses import make_dataclass
from typing import Annotated, NotRequired, TypedDict

import pytest
import typing_extensions

from xmlprompt import Xml, prompt, render


class User(TypedDict):
    name: Annotated[str, Xml(attribute=True)]
    token: NotRequired[Annotated[str, Xml(hidden=True)]]
    boss: NotRequired["User"]


class Admin(User):
    level: NotRequired[int]


class Team(typing_extensions.TypedDict):
    lead: typing_extensions.ReadOnly["Admin"]


class Plain(TypedDict):
    a: int
    b: int


USER = {"name": "visitor", "token": "tk-4711"}


def rendered(hint, value):
    return render(make_dataclass("Holder", [("value", hint)], namespace={"__module__": __name__})(value), indent=0)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (User, USER),
        (User, {"name": "x", "boss": USER}),
        (User | str | None, USER),
        ("list[User] | None", [USER]),
        (Iterable[User], iter([USER])),
        (dict[str, list[User]], {"token": [USER]}),
        (tuple[int, User], (1, USER)),
        (tuple[User, ...], (USER, USER)),
        (Team, {"lead": USER}),
        (typing_extensions.TypeAliasType("Users", list[User]), [USER]),
    ],
)
def test_markers_hold(hint, value):
    xml = rendered(hint, value)
    assert 'name="visitor"' in xml
    assert "tk-4711" not in xml


def test_a_local_typed_dict_in_a_postponed_annotation():
    class Local(TypedDict):
        token: Annotated[str, Xml(hidden=True)]

    @prompt
    class Profile:
        user: "Local"

    assert "tk-4711" not in render(Profile({"token": "tk-4711"}))


def test_missing_keys_are_left_out_and_other_keys_stay():
    assert rendered(Admin, {"name": "a", "_id": 1}) == '<prompt>\n<value name="a">\n<_id>1</_id>\n</value>\n</prompt>'


def test_a_typed_dict_without_markers_is_a_dict():
    assert rendered(Plain | dict, {"b": 1, "a": 2}) == rendered(dict, {"b": 1, "a": 2})


def test_in_a_union_the_keys_tell_the_dicts_apart():
    assert "tk-4711" not in rendered(list[Plain] | list[User], [USER])
    assert "<a>1</a>" in rendered(User | Plain, {"a": 1, "b": 2})


@pytest.mark.parametrize("hint", [User | dict, User | Admin])
def test_a_type_that_does_not_tell_the_dicts_apart_is_refused(hint):
    with pytest.raises(TypeError, match=r"Holder\.value: .* Make that TypedDict a dataclass"):
        rendered(hint, USER)
