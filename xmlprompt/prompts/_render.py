"""Values to XML.

Each class gets one writer, made on first use. A writer returns a value's whole element, or "" to leave it out.
`pad` is the newline and indent that go before the element.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, MappingView, Set
from functools import lru_cache
from typing import Any

from ..files import File
from ._fields import check_attributes, later_attributes
from ._kinds import MAX_DEPTH, flat_text, kind_of
from ._layout import Slot, lay_out
from ._options import Escape, check_options, class_options
from ._replay import replay
from ._syntax import Tag, escape_attribute, tag_for
from ._walk import Fault, Walk

Writer = Callable[[Any, Tag, str, Walk], str]


class _Root(Tag):
    """The outermost tag, which a prompt replaces with its own."""


class _Item(Tag):
    """An item's tag, which a list replaces with `<list>`."""


def render(
    value: object,
    *,
    root: str | None = None,
    indent: int | str | None = None,
    omit_empty: bool | None = None,
    escape: Escape | None = None,
    strict: bool | None = None,
) -> str:
    """Render a prompt, or any other value, as XML. An option given here overrides the prompt class's.

    Args:
        value: What to render.
        root: The outermost tag; `prompt` by default.
        indent: Spaces a level, or the whitespace itself; 2 by default.
        omit_empty: Leave out elements that hold nothing.
        escape: `"full"`, the default, escapes `< & > " '`; `"minimal"` only what XML needs; `"cdata"` puts text
            that has `<` or `&` in a CDATA section.
        strict: Refuse a value that has no rendering, instead of writing an empty element.

    Raises:
        TypeError: With `strict`, for a value that has no rendering.
        ValueError: For a bad option, or values nested more than 100 levels deep.
    """
    if root is None:
        root = (class_options(type(value)) or {}).get("root")
    given = {"root": root, "indent": indent, "omit_empty": omit_empty, "escape": escape, "strict": strict}
    call = {option: setting for option, setting in given.items() if setting is not None}
    check_options(call)
    return _write(value, call)


def render_parts(value: object, *, count: Callable[[str], int] | None = None) -> tuple[str | File, ...]:
    """The XML that `render` gives, with each File itself in the place of its placeholder."""
    files: list[File] = []
    root = (class_options(type(value)) or {}).get("root")
    pieces = _write(value, {"files": files} | ({"root": root} if root else {})).split("\0")
    return tuple(files[int(piece)] if index % 2 else piece for index, piece in enumerate(pieces))


def _write(value: object, call: dict[str, Any]) -> str:
    tag = _Root(call.get("root", "prompt"))
    try:
        xml = writer_for(type(value))(value, tag, "\n", Walk(call, {}, set()))
    except Fault as fault:
        raise fault.at(value) from None
    return xml[1:] or tag.start + tag.end


@lru_cache(maxsize=1024)
def _make_writer(cls: Any) -> Writer:
    kind, convert = kind_of(cls)
    match kind:
        case "scalar":
            return lambda value, tag, pad, walk: walk.leaf(tag, pad, walk.escape(convert(value)))
        case "text":
            return lambda value, tag, pad, walk: walk.leaf(tag, pad, walk.text(convert(value)))
        case "file":
            return _write_file
        case "stand-in":
            return _guarded(_stand_in_writer(cls, convert))
        case "prompt":
            return _guarded(_prompt_writer(cls))
        case "to_dict":
            return _guarded(_write_to_dict)
        case "record":
            return _record_writer(cls)
        case "mapping":
            return _guarded(_write_mapping)
        case "items":
            return _guarded(_write_items)
        case "opaque":
            return _write_opaque


writer_for: Callable[[type], Writer] = _make_writer  # the cache hides the signature


def forget_classes() -> None:
    """Drop what was worked out for each class, because one of them has become a prompt."""
    kind_of.cache_clear()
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


