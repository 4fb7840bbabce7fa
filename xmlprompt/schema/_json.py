"""Any Python value as a JSON value."""

import json
import math
import sys
from collections.abc import Iterable, Sized
from itertools import count
from typing import Any, cast

from ..fields import aliases_of
from ..files import File
from ..values import MAX_EXACT_DIGITS, Unshowable, kind_of

_MAX_DEPTH = 200
_MAX_ITEMS_READ = 100_000
_MAX_CHARS_READ = 10_000_000
_ALWAYS_WRITABLE_BITS = 2000
_FLOAT_DIGITS = sys.float_info.dig

dumps = json.JSONEncoder(ensure_ascii=False).encode  # `json.dumps` would make an encoder each time


def to_json(value: Any, *, files: list[File] | None = None, errors: list[Exception] | None = None) -> Any:
    """What a model may see of a value, as plain data that `json` can write and read back.

    Generators are used up. Endless ones and very deep nesting end in a mark. A cycle raises RecursionError.

    Args:
        value: Any value.
        files: Gets each `File`, whose placeholder stands in the data.
        errors: Gets the error of each part that can't be shown, and a note stands in its place. Otherwise it raises.
    """
    return value if type(value) is str else _Converter(files, errors, False).convert(value)


def to_data(value: Any) -> Any:
    """A value as a model would write it for its type. Raises Unshowable if it has no such form."""
    return _Converter(None, None, True).convert(value)


def message_text(message: object) -> str:
    """A message, or an exception's, as text. The `str` of a record would spell out its hidden fields."""
    if isinstance(message, BaseException) and type(message).__str__ is BaseException.__str__:
        message = message.args[0] if len(message.args) == 1 else Exception(*message.args)
    elif isinstance(message, BaseException):
        return str(message)
    return as_text(to_json(message, errors=[]))


def key_text(key: object) -> str:
    """A mapping's key as text. Its `repr` might spell out a hidden field."""
    return key if type(key) is str else as_text(to_json(key))


def step_text(step: object) -> str:
    """A key or an index as a step of a path."""
    if isinstance(step, str):
        return f".{step}" if step.isidentifier() else f"[{str(step)!r}]"
    return f"[{as_text(to_json(step, errors=[]))}]"


class _Converter:
    def __init__(self, files: list[File] | None, errors: list[Exception] | None, as_data: bool) -> None:
        self._files, self._errors, self._as_data = files, errors, as_data
        self._steps: dict[int, object] = {}  # the key or index of each value that is open, by its id
        self._items_read = self._chars_read = self._open_iterators = 0

    def convert(self, value: Any, step: object = None) -> Any:
        cls = type(value)
        if self._open_iterators:
            self._chars_read += len(value) + 4 if cls is str else 4  # about what JSON spends on a value
        if value is None or cls is str or cls is bool or (cls is float and math.isfinite(value)):
            return value
        if cls is int:
            return value if value.bit_length() < _ALWAYS_WRITABLE_BITS else _huge_integer(value)
        if id(value) in self._steps:
            raise RecursionError(f"A {cls.__name__} contains itself, so it has no JSON form.")
        if len(self._steps) >= _MAX_DEPTH:
            return "… [cut: nested too deeply]"
        self._steps[id(value)] = step
        try:
            return self._by_kind(value)
        except Exception as error:
            self._report(error)
            return f"[not shown: {cls.__name__}]"
        finally:
            del self._steps[id(value)]

    def _report(self, error: Exception) -> None:
        """One broken part must not cost the data around it."""
        if self._errors is None or isinstance(error, RecursionError):
            raise error
        path = "data" + "".join(step_text(step) for step in self._steps.values() if step is not None)
        if isinstance(error, Unshowable):
            error = TypeError(f"{path}: {error}")
        else:
            error.add_note(f"It was raised when {path} was read.")
        self._errors.append(error)

    def _by_kind(self, value: Any) -> Any:
        kind, read = kind_of(type(value), self._as_data)
        content = read(value)
        match kind:
            case "items" | "open file":
                if isinstance(content, range) or not isinstance(content, Sized):
                    return self._limited_items(content)
                items = list(map(self.convert, cast(Iterable[Any], content), count()))
                return _in_order(items) if isinstance(content, set | frozenset) else items
            case "mapping":
                return self._object(content)
            case "record" | "fields":
                aliases = aliases_of(content.cls, self._as_data)
                return self._object((aliases.get(name, name), item) for name, item in content.values.items())
            case "frame":  # names once and then rows, so that labels may repeat
                return self.convert({"columns": content[0], "rows": list(zip(*content[1], strict=True))})
            case "bytes":
                return self.convert(_from_bytes(content))
            case "primitive" if type(content) is float and not math.isfinite(content):
                return self._described(content)
            case "file":
                if self._files is not None:
                    self._files.append(content)
                return self._described(content)
        return self.convert(content)

    def _described(self, value: object) -> str:
        if self._as_data:
            raise Unshowable(f"JSON has no form for {value}.")
        return str(value)

    def _object(self, members: Iterable[tuple[Any, Any]]) -> Any:
        """An object, or [key, value] pairs where two keys have the same text and one would be lost."""
        pairs = []
        for key, item in members:
            pairs.append([self.convert(key), self.convert(item, key)])
        result = {as_text(key): item for key, item in pairs}
        return result if len(result) == len(pairs) else pairs

    def _limited_items(self, source: Iterable[Any]) -> list[Any]:
        """The items of what may never end. All such sources in a value share one allowance."""
        items: list[Any] = []
        self._open_iterators += 1
        try:
            for item in source:
                if self._items_read >= _MAX_ITEMS_READ or self._chars_read >= _MAX_CHARS_READ:
                    items.append("… [cut: more items were not read]")
                    break
                self._items_read += 1
                items.append(self.convert(item, len(items)))
        except Exception as error:
            self._report(error)
            items.append("… [cut: reading the next item failed]")
        self._open_iterators -= 1
        return items


def _huge_integer(value: int) -> int | str:
    """Past Python's limit on digits, `json` can neither write a number nor read it, so it becomes text."""
    from decimal import Decimal

    if (exponent := math.log10(abs(value))) >= MAX_EXACT_DIGITS:
        return f"about {'-' * (value < 0)}{10 ** (exponent % 1):.6f}e+{int(exponent)}"
    digits = str(Decimal(value))
    default_limit = sys.int_info.default_max_str_digits  # another process may have to read it
    limit = min(sys.get_int_max_str_digits() or default_limit, default_limit)
    return value if len(digits.lstrip("-")) <= limit else digits


def _from_bytes(data: bytes | bytearray) -> Any:
    try:
        return data.decode()
    except UnicodeDecodeError:
        from binascii import b2a_base64

        return {"base64": b2a_base64(data, newline=False).decode()}


class LongNumber(float):
    """A JSON number that a float may not hold. Its `text` has all the digits, for a type that must be exact."""

    text: str


def read_float(text: str) -> float:
    value = float(text)
    if len(text) <= _FLOAT_DIGITS and "e" not in text and "E" not in text:
        return value
    digits = text.lower().partition("e")[0].replace(".", "").strip("+-0")
    if not digits or (len(digits) <= _FLOAT_DIGITS and sys.float_info.min < abs(value) < 2**53):
        return value
    number = LongNumber(value)
    number.text = text
    return number


def as_text(value: Any) -> str:
    """Text as it is, and any other JSON value as JSON."""
    return value if isinstance(value, str) else dumps(value)


def _in_order(items: list[Any]) -> list[Any]:
    return sorted(items, key=lambda item: (item, "") if isinstance(item, int | float) else (math.inf, dumps(item)))
