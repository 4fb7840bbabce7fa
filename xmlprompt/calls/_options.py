"""A bridge's options: what they make it offer to a model, and what its calls run with."""

from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from typing import NamedTuple, Protocol

from ..events import Listener
from ..limits import Limits
from ..messages import Message, Usage
from ..reader import CALL_FORM, NAMES_FORM, escape_markup
from ..registry import Registry
from ..schema import Shape, dumps, kind, one_line, outline
from ..tools import Context, Tool, without_marks
from ._sources import Sources
from ._tool_search import Ranking, choose, search_tool

_OPENING = "You have these tools:\n<tools>\n"
# Some small models write an answer of their own unless told how a call starts. Urged further, they answer "Hello" with
# a call.
_CLOSING = (
    "\n</tools>\n\nIf no tool fits the request, or a required value is not given, answer in words. "
    "Otherwise reply with only the calls, starting with <call>:\n"
)
_NAMES_ENDING = f"{NAMES_FORM}\nYou will then be asked for the values."


class Options(NamedTuple):
    """A bridge's settings, which its own methods and `Chat` both work from."""

    registry: Registry
    limits: Limits
    asks_always: bool
    raises: bool
    concurrent: bool
    grounded: bool
    max_tools: int | None
    rank: Ranking | None

    def callable_tools(self, context: Context | None) -> dict[str, Tool]:
        """The tools that `when` allows and, last, if they are too many to list, the tool that searches them."""
        tools = self.registry.offered(context)
        if self.max_tools is None or len(tools) <= self.max_tools:
            return tools
        name = "search_tools"
        while name in self.registry.tools:
            name += "_"
        return {**tools, name: search_tool(name, tools, self.max_tools, self.rank)}

    def listed_tools(self, tools: dict[str, Tool], conversation: Callable[[], Sequence[Message]]) -> dict[str, Tool]:
        """Those of the callable tools that the model is told of."""
        if self.max_tools is None or len(tools) <= self.max_tools:
            return tools
        others = dict(tools)
        name, search = others.popitem()
        return {**choose(others, conversation(), self.max_tools, self.rank, name), name: search}


class Budget(Protocol):
    """The tokens of a turn, which its inner chats share."""

    @property
    def is_over_budget(self) -> bool: ...

    def spend(self, usage: Usage, tokens: float) -> None: ...


class RunScope(NamedTuple):
    options: Options
    context: Context
    listener: Listener
    sources: Sources
    is_untrusted: bool  # whether the model had read untrusted text when it wrote these calls
    budget: Budget | None = None
    depth: int = 0  # how many chats this one runs inside


def instructions(tools: Iterable[Tool], *, names_only: bool) -> str:
    entries = []
    for tool in tools:
        shape = None if names_only else tool.binding.shape
        entries.append(_entry(tool.name, tool.description, shape, tool.binding.has_marks))
    if not entries:
        return ""
    listing = "\n".join(entries)
    return f"{_OPENING}{listing}{_CLOSING}{_NAMES_ENDING if names_only else CALL_FORM}"


@lru_cache(maxsize=4096)
def _entry(name: str, description: str, shape: Shape | None, has_marks: bool) -> str:
    # The name stands as a call spells it. Shown bare, a dotted name loses its first part in a small model's call.
    lines = [f'"name": {dumps(name)} - {one_line(description)}'.removesuffix(" - ")]
    if shape:
        if has_marks:
            shape = Shape(without_marks(shape.schema))
        if (whole := kind(shape.options)) != "object":
            lines.append(f"Arguments: {whole}")
        elif any(option.child("\0") for option in shape.options):
            lines.append("Arguments may have any names.")
        lines += outline(shape.options)
        if len(lines) == 1:
            lines.append("It takes no arguments.")  # or small models borrow another tool's
    return escape_markup("\n".join(lines))
