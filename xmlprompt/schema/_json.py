"""Any Python value as a JSON value."""

import json
import math
import re
import sys
from collections import UserString
from collections.abc import AsyncIterable, Awaitable, Callable, Iterable, Sized
from enum import Enum
from typing import Any

from ..values import derives_from, is_mapping, is_named_tuple, is_pydantic_model, shown_fields, text_writer

encoders: dict[type, Callable[[Any], Any]] = {}

_MAX_DEPTH = 200
_MAX_DRAWN_ITEMS = 100_000
_MAX_DRAWN_CHARS = 10_000_000
_MAX_EXACT_DIGITS = 100_000  # writing digits takes quadratic time
_ALWAYS_WRITABLE_BITS = 2000
# Python writes an address before one of these marks. Elsewhere, only the value's own is known to be one.
_ADDRESS = r" at 0x[0-9a-f]{6,}(?=[>,;]| \(\w+\)>)"


def opaque_text(value: Any) -> str:
    """The text of a value that JSON has no form for, without memory addresses, which tell a model nothing."""
    if isinstance(value, AsyncIterable | Awaitable):
        return f"[not shown: {type(value).__name__}, which was never awaited]"
    try:
        text = str(value)
    except Exception:  # one broken __str__ must not cost the data around it
        return f"[not shown: {type(value).__name__}]"
    return re.sub(rf"(?i){_ADDRESS}|( at )?0x0*{id(value):x}\b", "", text)


def to_json(value: Any, fallback: Callable[[Any], Any] = opaque_text) -> Any:
    """The value as plain data that `json` can write and read back. `fallback` gets what JSON has no form for.

    Generators are used up. Endless ones and very deep nesting end in a mark, and a part that raises when it is read
    becomes one. A cycle raises RecursionError.
    """
    return value if type(value) is str else _Converter(fallback).convert(value)


class _Unreadable:
    """Stands for a part that raised. It goes to the fallback, which may refuse it."""

    def __init__(self, note: str) -> None:
        self._note = note

    def __str__(self) -> str:
        return self._note


