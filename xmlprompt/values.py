"""The one classifier of Python values. Prompts, tables and JSON all write a value by the kind that it gives."""

import re
import sys
from collections import UserString
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from datetime import date, time, timedelta
from enum import Enum
from inspect import isfunction, ismemberdescriptor
from itertools import chain, cycle
from numbers import Number
from operator import attrgetter, methodcaller
from types import SimpleNamespace, UnionType
from typing import Any, Literal, NoReturn

from .fields import (
    Fields,
    Typed,
    adapted,
    attribute_for_key,
    declared_fields,
    field_of,
    has_untrusted_field,
    is_mapping,
    is_named_tuple,
    is_pydantic_class,
    is_shown,
    later_attributes,
    per_class,
    pydantic_config,
    read_attributes,
    shown_fields,
    shown_part,
    stored_attributes,
)
from .files import File
from .libraries import (
    derives_from,
    dumped_by_pydantic,
    frame_columns,
    from_numpy,
    json_serializer,
    pandas_cells,
    serialized_fields,
    subclass_finder,
)
from .replay import replay
from .untrusted import from_outside

Convert = Callable[[Any], Any]
# The kinds, with what each one's function gives for a value.
Kind = Literal[
    "stand-in",  # another value, to be shown in its place; or it raises Unshowable
    "primitive",  # None, or a plain bool, int or float
    "token",  # a text that is never cut, such as a date
    "text",
    "bytes",
    "file",
    "open file",
    "record",  # Fields, whose values are the attributes that `shown_fields` names, but for `irregular_fields`
    "fields",  # Fields
    "mapping",  # pairs of a key and a value
    "frame",  # a DataFrame's labels, and the cells of each column
    "items",  # an iterable
]
MAX_DEPTH = 100
MAX_EXACT_DIGITS = 100_000  # writing digits takes quadratic time

encoders: dict[type, Convert] = {}


class Unshowable(TypeError):
    """A value has content, and no rule shows it. The message says how to mend that."""


@per_class
def kind_of(cls: Any, as_data: bool = False) -> tuple[Kind, Convert]:
    """A class's kind, and the function that gives what its values hold. The first rule that fits wins.

    `as_data` asks for a value as a model would write it, so not for what `__prompt__` or a serializer makes of it.
    """
    if callable(getattr(cls, "__prompt__", None)) and not as_data:
        return "stand-in", lambda value: _with_unknown_origin(value.__prompt__(), cls)
    for base in cls.__mro__:
        if base in encoders:
            return "stand-in", encoders[base]
    if hasattr(cls, "__prompt_options__"):
        return _record_kind(cls, as_data)
    for known, kind, read in _KNOWN_CLASSES:
        if derives_from(cls, known):
            return kind, read
    is_record = declared_fields(cls) is not None
    if callable(getattr(cls, "to_dict", None)) and not (as_data and is_record):
        return "stand-in", _from_to_dict
    if is_record:
        return _record_kind(cls, as_data)
    if as_list := getattr(cls, "tolist", None) or getattr(cls, "to_pylist", None):
        return "stand-in", as_list
    if is_mapping(cls):
        return "mapping", _entries
    if issubclass(cls, Iterable):
        # A temporary file's wrapper has `read` only on the instance.
        is_file = hasattr(cls, "readline") or derives_from(cls, "tempfile._TemporaryFileWrapper")
        return ("open file" if is_file else "items"), _same
    return "stand-in", _refuse if as_data else _object_reader(cls)


def behind_stand_ins(value: Any) -> Any:
    for _ in range(MAX_DEPTH):
        kind, convert = kind_of(type(value))
        if kind != "stand-in":
            break
        value = convert(value)
    return value


def _same(value: Any) -> Any:
    return value


def _decimal_text(value: Any) -> str:
    return f"{value:f}" if abs(value.adjusted()) <= MAX_EXACT_DIGITS else str(value)


def _element_text(element: Any) -> Any:
    return sys.modules["xml.etree.ElementTree"].tostring(element, encoding="unicode")


