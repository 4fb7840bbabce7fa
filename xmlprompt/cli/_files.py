"""A prompt's File fields, given as paths. Only the command line does this: a remote client must not name our files."""

from collections.abc import Mapping
from contextlib import suppress
from types import NoneType, UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from ..files import File
from ..hints import Scope, own_annotations
from ._inputs import Mistake


def file_fields(cls: type) -> dict[str, Any]:
    """The types of the fields that hold files."""
    hints = {}
    for owner in reversed(cls.__mro__):
        for name, annotation in own_annotations(owner).items():
            with suppress(NameError, TypeError):
                hints[name] = Scope(owner).resolve(annotation)
    return {name: hint for name, hint in hints.items() if _names_file(hint)}


def with_files(values: dict[str, Any], hints: dict[str, Any]) -> dict[str, Any]:
    """The values, with a File for each path that is given where the field's type says File."""
    return {name: _opened(name, hints.get(name), value) for name, value in values.items()}


def _opened(name: str, hint: Any, value: Any) -> Any:
    origin, arguments = get_origin(hint), [each for each in get_args(hint) if each not in (NoneType, ...)]
    if value is None or not _names_file(hint):
        return value
    if hint is File:
        if not isinstance(value, str):
            raise Mistake(f"{name}: expected the path of one file, got {value!r}.")
        try:
            return File(value)
        except (OSError, ValueError) as error:
            raise Mistake(f"{name}: could not use {value}: {getattr(error, 'strerror', error)}") from error
    if origin is Annotated or (origin in (Union, UnionType) and len(arguments) == 1):
        return _opened(name, arguments[0], value)
    if origin in (Union, UnionType):  # as `str | File`, where a path can't be told from text
        return value
    if isinstance(value, Mapping):
        return {key: _opened(name, arguments[-1], item) for key, item in value.items()}
    if origin is tuple and len(arguments) > 1:
        if not isinstance(value, list) or len(value) != len(get_args(hint)):
            raise Mistake(f"{name}: expected a list of {len(get_args(hint))} values, got {value!r}.")
        return tuple(_opened(name, each, item) for each, item in zip(get_args(hint), value, strict=True))
    return [_opened(name, arguments[0], item) for item in (value if isinstance(value, list) else [value])]


def _names_file(hint: Any) -> bool:
    return hint is File or any(map(_names_file, get_args(hint)))
