"""Values to XML.

Each class gets one writer, made on first use. A writer returns a value's whole element, or "" to leave it out.
`pad` is the newline and indent that go before the element.
"""

import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Set
from functools import lru_cache, partial
from typing import Any

from ..files import File
from ..values import replay
from ._kinds import MAX_DEPTH, entries_of, flat_text, key_text, kind_of, prompt_reader, public_dict
from ._layout import Fields, Slot, layout_of
from ._style import (
    Cut,
    Escape,
    Fault,
    PlacedFile,
    Tag,
    Walk,
    check_options,
    class_options,
    escape_attribute,
    key_step,
    tag_for,
)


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
        strict: Refuse a value that has no rendering, instead of writing an empty element or a note.
        budget: The most tokens that the XML may have. Fields that have an `Xml(priority=...)` are cut to fit.
        count: Gives the number of tokens in a text. By default, a cautious estimate.
        on_cut: Is called with a `Cut` for each value that the budget shortened.

    Raises:
        TypeError: For a table whose rows are no records and, with `strict`, for a value that has no rendering.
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
    xml, walk = _write(value, call, {})
    return walk.expand(xml)


def render_parts(value: object, *, count: Callable[[str], float] | None = None) -> tuple[str | File, ...]:
    """The XML that `render` gives, split around its files. `count` serves a class that has none of its own."""
    xml, walk = _write(value, {}, {} if count is None else {"count": count})
    parts = walk.split(walk.expand(xml, keep_files=True))
    return tuple(part.file if isinstance(part, PlacedFile) else str(part) for part in parts)


def _write(value: object, call: dict[str, Any], defaults: dict[str, Any]) -> tuple[str, Walk]:
    """The XML, cut to its budget, and the walk that holds its pieces."""
    own = class_options(type(value)) or {}
    for option in ("root", "budget"):
        if option in own:
            call.setdefault(option, own[option])
    tag, walk = RootTag(call["root"]) if "root" in call else _DEFAULT_ROOT, Walk(call, defaults)
    try:
        xml = writer_for(type(value))(value, tag, "\n", walk)[1:] or tag.start + tag.end
        if walk.pieces or walk.budgeted:
            _finish(xml, walk.styled(own))
    except Fault as fault:
        raise fault.at(value) from None
    return xml, walk


def _finish(xml: str, walk: Walk) -> None:
    if walk.budgeted or not all(isinstance(piece, PlacedFile) for piece in walk.pieces):
        from ._budget import fit, report_cuts

        if walk.budgeted:
            fit(xml, walk.options["budget"], walk)
        report_cuts(xml, walk)


Writer = Callable[[Any, Tag, str, Walk], str]


class RootTag(Tag):
    """The outermost tag, which a prompt replaces with its own."""


_DEFAULT_ROOT = RootTag("prompt")


class _Item(Tag):
    """An item's tag, which a list replaces with `<list>`."""


@lru_cache(maxsize=1024)
def _make_writer(cls: Any) -> Writer:
    kind, convert = kind_of(cls)
    match kind:
        case "scalar":
            return lambda value, tag, pad, walk: walk.leaf(tag, pad, walk.escape(convert(value)))
        case "text":
            return _text_writer(convert)
        case "bytes":
            return lambda value, tag, pad, walk: _write_bytes(value, convert(value), tag, pad, walk)
        case "open file":
            return _write_open_file
        case "picture":
            return _write_picture
        case "file":
            return _write_file
        case "stand-in":
            return _guarded(_within_budget(cls, _stand_in_writer(cls, convert)))
        case "prompt":
            return _guarded(_within_budget(cls, _prompt_writer(cls)))
        case "to_dict":
            return _guarded(_write_to_dict)
        case "fields":
            return _guarded(_write_fields)
        case "record":
            return _record_writer(cls)
        case "mapping":
            return _guarded(_write_mapping)
        case "array":
            return _guarded(_write_array)
        case "items":
            return _guarded(_write_items)
        case "opaque":
            return _write_opaque


writer_for: Callable[[type], Writer] = _make_writer  # the cache hides the signature


def forget_classes() -> None:
    """Drop what was worked out for each class, because one of them has become a prompt."""
    kind_of.cache_clear()
    layout_of.cache_clear()
    _make_writer.cache_clear()


