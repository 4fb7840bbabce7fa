"""How results go back to the model: a line of JSON each, which the text inside cannot break out of."""

from bisect import bisect_right
from typing import Any

from ..reader import escape_markup
from ..schema import as_text, dumps

_MARK = "… [cut: {:,} more characters]"
_LEAST_FOR_A_TAIL = 100


def result_json(ok: bool, message: str, data: Any, max_chars: int) -> str:
    """A result as the model gets it. Message and data together take at most `max_chars`, escapes included."""
    parts = {"message": message} if message else {}
    if data is not None:
        parts["data"] = data
    written = {name: _written(value) for name, value in parts.items()}
    sizes = {name: len(written[name]) - 2 * isinstance(value, str) for name, value in parts.items()}
    if (total := sum(sizes.values())) > max_chars:
        for name, size in sizes.items():
            room = max(max_chars - (total - size), max_chars // len(parts))  # half, and what the other leaves
            if size > room:
                written[name] = _written(_cut(as_text(parts[name]), room))
    members = [f'"success": {dumps(ok)}', *(f'"{name}": {text}' for name, text in written.items())]
    return "{" + ", ".join(members) + "}"


def _written(value: Any) -> str:
    return escape_markup(dumps(value))


def _cut(text: str, room: int) -> str:
    """The start of the text and its end, where a log has its verdict. A very small room goes to the start alone."""
    if room < _LEAST_FOR_A_TAIL:
        head = _longest(text[:room], room)
        return head + _MARK.format(len(text) - len(head))
    half = (room - len(_MARK.format(len(text))) - len(" …")) // 2
    head, tail = _longest(text[:half], half), _longest(text[-half:], half, from_end=True)
    return f"{head}{_MARK.format(len(text) - len(head) - len(tail))} …{tail}"


def _longest(text: str, room: int, *, from_end: bool = False) -> str:
    """As much of the text as fits the room once it is escaped."""

    def piece(length: int) -> str:
        return text[len(text) - length :] if from_end else text[:length]

    return piece(bisect_right(range(1, len(text) + 1), room, key=lambda length: len(_written(piece(length))) - 2))
