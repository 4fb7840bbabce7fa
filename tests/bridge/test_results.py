"""What a tool returns reaches the model with its data, and can't ruin the chat."""

import itertools
import json
import math
import random
import re
import sqlite3
import weakref
from collections import UserString, namedtuple
from contextlib import closing
from dataclasses import dataclass
from decimal import Decimal
from email import message_from_string
from ipaddress import ip_network
from typing import Any
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pydantic
import pytest

from xmlprompt import Bridge, Chat, Limits, Registry, ToolResult
from xmlprompt.files import File
from xmlprompt.models import ScriptedModel
from xmlprompt.schema import to_json


def returning(value, **options):
    registry = Registry()
    registry.tool(lambda: value, name="fetch")
    return Bridge(registry, **options)


def line_for(value, **limits):
    return returning(value, limits=Limits(**limits)).handle("fetch()").feedback.removeprefix("Result of fetch: ")


def data_for(value, **limits):
    return json.loads(line_for(value, **limits)).get("data")


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


TABLES = {
    "a repeated index": (
        pd.DataFrame({"city": ["Leeds", "Turin"]}, index=[0, 0]),
        {"columns": ["index", "city"], "rows": [[0, "Leeds"], [0, "Turin"]]},
    ),
    "repeated and underscored columns": (
        pd.DataFrame([[1, 2.5, "x"]], columns=["n", "n", "_id"]),
        {"columns": ["n", "n", "_id"], "rows": [[1, 2.5, "x"]]},
    ),
    "a grouped index": (
        pd.DataFrame({"a": ["x"], "b": [1], "n": [3]}).groupby(["a", "b"]).sum(),
        {"columns": ["a", "b", "n"], "rows": [["x", 1, 3]]},
    ),
    "missing cells": (
        pd.DataFrame(
            {
                "f": np.array([0.1, np.nan], "float32"),
                "n": pd.array([2**60 + 1, None], "Int64"),
                "at": pd.to_datetime(["2027-03-09", None]),
                "for": pd.to_timedelta([1, None]),
            }
        ),
        {
            "columns": ["f", "n", "at", "for"],
            "rows": [[0.1, 2**60 + 1, "2027-03-09T00:00:00", "PT0.000000001S"], [None] * 4],
        },
    ),
    "no rows": (pd.DataFrame(columns=["a"]), {"columns": ["a"], "rows": []}),
    "a series": (pd.Series({"_id": 1, "n": 2}), {"_id": 1, "n": 2}),
    "a series with a repeated index": (pd.Series([1, 2], index=["a", "a"]), [["a", 1], ["a", 2]]),
}


@pytest.mark.parametrize(("table", "data"), TABLES.values(), ids=TABLES)
def test_a_table_keeps_every_cell(table, data):
    assert json.dumps(data_for(table)) == json.dumps(data)


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (np.datetime64("2027-03-09T10:30:00", "ns"), "2027-03-09T10:30:00"),
        (np.array([["2027-03-10", "NaT"]], "datetime64[ns]"), [["2027-03-10T00:00:00", None]]),
        (np.array(np.datetime64("2027-03")), "2027-03"),
        (np.array([90 * 60 * 10**9, -1], "timedelta64[ns]"), ["PT1H30M", "-PT0.000000001S"]),
        ([np.timedelta64(3, "M"), np.timedelta64(2, "W")], ["P3M", "P14D"]),
        (np.array([(1, "2027-03-09")], [("n", "i4"), ("on", "M8[ns]")]), [{"n": 1, "on": "2027-03-09T00:00:00"}]),
        ([np.float32(0.1), np.array([0.1], "float32"), np.int8(3), np.bool_(True)], [0.1, [0.1], 3, True]),
        (np.ma.array([1.5, 2], mask=[0, 1], dtype="float32"), [1.5, None]),
        (np.longdouble(1.5), "1.5"),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        (namedtuple("Row", ["n", "unit price"], rename=True)(1, 2), {"n": 1, "_1": 2}),
        (["café".encode(), b"\xff"], ["café", {"base64": "/w=="}]),
        ([1j, KeyError(10**5000)], ["1j", "[not shown: KeyError]"]),
        (UserString("ab"), "ab"),
        (np.timedelta64(10**15, "s"), "1000000000000000 seconds"),
        ([pd.Categorical(["a", None]), pd.Index([0.5, None])], [["a", None], [0.5, None]]),
        (pd.MultiIndex.from_tuples([("a", 1)]), [["a", 1]]),
        (ip_network("10.0.0.0/8"), "10.0.0.0/8"),
        (ElementTree.fromstring('<a n="1">b</a>'), '<a n="1">b</a>'),
        (message_from_string("Subject: Hi\n\nSee you."), "Subject: Hi\n\nSee you."),
        (message_from_string("Age: 3\n\n"), {"Age": "3"}),
        (Decimal("1e999999999"), "1E+999999999"),
        ({"rows": ((n for n in range(size)) for size in (1, 2))}, {"rows": [[0], [0, 1]]}),
    ],
    ids=itertools.count(),
)
def test_values_keep_their_meaning(value, data):
    assert data_for(value) == data


def test_a_database_row_with_a_repeated_column():
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        assert data_for(database.execute("select 1 as id, 2 as id").fetchall()) == [[["id", 1], ["id", 2]]]


