"""What prompts and tools both need to know of a value: the fields of a record, and a scalar as text."""

import dataclasses
import sys
from collections.abc import Callable
from datetime import date, time, timedelta
from functools import lru_cache
from typing import Any


@lru_cache(maxsize=1024)
def shown_fields(cls: Any) -> tuple[str, ...] | None:
    """The fields that a model may see of a dataclass, NamedTuple, attrs or pydantic class; None for other classes."""
    if dataclasses.is_dataclass(cls):
        names = [field.name for field in dataclasses.fields(cls) if field.repr]
    elif is_named_tuple(cls):
        names = list(cls._fields)
    elif hasattr(cls, "__attrs_attrs__"):
        names = [field.name for field in cls.__attrs_attrs__ if field.repr]
    elif is_pydantic_model(cls):
        names = [name for name, field in cls.model_fields.items() if field.repr and not field.exclude]
    else:
        return None
    return tuple(name for name in names if not name.startswith("_"))


def is_named_tuple(cls: type) -> bool:
    return issubclass(cls, tuple) and hasattr(cls, "_fields")


def is_mapping(cls: type) -> bool:
    """As `dict()` judges it, so that database rows count."""
    return hasattr(cls, "keys") and hasattr(cls, "__getitem__")


def is_pydantic_model(cls: type) -> bool:
    return hasattr(cls, "model_validate_json") and hasattr(cls, "model_fields")


def derives_from(cls: type, name: str) -> bool:
    """`issubclass` without an import: a class can derive only from one whose module is loaded."""
    module, _, base = name.rpartition(".")
    return issubclass(cls, getattr(sys.modules.get(module), base, ()))


def text_writer(cls: type) -> Callable[[Any], str] | None:
    """How a date, time, duration, Decimal, UUID or path becomes text; None for other classes."""
    if issubclass(cls, date | time):
        return cls.isoformat
    if issubclass(cls, timedelta):
        return _iso_duration
    if derives_from(cls, "decimal.Decimal"):
        return "{:f}".format
    if derives_from(cls, "uuid.UUID") or derives_from(cls, "pathlib.PurePath"):
        return str
    return None


def _iso_duration(value: timedelta) -> str:
    if value < timedelta(0):
        return "-" + _iso_duration(-value)
    hours, rest = divmod(value.seconds, 3600)
    minutes, seconds = divmod(rest, 60)
    exact_seconds = f"{seconds}.{value.microseconds:06}".rstrip("0").rstrip(".")
    clock = "".join(f"{n}{unit}" for n, unit in ((hours, "H"), (minutes, "M"), (exact_seconds, "S")) if str(n) != "0")
    if not value.days:
        return f"PT{clock or '0S'}"
    return f"P{value.days}DT{clock}" if clock else f"P{value.days}D"
