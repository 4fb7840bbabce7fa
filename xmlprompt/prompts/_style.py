"""How XML is written: its syntax, the options of a field, a class and a call, and the walk that carries them."""

import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol, TypedDict

from ..files import File

_FORBIDDEN = r"[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]"
# No colons, which would name an undeclared namespace.
_ASCII_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_.-]*")


def is_name(text: str) -> bool:
    if text.isascii():
        return _ASCII_NAME.fullmatch(text) is not None
    if not text.isprintable() or not is_name("".join(char if char.isascii() else "a" for char in text)):
        return False
    # Parsers know fewer letters than Unicode does, so ask one.
    from xml.parsers import expat

    try:
        expat.ParserCreate().Parse(f"<{text}/>", True)
    except expat.ExpatError:
        return False
    return True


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


def tag_for(name: str, item: str = "entry", *, fallback: str = "entry") -> Tag:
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


@dataclass(frozen=True, kw_only=True)
class Xml:
    """How one field renders: `rules: Annotated[list[str], Xml(item="rule")]`.

    Args:
        tag: The name to use in place of the field's.
        item: The tag of each item, in place of `entry`.
        attribute: Write the field as an attribute of its owner's element.
        hidden: Leave the field out.
        max_length: Cut each text in the field after this many characters, and mark the cut.
        priority: Let a budget cut the field. The field with the lowest number is cut first.
        table: Write a list of records or dicts, or a pandas DataFrame, as a table with a line for each row.
    """

    tag: str | None = None
    item: str | None = None
    attribute: bool = False
    hidden: bool = False
    max_length: int | None = None
    priority: int | None = None
    table: bool = False

    def __post_init__(self) -> None:
        for option, name in (("tag", self.tag), ("item", self.item)):
            if name is not None:
                _check_name(option, name)
        if self.max_length is not None and not _is_count(self.max_length):
            raise ValueError(f"max_length={self.max_length!r}: give a number of characters, 0 or more.")
        if self.attribute and self.item:
            raise ValueError("An attribute has no items: remove item= or attribute=True.")
        if self.priority is not None and type(self.priority) is not int:
            raise ValueError(f"priority={self.priority!r}: give a whole number. The lowest is cut first.")
        if self.attribute and (self.table or self.priority is not None):
            raise ValueError("Only an element can be a table or have a priority: remove attribute=True.")
        if self.table and self.item:
            raise ValueError("A table's rows have no tags: remove item= or table=True.")


def class_options(cls: type) -> Mapping[str, Any] | None:
    """The options of a prompt class, with those that it inherits; None for other classes."""
    return getattr(cls, "__prompt_options__", None)


def check_options(options: Mapping[str, Any]) -> None:
    for option, value in options.items():
        if option not in PromptOptions.__annotations__:
            raise TypeError(f"Unknown option {option!r}: use one of {', '.join(PromptOptions.__annotations__)}.")
        if option == "root":
            _check_name(option, value)
        if option == "indent" and not (_is_count(value) or (isinstance(value, str) and not value.strip(" \t"))):
            raise ValueError(f"indent={value!r}: give a number of spaces, or a string of spaces and tabs.")
        if option == "escape" and value not in tuple(ESCAPES):
            raise ValueError(f"escape={value!r}: use one of {', '.join(map(repr, ESCAPES))}.")
        if option == "budget" and not _is_count(value):
            raise ValueError(f"budget={value!r}: give a whole number of tokens, 0 or more.")
        if option in ("count", "on_cut") and not callable(value):
            raise TypeError(f"{option}={value!r}: give a function.")


def _check_name(option: str, name: object) -> None:
    if type(name) is not str or not is_name(name):
        raise ValueError(f"{option}={name!r} is no XML name: use letters, digits, '_', '-' and '.', a letter first.")


def _is_count(value: object) -> bool:
    return type(value) is int and value >= 0


class Shortenable(Protocol):
    def xml(self) -> str:
        """What is left of it, which may hold other pieces."""


class PlacedFile:
    """A file, and the escaped placeholder that stands for it in text."""

    def __init__(self, file: File, placeholder: str) -> None:
        self.file = file
        self.placeholder = placeholder