class _Converter:
    def __init__(self, fallback: Callable[[Any], Any]) -> None:
        self._fallback = fallback
        self._entered: set[int] = set()
        self._drawn_items = self._drawn_chars = self._open_iterators = 0

    def convert(self, value: Any) -> Any:
        cls = type(value)
        if self._open_iterators:
            self._drawn_chars += len(value) + 4 if cls is str else 4  # about what JSON spends on a value
        if value is None or cls is str or cls is bool or (cls is float and math.isfinite(value)):
            return value
        if cls is int:
            return value if value.bit_length() < _ALWAYS_WRITABLE_BITS else _huge_integer(value)
        if id(value) in self._entered:
            raise RecursionError(f"A {cls.__name__} contains itself, so it has no JSON form.")
        if len(self._entered) >= _MAX_DEPTH:
            return "… [cut: nested too deeply]"
        self._entered.add(id(value))
        try:
            return self._by_kind(value, cls)
        except Exception as error:
            if len(self._entered) == 1:
                raise
            return self._mark(error, f"[not shown: {cls.__name__}]")
        finally:
            self._entered.remove(id(value))

    def _mark(self, error: Exception, note: str) -> Any:
        """One broken part must not cost the data around it."""
        import logging

        if isinstance(error, RecursionError):
            raise error
        mark = self._fallback(_Unreadable(note))
        logging.getLogger("xmlprompt").error("A part of a value could not be read", exc_info=error)
        return mark

    def _by_kind(self, value: Any, cls: Any) -> Any:
        for base in cls.__mro__ if encoders else ():
            if base in encoders:
                return self.convert(encoders[base](value))
        if cls is list:
            return list(map(self.convert, value))
        if cls is dict and all(type(key) is str for key in value):
            self._drawn_chars += sum(map(len, value)) if self._open_iterators else 0
            return dict(zip(value, map(self.convert, value.values()), strict=True))
        if isinstance(value, Enum):
            return self.convert(value.value)
        if (plain := from_array_library(value)) is not value:
            return self.convert(plain)
        if isinstance(value, float):
            return float(value) if math.isfinite(value) else self._fallback(value)
        if isinstance(value, int | UserString):
            return self.convert(int(value) if isinstance(value, int) else value.data)
        if isinstance(value, str):
            return str.__str__(value)
        if isinstance(value, bytes | bytearray):
            return self.convert(_from_bytes(value))
        if (text := _whole_text(value, cls)) is not None:
            return self.convert(text)
        if write := text_writer(cls):
            is_too_long = derives_from(cls, "decimal.Decimal") and abs(value.adjusted()) > _MAX_EXACT_DIGITS
            return str(value) if is_too_long else write(value)
        if is_pydantic_model(cls):
            options = {"by_alias": True, "exclude": _hidden(value), "fallback": self.convert}
            return self.convert(value.model_dump(mode="json", **options))
        if hasattr(cls, "to_dict"):
            data = self.convert(value.to_dict())
            has_attributes = isinstance(data, dict) and not is_mapping(cls) and not hasattr(cls, "columns")
            # In document databases, `_id` is the key that the next call will need.
            return {key: data[key] for key in data if key == "_id" or key[:1] != "_"} if has_attributes else data
        if as_list := getattr(cls, "tolist", None) or getattr(cls, "to_pylist", None):
            plain = as_list(value)
            return self._fallback(value) if type(plain) is cls else self.convert(plain)
        # A NamedTuple's `_1` is a column whose name was no identifier, and nothing private.
        if (names := cls._fields if is_named_tuple(cls) else shown_fields(cls)) is not None:
            return self._object((name, getattr(value, name)) for name in names)
        if is_mapping(cls):
            return self._object(_members(value))
        if not isinstance(value, Iterable):
            return self._fallback(value)
        if isinstance(value, range) or not isinstance(value, Sized):
            return self._drawn(value)
        items = list(map(self.convert, value))
        return _in_order(items) if isinstance(value, set | frozenset) else items

    def _object(self, members: Iterable[tuple[Any, Any]]) -> Any:
        """An object, or [key, value] pairs where two keys have the same text and one would be lost."""
        pairs = []
        for key, item in members:
            pairs.append([self.convert(key), self.convert(item)])
        result = {as_text(key): item for key, item in pairs}
        return result if len(result) == len(pairs) else pairs

    def _drawn(self, source: Iterable[Any]) -> list[Any]:
        """The items of what may never end. All such sources in a value share one allowance."""
        items = []
        self._open_iterators += 1
        try:
            for item in source:
                if self._drawn_items >= _MAX_DRAWN_ITEMS or self._drawn_chars >= _MAX_DRAWN_CHARS:
                    items.append("… [cut: more items were not read]")
                    break
                self._drawn_items += 1
                items.append(self.convert(item))
        except Exception as error:
            items.append(self._mark(error, "… [cut: reading the next item failed]"))
        self._open_iterators -= 1
        return items


def _whole_text(value: Any, cls: type) -> str | None:
    """The text of a value that passes for a collection, but whose items or keys are not what it holds."""
    if derives_from(cls, "xml.etree.ElementTree.Element"):
        return str(sys.modules["xml.etree.ElementTree"].tostring(value, encoding="unicode"))
    is_mail = derives_from(cls, "email.message.Message") and value.get_payload()  # HTTP's headers have no body
    return str(value) if is_mail or derives_from(cls, "ipaddress._BaseNetwork") else None


def _members(mapping: Any) -> Iterable[tuple[Any, Any]]:
    """A database row, a Series or a set of headers may repeat a key, and then a look-up finds only one value."""
    keys = list(mapping.keys())
    if len(set(keys)) == len(keys):
        return [(key, mapping[key]) for key in keys]
    return mapping.items() if hasattr(mapping, "items") else zip(keys, mapping, strict=True)


