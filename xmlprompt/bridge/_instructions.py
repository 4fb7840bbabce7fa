"""What a model is told of the tools."""

import re
from collections.abc import Iterable
from functools import lru_cache

from ..reader import CALL_FORM, NAMES_FORM, escape_markup
from ..schema import Shape, dumps, kind, one_line, outline
from ..tools import Tool, without_marks

_OPENING = "You have these tools:\n<tools>\n"
# Some small models write an answer of their own unless told how a call starts. Urged further, they answer "Hello" with
# a call.
_CLOSING = (
    "\n</tools>\n\nIf no tool fits the request, or a required value is not given, answer in words. "
    "Otherwise reply with only the calls, starting with <call>:\n"
)
_NAMES_ENDING = f"{NAMES_FORM}\nYou will then be asked for the values."


def instructions(tools: Iterable[Tool], *, names_only: bool) -> str:
    listing = "\n".join(_entry(tool.name, tool.description, None if names_only else _shown(tool)) for tool in tools)
    if not listing:
        return ""
    return f"{_OPENING}{listing}{_CLOSING}{_NAMES_ENDING if names_only else CALL_FORM}"


def without_instructions(text: str) -> str:
    """The rest of a prompt into which an app has put the instructions, as they are or as a field of XML."""
    first, *others = re.split(_however_written(_OPENING), text)
    ending = f"{_however_written(_CLOSING)}(?:\\s*(?:{_however_written(CALL_FORM)}|{_however_written(_NAMES_ENDING)}))?"
    return "\n".join([first, *(re.split(ending, other, maxsplit=1)[-1] for other in others)])


@lru_cache
def _however_written(text: str) -> str:
    """A pattern for the text with any indent, line ends and XML escapes."""
    pattern = r"(?:\s|&#\d+;)+".join(map(re.escape, text.split()))
    for character, name in (("<", "lt"), (">", "gt"), ('"', "quot")):
        pattern = pattern.replace(character, f"(?:{character}|&{name};)")
    return pattern


def _shown(tool: Tool) -> Shape:
    return _unmarked(tool._shape) if tool._has_marks else tool._shape


@lru_cache(maxsize=4096)
def _unmarked(shape: Shape) -> Shape:
    return Shape(without_marks(shape.schema))


@lru_cache(maxsize=4096)
def _entry(name: str, description: str, shape: Shape | None) -> str:
    # The name stands as a call spells it. Shown bare, a dotted name loses its first part in a small model's call.
    lines = [f'"name": {dumps(name)} - {one_line(description)}'.removesuffix(" - ")]
    if shape:
        if (whole := kind(shape.options)) != "object":
            lines.append(f"Arguments: {whole}")
        elif any(option.child("\0") for option in shape.options):
            lines.append("Arguments may have any names.")
        lines += outline(shape.options)
        if len(lines) == 1:
            lines.append("It takes no arguments.")  # or small models borrow another tool's
    return escape_markup("\n".join(lines))
