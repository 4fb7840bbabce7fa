"""What each kind of value renders as."""

import gc
import threading
import weakref
from collections import UserString, deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntEnum, StrEnum
from fractions import Fraction
from pathlib import PurePosixPath
from time import sleep
from typing import ClassVar, NamedTuple
from uuid import UUID

import attrs
import numpy as np
import pydantic
import pytest

from xmlprompt import prompt, render


def inside(value, **options):
    """A value's XML without the root and the layout."""
    return render(value, indent=0, **options).replace("\n", "").removeprefix("<prompt>").removesuffix("</prompt>")


@prompt
class Box:
    value: object = None


@dataclass
class Row:
    value: object = None


class StandsIn:
    def __init__(self, value=None):
        self.value = value

    def __prompt__(self):
        return self.value


class Dicted:
    def __init__(self, value=None):
        self.value = value

    def to_dict(self):
        return {"value": self.value, "_secret": 1}


class Sly(str):
    def __str__(self):
        return self

    def replace(self, *_):
        return self


class SlyText:
    def __str__(self):
        return Sly("<b>")


class SlyInt(int):
    def __repr__(self):
        return "<int>"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (Enum("E", {"A": "<a>"}).A, "&lt;a&gt;"),
        (Enum("E", {"A": (1,)}).A, "<entry>1</entry>"),
        (IntEnum("E", {"A": 3}).A, "3"),
        (StrEnum("E", {"A": "x"}).A, "x"),
        (False, "false"),
        (None, ""),
        (1e-7, "1e-07"),
        (Fraction(1, 3), "1/3"),
        (SlyInt(4), "4"),
        (Sly("<b>"), "&lt;b&gt;"),
        (SlyText(), "&lt;b&gt;"),
        (UserString("ab"), "ab"),
        ("  a\t\r", "  a\t&#13;"),
        ("\0\x1b\ud800\uffff😀", "\ufffd\ufffd\ufffd\ufffd😀"),
        (date(2027, 1, 2), "2027-01-02"),
        (datetime(2027, 1, 2, 3, 4), "2027-01-02T03:04:00"),
        (time(3, 4), "03:04:00"),
        (timedelta(hours=1), "PT1H"),
        (Decimal("1.50"), "1.50"),
        (UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (PurePosixPath("a/<b"), "a/&lt;b"),
        (b"a<b", "a&lt;b"),
        (np.array(2.5), "2.5"),
        (np.array([True]), "<entry>true</entry>"),
        (StandsIn("<b>"), "&lt;b&gt;"),
        (Dicted(1), "<value>1</value>"),
        (deque([(1,), StandsIn([2])]), "<list><entry>1</entry></list><list><entry>2</entry></list>"),
        ([Box(1)], "<entry><prompt><value>1</value></prompt></entry>"),
        ({"b", "a b", "a"}, "<entry>a</entry><entry>a b</entry><entry>b</entry>"),
        ({2, 10, 1}, "<entry>1</entry><entry>10</entry><entry>2</entry>"),
        ({"b": 1, "a": 2}.keys(), "<entry>b</entry><entry>a</entry>"),
        (object(), ""),
    ],
)
@pytest.mark.parametrize("holder", [Box, Row])
def test_value(holder, value, expected):
    assert inside(holder(value)) == f"<value>{expected}</value>"


@pytest.mark.parametrize("key", ["_id", "a-b.c", "größe", "名前"])
def test_key_that_is_a_name(key):
    assert inside({key: 1}) == f"<{key}>1</{key}>"


@pytest.mark.parametrize(
    ("key", "written"),
    [("", ""), (7, "7"), ("a:b", "a:b"), ("a\n", "a&#10;"), ('é x="1"', "é x=&quot;1&quot;"), ("😀", "😀")],
)
def test_key_that_is_no_name(key, written):
    assert inside({key: 1}) == f'<entry key="{written}">1</entry>'


def test_records_show_their_public_fields():
    @dataclass
    class Data:
        constant: ClassVar[int] = 0
        a: int = 1
        quiet: int = field(default=2, repr=False)
        _private: int = 3

    class Tuple(NamedTuple):
        a: int = 1

    @attrs.define
    class Attrs:
        a: int = 1
        quiet: int = attrs.field(default=2, repr=False)

    class Model(pydantic.BaseModel):
        a: int = 1

    assert [inside(cls()) for cls in (Data, Tuple, Attrs, Model)] == ["<a>1</a>"] * 4


def test_stand_in_for_a_prompt_is_not_wrapped_twice():
    assert render(StandsIn(Box(1))) == render(Box(1))


@pytest.mark.parametrize("holder", [Box, Row, Dicted])
def test_cycle_closes(holder):
    value = holder()
    value.value = [value]
    assert inside(value) == "<value><entry><self></self></entry></value>"


def test_cycle_through_stand_ins_closes():
    value = StandsIn()
    value.value = StandsIn(value)
    assert inside(value) == "<self></self>"


def test_repeat_renders_in_full():
    assert inside([Row([1])] * 2) == "<entry><value><entry>1</entry></value></entry>" * 2


@pytest.mark.parametrize("wrap", [Box, Row, Dicted, StandsIn, lambda v: [v], lambda v: {"k": v}])
def test_nesting_limit(wrap):
    value = "core"
    for _ in range(100):
        value = wrap(value)
    assert "core" in render(value)
    with pytest.raises(ValueError, match="more than 100 levels"):
        render(wrap(value))


def test_strict_names_the_path():
    with pytest.raises(TypeError, match=r"^Box\.value\[1\]\['a b'\]\.value: can't show a value of type object"):
        render(Box([1, {"a b": Row(object())}]), strict=True)


@pytest.mark.parametrize("make", [lambda: (n for n in (1, 2)), lambda: map(int, "12"), lambda: iter([1, 2])])
@pytest.mark.parametrize("wrap", [lambda v: v, Box, Row, lambda v: Box({"k": (v,)}), lambda v: Box(x for x in [v])])
def test_iterator_renders_the_same_twice(make, wrap):
    value = wrap(make())
    first = inside(value)
    for _ in range(50):
        render(iter([0]))
    assert "<entry>1</entry><entry>2</entry>" in first
    assert inside(value) == first


@pytest.mark.parametrize("make", [lambda items: (item for item in items), iter])
def test_items_of_a_dead_iterator_are_freed(make):
    item = Row()
    reference = weakref.ref(item)
    render(make([item]))
    del item
    gc.collect()
    for _ in range(500):
        render(iter([0]))
    assert reference() is None


def test_threads_all_get_the_whole_of_an_iterator():
    shared, together = {"rows": map(lambda n: sleep(0.01) or n, range(6))}, threading.Barrier(2)

    def rendered(_):
        together.wait(10)
        return render(shared)

    with ThreadPoolExecutor(2) as pool:
        assert [*pool.map(rendered, range(2)), render(shared)] == [render({"rows": list(range(6))})] * 3


def test_the_rest_of_an_iterator_that_failed_does_not_pass_for_the_whole():
    rows = map(int, ["1", "x", "3"])
    with pytest.raises(ValueError, match="invalid literal"):
        render(rows)
    with pytest.raises(ValueError, match="failed when it was first rendered"):
        render(rows)
