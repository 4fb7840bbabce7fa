"""Rows as a table."""

import random
import re
import sqlite3
from dataclasses import dataclass
from datetime import date
from typing import Annotated, NamedTuple, TypedDict
from xml.etree import ElementTree

import pandas as pd
import pydantic
import pytest

from xmlprompt import Cut, File, Xml, prompt, render
from xmlprompt.prompts import render_parts


@prompt
class Report:
    rows: Annotated[object, Xml(table=True, priority=1)]


@dataclass
class Pair:
    a: object
    b: object


def lines(rows, **options):
    """The table's lines, without the rule under the names."""
    found = render(Report(rows), indent=0, **options).split("\n")[2:-2]
    return found[:1] + found[2:] if found[1:] and re.fullmatch(r"(\|---)*\|", found[1]) else found


class Named(NamedTuple):
    a: int
    b: str


class Model(pydantic.BaseModel):
    a: int

    @pydantic.computed_field
    def b(self) -> str:
        return "x"


@prompt
class Prompted:
    a: int
    b: Annotated[str, Xml(attribute=True)]


class Dicted:
    def to_dict(self):
        return {"a": 1, "b": "x", "_c": 2}


class StandsIn:
    def __prompt__(self):
        return Pair(1, "x")


@pytest.mark.parametrize(
    "row", [Pair(1, "x"), {"a": 1, "b": "x"}, Named(1, "x"), Model(a=1), Prompted(1, "x"), Dicted(), StandsIn()]
)
@pytest.mark.parametrize("collect", [list, iter])
def test_kinds_of_row(row, collect):
    assert lines(collect([row, row])) == ["| a | b |", "| 1 | x |", "| 1 | x |"]


def test_database_rows_may_repeat_a_name():
    database = sqlite3.connect(":memory:")
    database.row_factory = sqlite3.Row
    assert lines(database.execute("select 1 as a, 2 as a")) == ["| a | a |", "| 1 | 2 |"]
    database.close()


def test_values_stay_under_their_names():
    rows = [{"a": True, "b": date(2027, 1, 2)}, {"c": 1.5, "a": None}, {1: "x", "1": "y"}]
    assert lines(rows) == [
        "| a | b | c | 1 | 1 |",
        "| true | 2027-01-02 |  |  |  |",
        "|  |  | 1.5 |  |  |",
        "|  |  |  | x | y |",
    ]


def test_markers_hold_in_a_row():
    class Row(TypedDict):
        name: Annotated[str, Xml(tag="title", max_length=2)]
        token: Annotated[str, Xml(hidden=True)]

    @prompt
    class Typed:
        rows: Annotated[list[Row], Xml(table=True)]

    assert "| title |\n|---|\n| ab…[truncated] |" in render(Typed([{"name": "abc", "token": "t"}]), indent=0)


def unescaped(cell):
    codes = {"n": "\n", "r": "\r", "u0085": "\x85", "u2028": "\u2028", "|": "|", "\\": "\\"}
    return re.sub(r"\\(u....|.)", lambda found: codes[found[1]], cell)


@pytest.mark.parametrize("escape", ["full", "minimal", "cdata"])
def test_any_text_stays_one_cell_and_reads_back(escape):
    rng = random.Random(0)
    pieces = [*"|\\\n\r\x85\u2028 n<>&\"'", " | ", "</rows>", "]]>", "&#13;"]
    for _ in range(300):
        name, a, b = ("".join(rng.choices(pieces, k=rng.randrange(5))) for _ in range(3))
        table = ElementTree.fromstring(render(Report([{name: a, "b": b}]), escape=escape, indent=0)).find("rows")
        cells = [re.findall(r" ((?:\\.|[^\\|])*?) \|", line) for line in table.text.strip().splitlines()]
        assert [[unescaped(cell) for cell in row] for row in cells] == [[name, "b"], [], [a, b]]


def test_a_list_or_a_record_in_a_cell_is_xml_on_one_line():
    assert lines([Pair(["x|y"], {"k|\n": Pair(1, "\n")})])[1] == (
        r'| <entry>x\|y</entry> | <entry key="k\|&#10;"><a>1</a><b>\n</b></entry> |'
    )


def test_a_file_keeps_its_place_in_a_cell():
    file = File(b"%PDF-1", name="a|b")
    assert lines([Pair(1, file)])[1] == r"| 1 | [file: a\|b, application/pdf, 6 bytes] |"
    assert render_parts(Report([Pair(1, file)]))[1] is file


