"""What a model is told of the tools."""

from collections.abc import Iterable
from functools import lru_cache

from ..reader import CALL_FORM, NAMES_FORM, escape_markup
from ..schema import Shape, dumps, kind, one_line, outline
from ..tools import Tool


def instructions(tools: Iterable[Tool], *, names_only: bool) -> str:
    listing = "\n".join(_entry(tool.name, tool.description, None if names_only else tool._shape) for tool in tools)
    if not listing:
        return ""
    form = f"{NAMES_FORM}\nYou will then be asked for the values." if names_only else CALL_FORM
    # A small model that has begun a call can still decline, by leaving the list empty.
    return (
        "Make one or more tool calls when the request needs them. "
        "If no tool can do it, or a required value is not given, answer in words and make no call.\n\n"
        f"Tools:\n<tools>\n{listing}\n</tools>\n\n"
        f"Write calls in this format, or an empty list [] if no call is needed:\n{form}"
    )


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
