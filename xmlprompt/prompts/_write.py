"""Values to XML.

Each class gets one writer, made on first use. A writer returns a value's whole element, or "" to leave it out.
`pad` is the newline and indent that go before the element.
"""

import re
from collections.abc import Callable, Iterable, MappingView, Set
from functools import lru_cache, partial
from typing import Any

from ..fields import per_class
from ..files import File
from ..replay import replay
from ..schema import key_text, step_text
from ..untrusted import UntrustedText, UntrustedWatch
from ..values import MAX_DEPTH, Convert, Fields, Unshowable, behind_stand_ins, kind_of, shown_fields
from ._style import (
    Cut,
    Escape,
    PlacedFile,
    RenderFailure,
    Slot,
    Tag,
    Walk,
    check_attributes,
    check_options,
    class_options,
    cut,
    escape_attribute,
    layout_of,
    tag_for,
)

Writer = Callable[[Any, Tag, str, Walk], str]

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
    parts = [piece.file if isinstance(piece, PlacedFile) else str(piece) for piece in pieces]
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
    own = class_options(type(value)) or {}
    for option in ("root", "budget"):
        if option in own:
            call.setdefault(option, own[option])
    tag = RootTag(call["root"]) if "root" in call else _DEFAULT_ROOT
    walk = Walk(call, defaults)
    try:
        xml = writer_for(type(value))(value, tag, "\n", walk)[1:] or tag.start + tag.end
        if walk.pieces or walk.budgeted:
            _finish(xml, walk.styled(own))
    except RenderFailure as failure:
        raise failure.at(value) from None
    return xml, walk


def _finish(xml: str, walk: Walk) -> None:
    if walk.budgeted or not all(isinstance(piece, PlacedFile) for piece in walk.pieces):
        from ._budget import fit, report_cuts

        if walk.budgeted:
            fit(xml, walk.options["budget"], walk)
        report_cuts(xml, walk)


class RootTag(Tag):
    """The outermost tag, which a prompt replaces with its own."""


_DEFAULT_ROOT = RootTag("prompt")


class _Item(Tag):
    """An item's tag, which a list replaces with `<list>`."""


@per_class
def writer_for(cls: type) -> Writer:
    kind, convert = kind_of(cls)
    match kind:
        case "primitive":
            return lambda value, tag, pad, walk: walk.leaf(tag, pad, _primitive_text(convert(value)))
        case "token":
            return lambda value, tag, pad, walk: walk.leaf(tag, pad, walk.escape(convert(value)))
        case "text":
            return _text_writer(convert)
        case "bytes":
            return _write_bytes
        case "file":
            return _write_file
        case "open file":
            return partial(_write_unshowable, "can't show an open file. Pass what read() returns, or File(path).")
        case "stand-in":
            return _nesting_checked(_within_budget(cls, _stand_in_writer(cls, convert)))
        case "record":
            return _record_writer(cls, convert)
        case "fields" if class_options(cls) is not None:
            return _nesting_checked(_within_budget(cls, _prompt_writer(cls, convert)))
        case "fields":
            return _nesting_checked(_fields_writer(convert))
        case "mapping":
            return _nesting_checked(lambda value, tag, pad, walk: _write_mapping(convert(value), tag, pad, walk))
        case "frame":  # a mapping of its columns
            return _nesting_checked(lambda frame, tag, pad, walk: _write_mapping(frame.items(), tag, pad, walk))
        case "items":
            return _nesting_checked(lambda value, tag, pad, walk: _write_items(convert(value), tag, pad, walk))


def _primitive_text(value: bool | float | None) -> str:
    if value is None:
        return ""
    return repr(value).lower()


