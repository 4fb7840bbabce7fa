"""Remembering what an iterator gave for as long as it lives, so that it renders the same twice."""

import sys
import weakref
from collections.abc import Iterator
from typing import Any

_items: dict[int, list[Any]] = {}
# Built-in iterators (map, zip, ...) take no weak reference. Holding them keeps their ids from being reused.
_held: dict[int, Iterator[Any]] = {}
_sweep_at = 0


def replay(iterator: Iterator[Any]) -> list[Any]:
    key = id(iterator)
    if key not in _items:
        items = list(iterator)
        try:
            weakref.finalize(iterator, _items.pop, key, None)
        except TypeError:
            _sweep()
            _held[key] = iterator
        _items[key] = items
    return _items[key]


def _sweep() -> None:
    """Forget the held iterators that nothing else refers to. Waiting until they double keeps the cost linear."""
    global _sweep_at
    if len(_held) < _sweep_at:
        return
    for key in list(_held):
        if sys.getrefcount(_held.get(key)) <= 2:  # `_held` and the argument
            _items.pop(key, None)
            _held.pop(key, None)
    _sweep_at = 2 * len(_held)