def _guarded(write: Writer) -> Writer:
    """Make the writer of a value that holds others close cycles and keep to the nesting limit."""

    def guarded(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
        ancestors, key = walk.ancestors, id(value)
        if key in ancestors:
            return walk.parent(tag, pad, f"{pad}{walk.indent}<self></self>")
        if len(ancestors) >= MAX_DEPTH:
            raise Fault(ValueError, f"nested more than {MAX_DEPTH} levels deep. Flatten the value, or hide the field.")
        ancestors.add(key)
        xml = write(value, tag, pad, walk)
        ancestors.remove(key)
        return xml

    return guarded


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


def _stand_in_writer(cls: type, convert: Callable[[Any], Any]) -> Writer:
    options = class_options(cls)

    def write(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
        stand_in = convert(value)
        return writer_for(type(stand_in))(stand_in, tag, pad, walk.styled(options))

    return write


def _prompt_writer(cls: type) -> Writer:
    options = class_options(cls) or {}
    own_tag = Tag(options.get("root", "prompt"))
    read = prompt_reader(cls)

    def write(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
        inside = walk.styled(options)
        value, attributes, slots = read(value)
        if not isinstance(tag, RootTag):
            xml = _write_record(value, attributes, slots, own_tag, pad + walk.indent, inside)
            return walk.parent(tag, pad, xml)
        tag = tag if "root" in walk.call else own_tag
        return _write_record(value, attributes, slots, tag, pad, inside) or pad + tag.start + tag.end

    return write


def _record_writer(cls: type) -> Writer:
    attributes, elements = layout_of(cls)
    write = _guarded(lambda value, tag, pad, walk: _write_record(value, attributes, elements, tag, pad, walk))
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
                except Fault as fault:
                    fault.steps.append(f".{name}")
                    raise
                ancestors.remove(id(row))
        return f"{pad}{tag.start}{xml}{pad}{tag.end}"

    return write_row


def _write_fields(fields: Fields, tag: Tag, pad: str, walk: Walk) -> str:
    return _write_record(fields.values, *fields.lay_out(), tag, pad, walk)


def _write_record(
    record: Any, attributes: dict[str, Slot], elements: list[Slot], tag: Tag, pad: str, walk: Walk
) -> str:
    """`record` is an object, or the dict of a `Fields`."""
    written = ""
    misfits = []
    for name, slot in attributes.items():
        value = record[slot.name] if type(record) is dict else getattr(record, slot.name, None)
        text = flat_text(value, walk.inside(slot.max_length).max_length)
        if text is None or (name == "key" and tag.has_key):  # no attribute can hold it, so an element does
            misfits.append(slot)
        elif text or not (value is None or walk.omit_empty):
            written += f' {name}="{escape_attribute(text)}"'
    children = _children(record, misfits + elements, pad + walk.indent, walk)
    if not written:
        return walk.parent(tag, pad, children)
    return f"{pad}{tag.start[:-1]}{written}>{children and children + pad}{tag.end}"


def _children(record: Any, slots: list[Slot], pad: str, walk: Walk) -> str:
    parts = []
    for slot in slots:
        if slot.members:
            parts.append(walk.parent(slot.tag, pad, _children(record, slot.members, pad + walk.indent, walk)))
            continue
        value = record[slot.name] if type(record) is dict else getattr(record, slot.name, None)
        try:
            if slot.is_special:
                parts.append(_write_field(value, slot, pad, walk))
            else:
                parts.append(writer_for(type(value))(value, slot.tag, pad, walk))
        except Fault as fault:
            fault.steps.append(f".{slot.name}")
            raise
    if walk.budgeted:
        from ._budget import add_steps

        add_steps(parts, ["" if slot.members else key_step(slot.name) for slot in slots], walk)
    return "".join(parts)


def _write_field(value: Any, slot: Slot, pad: str, walk: Walk) -> str:
    """Write a field's value as its marker and its type say."""
    walk = walk.inside(slot.max_length, slot.priority)
    if slot.adapt:
        value = slot.adapt(value)
    if slot.table and value is not None:
        from ._table import write_table

        return _guarded(partial(write_table, write_field=_write_field))(value, slot.tag, pad, walk)
    return writer_for(type(value))(value, slot.tag, pad, walk)


def _write_to_dict(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
    fields = public_dict(value)
    return (_write_mapping if type(fields) is dict else writer_for(type(fields)))(fields, tag, pad, walk)


def _write_mapping(mapping: Mapping[Any, Any], tag: Tag, pad: str, walk: Walk) -> str:
    inner = pad + walk.indent
    parts = []
    for key, value in entries_of(mapping):
        name = key if type(key) is str else key_text(key)
        try:
            parts.append(writer_for(type(value))(value, _key_tag(name, tag.item), inner, walk))
        except Fault as fault:
            fault.steps.append(key_step(key))
            raise
    if walk.budgeted:
        from ._budget import cuttable_items

        parts = cuttable_items(parts, mapping.keys(), inner, walk)
    return walk.parent(tag, pad, "".join(parts))


@lru_cache(maxsize=1024)
def _key_tag(name: str, fallback: str) -> Tag:
    return tag_for(name, fallback=fallback)


def _write_array(array: Any, tag: Tag, pad: str, walk: Walk) -> str:
    if array.ndim:
        return _write_items(array, tag, pad, walk)
    return writer_for(type(value := array.item()))(value, tag, pad, walk)


def _write_items(items: Iterable[Any], tag: Tag, pad: str, walk: Walk) -> str:
    inner, in_item = pad + walk.indent, walk.in_item()
    item_tag = _Item(tag.item, tag.item)
    parts: list[str] = []
    last_class = None
    try:
        for item in replay(items) if isinstance(items, Iterator) else items:
            if type(item) is not last_class:
                write = writer_for(last_class := type(item))
            parts.append(write(item, item_tag, inner, in_item))
    except Fault as fault:
        fault.steps.append(f"[{len(parts)}]")
        raise
    if isinstance(items, Set) and not isinstance(items, MappingView):
        parts.sort(key=lambda xml: _content_first(walk.expand(xml)))
    if walk.budgeted:
        from ._budget import cuttable_items

        parts = cuttable_items(parts, range(len(parts)), inner, walk)
    return walk.parent(Tag("list") if isinstance(tag, _Item) else tag, pad, "".join(parts))


def _content_first(xml: str) -> tuple[str, str]:
    return xml[xml.find(">") + 1 : xml.rfind("<")], xml


def _write_file(file: File, tag: Tag, pad: str, walk: Walk) -> str:
    return walk.leaf(tag, pad, walk.set_aside(PlacedFile(file, walk.escape(str(file)))))


def _write_bytes(data: bytes, text: str | None, tag: Tag, pad: str, walk: Walk) -> str:
    if text is not None:
        return writer_for(str)(text, tag, pad, walk)
    _report("can't render bytes that are no UTF-8 text. Use File(data) for an image or a PDF, or decode them.", walk)
    return walk.leaf(tag, pad, f"[binary data: {memoryview(data).nbytes:,} bytes]")


def _write_open_file(file: object, tag: Tag, pad: str, walk: Walk) -> str:
    _report("can't render an open file. Pass what read() returns, or File(path) for an image or a PDF.", walk)
    return walk.leaf(tag, pad, "[an open file, not read]")


def _write_picture(picture: object, tag: Tag, pad: str, walk: Walk) -> str:
    _report("can't render a Pillow image. Save it as a PNG or a JPEG, and use File(path) or File(data).", walk)
    return walk.leaf(tag, pad, "[an image, not shown]")


def _report(problem: str, walk: Walk) -> None:
    """Tell the programmer of a value that was likely meant for the model, which gets only a note."""
    if walk.strict:
        raise Fault(TypeError, problem)
    # Python shows a warning once for each line that it names, so name the caller's line rather than one of ours.
    frame, level = sys._getframe(), 1
    while frame.f_back and frame.f_globals.get("__name__", "").partition(".")[0] == "xmlprompt":
        frame, level = frame.f_back, level + 1
    warnings.warn(f"xmlprompt {problem}", stacklevel=level)


def _write_opaque(value: object, tag: Tag, pad: str, walk: Walk) -> str:
    if walk.strict:
        problem = f"can't render a value of type {type(value).__qualname__}"
        raise Fault(TypeError, f"{problem}. Give it __prompt__(), to_dict() or __str__(), or hide the field.")
    return walk.leaf(tag, pad, "")