def _own_text(value: object) -> str:
    # `__str__` may return a subclass of str, such as Markup, whose `replace` would undo the escaping.
    return str.__str__(str(value))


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


class _Pairs(list[tuple[Any, Any]]):
    """A mapping whose keys may repeat."""


def _entries(mapping: Any) -> Iterable[tuple[Any, Any]]:
    if hasattr(mapping, "items"):
        return mapping.items()  # type: ignore[no-any-return]
    if derives_from(type(mapping), "sqlite3.Row"):  # a join can repeat a name, and a look-up finds only the first
        return zip(mapping.keys(), mapping, strict=True)
    return dict(mapping).items()


def _record_kind(cls: Any, as_data: bool) -> tuple[Kind, Convert]:
    names = shown_fields(cls)
    kind: Kind = "fields" if any(field_of(cls, name).adapt for name in names) else "record"
    if is_pydantic_class(cls) and (found := _pydantic_kind(cls, kind, as_data)):
        return found
    if hasattr(cls, "__prompt_options__"):
        return kind, lambda prompt: shown_part(cls, read_attributes(prompt, [*names, *later_attributes(prompt)]))
    if kind == "fields":
        return kind, lambda record: shown_part(cls, read_attributes(record, names))
    return kind, lambda record: Fields(cls, read_attributes(record, names))


def irregular_fields(cls: type) -> Callable[[Any], list[str]] | None:
    """For a record that may show more or less than its attributes, the function that names where an instance does."""
    if is_pydantic_class(cls) and (nested := serialized_fields(cls)[1]):
        return subclass_finder(nested)
    return later_attributes if hasattr(cls, "__prompt_options__") else None


def _from_typed(typed: Typed) -> Any:
    value = typed.value
    if typed.typed_dict:
        return shown_part(typed.typed_dict, {str(key): item for key, item in _entries(value)})
    if kind_of(type(value))[0] != "items":
        return value
    items = (typed.adapter_at(index)(item) for index, item in enumerate(replay(value)))
    if isinstance(value, set | frozenset):
        return frozenset(items)  # to be sorted
    return list(items) if isinstance(value, list | tuple) else items


def _with_unknown_origin(shown: Any, cls: type) -> Any:
    """A class's own code may put an untrusted field anywhere in what it gives."""
    return from_outside(shown) if has_untrusted_field(cls) else shown


def _from_to_dict(value: Any) -> Any:
    cls, data = type(value), value.to_dict()
    has_data_for_keys = (is_mapping(cls) or hasattr(cls, "columns")) and declared_fields(cls) is None
    if has_data_for_keys or not isinstance(data, Mapping):
        return _with_unknown_origin(data, cls)
    return _Screen().record(data, cls, value)