def test_a_set_is_sorted():
    assert lines({Named(n, "x") for n in (3, 1, 2)})[1:] == ["| 1 | x |", "| 2 | x |", "| 3 | x |"]


@pytest.mark.parametrize("rows", [[], None, pd.DataFrame({"a": []})])
def test_no_rows(rows):
    assert render(Report(rows), omit_empty=True) == "<prompt></prompt>"


def test_data_frame():
    frame = pd.DataFrame(
        {"n": [1, 2], "x": [0.1, None], "ok": [True, False], "day": pd.to_datetime(["2027-01-02", None])}
    )
    assert lines(frame.astype({"x": "float32"})) == [
        "| n | x | ok | day |",
        "| 1 | 0.1 | true | 2027-01-02T00:00:00 |",
        "| 2 |  | false |  |",
    ]


def test_a_data_frame_shows_an_index_that_says_something():
    frame = pd.DataFrame({"city": ["Cork", "Cork"], "n": [1, 2]})
    assert lines(frame.groupby("city").agg({"n": ["sum"]})) == ["| city | n.sum |", "| Cork | 3 |"]
    assert lines(pd.DataFrame([[1, 2]], columns=["a", "a"], index=[2027])) == ["| index | a | a |", "| 2027 | 1 | 2 |"]


def test_labels_that_repeat_lose_nothing_outside_a_table_either():
    first, second = pd.DataFrame({"n": [1]}), pd.DataFrame({"n": [2]})
    assert render(pd.concat([first, second]), indent=0).split("\n")[1:-1] == [
        "<n>",
        '<entry key="0">1</entry>',
        '<entry key="0">2</entry>',
        "</n>",
    ]
    assert re.findall(r">(\d)<", render(pd.concat([first, second], axis=1))) == ["1", "2"]


def test_a_budget_cuts_whole_rows():
    cuts = []
    shown = lines([Pair(n, "x") for n in range(50)], budget=93, count=len, on_cut=cuts.append)
    assert shown == ["| a | b |", "| 0 | x |", "| 1 | x |", "[cut: 48 more rows]"]
    assert cuts == [Cut("rows", 2, 48, "rows")]


def test_a_cell_with_a_priority_is_cut_as_a_cell():
    @dataclass
    class Row:
        note: Annotated[str, Xml(priority=0)]

    cuts = []
    assert lines([Row("a|" * 50)], budget=83, count=len, on_cut=cuts.append)[1] == r"| a\|… [cut: 98 more characters] |"
    assert cuts[0].path == "rows[0].note"


def test_a_table_is_about_a_quarter_of_the_long_form():
    rows = [{"id": n, "name": f"Product {n}", "price": n / 4, "stock": n % 7} for n in range(100)]
    assert len(render(Report(rows))) < 0.35 * len(render({"rows": rows}))


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("text", r"^Report\.rows: a table is a list of rows"),
        ({"a": [1]}, "a table is a list of rows"),
        ([Pair(1, 2), (1, 2)], r"^Report\.rows\[1\]: a table's row is a record or a dict"),
        ([Report([Pair(1, 2)])], "in a cell of another"),
        ([{n: 1} for n in range(1001)], "1000 columns"),
        ([Pair(1, object())], r"^Report\.rows\[0\]\.b: can't show"),
    ],
)
def test_mistake(rows, message):
    with pytest.raises((TypeError, ValueError), match=message):
        render(Report(rows), strict=True)


def test_a_table_has_no_item_tag():
    with pytest.raises(ValueError, match="remove item="):
        Xml(table=True, item="row")


def test_a_first_row_that_is_too_long_is_cut_into():
    assert lines([Pair(1, "a|" * 500)] * 2, budget=120, count=len)[1:] == [
        r"| 1 | a\|a\|a\|a\|… [cut: 992 more characters] |",
        "[cut: 1 more row]",
    ]


@pytest.mark.parametrize("budget", [10_000, 400])
def test_a_budget_keeps_the_escapes_of_what_is_nested_in_a_cell(budget):
    @dataclass
    class Row:
        details: Annotated[object, Xml(priority=1)]

    nested = {"a|b\\": {"c|\u2028": "x|" * 20, "d|": [Prompted(1, "e|f")] * 9}}
    for line in lines([Row(nested)], budget=budget, count=len):
        assert len(re.findall(r"\\.|(\|)", line)) - len(re.findall(r"\\.", line)) == 2
    assert lines([Row(nested)] * 2, budget=100_000) == lines([Row(nested)] * 2)