def _stand_in_writer(cls: type, convert: Callable[[Any], Any]) -> Writer:
    options = class_options(cls)

    def write(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
        stand_in = convert(value)
        return writer_for(type(stand_in))(stand_in, tag, pad, walk.styled(options))

    return write


def _prompt_writer(cls: type) -> Writer:
    if "__prompt_options__" not in vars(cls):  # a subclass that was not decorated
        check_attributes(cls)
    options = class_options(cls) or {}
    own_tag = Tag(options.get("root", "prompt"))
    attributes, elements = lay_out(cls)

    def write(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
        inside = walk.styled(options)
        slots = elements + [Slot(name, tag_for(name)) for name in later_attributes(value)]
        if not isinstance(tag, _Root):
            xml = _write_record(value, attributes, slots, own_tag, pad + walk.indent, inside)
            return walk.parent(tag, pad, xml)
        tag = tag if "root" in walk.call else own_tag
        return _write_record(value, attributes, slots, tag, pad, inside) or pad + tag.start + tag.end

    return write


def _record_writer(cls: type) -> Writer:
    attributes, elements = lay_out(cls)
    write = _guarded(lambda value, tag, pad, walk: _write_record(value, attributes, elements, tag, pad, walk))
    if attributes or not elements or any(slot.max_length is not None for slot in elements):
        return write
    columns = [(slot.name, slot.tag, slot.tag.start, slot.tag.end) for slot in elements]

    def write_row(row: Any, tag: Tag, pad: str, walk: Walk) -> str:
        """The same as `write` for the common case, in one call: long lists of records spend their time here."""
        ancestors = walk.ancestors
        if walk.omit_empty or id(row) in ancestors or len(ancestors) >= MAX_DEPTH:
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


def _write_record(
    record: Any, attributes: dict[str, Slot], elements: list[Slot], tag: Tag, pad: str, walk: Walk
) -> str:
    written = ""
    misfits = []
    for name, slot in attributes.items():
        value = getattr(record, slot.name, None)
        text = flat_text(value, walk.limited(slot.max_length).max_length)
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
        value = getattr(record, slot.name, None)
        try:
            parts.append(writer_for(type(value))(value, slot.tag, pad, walk.limited(slot.max_length)))
        except Fault as fault:
            fault.steps.append(f".{slot.name}")
            raise
    return "".join(parts)


def _write_to_dict(value: Any, tag: Tag, pad: str, walk: Walk) -> str:
    fields = value.to_dict()
    if not isinstance(fields, Mapping):
        return writer_for(type(fields))(fields, tag, pad, walk)
    public = {name: field for name, field in fields.items() if not (isinstance(name, str) and name.startswith("_"))}
    return _write_mapping(public, tag, pad, walk)


def _write_mapping(mapping: Mapping[Any, Any], tag: Tag, pad: str, walk: Walk) -> str:
    inner = pad + walk.indent
    parts = []
    for key, value in (mapping if hasattr(mapping, "items") else dict(mapping)).items():
        name = key if type(key) is str else _key_text(key)
        try:
            parts.append(writer_for(type(value))(value, _key_tag(name, tag.item), inner, walk))
        except Fault as fault:
            fault.steps.append(f".{name}" if name.isidentifier() else f"[{key!r}]")
            raise
    return walk.parent(tag, pad, "".join(parts))


def _key_text(key: object) -> str:
    text = None if key is None else flat_text(key)
    return str.__str__(str(key)) if text is None else text


@lru_cache(maxsize=1024)
def _key_tag(name: str, fallback: str) -> Tag:
    return tag_for(name, fallback=fallback)


def _write_items(items: Iterable[Any], tag: Tag, pad: str, walk: Walk) -> str:
    inner = pad + walk.indent
    item_tag = _Item(tag.item, tag.item)
    parts: list[str] = []
    last_class = None
    try:
        for item in replay(items) if isinstance(items, Iterator) else items:
            if type(item) is not last_class:
                write = writer_for(last_class := type(item))
            parts.append(write(item, item_tag, inner, walk))
    except Fault as fault:
        fault.steps.append(f"[{len(parts)}]")
        raise
    if isinstance(items, Set) and not isinstance(items, MappingView):
        parts.sort(key=lambda xml: (xml[xml.find(">") + 1 : xml.rfind("<")], xml))  # by what is between the tags
    return walk.parent(Tag("list") if isinstance(tag, _Item) else tag, pad, "".join(parts))


def _write_file(file: File, tag: Tag, pad: str, walk: Walk) -> str:
    files = walk.call.get("files")
    if files is None:
        return walk.leaf(tag, pad, walk.escape(str(file)))
    files.append(file)
    return walk.leaf(tag, pad, f"\0{len(files) - 1}\0")  # escaping leaves no NUL in any text


def _write_opaque(value: object, tag: Tag, pad: str, walk: Walk) -> str:
    if walk.strict:
        problem = f"can't render a value of type {type(value).__qualname__}"
        raise Fault(TypeError, f"{problem}. Give it __prompt__(), to_dict() or __str__(), or hide the field.")
    return walk.leaf(tag, pad, "")