class _Screen:
    """Takes the fields that records hide out of the plain data that `to_dict()` made of them.

    Each part of the data is paired with its `original`, the value that the record holds in that place.
    """

    def __init__(self) -> None:
        self._set_aside: dict[str, Any] = {}  # values that the data holds only a key for

    def record(self, data: Mapping[Any, Any], cls: type, original: Any) -> Any:
        return _with_unknown_origin(self.members(data, cls, original), cls)

    def members(self, data: Mapping[Any, Any], cls: type, original: Any) -> Any:
        attributes = stored_attributes(original)
        names = declared_fields(cls) or tuple(attributes)
        values = {}
        for key, item in data.items():
            name = attribute_for_key(cls, str(key), names)
            if name is not None:
                values[key] = self.part(item, adapted(cls, name, _stored(original, name, attributes)))
        return values

    def part(self, data: Any, original: Any) -> Any:
        if getattr(type(original), "__pydantic_root_model__", False) and data is not original:
            original = adapted(type(original), "root", original.root)
        source = original.value if isinstance(original, Typed) else original
        if data is source:
            return original
        if original is None and not self._set_aside:
            return data
        if isinstance(data, str):
            return self.text(data, source)
        if isinstance(data, dict):
            return self._mapping(data, source, original)
        if isinstance(data, list | tuple):
            return self._items(data, source, original)
        return data

    def text(self, data: str, source: Any) -> Any:
        if not isinstance(source, str | None) and _lists_hidden_field(data, [source]):
            raise Unshowable(f"the text of a {type(source).__qualname__} lists a hidden field. Give the value itself.")
        return data

    def original_keys(self, source: Mapping[Any, Any]) -> dict[Any, Any]:
        """The keys that should stand in place of what was made of them."""
        return {}

    def _items(self, data: Sequence[Any], source: Any, original: Any) -> Any:
        if isinstance(source, Iterator):
            raise Unshowable("to_dict() or a serializer used up an iterator, whose items may hide fields. Use a list.")
        if is_named_tuple(type(source)) and len(data) == len(source):
            return self.record(dict(zip(source._fields, data, strict=True)), type(source), source)
        if is_named_tuple(type(data)):
            return data
        items = _held_items(source)
        if isinstance(source, Set) and data == items:
            return original  # to be sorted
        if isinstance(original, Typed):
            items = [original.adapter_at(index)(item) for index, item in enumerate(items)]
        # An item that was added or moved is taken to have been like the first.
        return list(map(self.part, data, chain(items, cycle(items[:1] or [None]))))

    def _mapping(self, data: dict[Any, Any], source: Any, original: Any) -> Any:
        cls = type(source)
        if isinstance(original, Typed) and original.typed_dict:
            return self.record(data, original.typed_dict, source)
        if hasattr(cls, "__prompt__") and declared_fields(cls) and data.keys() >= set(shown_fields(cls)):
            return original
        if declared_fields(cls) is not None or (hasattr(source, "__dict__") and not isinstance(source, Iterable)):
            return self.record(data, cls, source)
        first = next(iter(_held_items(source)), None)
        if not isinstance(source, Mapping):
            return {key: self.part(item, first) for key, item in data.items()}
        keys = self.original_keys(source)
        data = {keys.get(key, key): item for key, item in data.items()}
        self.text(" ".join(key for key in data if isinstance(key, str) and key not in source), list(source))
        by_key = {str(key): item for key, item in source.items()}
        return {key: self.part(item, by_key.get(str(key), first)) for key, item in data.items()}


class _DumpScreen(_Screen):
    """The same for a pydantic dump. What no serializer changed is put back, so that it looks as it does elsewhere."""

    def set_aside(self, value: Any) -> str:
        """Keep a value that pydantic does not know, and give what stands for it in the data."""
        key = f"\0{id(value)}"
        self._set_aside[key] = value
        return key

    def members(self, data: Mapping[Any, Any], cls: type, original: Any) -> Fields:
        return Fields(cls, super().members(data, cls, original))  # so that all of the class's markers hold

    def text(self, data: str, source: Any) -> Any:
        if data in self._set_aside:
            return self._set_aside[data]
        if kind_of(type(source))[0] == "token" and data == dumped_by_pydantic(source, str):
            return source
        return super().text(data, source)

    def original_keys(self, source: Mapping[Any, Any]) -> dict[Any, Any]:
        keys = {}
        for key in source:
            if not isinstance(key, str):
                with suppress(TypeError, ValueError):  # then it is a serializer that wrote the key
                    keys.update(dict.fromkeys(dumped_by_pydantic({key: None}, self.set_aside), key))
        return keys


def _stored(record: Any, name: str, attributes: dict[str, Any]) -> Any:
    """The value that a record holds under a name, without running a property that is no field."""
    if isinstance(record, Mapping):
        return record.get(name)
    if name in (declared_fields(type(record)) or ()):
        return getattr(record, name, None)
    return attributes.get(name)


def _held_items(value: Any) -> list[Any]:
    """The items or values of a collection that can be read again at no cost."""
    if isinstance(value, Mapping):
        return list(value.values())
    if isinstance(value, Sequence | Set | ValuesView) and not isinstance(value, str | bytes | range):
        return list(value)
    return []


