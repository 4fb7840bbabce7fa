"""A value looks the same in a prompt, a table and a result, or is refused by name."""

import json
import re
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import ip_network
from types import SimpleNamespace
from typing import Annotated
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pydantic
import pytest

from xmlprompt import Bridge, Registry, Xml, register_type, render


@dataclass
class Table:
    rows: Annotated[object, Xml(table=True)]


def handled(value, **options):
    registry = Registry()
    registry.tool(lambda: value, name="fetch")
    return Bridge(registry, **options).handle("fetch()")


def data_of(value):
    return json.loads(handled(value).feedback.removeprefix("Result of fetch: "))["data"]


def as_text(data):
    if data is None:
        return ""
    return data if isinstance(data, str) else json.dumps(data)


def cell_of(rows):
    return ElementTree.fromstring(render(Table(rows))).findtext("rows").strip().splitlines()[-1].strip()[2:-2]


class Code:
    def __init__(self, number):
        self._number = number


class Point:
    def __init__(self):
        self.x, self.tags = 1, ["a"]

    def __repr__(self):
        return f"Point({self.x})"


register_type(Code, source=int, encode=lambda code: code._number)


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (pd.NA, ""),
        (pd.NaT, ""),
        (np.ma.masked, ""),
        (np.datetime64("NaT", "s"), ""),
        (np.float32(19.99), "19.99"),
        (np.bool_(True), "true"),
        (np.datetime64("2027-03-09T10:30", "ns"), "2027-03-09T10:30:00"),
        (np.timedelta64(90, "m"), "PT1H30M"),
        (pd.Timedelta(1), "PT0.000000001S"),
        (float("nan"), "nan"),
        (Decimal("1E+3"), "1000"),
        (Decimal("1e999999999"), "1E+999999999"),
        (ip_network("10.0.0.0/8"), "10.0.0.0/8"),
        (re.compile("a+"), "a+"),
        (ElementTree.fromstring("<a>b</a>"), "<a>b</a>"),
        (Enum("E", {"A": 2, "__prompt__": lambda _: "two"}).A, "two"),
        (pydantic.RootModel[int](3), "3"),
        (pydantic.SecretStr("a"), "**********"),
        (pydantic.HttpUrl("https://example.com/"), "https://example.com/"),
        (Code(7), "7"),
        (Point(), "Point(1)"),
        (ValueError("too late"), "too late"),
    ],
    ids=lambda each: type(each).__name__,
)
def test_a_single_value(value, text):
    assert ElementTree.fromstring(render({"v": value})).findtext("v") == text
    assert cell_of([{"v": value}]) == text
    assert as_text(data_of({"v": value})["v"]) == text


@pytest.mark.parametrize(
    ("cell", "dtype", "text"),
    [
        *((None, dtype, "") for dtype in ("float64", "float32", "Int64", "string", "category", "M8[ns]", "m8[ns]")),
        *((19.99, dtype, "19.99") for dtype in ("float32", "Float32", "float64")),
        (2**60 + 1, "Int64", str(2**60 + 1)),
        (timedelta(hours=1), "m8[ns]", "PT1H"),
    ],
)
def test_a_data_frames_cell(cell, dtype, text):
    frame = pd.DataFrame({"_v": pd.Series([cell], dtype=dtype)})
    assert ElementTree.fromstring(render(frame)).findtext("_v/entry") == text
    assert ElementTree.fromstring(render(frame["_v"])).findtext("entry") == text
    assert cell_of(frame) == text
    assert as_text(data_of(frame)["rows"][0][0]) == as_text(data_of(frame["_v"])["0"]) == text


def test_a_models_fields_look_like_any_others():
    fields = {"at": datetime(2027, 1, 2, tzinfo=UTC), "ratio": float("inf"), "price": Decimal("1E+3")}
    model = pydantic.create_model("Model", **{name: type(value) for name, value in fields.items()})(**fields)
    assert (render(model), data_of(model)) == (render(fields), data_of(fields))


class Order:
    currency: str = "EUR"

    def __init__(self):
        self.product = "kettle"


@pytest.mark.parametrize("value", [Order(), SimpleNamespace(currency="EUR", product="kettle")])
def test_an_object_that_only_holds_data_shows_it(value):
    fields = {"currency": "EUR", "product": "kettle"}
    assert (render(value), cell_of([value]), data_of(value)) == (render(fields), "EUR | kettle", fields)


class Cart:
    def total(self): ...


class Settings:
    debug = True


UNSHOWABLE = [Cart(), Settings(), Cart, print, lambda: 1, type("P", (Order,), {"price": property(lambda _: 1)})()]


@pytest.mark.parametrize("value", UNSHOWABLE, ids=range(len(UNSHOWABLE)))
def test_what_cannot_be_shown_raises_with_its_field_and_the_fix(value):
    for holder, path in (({"a": [value]}, r"a\[0\]"), (Table([{"a": value}]), r"rows\[0\]\.a"), ({value: 1}, "key")):
        with pytest.raises(TypeError, match=rf"{path}.*__prompt__"):
            render(holder)
    assert f"[not shown: {type(value).__name__}]" in render([value], strict=False)


def test_in_a_result_it_is_reported_and_the_rest_is_kept(caplog):
    (result,) = (outcome := handled({"n": 1, "carts": [Cart()]})).results
    assert result.ok
    assert re.match(r"data\.carts\[0\]: .*__prompt__", str(result.error))
    assert "data.carts[0]" in caplog.text
    assert '{"n": 1, "carts": ["[not shown: Cart]"]}' in outcome.feedback
