"""What prompts and tools both need to know of a value: the fields of a record, and a scalar as text."""

import dataclasses
import sys
import threading
import weakref
from collections.abc import Callable, Iterator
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


class _Reading:
    """What one iterator gave. Its lock is its own, so a slow iterator holds up only those who wait for its items."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.items: list[Any] | None = None
        self.has_started = False


_readings: dict[int, _Reading] = {}
# Built-in iterators (map, zip, ...) take no weak reference. Holding them keeps their ids from being reused.
_held: dict[int, Iterator[Any]] = {}
_sweep_at = 0
_lock = threading.RLock()


def replay(iterator: Iterator[Any]) -> list[Any]:
    """All the items of an iterator, also if it has been rendered before."""
    reading = _reading_of(iterator)
    with reading.lock:
        if reading.items is None:
            if reading.has_started:  # what is left of it would pass for the whole
                raise ValueError("An iterator in this prompt failed when it was first rendered. Give it a new one.")
            reading.has_started = True
            reading.items = list(iterator)
        return reading.items


def _reading_of(iterator: Iterator[Any]) -> _Reading:
    key = id(iterator)
    with _lock:
        if key not in _readings:
            try:
                weakref.finalize(iterator, _readings.pop, key, None)
            except TypeError:
                _sweep()
                _held[key] = iterator
            _readings[key] = _Reading()
        return _readings[key]


def _sweep() -> None:
    """Forget the held iterators that nothing else refers to. Waiting until they double keeps the cost linear."""
    global _sweep_at
    if len(_held) < _sweep_at:
        return
    for key in list(_held):
        if sys.getrefcount(_held.get(key)) <= 2:  # `_held` and the argument
            _readings.pop(key, None)
            _held.pop(key, None)
    _sweep_at = 2 * len(_held)