def _lists_hidden_field(text: str, values: list[Any]) -> bool:
    """Whether a text spells out, as a `repr` does, a hidden field of one of the values or of what they hold."""
    listed = _listed_names(text)
    waiting, seen = list(values), {}
    while listed and waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, str | int | float | None):
            continue
        seen[id(value)] = value  # which keeps its id from being reused
        waiting += _held_items(value)
        if isinstance(value, Mapping):
            waiting += value.keys()
        attributes = value._asdict() if is_named_tuple(type(value)) else stored_attributes(value)
        for name in listed & attributes.keys():
            if not is_shown(type(value), name) and repr(attributes[name]) in text:
                return True
            waiting.append(attributes[name])
    return False


def _listed_names(text: str) -> set[str]:
    return set(re.findall(r"\b(\w+)(?:=|':)", text))


def _pydantic_kind(cls: Any, kind: Kind, as_data: bool) -> tuple[Kind, Convert] | None:
    """For a class that may show more, less or other than its attributes.

    Only what has to be is dumped, since a dump turns files, tables and records into plain data.
    """
    serialized, nested = (set(), []) if as_data else serialized_fields(cls)
    is_root = getattr(cls, "__pydantic_root_model__", False)
    find_subclasses = subclass_finder(nested)

    def to_dump(model: Any) -> set[str]:
        return {*(serialized or ()), *find_subclasses(model)}

    def dump(model: Any, include: set[str] | None = None) -> Any:
        screen = _DumpScreen()
        data = json_serializer(cls).to_python(
            model, mode="json", include=include, by_alias=False, fallback=screen.set_aside, warnings=False
        )
        if isinstance(data, dict) and not is_root:
            return screen.record(data, cls, model)
        return _with_unknown_origin(screen.part(data, model), cls)

    def read(model: Any) -> Fields:
        extras, wanted = getattr(model, "__pydantic_extra__", None) or {}, to_dump(model)
        if "__pydantic_extra__" in wanted:
            wanted.update(extras)
        stored = read_attributes(model, shown_fields(cls)) | extras
        if not wanted:
            return shown_part(cls, stored)
        values = shown_part(cls, {name: item for name, item in stored.items() if name not in wanted}).values
        if dumped := dump(model, wanted & stored.keys()):  # None while untrusted values are hidden
            values |= dumped.values
        return Fields(cls, {name: values[name] for name in stored if name in values})

    if is_root and not is_shown(cls, "root"):
        return "stand-in", _refuse
    if serialized is None:
        return "stand-in", dump
    if is_root:
        return "stand-in", lambda model: dump(model) if to_dump(model) else adapted(cls, "root", model.root)
    if serialized or pydantic_config(cls).get("extra") == "allow":
        return "fields", read
    return (kind, read) if nested else None


def _object_reader(cls: Any) -> Convert:
    """For a class that declares no fields. What it holds may be anything, so it is shown only where that is safe."""
    if issubclass(cls, BaseException) and not isfunction(cls.__str__):
        return _from_exception
    if cls.__str__ is not object.__str__ and getattr(cls.__str__, "__name__", "") != "__repr__":
        return _from_str
    if cls.__repr__ not in (object.__repr__, SimpleNamespace.__repr__):
        return _from_repr if isfunction(cls.__repr__) else _refuse
    # Methods and properties are the sign of a client or a connection, whose attributes may well be keys.
    members = (getattr(cls, name, None) for name in dir(cls) if name == "__call__" or not name.startswith("_"))
    if any(callable(each) or (hasattr(each, "__get__") and not ismemberdescriptor(each)) for each in members):
        return _refuse
    return _from_attributes


def _is_flat(value: Any) -> bool:
    """Whether a value holds no others, so that its `repr` can't give a hidden field away."""
    if type(value) in (list, tuple, set, frozenset, dict):
        return all(map(_is_flat, value.items() if type(value) is dict else value))
    return kind_of(type(value))[0] in ("primitive", "token", "text", "bytes")


