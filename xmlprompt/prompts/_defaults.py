"""Giving each instance of a prompt its own copy of a mutable default."""

import copy
import dataclasses
from collections.abc import Callable
from functools import wraps
from typing import Any


def is_mutable(value: object) -> bool:
    if type(value) is tuple:
        return any(map(is_mutable, value))
    # Unhashable is how dataclasses tell, and covers lists, dicts and sets.
    return type(value).__hash__ is None or dataclasses.is_dataclass(type(value))


def copier(default: object) -> Callable[[], Any]:
    return lambda: _copy(default, {})


def _copy(value: Any, copies: dict[int, Any]) -> Any:
    """Like deepcopy, but it shares what is no container: a generator or a connection can't be copied."""
    if id(value) in copies or not is_mutable(value):
        return copies.get(id(value), value)
    if type(value) is tuple:
        return tuple(_copy(item, copies) for item in value)
    clone = copies[id(value)] = copy.copy(value)
    if isinstance(value, list):
        clone[:] = [_copy(item, copies) for item in value]
    elif isinstance(value, dict):
        for key, item in value.items():
            clone[key] = _copy(item, copies)
    elif dataclasses.is_dataclass(value):
        for name in {*getattr(value, "__dict__", ()), *(field.name for field in dataclasses.fields(value))}:
            if hasattr(value, name):
                object.__setattr__(clone, name, _copy(getattr(value, name), copies))
    return clone


def complete_init(cls: Any, *, handwritten: bool) -> None:
    """Copy the defaults that `__init__` does not: it was written by hand, or by `@dataclass` before `@prompt` ran."""
    fields = dataclasses.fields(cls)
    factories = {f.name: f.default_factory for f in fields if handwritten and callable(f.default_factory)}
    shared = {f.name: f.default for f in fields if is_mutable(f.default)}
    if not factories and not shared:
        return
    init = cls.__init__

    @wraps(init)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        for name, factory in factories.items():
            if not hasattr(self, name):
                object.__setattr__(self, name, factory())
        init(self, *args, **kwargs)
        for name, default in shared.items():
            if getattr(self, name, None) is default:
                object.__setattr__(self, name, _copy(default, {}))

    cls.__init__ = __init__
