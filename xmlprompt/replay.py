"""Remembering what an iterator gave for as long as it lives, so that it renders the same twice, in any thread."""

import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from itertools import count
from typing import Any

# What each iterator gave, by its id. The lock is its own, so a slow one holds up only those who wait for its items.
_readings: dict[int, tuple[Any, list[Any]]] = {}
# Built-in iterators (map, zip, ...) take no weak reference. Holding them keeps their ids from being reused.
_held: dict[int, Iterator[Any]] = {}
_sweep_at = 0
_readings_lock = threading.RLock()
_ENDED, _FAILED = object(), object()


def replay(items: Iterable[Any]) -> Iterable[Any]:
    """The items from their start, also if they are an iterator's that has been read here before."""
    return _replayed(items) if isinstance(items, Iterator) else items


def _replayed(iterator: Iterator[Any]) -> Iterator[Any]:
    key = id(iterator)
    with _readings_lock:
        if key not in _readings:
            try:
                weakref.finalize(iterator, _readings.pop, key, None)
            except TypeError:
                _sweep()
                _held[key] = iterator
        lock, items = _readings.setdefault(key, (threading.RLock(), []))
    for index in count():
        with lock:
            if index == len(items):
                items.append(_FAILED)  # unless the next line returns
                items[index] = next(iterator, _ENDED)
        if items[index] is _ENDED:
            return
        if items[index] is _FAILED:  # what is left of it would pass for the whole
            raise ValueError("An iterator in this prompt failed when it was first rendered. Give it a new one.")
        yield items[index]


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
