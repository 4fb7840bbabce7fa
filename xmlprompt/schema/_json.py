"""Any Python value as a JSON value."""

import json
import math
import re
from collections.abc import Callable, Iterable
from enum import Enum
from functools import partial
from typing import Any

from ..values import is_mapping, is_pydantic_model, shown_fields, text_writer

encoders: dict[type, Callable[[Any], Any]] = {}


def opaque_text(value: Any) -> str:
    """The text of a value that JSON has no form for, without memory addresses, which tell a model nothing."""
    return re.sub(rf"(?i) at 0x(?:0*{id(value):x}\b|[0-9a-f]{{6,}}(?=[>,;]))", "", str(value))


def to_json(value: Any, fallback: Callable[[Any], Any] = opaque_text) -> Any:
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
        convert = partial(to_json, fallback=fallback)
        return convert(value.model_dump(mode="json", by_alias=True, exclude=_hidden(value), fallback=convert))
    if hasattr(cls, "to_dict"):
        data = to_json(value.to_dict(), fallback)
        return {key: data[key] for key in data if not key.startswith("_")} if isinstance(data, dict) else data
    if hasattr(cls, "tolist"):  # numpy's numbers and arrays
        return to_json(value.tolist(), fallback)
    if (names := shown_fields(cls)) is not None:
        return {name: to_json(getattr(value, name), fallback) for name in names}
    if is_mapping(cls):
        return {as_text(to_json(key, fallback)): to_json(item, fallback) for key, item in dict(value).items()}
    if isinstance(value, Iterable) and not isinstance(value, bytes | bytearray):
        items = [to_json(item, fallback) for item in value]
        return _in_order(items) if isinstance(value, set | frozenset) else items
    return fallback(value)


def _hidden(value: Any) -> Any:
    """What a pydantic model must not show, at any depth, in the form of its `exclude` option."""
    cls: Any = type(value)
    if getattr(cls, "__pydantic_root_model__", False):
        return _hidden(value.root)
    if (shown := shown_fields(cls)) is not None and not isinstance(value, tuple):
        names = getattr(cls, "model_fields", None) or getattr(cls, "__dataclass_fields__", ())
        parts = {name: name not in shown or _hidden(getattr(value, name)) for name in names}
    else:
        items = (
            value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list | tuple) else ()
        )
        parts = {key: _hidden(item) for key, item in items}
    return {key: part for key, part in parts.items() if part}


def as_text(value: Any) -> str:
    """Text as it is, and any other JSON value as JSON."""
    return value if isinstance(value, str) else dumps(value)


def dumps(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def _in_order(items: list[Any]) -> list[Any]:
    return sorted(items, key=lambda item: (item, "") if isinstance(item, int | float) else (math.inf, dumps(item)))