def test_huge_integers():
    assert data_for(10**4299) == 10**4299
    assert data_for({-(10**4300): 10**4300}) == {"-1" + "0" * 4300: "1" + "0" * 4300}
    assert data_for(-3 * 10**200_000) == "about -3.000000e+200000"


def test_no_memory_address_is_shown():
    class Receipt:
        pass

    async def cities():
        yield "Leeds"

    values = [Receipt(), print, data_for, Receipt().__eq__, memoryview, np.random.default_rng(0), KeyError(Receipt())]
    assert not re.search("0x[0-9a-fA-F]{6}", line_for([*values, weakref.ref(Receipt)]))
    assert data_for({"n": 1, "rows": cities()}) == {
        "n": 1,
        "rows": "[not shown: async_generator]",
    }
    assert data_for(OSError("fault at 0x7f00deadbeef")) == "fault at 0x7f00deadbeef"


@pytest.mark.parametrize(
    "make",
    [itertools.count, lambda: range(10**18), lambda: map(itertools.repeat, itertools.repeat("x" * 10_000))],
    ids=["generator", "range", "generators of long texts"],
)
def test_what_never_ends_is_read_only_so_far(make):
    text = json.dumps(to_json({"rows": make(), "after": 1}))
    assert len(text) < 11_000_000
    assert text.endswith('[cut: more items were not read]"], "after": 1}')


@pytest.mark.parametrize(
    "value",
    [math.factorial(2000), nested(5000), "caf\udce9", {math.nan: [math.inf]}, pd.NaT],
    ids=["huge", "deep", "surrogate", "not finite", "no time"],
)
def test_no_result_ruins_a_chat(value):
    chat = Chat(ScriptedModel(["fetch()", "Done.", "Hello."]), returning(value))
    assert chat.send("Go.").results[0].ok
    chat.load(chat.save().encode().decode())
    assert chat.send("Hi").text == "Hello."


def test_a_file_is_found_at_any_depth():
    @dataclass
    class Page:
        scan: File

    class Report(pydantic.BaseModel, arbitrary_types_allowed=True):
        cover: File
        rest: list[Any]

    file, found = File(b"%PDF-1"), []
    value = {"report": Report(cover=file, rest=[Page(file)]), "more": iter([{file}]), "table": pd.DataFrame([[file]])}
    to_json(value, files=found)
    assert found == [file] * 4


def test_a_long_result_keeps_its_head_and_its_tail():
    log = "started\n" + "step passed\n" * 2000 + "FAILED at step 2001"
    head, count, tail = re.fullmatch(
        r"(?s)(.+)… \[cut: ([\d,]+) more characters\] …(.+)", data_for(log, result_chars=1000)
    ).groups()
    assert log.startswith(head) and log.endswith(tail) and min(len(head), len(tail)) > 400
    assert len(head) + int(count.replace(",", "")) + len(tail) == len(log)


def test_the_limit_counts_what_the_model_gets():
    rng, frame = random.Random(5), len('{"success": true, "message": "", "data": ""}')
    for _ in range(100):
        message, data = ("".join(rng.choices(["a", '"', "\0", "<|", "é"], k=rng.randrange(1, 400))) for _ in range(2))
        limit = rng.randrange(200, 1500)
        line = line_for(ToolResult(message=message, data=rng.choice([data, [data]])), result_chars=limit)
        assert len(line) <= limit + frame
        assert "[cut" not in line or len(line) > limit - 30


def test_a_long_message_leaves_room_for_the_data():
    assert data_for(ToolResult(message="x" * 5000, data={"id": 7}), result_chars=1000) == {"id": 7}
    assert data_for("x" * 1000, result_chars=1000) == "x" * 1000


class Stored:
    def __init__(self, **fields):
        self.fields = fields

    def to_dict(self):
        return self.fields or 1 / 0


def test_a_stored_record_keeps_its_id_and_nothing_else_that_is_private():
    assert data_for(Stored(_id="a1", _token="secret", n=1)) == {"_id": "a1", "n": 1}


def test_a_part_that_cannot_be_read_does_not_cost_the_rest(caplog):
    assert data_for({"n": 1, "broken": Stored(), "rows": (6 // n for n in (2, 1, 0))}) == {
        "n": 1,
        "broken": "[not shown: Stored]",
        "rows": [3, 6, "… [cut: reading the next item failed]"],
    }
    assert "ZeroDivisionError" in caplog.text and "data.broken" in caplog.text
    assert json.loads(line_for(Stored())) == {"success": True, "data": "[not shown: Stored]"}


def test_a_tool_that_is_an_endless_generator_ends():
    registry = Registry()
    registry.tool(lambda: (n for n in itertools.count()), name="count")
    outcome = Bridge(registry).handle("count()")
    assert outcome.results[0].data[:3] == [0, 1, 2]
    assert "[cut: more items were not read]" in outcome.feedback


def test_a_tool_that_is_a_generator_fails_when_its_body_does():
    registry = Registry()
    registry.tool(lambda: (1 / n for n in (1, 0)), name="divide")
    (result,) = Bridge(registry).handle("divide()").results
    assert (result.ok, type(result.error)) == (False, ZeroDivisionError)
