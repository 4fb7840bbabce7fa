"""The state of one call of `render`: the style in force, and the values that are open."""

from collections.abc import Callable, Mapping
from typing import Any

from ._kinds import cut
from ._syntax import ESCAPES, Tag


class Walk:
    """One style, for the part of the document where it holds. All parts share `call` and `ancestors`."""

    __slots__ = ("ancestors", "call", "escape", "indent", "max_length", "omit_empty", "options", "strict", "text")

    def __init__(
        self, call: Mapping[str, Any], options: Mapping[str, Any], ancestors: set[int], max_length: int | None = None
    ) -> None:
        self.call = call
        self.options = options = {**options, **call}
        self.ancestors = ancestors
        self.max_length = max_length
        indent = options.get("indent", 2)
        self.indent: str = indent if isinstance(indent, str) else " " * indent
        self.omit_empty: bool = options.get("omit_empty", False)
        self.strict: bool = options.get("strict", False)
        self.escape = escape = ESCAPES[options.get("escape", "full")]
        self.text: Callable[[str], str] = escape if max_length is None else lambda text: escape(cut(text, max_length))

    def styled(self, options: Mapping[str, Any] | None) -> "Walk":
        """The walk inside a prompt whose class has these options."""
        return Walk(self.call, {**self.options, **options}, self.ancestors, self.max_length) if options else self

    def limited(self, max_length: int | None) -> "Walk":
        """The walk inside a field that has this limit."""
        if max_length is None or (self.max_length is not None and self.max_length <= max_length):
            return self
        return Walk(self.call, self.options, self.ancestors, max_length)

    def leaf(self, tag: Tag, pad: str, text: str) -> str:
        return f"{pad}{tag.start}{text}{tag.end}" if text or not self.omit_empty else ""

    def parent(self, tag: Tag, pad: str, children: str) -> str:
        return f"{pad}{tag.start}{children}{pad}{tag.end}" if children or not self.omit_empty else ""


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
