"""The state of one call of `render`: the style in force, the values that are open, and the pieces set aside."""

from collections.abc import Callable, Mapping
from typing import Any, Protocol

from ..files import File
from ._kinds import cut
from ._syntax import ESCAPES, Tag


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


def key_step(key: object) -> str:
    """A mapping's key as a step of a path."""
    return f".{key}" if isinstance(key, str) and key.isidentifier() else f"[{key!r}]"
