"""What has been said in a conversation by anyone but the model."""

import html
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..messages import Message, ResultPart
from ._call import NOT_RUN
from ._instructions import without_instructions

# How our notes on a result begin. What follows them is the model's own.
AFTER_QUESTIONS = "After questions to you, the arguments were "
LEFT_OUT = "Left out, because nobody gave the value: "

_DENIED = f"{NOT_RUN}the user denied this call."
_XML_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-fA-F]{1,6});")
_RESULT_LINE = re.compile(r'(?m)^(?:Result of \S+: )?(\{"success": .*\})\r?$')


def source_texts(messages: Iterable[Message]) -> list[str]:
    """The texts of the user, the system prompt and the tools, without our own instructions, refusals and notes."""
    parts = (part for message in messages if message.role != "assistant" for part in message.parts)
    written = (without_instructions(str(part)) for part in parts if isinstance(part, str | ResultPart))
    texts = [_RESULT_LINE.sub(_result_text, text) for text in written]
    # A prompt's XML escapes what the user wrote, and the model may copy either spelling.
    return texts + [_XML_ESCAPE.sub(lambda found: html.unescape(found[0]), text) for text in texts if "&" in text]


def _result_text(line: re.Match[str]) -> str:
    try:
        result = json.loads(line[1])
    except (ValueError, RecursionError):
        return line[0]
    message = str(result.pop("message", "")).partition(LEFT_OUT)[0].partition(AFTER_QUESTIONS)[0]
    if message.startswith(NOT_RUN):
        return message.removeprefix(_DENIED) if message.startswith(_DENIED) else ""
    if _is_tool_listing(result.get("data")):
        return message
    return "\n".join([message, *_leaves([value for key, value in result.items() if key != "success"])])


def _is_tool_listing(data: Any) -> bool:
    """Whether this is what a search for tools found. The examples in their descriptions are nobody's values."""
    fields = {"name", "description", "arguments"}
    return isinstance(data, list) and all(isinstance(item, dict) and item.keys() == fields for item in data)


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        yield from (leaf for item in value for leaf in _leaves(item))
    elif value is not None:
        yield str(value)