def _huge_integer(value: int) -> int | str:
    """Past Python's limit on digits, `json` can neither write a number nor read it, so it becomes text."""
    from decimal import Decimal

    if (exponent := math.log10(abs(value))) >= _MAX_EXACT_DIGITS:
        return f"about {'-' * (value < 0)}{10 ** (exponent % 1):.6f}e+{int(exponent)}"
    digits, default = str(Decimal(value)), sys.int_info.default_max_str_digits
    return value if len(digits.lstrip("-")) <= min(sys.get_int_max_str_digits() or default, default) else digits


def _from_bytes(data: bytes | bytearray) -> Any:
    try:
        return data.decode()
    except UnicodeDecodeError:
        from binascii import b2a_base64

        return {"base64": b2a_base64(data, newline=False).decode()}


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


def from_array_library(value: Any) -> Any:
    """A plainer form of the value, whose parts may need converting in turn. Any other value comes back itself."""
    cls = type(value)
    if pandas := sys.modules.get("pandas"):
        if value is getattr(pandas, "NA", None) or value is getattr(pandas, "NaT", None):
            return None
        if derives_from(cls, "pandas.DataFrame"):
            return _table(value)
        if derives_from(cls, "pandas.Series"):
            pairs = list(zip(value.index, _cells(value), strict=True))
            return dict(pairs) if value.index.is_unique else pairs
        if derives_from(cls, "pandas.Index") or derives_from(cls, "pandas.api.extensions.ExtensionArray"):
            return value if derives_from(cls, "pandas.MultiIndex") else _cells(value)
        if derives_from(cls, "pandas.Timedelta"):
            return value.to_timedelta64()
    return _from_numpy(value) if derives_from(cls, "numpy.ndarray") or derives_from(cls, "numpy.generic") else value


def _table(frame: Any) -> dict[str, Any]:
    """Names once and then rows, so that labels may repeat. An index that only counts the rows is left out."""
    index = frame.index
    levels = [] if index.name is None and index.equals(frame.reset_index(drop=True).index) else range(index.nlevels)
    names = ["index" if index.names[level] is None else index.names[level] for level in levels]
    columns = [*map(index.get_level_values, levels), *(column for _, column in frame.items())]
    return {"columns": [*names, *frame.columns], "rows": list(map(list, zip(*map(_cells, columns), strict=True)))}


def _cells(column: Any) -> list[Any]:
    cells = _from_numpy(column.to_numpy()) if column.dtype in ("float16", "float32") else column.tolist()
    return [None if is_missing else cell for cell, is_missing in zip(cells, column.isna().tolist(), strict=True)]


def _from_numpy(value: Any) -> Any:
    dtype = value.dtype
    if value is getattr(sys.modules.get("numpy.ma"), "masked", None):
        return None
    is_short_float = dtype.kind == "f" and dtype.itemsize < 8  # widened as it is, 0.1 would be 0.10000000149
    if dtype.kind not in "mM" and not dtype.names and not is_short_float:
        return value
    if is_short_float:
        return value.astype(str).astype(float).tolist() if value.ndim else float(str(value))
    if value.ndim:
        return list(value)
    if dtype.names:
        return {name: value[name] for name in dtype.names}
    if (text := str(value)) == "NaT":
        return None
    if dtype.kind == "M":
        return text.rstrip("0").rstrip(".") if "." in text else text
    return _duration(value[()])


def _duration(value: Any) -> Any:
    """A timedelta where one can hold it. `tolist` gives a bare count for years, months, nanoseconds and aeons."""
    from decimal import Decimal

    unit, step = sys.modules["numpy"].datetime_data(value.dtype)
    count = int(value.astype("int64")) * step
    sign = "-" * (count < 0)
    if unit in ("Y", "M"):
        return f"{sign}P{abs(count)}{unit}"
    if not (digits := {"ns": 9, "ps": 12, "fs": 15, "as": 18}.get(unit)):
        return str(value) if isinstance(item := value.item(), int) and unit != "generic" else item
    if count % 10 ** (digits - 6):
        return f"{sign}PT{Decimal(abs(count)).scaleb(-digits).normalize():f}S"
    return value.astype("timedelta64[us]").item()