class Walk:
    """One style, for the part of the document where it holds. All parts share `ancestors` and `pieces`.

    A piece is a file, or something that a budget may cut. The XML holds its number between two NULs until the end.
    Escaping leaves no NUL in any text, so data can't pass for a piece.
    """

    __slots__ = (
        "_insides", "ancestors", "budgeted", "call", "escape", "indent", "max_length", "omit_empty", "options",
        "pieces", "priority", "strict", "text",
    )  # fmt: skip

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
        self.ancestors: set[int] = outer.ancestors if outer else set()
        self.pieces: list[PlacedFile | Shortenable] = outer.pieces if outer else []
        self._insides: dict[tuple[int | None, int | None], Walk] = {}  # each row of a list asks for the same ones
        self.max_length = max_length
        self.priority = priority
        self.budgeted = "budget" in options
        indent = options.get("indent", 2)
        self.indent: str = indent if isinstance(indent, str) else " " * indent
        self.omit_empty: bool = options.get("omit_empty", False)
        self.strict: bool = options.get("strict", False)
        style = options.get("escape", "full")  # a table gives a function of its own
        escape: Callable[[str], str] = style if callable(style) else ESCAPES[style]
        self.escape = escape
        self.text: Callable[[str], str] = escape if max_length is None else lambda text: escape(cut(text, max_length))

    def styled(self, options: Mapping[str, Any] | None) -> "Walk":
        """The walk inside a prompt whose class has these options."""
        return Walk(self.call, {**self.options, **options}, self, self.max_length, self.priority) if options else self

    def inside(self, max_length: int | None, priority: int | None = None) -> "Walk":
        """The walk inside a field that has this limit and this priority."""
        if max_length is None or (self.max_length is not None and self.max_length <= max_length):
            max_length = self.max_length
        if priority is None or not self.budgeted:
            priority = self.priority
        if max_length == self.max_length and priority == self.priority:
            return self
        if (key := (max_length, priority)) not in self._insides:
            self._insides[key] = Walk(self.call, self.options, self, max_length, priority)
        return self._insides[key]

    def in_item(self) -> "Walk":
        """The walk inside a list's items, which don't take its priority: they stay whole or go."""
        return self if self.priority is None else Walk(self.call, self.options, self, self.max_length)

    def leaf(self, tag: Tag, pad: str, text: str) -> str:
        return f"{pad}{tag.start}{text}{tag.end}" if text or not self.omit_empty else ""

    def parent(self, tag: Tag, pad: str, children: str) -> str:
        return f"{pad}{tag.start}{children}{pad}{tag.end}" if children or not self.omit_empty else ""

    def set_aside(self, piece: PlacedFile | Shortenable) -> str:
        """Keep a piece, and return what stands for it in the XML."""
        self.pieces.append(piece)
        return f"\0{len(self.pieces) - 1}\0"

    def split(self, xml: str) -> list[str | PlacedFile | Shortenable]:
        """The XML's own text, and the pieces that stand in it."""
        return [self.pieces[int(part)] if index % 2 else part for index, part in enumerate(xml.split("\0"))]

    def expand(self, xml: str, *, keep_files: bool = False) -> str:
        """The XML with what is left of each piece in its place."""
        if not self.pieces or "\0" not in xml:
            return xml
        parts = xml.split("\0")
        for index in range(1, len(parts), 2):
            piece = self.pieces[int(parts[index])]
            if isinstance(piece, PlacedFile):
                parts[index] = f"\0{parts[index]}\0" if keep_files else piece.placeholder
            else:
                parts[index] = self.expand(piece.xml(), keep_files=keep_files)
        return "".join(parts)


class Fault(Exception):
    """A value that can't be rendered. Its path is gathered on the way out, so a good render pays nothing for it."""

    def __init__(self, error: type[Exception], problem: str) -> None:
        self.error = error
        self.problem = problem
        self.steps: list[str] = []

    def at(self, root: object) -> Exception:
        steps = self.steps[::-1]
        path = "".join(steps if len(steps) <= 20 else [*steps[:10], "…"])
        return self.error(f"{type(root).__name__}{path}: {self.problem}")


def cut(text: str, max_length: int | None) -> str:
    return text if max_length is None or len(text) <= max_length else text[:max_length] + "…[truncated]"


def key_step(key: object) -> str:
    """A mapping's key as a step of a path."""
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]"