def _from_exception(error: BaseException) -> Any:
    return str(error) if _is_flat(error.args) else list(error.args)


def _from_str(value: Any) -> str:
    """A `__str__` may list what the object stores, as a `repr` would."""
    text, attributes = _own_text(value), stored_attributes(value)
    held = list(attributes.values())
    if isinstance(value, BaseException):
        held += value.args
    lists_own = any(not is_shown(type(value), name) for name in _listed_names(text) & attributes.keys())
    if lists_own or _lists_hidden_field(text, held):
        name = type(value).__qualname__
        raise Unshowable(f"the text of a {name} lists a hidden field. Leave it out of __str__(), or add __prompt__().")
    return text


def _from_repr(value: Any) -> str:
    """A `repr` may leave a public attribute out on purpose, and may as well spell out a private one."""
    if not all(is_shown(type(value), name) and _is_flat(item) for name, item in stored_attributes(value).items()):
        _refuse(value)
    return str.__str__(repr(value))


def _from_attributes(value: Any) -> Fields:
    public = {name: item for name, item in stored_attributes(value).items() if is_shown(type(value), name)}
    if not public and not isinstance(value, SimpleNamespace):
        _refuse(value)
    return shown_part(type(value), public)


def _refuse(value: Any) -> NoReturn:
    fix = "Give it __prompt__(), to_dict() or __str__(), or hide the field."
    if isinstance(value, Awaitable | AsyncIterable):
        fix = "Await it, or collect its items, first."
    elif derives_from(type(value), "PIL.Image.Image"):
        fix = "Save it as a PNG or a JPEG, and use File(path) or File(data)."
    raise Unshowable(f"can't show a value of type {type(value).__qualname__}. {fix}")


# A class that is named by text is not imported.
_KNOWN_CLASSES: list[tuple[type | UnionType | str, Kind, Convert]] = [
    (Fields, "fields", _same),
    (Typed, "stand-in", _from_typed),
    (_Pairs, "mapping", _same),
    # The `to_dict` and `tolist` of pandas and numpy would lose data.
    ("pandas.api.typing.NAType", "stand-in", lambda _: None),
    ("pandas.api.typing.NaTType", "stand-in", lambda _: None),
    ("pandas.DataFrame", "frame", frame_columns),
    ("pandas.Series", "mapping", lambda series: zip(pandas_cells(series.index), pandas_cells(series), strict=True)),
    ("pandas.Index", "items", pandas_cells),
    ("pandas.api.extensions.ExtensionArray", "items", pandas_cells),
    ("pandas.Timedelta", "stand-in", methodcaller("to_timedelta64")),
    ("numpy.ndarray", "stand-in", from_numpy),
    ("numpy.generic", "stand-in", from_numpy),
    (Enum, "stand-in", attrgetter("value")),
    (bool | None, "primitive", _same),
    # The built-in's own method, so that a subclass can't change how its value is written.
    (int, "primitive", int.__int__),
    (float, "primitive", float.__float__),
    (str, "text", str.__str__),
    (bytes | bytearray | memoryview, "bytes", bytes),
    (File, "file", _same),
    (date | time, "token", methodcaller("isoformat")),
    (timedelta, "token", _iso_duration),
    ("decimal.Decimal", "token", _decimal_text),
    (Number, "token", _own_text),
    ("uuid.UUID", "token", _own_text),
    ("pathlib.PurePath", "token", _own_text),
    ("ipaddress._BaseNetwork", "token", _own_text),
    (UserString, "stand-in", attrgetter("data")),
    (re.Pattern, "stand-in", attrgetter("pattern")),
    # These pass for collections, but their items or keys are not what they hold. HTTP's headers are a bodiless mail.
    ("xml.etree.ElementTree.Element", "text", _element_text),
    ("email.message.Message", "stand-in", lambda mail: str(mail) if mail.get_payload() else _Pairs(mail.items())),
]
