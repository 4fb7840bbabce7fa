"""Values to XML.

Each class gets one writer, made on first use. A writer returns a value's whole element, or "" to leave it out.
`pad` is the newline and indent that go before the element.
"""

import re
from collections.abc import Callable, Iterable, MappingView, Set
from functools import cache, lru_cache
from typing import Any

from ..fields import Fields, per_class, shown_fields
from ..files import File
from ..replay import replay
from ..schema import as_text, key_text, to_json
from ..untrusted import UntrustedText, UntrustedWatch
from ..values import MAX_DEPTH, Convert, Unshowable, behind_stand_ins, irregular_fields, kind_of
from ._style import (
    Cut,
    Escape,
    Piece,
    Slot,
    Tag,
    Walk,
    check_attributes,
    check_options,
    class_options,
    cut,
    escape_attribute,
    escape_full,
    escape_minimal,
    layout_of,
    tag_for,
)

Writer = Callable[[Any, Tag, str, Walk], str]
Cells = list[tuple[Slot, Any]]

MAX_COLUMNS = 1000
_CELL_ESCAPES = {"\\": r"\\", "|": r"\|", "\n": r"\n", "\r": r"\r"} | {
    end: f"\\u{ord(end):04x}" for end in "\x85\u2028\u2029"
}
_NEEDS_ESCAPE = re.compile(f"[{re.escape(''.join(_CELL_ESCAPES))}]")
# Control characters that not even a terminal's output has.
_BINARY = re.compile(r"[\0-\x06\x0e-\x19\x1c-\x1f]")


def render(
    value: object,
    *,
    root: str | None = None,
    indent: int | str | None = None,
    omit_empty: bool | None = None,
    escape: Escape | None = None,
    strict: bool | None = None,
    budget: int | None = None,
    count: Callable[[str], float] | None = None,
    on_cut: Callable[[Cut], object] | None = None,
) -> str:
    """Render a prompt, or any other value, as XML. An option given here overrides the prompt class's.

    Args:
        value: What to render.
        root: The outermost tag; `prompt` by default.
        indent: Spaces a level, or the whitespace itself; 2 by default.
        omit_empty: Leave out elements that hold nothing.
        escape: `"full"`, the default, escapes `< & > " '`; `"minimal"` only what XML needs; `"cdata"` puts text
            that has `<` or `&` in a CDATA section.
        strict: With False, a value that can't be shown becomes a note instead of an error.
        budget: The most tokens that the XML may have. Fields that have an `Xml(priority=...)` are cut to fit.
        count: Gives the number of tokens in a text. By default, a cautious estimate.
        on_cut: Is called with a `Cut` for each value that the budget shortened.

    Raises:
        TypeError: For a value that can't be shown, or a table whose rows are no records.
        NameError: For a field whose annotation can't be evaluated, and so might hide it.
        ValueError: For a bad option, values nested more than 100 levels deep, or a prompt that is over its budget
            even with everything cut that may be.
    """
    given = {
        "root": root, "indent": indent, "omit_empty": omit_empty, "escape": escape, "strict": strict,
        "budget": budget, "count": count, "on_cut": on_cut,
    }  # fmt: skip
    call = {option: setting for option, setting in given.items() if setting is not None}
    if call:
        check_options(call)
    with UntrustedWatch() as watch:
        xml, walk = _write(value, call, {})
    if watch.has_seen:
        return UntrustedText(walk.expand(xml), _without_untrusted(value, call))
    return walk.expand(xml)


def render_parts(value: object, *, count: Callable[[str], float] | None = None) -> tuple[str | File, ...]:
    """The XML that `render` gives, split around its files. `count` serves a class that has none of its own."""
    with UntrustedWatch() as watch:
        xml, walk = _write(value, {}, {} if count is None else {"count": count})
    pieces = walk.split(walk.expand(xml, keep_files=True))
    parts = [piece.file if isinstance(piece, Piece) and piece.file else str(piece) for piece in pieces]
    if watch.has_seen:
        parts = [UntrustedText(part) if isinstance(part, str) else part for part in parts]
        parts[0] = UntrustedText(str(parts[0]), _without_untrusted(value, {}))
    return tuple(parts)


def _without_untrusted(value: object, call: dict[str, Any]) -> str:
    """The words that are the app's or the user's own. No budget cuts them."""
    with UntrustedWatch(hides=True):
        xml, walk = _write(value, {**call, "count": lambda _: 0, "on_cut": lambda _: None}, {})
    return walk.expand(xml)


