"""Any Python value as a JSON value."""

import json
import math
from collections.abc import Callable, Iterable, Mapping
from enum import Enum
from typing import Any

from .._values import is_pydantic_model, shown_fields, text_writer

encoders: dict[type, Callable[[Any], Any]] = {}


def to_json(value: Any, fallback: Callable[[Any], Any] = str) -> Any:
    """`fallback` gets what JSON has no form for. A cycle raises RecursionError."""
    cls: Any = type(value)
    if value is None or cls is str or cls is int or cls is bool:
        return value
    for base in cls.__mro__ if encoders else ():
        if base in encoders:
            return to_json(encoders[base](value), fallback)
    if isinstance(value, Enum):
        return to_json(value.value, fallback)
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else fallback(value)
    if isinstance(value, str | int):
        return str.__str__(value) if isinstance(value, str) else int(value)
    if write := text_writer(cls):
        return write(value)
    if is_pydantic_model(cls):
        hidden = cls.model_fields.keys() - set(shown_fields(cls) or ())
        return to_json(value.model_dump(mode="json", by_alias=True, exclude=hidden, fallback=to_json), fallback)
    if hasattr(cls, "to_dict"):
        return to_json(value.to_dict(), fallback)
    if (names := shown_fields(cls)) is not None:
        return {name: to_json(getattr(value, name), fallback) for name in names}
    if isinstance(value, Mapping) or (hasattr(cls, "keys") and hasattr(cls, "__getitem__")):  # such as sqlite3.Row
        return {as_text(to_json(key, fallback)): to_json(item, fallback) for key, item in dict(value).items()}
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray):
        items = [to_json(item, fallback) for item in value]
        return _in_order(items) if isinstance(value, set | frozenset) else items
    return fallback(value)


def as_text(value: Any) -> str:
    """Text as it is, and any other JSON value as JSON."""
    return value if isinstance(value, str) else dumps(value)


def dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _in_order(items: list[Any]) -> list[Any]:
    return sorted(items, key=lambda item: (item, "") if isinstance(item, int | float) else (math.inf, dumps(item)))
