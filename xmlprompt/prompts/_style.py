"""How XML is written: its syntax, the place of each field, the options, and the walk that carries them."""

import re
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, TypedDict

from ..fields import Xml, check_name, field_of, is_count, is_name, per_class
from ..files import File
from ..hints import is_class_variable, own_annotations
from ..schema import step_text

_UNMARKED = Xml()
_FORBIDDEN = r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"


def escape_full(text: str) -> str:
    # Most text needs no change, and `in` is much cheaper than a `replace` that finds nothing.
    if "&" in text or "<" in text or ">" in text:
        text = text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")
    if '"' in text or "'" in text:
        text = text.replace('"', "&quot;").replace("'", "&apos;")
    return text if text.isprintable() else _escape_controls(text)


def escape_minimal(text: str) -> str:
    return _escape_controls(text.replace("&", "&amp;").replace("<", "&lt;").replace("]]>", "]]&gt;"))


def escape_cdata(text: str) -> str:
    if "<" not in text and "&" not in text:
        return escape_minimal(text)
    # A section can hold neither its own end nor a character reference, so it is closed around them.
    text = text.replace("]]>", "]]]]><![CDATA[>").replace("\r", "]]>&#13;<![CDATA[")
    return f"<![CDATA[{_escape_controls(text)}]]>"


def escape_attribute(text: str) -> str:
    # A parser reads a raw tab or newline in an attribute as a space.
    return escape_full(text).replace("\t", "&#9;").replace("\n", "&#10;")


def _escape_controls(text: str) -> str:
    # A parser reads a raw carriage return as a newline.
    return re.sub(_FORBIDDEN, "\ufffd", text).replace("\r", "&#13;")


ESCAPES: dict[str, Callable[[str], str]] = {"full": escape_full, "minimal": escape_minimal, "cdata": escape_cdata}


class Tag:
    """An element's start and end tags, and what the items inside it are called."""

    __slots__ = ("end", "has_key", "item", "start")

    def __init__(self, name: str, item: str = "entry", key: str | None = None) -> None:
        self.start = f"<{name}>" if key is None else f'<{name} key="{escape_attribute(key)}">'
        self.end = f"</{name}>"
        self.item = item
        self.has_key = key is not None


def tag_for(name: str, item: str = "entry", fallback: str = "entry") -> Tag:
    """The tag for a field's name or a mapping's key, which may be no XML name."""
    return Tag(name, item) if is_name(name) else Tag(fallback, item, key=name)


Escape = Literal["full", "minimal", "cdata"]


class Cut(NamedTuple):
    """What a budget took from one value.

    Attributes:
        path: Where the value is, such as `"documents"` or `"documents[2].body"`.
        kept: How many of its first items, rows or characters are in the prompt.
        dropped: How many are not.
        unit: `"items"`, `"rows"` or `"characters"`.
    """

    path: str
    kept: int
    dropped: int
    unit: str


class PromptOptions(TypedDict, total=False):
    """The style and budget of a prompt class. `render` takes the same options, and describes them."""

    root: str
    indent: int | str
    omit_empty: bool
    escape: Escape
    strict: bool
    budget: int
    count: Callable[[str], float]
    on_cut: Callable[[Cut], object]


def class_options(cls: type) -> Mapping[str, Any] | None:
    """The options of a prompt class, with those that it inherits; None for other classes."""
    return getattr(cls, "__prompt_options__", None)


def check_options(options: Mapping[str, Any]) -> None:
    for option, value in options.items():
        if option not in PromptOptions.__annotations__:
            raise TypeError(f"Unknown option {option!r}: use one of {', '.join(PromptOptions.__annotations__)}.")
        if option == "root":
            check_name(option, value)
        if option == "indent" and not (is_count(value) or (isinstance(value, str) and not value.strip(" \t"))):
            raise ValueError(f"indent={value!r}: give a number of spaces, or a string of spaces and tabs.")
        if option == "escape" and value not in tuple(ESCAPES):
            raise ValueError(f"escape={value!r}: use one of {', '.join(map(repr, ESCAPES))}.")
        if option == "budget" and not is_count(value):
            raise ValueError(f"budget={value!r}: give a whole number of tokens, 0 or more.")
        if option in ("count", "on_cut") and not callable(value):
            raise TypeError(f"{option}={value!r}: give a function.")


