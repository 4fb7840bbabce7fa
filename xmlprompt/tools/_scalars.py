"""Codecs for single values. A codec is a type's schema and its decoder, made together so that they cannot drift."""

import math
import os
import re
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from functools import partial
from typing import Any, NamedTuple

from ..schema import Schema, dumps, expected, invalid, json_type, to_json
from ..values import derives_from


class Codec(NamedTuple):
    schema: Schema
    decode: Callable[[Any], Any]  # JSON value to Python value, or ArgumentError


def _exactly(cls: type, what: str) -> Callable[[Any], Any]:
    def decode(value: Any) -> Any:
        if isinstance(value, cls):
            return value
        raise expected(what, value)

    return decode


def _integer(value: Any) -> int:
    if type(value) is int:
        return value
    if type(value) is float and value.is_integer():  # JSON Schema counts 3.0 as an integer
        return int(value)
    raise expected("an integer", value)


def _number(value: Any) -> float:
    if type(value) is float and math.isfinite(value):
        return value
    if type(value) is int and value.bit_length() < 1024:
        return float(value)
    raise expected("a finite number", value)


def _decimal(cls: Any, value: Any) -> Any:
    if type(value) is int or (type(value) is float and math.isfinite(value)):
        if type(value) is float and float(f"{value:.15g}") != value:
            raise invalid("has more digits than a JSON number keeps; write it in quotes")
        return cls(value if type(value) is int else repr(value))
    if isinstance(value, str) and re.fullmatch(_DECIMAL, value):
        return cls(value)
    raise expected("a decimal number", value)


def any_json(value: Any) -> Any:
    """A copy, so that a tool cannot change the record of its call."""
    kind = json_type(value)
    if kind == "array":
        return [any_json(item) for item in value]
    if kind == "object" and all(isinstance(key, str) for key in value):
        return {key: any_json(item) for key, item in value.items()}
    if kind in (None, "object") or (kind == "number" and not math.isfinite(value)):
        raise expected("a JSON value", value)
    return value


def text_codec(format_name: str, pattern: str, parse: Callable[[str], Any], what: str) -> Codec:
    """The pattern keeps out what Python's parsers would take but the format does not, such as 20270309."""

    def decode(value: Any) -> Any:
        if isinstance(value, str) and re.fullmatch(pattern, value, re.ASCII | re.IGNORECASE):
            try:
                return parse(value)
            except (ValueError, OverflowError):
                pass
        raise expected(what, value)

    return Codec({"type": "string", "format": format_name}, decode)


def _duration(text: str) -> timedelta:
    units = {"W": "weeks", "D": "days", "H": "hours", "M": "minutes", "S": "seconds"}
    size = timedelta(**{units[unit]: float(amount) for amount, unit in re.findall(r"([\d.]+)(\w)", text.upper())})
    return -size if text.startswith("-") else size


def choice_codec(choices: Iterable[Any]) -> Codec:
    """For the values of a Literal or the members of an Enum."""
    pairs = [(to_json(choice), choice) for choice in choices]
    values = [value for value, _ in pairs]
    table = {choice_key(value): choice for value, choice in pairs}
    types = {json_type(value) for value in values}
    what = "one of " + ", ".join(map(dumps, values))

    def decode(value: Any) -> Any:
        try:
            return table[value if type(value) is str else choice_key(value)]
        except (KeyError, TypeError):
            raise expected(what, value) from None

    return Codec({"type": types.pop(), "enum": values} if len(types) == 1 else {"enum": values}, decode)


def choice_key(value: Any) -> Any:
    """Keeps true apart from 1, which Python holds equal."""
    if isinstance(value, list):
        return (list, *map(choice_key, value))
    if isinstance(value, dict):
        return frozenset((key, choice_key(item)) for key, item in value.items())
    return (bool, value) if isinstance(value, bool) else value


def library_codec(cls: type) -> Codec | None:
    """For the scalars whose modules are slow to import."""
    if derives_from(cls, "decimal.Decimal"):
        return Codec({"type": ["number", "string"], "pattern": f"^{_DECIMAL}$"}, partial(_decimal, cls))
    if derives_from(cls, "uuid.UUID"):
        return text_codec("uuid", r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", cls, "a UUID, with its hyphens")
    if cls is os.PathLike:
        from pathlib import Path

        return _path_codec(Path)
    return _path_codec(cls) if derives_from(cls, "pathlib.PurePath") else None


def _path_codec(cls: Callable[[str], Any]) -> Codec:
    def decode(value: Any) -> Any:
        if not isinstance(value, str) or not value:  # Path("") would be the current folder
            raise expected("a path", value)
        if "\0" in value:
            raise invalid("a path cannot hold a null character")
        return cls(value)

    return Codec({"type": "string", "format": "path", "minLength": 1}, decode)


_DECIMAL = r"-?[0-9]+(\.[0-9]+)?"
_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"([01]\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?[0-5]\d)?"
_AMOUNT = r"\d+(\.\d+)?"
_DURATION = rf"-?P(?=.)({_AMOUNT}W)?({_AMOUNT}D)?(T(?=.)({_AMOUNT}H)?({_AMOUNT}M)?({_AMOUNT}S)?)?"

ANY = Codec({}, any_json)
SCALARS: dict[Any, Codec] = {
    Any: ANY,
    object: ANY,
    type(None): Codec({"type": "null"}, _exactly(type(None), "null")),
    bool: Codec({"type": "boolean"}, _exactly(bool, "true or false")),
    int: Codec({"type": "integer"}, _integer),
    float: Codec({"type": "number"}, _number),
    str: Codec({"type": "string"}, _exactly(str, "a string")),
    date: text_codec("date", _DATE, date.fromisoformat, "a real date, as YYYY-MM-DD"),
    time: text_codec("time", _TIME, lambda text: time.fromisoformat(text.upper()), "a time, as HH:MM:SS"),
    datetime: text_codec(
        "date-time",
        f"{_DATE}[T ]{_TIME}",
        lambda text: datetime.fromisoformat(text.upper()),
        "a real date and time, as YYYY-MM-DDTHH:MM:SS",
    ),
    timedelta: text_codec("duration", _DURATION, _duration, "an ISO 8601 duration with no years or months (P1DT2H30M)"),
}
