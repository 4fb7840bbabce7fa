"""Which rule renders a class's values. The first that fits wins."""

from collections import UserString
from collections.abc import Callable, Iterable
from enum import Enum
from functools import lru_cache
from numbers import Number
from operator import attrgetter, methodcaller
from typing import Any, Literal

from ..files import File
from ..values import is_mapping, shown_fields, text_writer
from ._options import class_options

Kind = Literal["stand-in", "prompt", "scalar", "text", "file", "to_dict", "record", "mapping", "items", "opaque"]
MAX_DEPTH = 100


@lru_cache(maxsize=1024)
def kind_of(cls: Any) -> tuple[Kind, Callable[[Any], Any]]:
    """A class's kind, and the function that gives a value's stand-in, or its text if it has any."""
    if callable(getattr(cls, "__prompt__", None)):
        return "stand-in", methodcaller("__prompt__")
    if class_options(cls) is not None:
        return "prompt", str
    if issubclass(cls, Enum):
        return "stand-in", attrgetter("value")
    if cls is bool:
        return "scalar", {True: "true", False: "false"}.__getitem__
    if cls is type(None):
        return "scalar", lambda _: ""
    # The built-in's own method, so that a subclass can't change how its value is written.
    if issubclass(cls, int | float):
        return "scalar", int.__repr__ if issubclass(cls, int) else float.__repr__
    if issubclass(cls, str):
        return "text", str.__str__
    if issubclass(cls, File):
        return "file", str
    if issubclass(cls, Number):
        return "scalar", _own_text
    if writer := text_writer(cls):
        return "scalar", writer
    if callable(getattr(cls, "to_dict", None)):
        return "to_dict", str
    if shown_fields(cls) is not None:
        return "record", str
    if is_mapping(cls):
        return "mapping", str
    if issubclass(cls, Iterable) and not issubclass(cls, bytes | bytearray | memoryview | UserString):
        return "items", str
    return ("opaque", str) if cls.__str__ is object.__str__ else ("text", _own_text)


def flat_text(value: Any, max_length: int | None = None) -> str | None:
    """A value as unescaped text, for a key or an attribute; None if it needs elements or has no text."""
    for _ in range(MAX_DEPTH):
        kind, convert = kind_of(type(value))  # type: ignore[arg-type]
        if kind == "text":
            return cut(convert(value), max_length)
        if kind != "stand-in":
            return convert(value) if kind == "scalar" else None
        value = convert(value)
    return None


def cut(text: str, max_length: int | None) -> str:
    return text if max_length is None or len(text) <= max_length else text[:max_length] + "…[truncated]"


def _own_text(value: object) -> str:
    # `__str__` may return a subclass of str, such as Markup, whose `replace` would undo the escaping.
    return str.__str__(str(value))