def _write(value: object, call: dict[str, Any], defaults: dict[str, Any]) -> tuple[str, Walk]:
    """The XML, cut to its budget, and the walk that holds its pieces."""
    own = class_options(type(value))
    if own and "root" in own:
        call.setdefault("root", own["root"])
    tag = _Root(call["root"]) if "root" in call else _DEFAULT_ROOT
    walk = Walk(call, defaults)
    walk.root_name = type(value).__name__
    try:
        xml = _writer_for(type(value))(value, tag, "\n", walk)[1:] or tag.start + tag.end
    except Unshowable as error:  # the walk's path still leads to the value
        raise TypeError(f"{walk.where()}: {error}") from None
    if walk.budgeted or not all(piece.file for piece in walk.pieces):
        from ._budget import fit, report_cuts

        if walk.budgeted:
            fit(xml, call["budget"], walk.styled(own))
        report_cuts(xml, walk)
    return xml, walk


class _Root(Tag):
    """The outermost tag, which a prompt replaces with its own."""


class _Item(Tag):
    """An item's tag, which a list replaces with `<list>`."""


_DEFAULT_ROOT = _Root("prompt")
_item_tag = lru_cache(maxsize=1024)(_Item)
_key_tag = lru_cache(maxsize=1024)(tag_for)


@per_class
def _writer_for(cls: type) -> Writer:
    kind, read = kind_of(cls)
    match kind:
        case "primitive" if cls is int or cls is float:
            return lambda value, tag, pad, walk: f"{pad}{tag.start}{value!r}{tag.end}"
        case "primitive":
            return lambda value, tag, pad, walk: walk.leaf(tag, pad, _primitive_text(read(value)))
        case "token":
            return lambda value, tag, pad, walk: walk.leaf(tag, pad, walk.escape(read(value)))
        case "text":
            return _write_text if cls is str else lambda value, *place: _write_text(read(value), *place)
        case "bytes":
            return _write_bytes
        case "file":
            return _write_file
        case "open file":
            return _write_open_file
        case "mapping":
            return _holder_writer(read, _write_mapping)
        case "frame":  # a mapping of its columns
            return _holder_writer(lambda frame: frame.items(), _write_mapping)
        case "items":
            return _holder_writer(read, _write_items)
        case "stand-in":
            write = _holder_writer(read, _write_any if hasattr(cls, "__prompt__") else _write_converted)
        case "fields":
            write = _holder_writer(read, _write_fields)
        case "record":
            write = _row_writer(cls, _holder_writer(read, _write_fields))
    return write if class_options(cls) is None else _prompt_writer(cls, write, has_tag=kind != "stand-in")