class Slot:
    """A field's place in the XML or, if it has members, a section that groups fields."""

    __slots__ = ("is_special", "label", "max_length", "members", "name", "priority", "table", "tag")

    def __init__(self, name: str, label: str = "", marker: Xml = _UNMARKED) -> None:
        self.name = name
        self.label = marker.tag or label or name
        self.tag = tag_for(self.label, marker.item or "entry")
        self.max_length, self.priority, self.table = marker.max_length, marker.priority, marker.table
        self.is_special = self.table or self.max_length is not None or self.priority is not None
        self.members: list[Slot] = []


class Layout(NamedTuple):
    attributes: dict[str, Slot]  # by their names in the XML
    elements: list[Slot]
    columns: list[Slot]  # for a table, which has no attributes and no sections


@per_class
def layout_of(cls: type, names: tuple[str, ...]) -> Layout:
    """Where these fields of a class go."""
    layout = Layout({}, [], [])
    paths: dict[str, str] = getattr(cls, "__prompt_paths__", {})
    for name in names:
        marker = field_of(cls, name).marker
        *sections, label = paths[name].split("/") if name in paths else [name]
        slot = Slot(name, label, marker)
        layout.columns.append(slot)
        if not marker.attribute:
            _section(layout.elements, sections).append(slot)
        elif slot.label in layout.attributes or slot.label == "xmlns" or not is_name(slot.label):
            raise TypeError(
                f"{cls.__qualname__}.{name}: the attribute name {slot.label!r} is taken or not allowed. "
                "Choose another with Xml(attribute=True, tag=...)."
            )
        else:
            layout.attributes[slot.label] = slot
    return layout


def _section(slots: list[Slot], path: list[str]) -> list[Slot]:
    for name in path:
        section = next((slot for slot in slots if slot.members and slot.name == name), None)
        if section is None:
            section = Slot(name)
            slots.append(section)
        slots = section.members
    return slots


def check_attributes(cls: type, *, decorating: bool = False) -> None:
    """Refuse the public class attributes that a dataclass would ignore, and so leave out of the prompt unnoticed."""
    problems = []
    declared: set[str] = set()
    constants = {
        name for owner in cls.__mro__ for name, hint in own_annotations(owner).items() if is_class_variable(hint)
    }
    for owner in cls.__mro__:
        annotations = own_annotations(owner)
        if "__dataclass_fields__" in vars(owner) or (decorating and owner is cls):
            declared |= annotations.keys()
        for name, value in vars(owner).items():
            where = f"{owner.__qualname__}.{name}"
            if isinstance(value, Xml):
                problems.append(f"{where} has Xml(...) as its default: write `{name}: Annotated[..., Xml(...)]`.")
            elif name.startswith("_") or name in declared or name in constants or _is_code(value):
                continue
            elif name in annotations:
                problems.append(f"{where} is no field, as its class is no dataclass: decorate it with @prompt.")
            else:
                problems.append(
                    f"{where} has no annotation, so it is no field: write `{name}: {type(value).__name__} = ...` "
                    "in a @prompt class, or annotate it as a ClassVar to leave it out."
                )
    if problems:
        raise TypeError("\n".join(problems))


def _is_code(value: object) -> bool:
    """Whether a class attribute is a method, a property or a nested class, rather than data."""
    return isinstance(value, type) or hasattr(type(value), "__get__")


class Piece:
    """A file with its escaped placeholder or, in a subclass, something that a budget may cut."""

    def __init__(self, whole: str, file: File | None = None) -> None:
        self.whole = whole
        self.file = file

    def xml(self) -> str:
        """What is left of it, which may hold other pieces."""
        return self.whole


