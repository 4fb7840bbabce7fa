"""How results go back to the model: a line of JSON each, which the text inside cannot break out of."""

import re
from typing import Any

from ..reader import RESULT_LEAD, escape_markup
from ..schema import as_text, dumps
from ..tools import NAME


def result_json(ok: bool, message: str, data: Any, max_chars: int) -> str:
    payload: dict[str, Any] = {"success": ok}
    if message:
        payload["message"] = _cut(message, max_chars)
    if data is not None:
        room = max(max_chars - len(message), 0)
        payload["data"] = data if len(text := as_text(data)) <= room else _cut(text, room)
    return escape_markup(dumps(payload))


def result_line(name: str, result: str) -> str:
    """The name may be one that the model made up."""
    return f"{RESULT_LEAD}{name if re.fullmatch(NAME, name) else 'call'}: {result}"


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}… [cut: {len(text) - length:,} more characters]"