def _holder_writer(read: Convert, write: Writer) -> Writer:
    """The writer of a value that holds others. It closes cycles and keeps to the nesting limit."""

    def write_holder(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
        ancestors, key = walk.ancestors, id(value)
        if key in ancestors:
            return walk.parent(tag, pad, f"{pad}{walk.indent}<self></self>")
        if len(ancestors) >= MAX_DEPTH:
            raise ValueError(
                f"{walk.where()}: nested more than {MAX_DEPTH} levels deep. Flatten the value, or hide the field."
            )
        ancestors[key] = value
        try:
            content = read(value)
        except Unshowable as error:
            xml = _write_unshowable(str(error), value, tag, pad, walk)
        else:
            xml = write(content, tag, pad, walk)
        del ancestors[key]
        return xml

    return write_holder


def _prompt_writer(cls: type, write: Writer, *, has_tag: bool) -> Writer:
    """A prompt keeps its class's style, root tag and budget, also where it is part of another value."""
    options = class_options(cls) or {}
    own_tag = Tag(options.get("root", "prompt"))
    if has_tag and "__prompt_options__" not in vars(cls):  # a subclass that was not decorated
        check_attributes(cls)

    def write_prompt(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
        if id(value) in walk.ancestors:
            return write(value, tag, pad, walk)
        inside, is_root = walk.styled(options), type(tag) is _Root
        if not has_tag:
            xml = write(value, tag, pad, inside)
        elif is_root:
            tag = tag if "root" in walk.call else own_tag
            xml = write(value, tag, pad, inside) or pad + tag.start + tag.end
        else:
            xml = walk.parent(tag, pad, write(value, own_tag, pad + walk.indent, inside))
        if "budget" in options and not (is_root and "budget" in walk.call):
            from ._budget import fit

            fit(xml.removeprefix(pad), options["budget"], inside)
        return xml

    return write_prompt


def _write_any(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
    return _writer_for(type(value))(value, tag, pad, walk)


def _write_converted(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
    if type(value) is dict:  # a value and its own dict are one level
        return _write_mapping(value.items(), tag, pad, walk)
    return _write_any(value, tag, pad, walk)


def _row_writer(cls: type, write: Writer) -> Writer:
    """A shortcut for `write`, straight from a record's attributes: long lists of records spend their time here."""
    attributes, elements, _ = layout_of(cls, shown_fields(cls))
    if attributes or any(slot.members or slot.is_special for slot in elements):
        return write
    columns = [(slot, slot.name, slot.tag.start, slot.tag.end) for slot in elements]
    find_irregular = irregular_fields(cls)

    def write_row(row: Any, tag: Tag, pad: str, walk: Walk) -> str:
        ancestors = walk.ancestors
        if len(ancestors) >= MAX_DEPTH or (find_irregular and find_irregular(row)):
            return write(row, tag, pad, walk)
        inner, text, xml = pad + walk.indent, walk.text, ""
        for slot, name, start, end in columns:
            value: Any = getattr(row, name, None)
            cls = type(value)
            if cls is str and walk.keeps_every_text:
                xml = f"{xml}{inner}{start}{text(value)}{end}"
            elif cls is int or cls is float:
                xml = f"{xml}{inner}{start}{value!r}{end}"
            elif cls is bool:
                xml = f"{xml}{inner}{start}{'true' if value else 'false'}{end}"
            elif id(row) in ancestors:  # only a row that holds other values can hold itself
                return write(row, tag, pad, walk)
            else:
                ancestors[id(row)] = row
                xml += _write_field(value, slot, inner, walk)
                del ancestors[id(row)]
        return f"{pad}{tag.start}{xml}{pad}{tag.end}" if xml or not walk.omit_empty else ""

    return write_row


def _write_fields(fields: Fields, tag: Tag, pad: str, walk: Walk) -> str:
    attributes, elements, _ = layout_of(fields.cls, tuple(fields.values))
    written, as_elements = "", []
    for name, slot in attributes.items():
        value = fields.values[slot.name]
        inside = walk.inside(slot.max_length) if slot.is_special else walk
        text = _attribute_text(value, inside.max_length)
        if text is None or (name == "key" and tag.has_key):  # no attribute can hold it, so an element does
            as_elements.append(slot)
        elif text or not (value is None or walk.omit_empty):
            written += f' {name}="{escape_attribute(text)}"'
    children = _children(fields.values, as_elements + elements, pad + walk.indent, walk)
    if not written:
        return walk.parent(tag, pad, children)
    return f"{pad}{tag.start[:-1]}{written}>{children and children + pad}{tag.end}"


def _children(values: dict[str, Any], slots: list[Slot], pad: str, walk: Walk) -> str:
    parts = []
    for slot in slots:
        if slot.members:
            parts.append(walk.parent(slot.tag, pad, _children(values, slot.members, pad + walk.indent, walk)))
        else:
            parts.append(_write_field(values[slot.name], slot, pad, walk))
    return "".join(parts)


def _attribute_text(value: Any, max_length: int | None) -> str | None:
    """None for a value that needs an element."""
    if type(value) is str:
        return cut(value, max_length)
    if type(value) is int:
        return repr(value)
    try:
        value = behind_stand_ins(value)
    except Unshowable:
        return None
    kind, read = kind_of(type(value))
    if kind == "primitive":
        return _primitive_text(read(value))
    if kind == "bytes" and (text := _decoded(value)) is not None:
        return cut(text, max_length)
    if kind == "text":
        return cut(read(value), max_length)
    if kind == "token":
        return str(read(value))
    return None


def _write_field(value: Any, slot: Slot, pad: str, walk: Walk) -> str:
    """Write a field's value as its marker says."""
    if slot.is_special:
        walk = walk.inside(slot.max_length, slot.priority)
    write = _table_writer if slot.table and value is not None else _writer_for(type(value))
    walk.path.append(slot.name)
    xml = write(value, slot.tag, pad, walk)
    walk.path.pop()
    return xml


def _write_mapping(entries: Iterable[tuple[Any, Any]], tag: Tag, pad: str, walk: Walk) -> str:
    inner, parts = pad + walk.indent, []
    for key, value in entries:
        try:
            name = key if type(key) is str else key_text(key)
        except Unshowable as error:
            raise Unshowable(f"in a key, {error}") from None
        walk.path.append(key)
        parts.append(_writer_for(type(value))(value, _key_tag(name, "entry", tag.item), inner, walk))
        walk.path.pop()
    return _join(parts, "items", tag, pad, walk)


def _write_items(items: Iterable[Any], tag: Tag, pad: str, walk: Walk) -> str:
    inner, path, item_tag = pad + walk.indent, walk.path, _item_tag(tag.item, tag.item)
    # A list in a list is one item, such as a title and a body, and each of its parts may be cut into.
    in_later_item = walk if type(tag) is _Item else walk.in_item()
    parts: list[str] = []
    last_class, depth = None, len(path)
    path.append(0)
    for index, item in enumerate(_in_order(items, lambda item: _sort_key(item, walk))):
        if type(item) is not last_class:
            last_class = type(item)
            write = _writer_for(last_class)
        path[depth] = index
        parts.append(write(item, item_tag, inner, in_later_item if index else walk))
    path.pop()
    return _join(parts, "items", _item_tag("list") if type(tag) is _Item else tag, pad, walk)


def _in_order(items: Iterable[Any], sort_key: Callable[[Any], Any]) -> Iterable[Any]:
    if type(items) is list:  # which is much quicker to tell than the rest
        return items
    if isinstance(items, Set) and not isinstance(items, MappingView):
        return sorted(items, key=sort_key)
    return replay(items)


def _sort_key(item: Any, walk: Walk) -> tuple[str, str]:
    xml = walk.expand(_write_any(item, _item_tag("entry"), "", walk.in_item()))
    return xml[xml.find(">") + 1 : xml.rfind("<")], xml


def _join(parts: list[str], unit: str, tag: Tag, pad: str, walk: Walk) -> str:
    """The element of a list, a mapping or a table."""
    if walk.priority is None:
        return walk.parent(tag, pad, "".join(parts))
    from ._budget import cuttable_items

    return walk.parent(tag, pad, cuttable_items(parts, unit, pad + walk.indent, walk))


def _write_table(table: Any, tag: Tag, pad: str, walk: Walk) -> str:
    """Rows as a Markdown table: the names of the columns, then a line for each row."""
    inner, in_cell = pad + walk.indent, _cell_walk(walk)
    in_first_row = in_cell.inside(None, walk.priority)
    columns: dict[tuple[str, int], None] = {}
    rows: list[dict[tuple[str, int], str]] = []
    source = _rows(table)
    walk.path.append(0)
    for cells in source:
        rows.append(_write_cells(cells, in_cell if rows else in_first_row))
        columns |= dict.fromkeys(rows[-1])
        if len(columns) > MAX_COLUMNS:
            raise ValueError(f"{walk.where()}: a table may have {MAX_COLUMNS} columns. Give its rows the same keys.")
        walk.path[-1] += 1
    walk.path.pop()
    lines = [_line(inner, [row.get(column, "") for column in columns]) for row in rows]
    if lines:  # the names go with the first row, so a budget that leaves no row spends nothing on them
        names = _line(inner, [in_cell.escape(name) for name, _ in columns])
        # Without the rule, a small model reads the table less well.
        lines[0] = f"{names}{inner}{'|---' * len(columns)}|{lines[0]}"
    return _join(lines, "rows", tag, pad, walk)


_table_writer = _holder_writer(behind_stand_ins, _write_table)


def _rows(table: Any) -> Iterable[Cells]:
    kind, read = kind_of(type(table))
    if kind == "frame":
        labels, columns = read(table)
        slots = [Slot(_column_name(label)) for label in labels]
        return (list(zip(slots, cells, strict=True)) for cells in zip(*columns, strict=True))
    if kind != "items":
        raise Unshowable(f"a table is a list of rows or a pandas DataFrame, not {type(table).__qualname__}.")
    rows, slot_for = _in_order(read(table), lambda row: as_text(to_json(row, errors=[]))), cache(Slot)
    return (_cells(behind_stand_ins(row), slot_for) for row in rows)


def _column_name(label: object) -> str:
    return ".".join(filter(None, map(key_text, label))) if isinstance(label, tuple) else key_text(label)


def _cells(row: Any, slot_for: Callable[[str], Slot]) -> Cells:
    kind, read = kind_of(type(row))
    if kind == "mapping":
        return [(slot_for(key_text(key)), value) for key, value in read(row)]
    if kind == "record" or kind == "fields":
        fields = read(row)
        return [(slot, fields.values[slot.name]) for slot in layout_of(fields.cls, tuple(fields.values)).columns]
    name = type(row).__qualname__
    raise Unshowable(f"a table's row is a record or a dict, whose names head the columns, not {name}.")


def _write_cells(cells: Cells, walk: Walk) -> dict[tuple[str, int], str]:
    """A row's cells by column. A column is a name and a number, since a row may have the same name twice."""
    row: dict[tuple[str, int], str] = {}
    for slot, value in cells:
        xml = _write_field(value, slot, "", walk)
        if xml.startswith(slot.tag.start):
            xml = xml[len(slot.tag.start) : -len(slot.tag.end)]
        repeat = 0
        while (slot.label, repeat) in row:
            repeat += 1
        row[slot.label, repeat] = _escape_tags(xml)
    return row


def _cell_walk(walk: Walk) -> Walk:
    """The walk inside a cell, where everything stays on one line and no text holds a bare separator."""
    if "escape_tags" in walk.call:  # a table in a cell would have separators of its own
        raise Unshowable("a table can't be in a cell of another. Remove table=True from one of them.")
    escape = escape_full if walk.escape is escape_full else escape_minimal
    call = {**walk.call, "indent": 0, "escape": lambda text: escape(_escape_cell(text)), "escape_tags": _escape_tags}
    return Walk(call, walk.options, walk, walk.max_length)


def _escape_cell(text: str) -> str:
    return _NEEDS_ESCAPE.sub(lambda found: _CELL_ESCAPES[found[0]], text)


def _escape_tags(xml: str) -> str:
    """The texts of a list or a record in a cell are escaped as they are written, but its attributes are not."""
    return re.sub("<[^>]*>", lambda found: _escape_cell(found[0]), xml) if "<" in xml else xml


def _line(pad: str, cells: list[str]) -> str:
    return f"{pad}| {' | '.join(cells)} |"


def _primitive_text(value: bool | float | None) -> str:
    return "" if value is None else repr(value).lower()


def _write_text(text: str, tag: Tag, pad: str, walk: Walk) -> str:
    if walk.keeps_every_text:
        return f"{pad}{tag.start}{walk.text(text)}{tag.end}"
    if walk.priority is None:
        return walk.leaf(tag, pad, walk.text(text))
    from ._budget import cuttable_text

    return walk.leaf(tag, pad, cuttable_text(text, walk))


def _write_file(file: File, tag: Tag, pad: str, walk: Walk) -> str:
    return walk.leaf(tag, pad, walk.set_aside(Piece(walk.escape(str(file)), file)))


def _write_open_file(file: object, tag: Tag, pad: str, walk: Walk) -> str:
    return _write_unshowable("can't show an open file. Pass what read() returns, or File(path).", file, tag, pad, walk)


def _write_bytes(data: bytes, tag: Tag, pad: str, walk: Walk) -> str:
    if (text := _decoded(data)) is not None:
        return _write_text(text, tag, pad, walk)
    problem = "can't show bytes that are no UTF-8 text. Use File(data) for an image or a PDF, or decode them."
    return _write_unshowable(problem, data, tag, pad, walk)


def _decoded(data: bytes) -> str | None:
    """The text that the bytes hold, or None if they are no UTF-8 text."""
    try:
        text = bytes(data).decode("utf-8-sig")
    except UnicodeDecodeError:
        return None
    return None if _BINARY.search(text) or text.startswith("%PDF-") else text  # a PDF may be all ASCII


def _write_unshowable(problem: str, value: object, tag: Tag, pad: str, walk: Walk) -> str:
    if type(value) is object and "strict" not in walk.options:  # it has no content to lose
        return walk.leaf(tag, pad, "")
    if walk.options.get("strict", True):
        raise Unshowable(problem)
    return walk.leaf(tag, pad, walk.escape(f"[not shown: {type(value).__name__}]"))