class Walk:
    """One style, for the part of the document where it holds. All parts share `ancestors`, `path` and `pieces`.

    The XML holds a piece's number between two NULs until the end. Escaping leaves no NUL in any text, so data can't
    pass for a piece.
    """

    def __init__(
        self,
        call: Mapping[str, Any],
        options: Mapping[str, Any],
        outer: "Walk | None" = None,
        max_length: int | None = None,
        priority: int | None = None,
    ) -> None:
        self.call = call
        self.options = options = {**options, **call}
        self.ancestors: dict[int, object] = outer.ancestors if outer else {}  # the values that are open, by id
        self.path: list[Any] = outer.path if outer else []  # the names, keys and indexes that lead to here
        self.root_name: str = outer.root_name if outer else ""
        self.pieces: list[Piece] = outer.pieces if outer else []
        self._made: dict[object, Walk] = {}  # each row of a list asks for the same walks
        self.max_length = max_length
        self.priority = priority
        self.budgeted = "budget" in options
        # A cut's path starts at the outermost value that has a budget.
        self.budget_depth: int = outer.budget_depth if outer and outer.budgeted else len(self.path)
        indent = options.get("indent", 2)
        self.indent: str = indent if isinstance(indent, str) else " " * indent
        self.omit_empty: bool = options.get("omit_empty", False)
        self.keeps_every_text = priority is None and not self.omit_empty
        style = options.get("escape", "full")  # a table gives a function of its own
        escape: Callable[[str], str] = style if callable(style) else ESCAPES[style]
        self.escape = escape
        self.text: Callable[[str], str] = escape if max_length is None else lambda text: escape(cut(text, max_length))

    def styled(self, options: Mapping[str, Any] | None) -> "Walk":
        """The walk inside a prompt whose class has these options."""
        if not options:
            return self
        key = ("class", id(options), len(self.path))  # a walk keeps the depth at which it was made, as `budget_depth`
        if key not in self._made:
            self._made[key] = Walk(self.call, {**self.options, **options}, self, self.max_length, self.priority)
        return self._made[key]

    def inside(self, max_length: int | None, priority: int | None = None) -> "Walk":
        """The walk inside a field that has this limit and this priority."""
        if max_length is None or (self.max_length is not None and self.max_length <= max_length):
            max_length = self.max_length
        if priority is None or not self.budgeted:
            priority = self.priority
        if max_length == self.max_length and priority == self.priority:
            return self
        if (key := (max_length, priority)) not in self._made:
            self._made[key] = Walk(self.call, self.options, self, max_length, priority)
        return self._made[key]

    def in_item(self) -> "Walk":
        """The walk inside a list's items after the first, which don't take its priority: they stay whole or go."""
        return self if self.priority is None else Walk(self.call, self.options, self, self.max_length)

    def leaf(self, tag: Tag, pad: str, text: str) -> str:
        return f"{pad}{tag.start}{text}{tag.end}" if text or not self.omit_empty else ""

    def parent(self, tag: Tag, pad: str, children: str) -> str:
        return f"{pad}{tag.start}{children}{pad}{tag.end}" if children or not self.omit_empty else ""

    def set_aside(self, piece: Piece) -> str:
        """Keep a piece, and return what stands for it in the XML."""
        self.pieces.append(piece)
        return f"\0{len(self.pieces) - 1}\0"

    def split(self, xml: str) -> list[str | Piece]:
        """The XML's own text, and the pieces that stand in it."""
        return [self.pieces[int(part)] if index % 2 else part for index, part in enumerate(xml.split("\0"))]

    def expand(self, xml: str, *, keep_files: bool = False) -> str:
        """The XML with what is left of each piece in its place."""
        if not self.pieces or "\0" not in xml:
            return xml
        parts = xml.split("\0")
        for index in range(1, len(parts), 2):
            piece = self.pieces[int(parts[index])]
            if keep_files and piece.file:
                parts[index] = f"\0{parts[index]}\0"
            else:
                parts[index] = self.expand(piece.xml(), keep_files=keep_files)
        return "".join(parts)

    def where(self) -> str:
        """The place that is being written, for an error's message."""
        steps = list(map(step_text, self.path))
        if len(steps) > 20:
            steps[10:] = ["…"]
        return self.root_name + "".join(steps)


def cut(text: str, max_length: int | None) -> str:
    return text if max_length is None or len(text) <= max_length else text[:max_length] + "…[truncated]"
