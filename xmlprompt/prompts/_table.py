"""Rows as a Markdown table: the names of the columns, then a line for each row."""

import re
from collections.abc import Callable, Iterable, Iterator, MappingView, Set
from functools import cache
from typing import Any

from ..values import derives_from, replay
from ._kinds import MAX_DEPTH, entries_of, key_text, kind_of, prompt_reader, public_dict
from ._layout import Slot, field_names, layout_of
from ._style import Fault, Tag, Walk, escape_full, escape_minimal, key_step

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
    table = _behind_stand_ins(table)
    columns: dict[tuple[str, int], None] = {}
    rows: list[dict[tuple[str, int], str]] = []
    source = _frame_rows(table) if derives_from(type(table), "pandas.DataFrame") else _rows(table)
    try:
        for cells in source:
            rows.append(row := _write_cells(cells, in_cell, write_field))
            columns |= dict.fromkeys(row)
            if len(columns) > MAX_COLUMNS:
                raise Fault(ValueError, f"a table may have {MAX_COLUMNS} columns. Give its rows the same keys.")
    except Fault as fault:
        fault.steps.append(f"[{len(rows)}]")
        raise
    lines = [_line(inner, [row.get(column, "") for column in columns]) for row in rows]
    if isinstance(table, Set) and not isinstance(table, MappingView):
        lines.sort(key=walk.expand)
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


def _cell_walk(walk: Walk) -> Walk:
    """The walk inside a cell, where everything stays on one line and no text holds a bare separator."""
    if callable(walk.call.get("escape")):  # a table in a cell would have separators of its own
        raise Fault(TypeError, "a table can't be in a cell of another. Remove table=True from one of them.")
    escape = escape_full if walk.escape is escape_full else escape_minimal
    call = {**walk.call, "indent": 0, "escape": lambda text: escape(_escape_cell(text))}
    return Walk(call, walk.options, walk, walk.max_length)


def _write_cells(cells: Cells, walk: Walk, write_field: FieldWriter) -> dict[tuple[str, int], str]:
    """A row's cells by column. A column is a name and a number, since a row may have the same name twice."""
    row: dict[tuple[str, int], str] = {}
    for slot, value in cells:
        try:
            xml = write_field(value, slot, "", walk)
        except Fault as fault:
            fault.steps.append(key_step(slot.name))
            raise
        if xml.startswith(slot.tag.start):
            xml = xml[len(slot.tag.start) : -len(slot.tag.end)]
        if "<" in xml:  # a list or a record, whose attributes are not escaped for a cell yet
            xml = _TAG.sub(lambda found: _escape_cell(found[0]), xml)
        repeat = 0
        while (slot.label, repeat) in row:
            repeat += 1
        row[slot.label, repeat] = xml
    if walk.budgeted and walk.pieces:
        from ._budget import add_steps

        add_steps(list(row.values()), (key_step(slot.name) for slot, _ in cells), walk)
    return row


def _behind_stand_ins(value: Any) -> Any:
    for _ in range(MAX_DEPTH):
        kind, convert = kind_of(type(value))  # type: ignore[arg-type]
        if kind != "stand-in":
            break
        value = convert(value)
    return value


def _rows(table: Any) -> Iterator[Cells]:
    if kind_of(type(table))[0] not in ("items", "array"):  # type: ignore[arg-type]
        raise Fault(TypeError, f"a table is a list of rows or a pandas DataFrame, not {type(table).__qualname__}.")
    slot_for = cache(Slot)
    reader_for: Callable[[type], Callable[[Any], Cells]] = cache(lambda cls: _row_reader(cls, slot_for))
    rows = map(_behind_stand_ins, replay(table) if isinstance(table, Iterator) else table)
    return (reader_for(type(row))(row) for row in rows)


def _row_reader(cls: Any, slot_for: Callable[[str], Slot]) -> Callable[[Any], Cells]:
    """The function that gives the cells of a class's rows."""

    def from_mapping(row: Any) -> Cells:
        if kind_of(type(row))[0] != "mapping":  # type: ignore[arg-type]
            raise _no_row(type(row))
        return [(slot_for(key if type(key) is str else key_text(key)), value) for key, value in entries_of(row)]

    match kind_of(cls)[0]:
        case "mapping":
            return from_mapping
        case "to_dict":
            return lambda row: from_mapping(public_dict(row))
        case "fields":
            return lambda row: _cells(row.values, _in_order(row.cls, *row.lay_out()))
        case "record":
            slots = _in_order(cls, *layout_of(cls))
            return lambda row: _cells(row, slots)
        case "prompt":
            read = prompt_reader(cls)
            return lambda row: _cells((found := read(row))[0], _in_order(cls, found[1], found[2]))
    raise _no_row(cls)


def _no_row(cls: type) -> Fault:
    return Fault(
        TypeError, f"a table's row is a record or a dict, whose names head the columns, not {cls.__qualname__}."
    )


def _in_order(cls: type, attributes: dict[str, Slot], elements: list[Slot]) -> list[Slot]:
    """A record's fields as its class declares them. A table has no attributes and no sections."""
    places = {name: place for place, name in enumerate(field_names(cls))}
    return sorted([*attributes.values(), *_leaves(elements)], key=lambda slot: places.get(slot.name, len(places)))


def _leaves(slots: Iterable[Slot]) -> list[Slot]:
    return [leaf for slot in slots for leaf in (_leaves(slot.members) or [slot])]


def _cells(record: Any, slots: list[Slot]) -> Cells:
    get: Any = dict.get if type(record) is dict else getattr
    return [(slot, get(record, slot.name, None)) for slot in slots]


def _frame_rows(frame: Any) -> Iterator[Cells]:
    """A DataFrame's rows, with its index unless that only counts them. A missing value is None."""
    if any(name is not None for name in frame.index.names) or list(frame.index) != list(range(len(frame))):
        frame = frame.reset_index(allow_duplicates=True)
    slots, columns = [], []
    for name, column in frame.items():  # by column, since a row would turn whole numbers into floats
        slots.append(Slot(".".join(filter(None, map(key_text, name))) if isinstance(name, tuple) else key_text(name)))
        columns.append([None if missing else value for value, missing in zip(column.array, column.isna(), strict=True)])
    return (list(zip(slots, values, strict=True)) for values in zip(*columns, strict=True))