def _nesting_checked(write: Writer) -> Writer:
    """Make the writer of a value that holds others close cycles and keep to the nesting limit."""

    def checked(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
        ancestors, key = walk.ancestors, id(value)
        if key in ancestors:
            return walk.parent(tag, pad, f"{pad}{walk.indent}<self></self>")
        if len(ancestors) >= MAX_DEPTH:
            raise RenderFailure(
                ValueError, f"nested more than {MAX_DEPTH} levels deep. Flatten the value, or hide the field."
            )
        ancestors.add(key)
        xml = write(value, tag, pad, walk)
        ancestors.remove(key)
        return xml

    return checked


def _within_budget(cls: type, write: Writer) -> Writer:
    """Make a prompt keep to its class's budget also where it is part of another value."""
    options = class_options(cls) or {}
    if "budget" not in options:
        return write
    from ._budget import fit

    def write_and_fit(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
        xml = write(value, tag, pad, walk)
        if not (isinstance(tag, RootTag) and "budget" in walk.call):
            fit(xml.removeprefix(pad), options["budget"], walk.styled(options))
        return xml

    return write_and_fit


def _text_writer(convert: Callable[[Any], str]) -> Writer:
    def write(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
        if walk.priority is None:
            return walk.leaf(tag, pad, walk.text(convert(value)))
        from ._budget import cuttable_text

        return walk.leaf(tag, pad, cuttable_text(convert(value), walk))

    return write


def _stand_in_writer(cls: type, convert: Convert) -> Writer:
    options = class_options(cls)

    def write(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
        try:
            stand_in = convert(value)
        except Unshowable as error:
            if cls is object and "strict" not in walk.options:  # it has no content to lose
                return walk.leaf(tag, pad, "")
            return _write_unshowable(str(error), value, tag, pad, walk)
        if type(stand_in) is dict and not hasattr(cls, "__prompt__"):  # a value and its own dict are one level
            return _write_mapping(stand_in.items(), tag, pad, walk)
        return writer_for(type(stand_in))(stand_in, tag, pad, walk.styled(options))

    return write


def _fields_writer(read: Convert) -> Writer:
    def write(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
        try:
            fields = read(value)
        except Unshowable as error:
            return _write_unshowable(str(error), value, tag, pad, walk)
        return _write_record(fields, tag, pad, walk)

    return write


def _prompt_writer(cls: type, read: Convert) -> Writer:
    options = class_options(cls) or {}
    own_tag = Tag(options.get("root", "prompt"))
    if "__prompt_options__" not in vars(cls):  # a subclass that was not decorated
        check_attributes(cls)

    def write(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
        inside = walk.styled(options)
        if not isinstance(tag, RootTag):
            xml = _write_record(read(value), own_tag, pad + walk.indent, inside)
            return walk.parent(tag, pad, xml)
        tag = tag if "root" in walk.call else own_tag
        return _write_record(read(value), tag, pad, inside) or pad + tag.start + tag.end

    return write


def _record_writer(cls: type, read: Convert) -> Writer:
    attributes, elements, _ = layout_of(cls, shown_fields(cls))
    write = _nesting_checked(lambda value, tag, pad, walk: _write_record(read(value), tag, pad, walk))
    if attributes or not elements or any(slot.is_special for slot in elements):
        return write
    columns = [(slot.name, slot.tag, slot.tag.start, slot.tag.end) for slot in elements]

    def write_row(row: Any, tag: Tag, pad: str, walk: Walk) -> str:
        """The same as `write` for the common case, in one call: long lists of records spend their time here."""
        ancestors = walk.ancestors
        if walk.omit_empty or walk.budgeted or id(row) in ancestors or len(ancestors) >= MAX_DEPTH:
            return write(row, tag, pad, walk)
        inner, text, xml = pad + walk.indent, walk.text, ""
        for name, field_tag, start, end in columns:
            value: Any = getattr(row, name, None)
            cls = type(value)
            if cls is str:
                xml = f"{xml}{inner}{start}{text(value)}{end}"
            elif cls is int or cls is float:
                xml = f"{xml}{inner}{start}{value!r}{end}"
            elif cls is bool:
                xml = f"{xml}{inner}{start}{'true' if value else 'false'}{end}"
            else:
                ancestors.add(id(row))
                try:
                    xml += writer_for(cls)(value, field_tag, inner, walk)
                except RenderFailure as failure:
                    failure.steps.append(f".{name}")
                    raise
                ancestors.remove(id(row))
        return f"{pad}{tag.start}{xml}{pad}{tag.end}"

    return write_row


def _write_record(fields: Fields, tag: Tag, pad: str, walk: Walk) -> str:
    attributes, elements, _ = layout_of(fields.cls, tuple(fields.values))
    written = ""
    as_elements = []
    for name, slot in attributes.items():
        value = fields.values[slot.name]
        text = _attribute_text(value, walk.inside(slot.max_length).max_length)
        if text is None or (name == "key" and tag.has_key):  # no attribute can hold it, so an element does
            as_elements.append(slot)
        elif text or not (value is None or walk.omit_empty):
            written += f' {name}="{escape_attribute(text)}"'
    children = _children(fields.values, as_elements + elements, pad + walk.indent, walk)
    if not written:
        return walk.parent(tag, pad, children)
    return f"{pad}{tag.start[:-1]}{written}>{children and children + pad}{tag.end}"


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
    kind, convert = kind_of(type(value))
    if kind == "primitive":
        return _primitive_text(convert(value))
    if kind == "bytes" and (text := _decoded(value)) is not None:
        return cut(text, max_length)
    if kind == "text":
        return cut(convert(value), max_length)
    if kind == "token":
        return str(convert(value))
    return None


def _children(record: dict[str, Any], slots: list[Slot], pad: str, walk: Walk) -> str:
    parts = []
    for slot in slots:
        if slot.members:
            parts.append(walk.parent(slot.tag, pad, _children(record, slot.members, pad + walk.indent, walk)))
            continue
        value = record[slot.name]
        try:
            if slot.is_special:
                parts.append(_write_field(value, slot, pad, walk))
            else:
                parts.append(writer_for(type(value))(value, slot.tag, pad, walk))
        except RenderFailure as failure:
            failure.steps.append(f".{slot.name}")
            raise
    if walk.budgeted:
        from ._budget import add_steps

        add_steps(parts, ["" if slot.members else step_text(slot.name) for slot in slots], walk)
    return "".join(parts)


def _write_field(value: Any, slot: Slot, pad: str, walk: Walk) -> str:
    """Write a field's value as its marker says."""
    walk = walk.inside(slot.max_length, slot.priority)
    if slot.table and value is not None:
        from ._table import write_table

        return _nesting_checked(partial(write_table, write_field=_write_field))(value, slot.tag, pad, walk)
    return writer_for(type(value))(value, slot.tag, pad, walk)


def _write_mapping(entries: Iterable[tuple[Any, Any]], tag: Tag, pad: str, walk: Walk) -> str:
    inner = pad + walk.indent
    keys, parts = [], []
    for key, value in entries:
        keys.append(key)
        try:
            parts.append(writer_for(type(value))(value, _key_tag(key_text(key), tag.item), inner, walk))
        except Unshowable as error:
            raise RenderFailure(TypeError, f"in a key, {error}") from None
        except RenderFailure as failure:
            failure.steps.append(step_text(key))
            raise
    if walk.budgeted:
        from ._budget import cuttable_items

        parts = cuttable_items(parts, keys, inner, walk)
    return walk.parent(tag, pad, "".join(parts))


@lru_cache(maxsize=1024)
def _key_tag(name: str, fallback: str) -> Tag:
    return tag_for(name, fallback=fallback)


def _write_items(items: Iterable[Any], tag: Tag, pad: str, walk: Walk) -> str:
    inner = pad + walk.indent
    # A list in a list is one item, such as a title and a body, and each of its parts may be cut into.
    in_later_item = walk if isinstance(tag, _Item) else walk.in_item()
    item_tag = _Item(tag.item, tag.item)
    parts: list[str] = []
    last_class = None
    try:
        if isinstance(items, Set) and not isinstance(items, MappingView):
            items = sorted(items, key=lambda item: _sort_key(item, walk))
        for item in replay(items):
            if type(item) is not last_class:
                last_class = type(item)
                write = writer_for(last_class)
            parts.append(write(item, item_tag, inner, in_later_item if parts else walk))
    except RenderFailure as failure:
        failure.steps.append(f"[{len(parts)}]")
        raise
    if walk.budgeted:
        from ._budget import cuttable_items

        parts = cuttable_items(parts, range(len(parts)), inner, walk)
    return walk.parent(Tag("list") if isinstance(tag, _Item) else tag, pad, "".join(parts))


def _sort_key(item: Any, walk: Walk) -> tuple[str, str]:
    xml = walk.expand(writer_for(type(item))(item, _Item("entry"), "", walk.in_item()))
    return xml[xml.find(">") + 1 : xml.rfind("<")], xml


def _write_file(file: File, tag: Tag, pad: str, walk: Walk) -> str:
    return walk.leaf(tag, pad, walk.set_aside(PlacedFile(file, walk.escape(str(file)))))


def _write_bytes(data: bytes, tag: Tag, pad: str, walk: Walk) -> str:
    if (text := _decoded(data)) is not None:
        return writer_for(str)(text, tag, pad, walk)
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
    if walk.strict:
        raise RenderFailure(TypeError, problem)
    return walk.leaf(tag, pad, walk.escape(f"[not shown: {type(value).__name__}]"))
