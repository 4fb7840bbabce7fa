"""What has been said in a conversation by anyone but the model."""

import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

from ..messages import Message, ResultPart
from ._call import NOT_RUN

_RESULT_LINE = re.compile(r'(?m)^Result of \S+: (\{"success": .*\})$')


def source_texts(messages: Iterable[Message]) -> list[str]:
    """The texts of the user, the system prompt and the tools. A refusal is left out, as it quotes the model."""
    parts = (part for message in messages if message.role != "assistant" for part in message.parts)
    return [_RESULT_LINE.sub(_result_text, str(part)) for part in parts if isinstance(part, str | ResultPart)]


def _result_text(line: re.Match[str]) -> str:
    try:
        result = json.loads(line[1])
    except (ValueError, RecursionError):
        return line[0]
    message = str(result.get("message", ""))
    return "" if message.startswith(NOT_RUN) else "\n".join([message, *_leaves(result.get("data"))])


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        value = [*value, *value.values()]
    if isinstance(value, list):
        yield from (leaf for item in value for leaf in _leaves(item))
    elif value is not None:
        yield str(value)
