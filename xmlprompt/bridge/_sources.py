"""What has been said in a conversation by anyone but the model."""

import html
import json
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from typing import Any

from ..messages import Message, ResultPart
from ._call import NOT_RUN
from ._instructions import without_instructions

# How our notes on a result begin. What follows them is the model's own.
AFTER_QUESTIONS = "After questions to you, the arguments were "
AFTER_EDIT = "The user changed the arguments to "
LEFT_OUT = "Left out, because nobody gave the value: "

_DENIED = f"{NOT_RUN}the user denied this call."
_XML_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-fA-F]{1,6});")
_RESULT_START = re.compile(r'(?:Result of \S+: )?(?=\{"success": )')
_FROM_RESULT_ON = re.compile(r'(?:Result of \S+: )?\{("|&quot;)success\1: .*')
_NOTE = re.compile("|".join(map(re.escape, (AFTER_QUESTIONS, AFTER_EDIT, LEFT_OUT))))


def source_texts(messages: Iterable[Message]) -> list[str]:
    """The texts of the user, the system prompt and the tools, without our own instructions, refusals and notes."""
    parts = (part for message in messages if message.role != "assistant" for part in message.parts)
    written = (without_instructions(str(part)) for part in parts if isinstance(part, str | ResultPart))
    texts = [leaf for text in written for leaf in _leaves(_FROM_RESULT_ON.sub(_with_results_read, text))]
    # A prompt's XML escapes what the user wrote, and the model may copy either spelling.
    return texts + [_unescaped(text) for text in texts if _XML_ESCAPE.search(text)]


def _unescaped(text: str) -> str:
    return _XML_ESCAPE.sub(lambda found: html.unescape(found[0]), text)


def _with_results_read(found: re.Match[str]) -> str:
    """The rest of a line, with the text of each result. An app may have put them after its words, or into a prompt."""
    line, at, pieces = found[0] if found[1] == '"' else _unescaped(found[0]), 0, []
    with suppress(ValueError, RecursionError):
        while start := _RESULT_START.search(line, at):
            result, end = json.JSONDecoder().raw_decode(line, start.end())
            pieces += [line[at : start.start()], _result_text(result)]
            at = end
    return "\n\n".join([*pieces, line[at:]])


def _result_text(result: dict[str, Any]) -> str:
    message = _NOTE.split(str(result.pop("message", "")))[0]
    if message.startswith(NOT_RUN):
        return message.removeprefix(_DENIED) if message.startswith(_DENIED) else ""
    if _is_tool_listing(result.get("data")):
        return message
    return "\n\n".join([message, *_leaves([value for key, value in result.items() if key != "success"])])


def _is_tool_listing(data: Any) -> bool:
    """Whether this is what a search for tools found. The examples in their descriptions are nobody's values."""
    fields = {"name", "description", "arguments"}
    return isinstance(data, list) and all(isinstance(item, dict) and item.keys() == fields for item in data)


def _leaves(value: Any) -> Iterator[str]:
    """The keys and values in JSON data. JSON text is read as well where escapes hide what it says."""
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), dict | list):
            waiting += reversed([*value, *value.values()] if isinstance(value, dict) else value)
        elif value is not None:
            yield str(value)
        if isinstance(value, str) and value.startswith(("{", "[")) and "\\" in value:
            with suppress(ValueError, RecursionError):
                waiting.append(json.loads(value))
