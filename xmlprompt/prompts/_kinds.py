"""Which rule renders a class's values. The first that fits wins."""

import re
from collections import UserString
from collections.abc import Callable, Iterable
from enum import Enum
from functools import lru_cache
from numbers import Number
from operator import attrgetter, methodcaller
from typing import Any, Literal

from ..files import File
from ..values import derives_from, is_mapping, shown_fields, text_writer
from ._layout import Fields
from ._options import class_options
from ._records import serializer_of

Kind = Literal[
    "stand-in", "prompt", "scalar", "text", "bytes", "file", "open file", "picture", "to_dict", "fields", "record",
    "mapping", "array", "items", "opaque",
]  # fmt: skip
MAX_DEPTH = 100

# Control characters that not even a terminal's output has.
_BINARY = re.compile(r"[\0-\x06\x0e-\x19\x1c-\x1f]")


@lru_cache(maxsize=1024)
def kind_of(cls: Any) -> tuple[Kind, Callable[[Any], Any]]:
    """A class's kind, and the function that gives a value's stand-in, or its text if it has any."""
    if callable(getattr(cls, "__prompt__", None)):
        return "stand-in", methodcaller("__prompt__")
    if class_options(cls) is not None:
        return "prompt", str
    if issubclass(cls, Enum):
        return "stand-in", attrgetter("value")
    if cls is bool or derives_from(cls, "numpy.bool_"):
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
    if derives_from(cls, "PIL.Image.Image"):
        return "picture", str
    if issubclass(cls, bytes | bytearray | memoryview):
        return "bytes", _decoded
    if cls is Fields:
        return "fields", str
    if issubclass(cls, Number):
        return "scalar", _own_text
    if writer := text_writer(cls):
        return "scalar", writer
    if callable(getattr(cls, "to_dict", None)):
        return "to_dict", str
    if shown_fields(cls) is not None:
        return ("stand-in", read) if (read := serializer_of(cls)) else ("record", str)
    if is_mapping(cls):
        return "mapping", str
    if issubclass(cls, Iterable) and not issubclass(cls, UserString):
        # A temporary file's wrapper has `read` only on the instance.
        if hasattr(cls, "readline") or derives_from(cls, "tempfile._TemporaryFileWrapper"):
            return "open file", str
        return ("array" if hasattr(cls, "ndim") and hasattr(cls, "item") else "items"), str
    return ("opaque", str) if cls.__str__ is object.__str__ else ("text", _own_text)


def flat_text(value: Any, max_length: int | None = None) -> str | None:
    """A value as unescaped text, for a key or an attribute; None if it needs elements or has no text."""
    for _ in range(MAX_DEPTH):
        kind, convert = kind_of(type(value))  # type: ignore[arg-type]
        if kind == "text" or kind == "bytes":
            text = convert(value)
            return None if text is None else cut(text, max_length)
        if kind != "stand-in":
            return convert(value) if kind == "scalar" else None
        value = convert(value)
    return None


def key_text(key: object) -> str:
    text = None if key is None else flat_text(key)
    return _own_text(key) if text is None else text


def cut(text: str, max_length: int | None) -> str:
    return text if max_length is None or len(text) <= max_length else text[:max_length] + "…[truncated]"


def _decoded(data: bytes) -> str | None:
    """The text that the bytes hold, or None if they are no UTF-8 text."""
    try:
        text = str(data, "utf-8-sig")
    except (UnicodeDecodeError, TypeError):  # a memoryview with gaps is no buffer
        return None
    return None if _BINARY.search(text) or text.startswith("%PDF-") else text  # a PDF may be all ASCII


def _own_text(value: object) -> str:
    # `__str__` may return a subclass of str, such as Markup, whose `replace` would undo the escaping.
    return str.__str__(str(value))
