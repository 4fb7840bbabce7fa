"""Rows as a Markdown table: the names of the columns, then a line for each row."""

import re
from collections.abc import Callable, Iterable, MappingView, Set
from functools import cache
from typing import Any

from ..replay import replay
from ..schema import as_text, key_text, step_text, to_json
from ..values import Unshowable, behind_stand_ins, kind_of
from ._style import RenderFailure, Slot, Tag, Walk, escape_full, escape_minimal, layout_of

MAX_COLUMNS = 1000

Cells = list[tuple[Slot, Any]]
FieldWriter = Callable[[Any, Slot, str, Walk], str]

_CELL_ESCAPES = {"\\": r"\\", "|": r"\|", "\n": r"\n", "\r": r"\r"} | {
    end: f"\\u{ord(end):04x}" for end in "\x85\u2028\u2029"
}
_NEEDS_ESCAPE = re.compile(f"[{re.escape(''.join(_CELL_ESCAPES))}]")
_TAG = re.compile(r"<[^>]*>")


def write_table(table: Any, tag: Tag, pad: str, walk: Walk, write_field: FieldWriter) -> str:
    inner, in_cell = pad + walk.indent, _cell_walk(walk)
    in_first_row = in_cell.inside(None, walk.priority)
    columns: dict[tuple[str, int], None] = {}
    rows: list[dict[tuple[str, int], str]] = []
    source = _rows(_shown(table))
    try:
        for cells in source:
            row = _write_cells(cells, in_cell if rows else in_first_row, write_field)
            rows.append(row)
            columns |= dict.fromkeys(row)
            if len(columns) > MAX_COLUMNS:
                raise RenderFailure(ValueError, f"a table may have {MAX_COLUMNS} columns. Give its rows the same keys.")
    except RenderFailure as failure:
        failure.steps.append(f"[{len(rows)}]")
        raise
    lines = [_line(inner, [row.get(column, "") for column in columns]) for row in rows]
    if lines:  # the names go with the first row, so a budget that leaves no row spends nothing on them
        names = _line(inner, [in_cell.escape(name) for name, _ in columns])
        # Without the rule, a small model reads the table less well.
        lines[0] = f"{names}{inner}{'|---' * len(columns)}|{lines[0]}"
    if walk.budgeted:
        from ._budget import cuttable_items

        lines = cuttable_items(lines, range(len(lines)), inner, walk, "rows")
    return walk.parent(tag, pad, "".join(lines))


def _line(pad: str, cells: list[str]) -> str:
    return f"{pad}| {' | '.join(cells)} |"


def _escape_cell(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: _CELL_ESCAPES[found[0]], text)


def _escape_tags(xml: str) -> str:
    """The texts of a list or a record in a cell are escaped as they are written, but its attributes are not."""
    return _TAG.sub(lambda found: _escape_cell(found[0]), xml) if "<" in xml else xml


def _cell_walk(walk: Walk) -> Walk:
    """The walk inside a cell, where everything stays on one line and no text holds a bare separator."""
    if callable(walk.call.get("escape")):  # a table in a cell would have separators of its own
        raise RenderFailure(TypeError, "a table can't be in a cell of another. Remove table=True from one of them.")
    escape = escape_full if walk.escape is escape_full else escape_minimal
    call = {**walk.call, "indent": 0, "escape": lambda text: escape(_escape_cell(text)), "escape_tags": _escape_tags}
    return Walk(call, walk.options, walk, walk.max_length)


def _write_cells(cells: Cells, walk: Walk, write_field: FieldWriter) -> dict[tuple[str, int], str]:
    """A row's cells by column. A column is a name and a number, since a row may have the same name twice."""
    row: dict[tuple[str, int], str] = {}
    for slot, value in cells:
        try:
            xml = write_field(value, slot, "", walk)
        except RenderFailure as failure:
            failure.steps.append(step_text(slot.name))
            raise
        if xml.startswith(slot.tag.start):
            xml = xml[len(slot.tag.start) : -len(slot.tag.end)]
        repeat = 0
        while (slot.label, repeat) in row:
            repeat += 1
        row[slot.label, repeat] = _escape_tags(xml)
    if walk.budgeted and walk.pieces:
        from ._budget import add_steps

        add_steps(list(row.values()), (step_text(slot.name) for slot, _ in cells), walk)
    return row


def _rows(table: Any) -> Iterable[Cells]:
    kind, convert = kind_of(type(table))
    if kind == "frame":
        labels, columns = convert(table)
        slots = [Slot(_column_name(label)) for label in labels]
        return (list(zip(slots, cells, strict=True)) for cells in zip(*columns, strict=True))
    if kind != "items":
        raise RenderFailure(
            TypeError, f"a table is a list of rows or a pandas DataFrame, not {type(table).__qualname__}."
        )
    rows, slot_for = convert(table), cache(Slot)
    if isinstance(rows, Set) and not isinstance(rows, MappingView):
        rows = sorted(rows, key=lambda row: as_text(to_json(row, errors=[])))
    return (_cells(_shown(row), slot_for) for row in replay(rows))


def _shown(value: Any) -> Any:
    try:
        return behind_stand_ins(value)
    except Unshowable as error:
        raise RenderFailure(TypeError, str(error)) from None


def _cells(row: Any, slot_for: Callable[[str], Slot]) -> Cells:
    kind, convert = kind_of(type(row))
    if kind == "mapping":
        return [(slot_for(key_text(key)), value) for key, value in convert(row)]
    if kind == "record" or kind == "fields":
        fields = convert(row)
        return [(slot, fields.values[slot.name]) for slot in layout_of(fields.cls, tuple(fields.values)).columns]
    name = type(row).__qualname__
    raise RenderFailure(TypeError, f"a table's row is a record or a dict, whose names head the columns, not {name}.")


def _column_name(label: object) -> str:
    return ".".join(filter(None, map(key_text, label))) if isinstance(label, tuple) else key_text(label)
