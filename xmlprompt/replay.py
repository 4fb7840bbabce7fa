"""Remembering what an iterator gave for as long as it lives, so that it renders the same twice, in any thread."""

import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from itertools import count, islice
from typing import Any


class _Reading:
    """What one iterator gave. Its lock is its own, so a slow iterator holds up only those who wait for its items."""

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.items: list[Any] = []
        self.has_failed = self.has_ended = False


_readings: dict[int, _Reading] = {}
# Built-in iterators (map, zip, ...) take no weak reference. Holding them keeps their ids from being reused.
_held: dict[int, Iterator[Any]] = {}
_sweep_at = 0
_lock = threading.RLock()


def replay(items: Iterable[Any]) -> Iterable[Any]:
    """The items from their start, also if they are an iterator's that has been read here before."""
    return _replayed(items) if isinstance(items, Iterator) else items


def _replayed(iterator: Iterator[Any]) -> Iterator[Any]:
    reading = _reading_of(iterator)
    for index in count():
        with reading.lock:
            if index == len(reading.items):
                if reading.has_failed:  # what is left of it would pass for the whole
                    raise ValueError("An iterator in this prompt failed when it was first rendered. Give it a new one.")
                if reading.has_ended:
                    return
                reading.has_failed = True  # unless the next line returns
                reading.items.extend(islice(iterator, 1))
                reading.has_failed, reading.has_ended = False, index == len(reading.items)
                if reading.has_ended:
                    return
        yield reading.items[index]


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
