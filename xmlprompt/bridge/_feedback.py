"""How results go back to the model: a line of JSON each, which the text inside cannot break out of."""

import re
from typing import Any

from ..tools._json import as_text, dumps
from ..tools._tool import NAME
from ._markers import OLD_MARKER, RESULT_LEAD

# The first character of whatever a chat template or our own reader would take for structure. Other markup is left
# as it is, because models copy values from results.
_STRUCTURE = re.compile(
    r"<(?=[|\uff5c]|/?s>|</?SYS>>|/?\w{1,40}_\w{1,40}+>"
    r"|(?i: {0,3}/? {0,3}(?:\w{1,20}:)?(?:call|tool|function|invoke|result|think|[be]os>|system>|user>|assistant>)))"
    r"|\[(?=/?[A-Z]+(?:_[A-Z]+)+\]|/?(?:INST|THINK|ARGS)\])"
    rf"|\|(?=(?i: *+{OLD_MARKER}))"
    r"|[\x85\u2028\u2029\ud800-\udfff]"
)


def defused(text: str) -> str:
    """Inside a JSON string the escape reads back as the same character."""
    return _STRUCTURE.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def result_json(ok: bool, message: str, data: Any, max_chars: int) -> str:
    payload: dict[str, Any] = {"success": ok}
    if message:
        payload["message"] = _cut(message, max_chars)
    if data is not None:
        room = max(max_chars - len(message), 0)
        payload["data"] = data if len(text := as_text(data)) <= room else _cut(text, room)
    return defused(dumps(payload))


def result_line(name: str, result: str) -> str:
    """The name may be one that the model made up."""
    return f"{RESULT_LEAD}{name if re.fullmatch(NAME, name) else 'call'}: {result}"


def _cut(text: str, length: int) -> str:
    return text if len(text) <= length else f"{text[:length]}… [cut: {len(text) - length:,} more characters]"
