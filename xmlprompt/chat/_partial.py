"""The JSON value in a reply that is still being written."""

import json
import re
from collections.abc import Callable
from typing import Any

from ..events import Partial

_START = re.compile(
    r"\s*+(?:<think>.*?</think>\s*+)?(?:[^`<\[{]*+(?:```\w*+\s*+|(?<=[:\n])|(?<=: )))?(?=[\[{])", re.DOTALL
)
# A string, whole or as far as its escapes are; a bracket; or a number or word that is known to have ended.
_TOKEN = re.compile(
    r'"(?:[^"\\]++|\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4}|\\[^u])*+(?P<closed>"?)'
    r"|[\[\]{},:]|[\w.+-]++(?=[\s,\]}])"
)
_GROWTH = 1.125


class PartialJson:
    """Gives a new value each time that the text has grown by an eighth, so that all of them cost linear time."""

    def __init__(self, accept: Callable[[Any], Any]) -> None:
        self._accept = accept
        self._pieces: list[str] = []
        self._length, self._due_at = 0, 0.0
        self._last: Any = None

    def feed(self, piece: str) -> Partial | None:
        self._pieces.append(piece)
        self._length += len(piece)
        if self._length < self._due_at:
            return None
        self._pieces, self._due_at = ["".join(self._pieces)], self._length * _GROWTH
        try:
            closed = _closed(self._pieces[0])
            value = self._accept(json.loads(closed, strict=False))
        except (ValueError, RecursionError):
            return None
        if not value or closed == self._last:
            return None
        self._last = closed
        return Partial(value)


def _closed(text: str) -> str:
    """The text up to its last whole value, or into a string, with what is open closed."""
    if not (start := _START.match(text)):
        return ""
    closers: list[str] = []
    end, quote, previous = start.end(), "", ""
    for token in _TOKEN.finditer(text, start.end()):
        first = token[0][0]
        is_key = closers[-1:] == ["}"] and previous in "{,"
        if first in "[{":
            closers.append("]" if first == "[" else "}")
        elif first in "]}":
            closers.pop()
        if first in "[]{}" or not (first in ",:" or is_key):
            end, quote = token.end(), '"' if token["closed"] == "" else ""
        if not closers or token["closed"] == "":
            break
        previous = first
    return text[start.end() : end] + quote + "".join(reversed(closers))
