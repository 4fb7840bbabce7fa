"""Text from outside, and a way to learn whether showing a value has put such text into the output."""

from contextvars import ContextVar
from typing import Any, Self


class UntrustedText(str):
    """Text that holds words from outside. `own` is the same text without them."""

    own: str

    def __new__(cls, text: str, own: str = "") -> Self:
        made = super().__new__(cls, text)
        made.own = own
        return made

    def __prompt__(self) -> Any:
        return from_outside(str(self))


class UntrustedWatch:
    """While it is entered, it notes each value from outside that is shown. With `hides`, those show as None."""

    __slots__ = ("_token", "has_seen", "hides")

    def __init__(self, *, hides: bool = False) -> None:
        self.hides, self.has_seen = hides, False

    def __enter__(self) -> Self:
        self._token = _watch.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _watch.reset(self._token)


_watch: ContextVar[UntrustedWatch | None] = ContextVar("untrusted", default=None)


def from_outside(value: Any) -> Any:
    """Every way of showing a value passes an untrusted field's through here."""
    is_empty = value is None or (isinstance(value, str | list | tuple | dict) and not value)
    if is_empty or not (watch := _watch.get()):
        return value
    watch.has_seen = True
    return None if watch.hides else value
