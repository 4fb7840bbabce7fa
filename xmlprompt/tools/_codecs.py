"""A codec is a type's schema and its decoder, made together so that they cannot drift."""

import math
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextvars import ContextVar
from datetime import date, datetime, time, timedelta
from functools import partial
from itertools import repeat
from typing import Any, NamedTuple

from ..libraries import derives_from
from ..schema import (
    ArgumentError,
    Fault,
    LongNumber,
    Schema,
    Shape,
    as_text,
    dumps,
    expected,
    guarded,
    invalid,
    json_type,
    missing,
    to_data,
    unknown,
    within,
)


class Codec(NamedTuple):
    schema: Schema
    decode: Callable[[Any], Any]  # JSON value to Python value, or ArgumentError
    as_is: type | None = None  # a value of just this class needs no decoding, which saves most calls

    def with_keywords(self, **keywords: Any) -> "Codec":
        return Codec(self.schema | keywords, self.decode, self.as_is)


def _exactly(cls: type, what: str) -> Callable[[Any], Any]:
    def decode(value: Any) -> Any:
        if isinstance(value, cls):
            return value
        raise expected(what, value)

    return decode


def _integer(value: Any) -> int:
    if type(value) is int:
        return value
    if isinstance(value, LongNumber) or (type(value) is float and abs(value) >= 2**53):
        raise invalid("expected an integer, with all of its digits and no point or exponent")
    if type(value) is float and value.is_integer():  # JSON Schema counts 3.0 as an integer
        return int(value)
    raise expected("an integer", value)


def _number(value: Any) -> float:
    if type(value) is float and math.isfinite(value):
        return value
    if (type(value) is int and value.bit_length() < 1024) or (type(value) is LongNumber and math.isfinite(value)):
        return float(value)
    raise expected("a finite number", value)


def _decimal(cls: Any, value: Any) -> Any:
    if isinstance(value, float) and math.isfinite(value):
        if isinstance(value, LongNumber) or float(f"{value:.15g}") != value or abs(value) >= 2**53:
            raise invalid("has more digits than a JSON number keeps; write it in quotes")
        return cls(repr(float(value)))
    if type(value) is int:
        return cls(value)
    if isinstance(value, str) and re.fullmatch(DECIMAL_PATTERN, value):
        return cls(value)
    raise expected("a decimal number", value)


def any_json(value: Any) -> Any:
    """A copy, so that a tool cannot change the record of its call."""
    kind = json_type(value)
    if kind == "array":
        return [any_json(item) for item in value]
    if kind == "object" and all(isinstance(key, str) for key in value):
        return {key: any_json(item) for key, item in value.items()}
    if kind in (None, "object") or (kind == "number" and not math.isfinite(value)):
        raise expected("a JSON value", value)
    return float(value) if kind == "number" else value


def text_codec(format_name: str, pattern: str, parse: Callable[[str], Any], what: str) -> Codec:
    """The pattern keeps out what Python's parsers would take but the format does not, such as 20270309."""

    def decode(value: Any) -> Any:
        if isinstance(value, str) and re.fullmatch(pattern, value, re.ASCII | re.IGNORECASE):
            try:
                return parse(value)
            except (ValueError, OverflowError):
                pass
        raise expected(what, value)

    return Codec({"type": "string", "format": format_name}, decode)


def _duration(text: str) -> timedelta:
    units = {"W": "weeks", "D": "days", "H": "hours", "M": "minutes", "S": "seconds"}
    size = timedelta(**{units[unit]: float(amount) for amount, unit in re.findall(r"([\d.]+)(\w)", text.upper())})
    return -size if text.startswith("-") else size


def choice_codec(choices: Iterable[Any]) -> Codec:
    """For the values of a Literal or the members of an Enum."""
    pairs = [(to_data(choice), choice) for choice in choices]
    values = [value for value, _ in pairs]
    table = {choice_key(value): choice for value, choice in pairs}
    types = {json_type(value) for value in values}
    what = "one of " + ", ".join(map(dumps, values))

    def decode(value: Any) -> Any:
        try:
            return table[value if type(value) is str else choice_key(value)]
        except (KeyError, TypeError):
            raise expected(what, value) from None

    return Codec({"type": types.pop(), "enum": values} if len(types) == 1 else {"enum": values}, decode)


def choice_key(value: Any) -> Any:
    """Keeps true and 1.00000000000000000001 apart from 1, which Python holds equal."""
    if isinstance(value, list):
        return (list, *map(choice_key, value))
    if isinstance(value, dict):
        return frozenset((key, choice_key(item)) for key, item in value.items())
    return (type(value), value) if isinstance(value, bool | LongNumber) else value


def library_codec(cls: type) -> Codec | None:
    """For the scalars whose modules are slow to import."""
    if derives_from(cls, "decimal.Decimal"):
        return Codec({"type": ["number", "string"], "pattern": DECIMAL_PATTERN}, partial(_decimal, cls))
    if derives_from(cls, "uuid.UUID"):
        return text_codec("uuid", r"[\da-f]{8}(-[\da-f]{4}){3}-[\da-f]{12}", cls, "a UUID, with its hyphens")
    if cls is os.PathLike:
        from pathlib import Path

        return _path_codec(Path)
    return _path_codec(cls) if derives_from(cls, "pathlib.PurePath") else None


def _path_codec(cls: Callable[[str], Any]) -> Codec:
    def decode(value: Any) -> Any:
        if not isinstance(value, str) or not value:  # Path("") would be the current folder
            raise expected("a path", value)
        if "\0" in value:
            raise invalid("a path cannot hold a null character")
        return cls(value)

    return Codec({"type": "string", "format": "path", "minLength": 1}, decode)


DECIMAL_PATTERN = r"^-?[0-9]+(\.[0-9]+)?$"
_INTEGER = "^(0|-?[1-9][0-9]*)$"
_DATE = r"\d{4}-\d\d-\d\d"
_TIME = r"([01]\d|2[0-3]):\d\d(:\d\d(\.\d+)?)?(Z|[+-]\d\d:?[0-5]\d)?"
_AMOUNT = r"\d+(\.\d+)?"
_DURATION = rf"-?P(?=.)({_AMOUNT}W)?({_AMOUNT}D)?(T(?=.)({_AMOUNT}H)?({_AMOUNT}M)?({_AMOUNT}S)?)?"

ANY = Codec({}, any_json)
SCALARS: dict[Any, Codec] = {
    Any: ANY,
    object: ANY,
    type(None): Codec({"type": "null"}, _exactly(type(None), "null")),
    bool: Codec({"type": "boolean"}, _exactly(bool, "true or false"), bool),
    int: Codec({"type": "integer"}, _integer, int),
    float: Codec({"type": "number"}, _number),
    str: Codec({"type": "string"}, _exactly(str, "a string"), str),
    date: text_codec("date", _DATE, date.fromisoformat, "a real date, as YYYY-MM-DD"),
    time: text_codec("time", _TIME, lambda text: time.fromisoformat(text.upper()), "a time, as HH:MM:SS"),
    datetime: text_codec(
        "date-time",
        f"{_DATE}[T ]{_TIME}",
        lambda text: datetime.fromisoformat(text.upper()),
        "a real date and time, as YYYY-MM-DDTHH:MM:SS",
    ),
    timedelta: text_codec("duration", _DURATION, _duration, "an ISO 8601 duration with no years or months (P1DT2H30M)"),
}


_decoded_in_this_call: ContextVar[dict[tuple[str, int], Any] | None] = ContextVar("decoded", default=None)


def converted(codec: Codec, convert: Callable[[Any], Any]) -> Codec:
    inner = codec.decode
    return Codec(codec.schema, lambda value: guarded(convert, inner(value)))


def _decode_items(decoders: Iterator[Callable[[Any], Any]], value: Any) -> list[Any]:
    if not isinstance(value, list):
        raise expected("an array", value)
    items, faults = [], []
    for index, item in enumerate(value):
        try:
            items.append(next(decoders)(item))
        except ArgumentError as error:
            faults += within(index, error)
    if faults:
        raise ArgumentError(faults)
    return items


def array_codec(item: Codec, build: Callable[[list[Any]], Any]) -> Codec:
    schema = {"type": "array", "items": item.schema}
    decoders, as_is = repeat(item.decode), {item.as_is}

    def decode(value: Any) -> Any:
        if type(value) is list and as_is.issuperset(map(type, value)):
            return build(value)
        return build(_decode_items(decoders, value))

    return Codec(schema, decode)


def set_codec(item: Codec, cls: type) -> Codec:
    def build(items: list[Any]) -> Any:
        if len(result := guarded(cls, items)) < len(items):
            raise invalid("must not repeat an item")
        return result

    return array_codec(item, build).with_keywords(uniqueItems=True)


def tuple_codec(items: Sequence[Codec], least: int) -> Codec:
    decoders, most = [item.decode for item in items], len(items)

    def decode(value: Any) -> tuple[Any, ...]:
        if isinstance(value, list) and not least <= len(value) <= most:
            wanted = str(most) if least == most else f"{least} to {most}"
            raise invalid(f"expected {wanted} items, got {len(value)}")
        return tuple(_decode_items(iter(decoders), value))

    fixed = {"prefixItems": [item.schema for item in items]} if items else {}
    return Codec({"type": "array", **fixed, "minItems": least, "maxItems": most}, decode)


def row_codec(record: Codec) -> Codec:
    """A record written as an array of its fields' values, in order."""
    names, least = list(record.schema["properties"]), len(record.schema.get("required", ()))
    row = tuple_codec([Codec(schema, lambda value: value) for schema in record.schema["properties"].values()], least)

    def decode(value: Any) -> Any:
        values = dict(zip(names, row.decode(value), strict=False))
        try:
            return record.decode(values)
        except ArgumentError as error:
            index = {name: position for position, name in enumerate(names)}
            faults = [f._replace(path=(*(index.get(s, s) for s in f.path[:1]), *f.path[1:])) for f in error.faults]
            raise ArgumentError(faults) from None

    return Codec(row.schema, decode)


def object_codec(
    properties: dict[str, Codec],
    required: list[str],
    others: Codec | None = None,
    is_reserved: Callable[[str], bool] = lambda name: False,
) -> Codec:
    """`others` takes the value of any key that is neither listed nor reserved."""
    decoders = {name: codec.decode for name, codec in properties.items()}
    as_is = {name: codec.as_is for name, codec in properties.items()}.get
    decode_other = others and others.decode
    needed = frozenset(required)

    def decode(value: Any) -> dict[str, Any]:
        if not isinstance(value, dict):
            raise expected("an object", value)
        result, faults = {}, []
        for name, item in value.items():
            if type(item) is as_is(name):
                result[name] = item
                continue
            try:
                if name in decoders:
                    result[name] = decoders[name](item)
                elif decode_other and isinstance(name, str) and not is_reserved(name):
                    result[name] = decode_other(item)
                else:
                    faults.append(unknown((str(name),), decoders))
            except ArgumentError as error:
                faults += within(name, error)
        if faults or not needed.issubset(result):
            raise ArgumentError(faults + [missing((name,)) for name in required if name not in value])
        return result

    schema: Schema = {"type": "object", "properties": {name: codec.schema for name, codec in properties.items()}}
    if required:
        schema["required"] = required
    schema["additionalProperties"] = False
    if others:
        schema["additionalProperties"] = others.schema or True
    return Codec(schema, decode)


def _key_spelling(key: Schema) -> tuple[Schema, Callable[[str], Any]]:
    """JSON keys are text. This gives the schema of that text, and what reads an integer or a listed value from it."""
    if "enum" in key:
        by_text = {as_text(value): value for value in key["enum"]}
        return {"enum": list(by_text)}, lambda text: by_text.get(text, text)
    if key.get("type") == "integer":
        schema = {"pattern": _INTEGER}
        if bounds := ", ".join(f"{word} {limit}" for word, limit in key.items() if word != "type"):
            schema["description"] = bounds
        return schema, lambda text: int(text) if re.fullmatch(_INTEGER, text) else text
    if key == {"type": "string"}:
        return {}, str
    if Shape(key).distance("") == math.inf:
        raise TypeError("a mapping's keys must be text, integers or listed values")
    return key, str


def mapping_codec(key: Codec, item: Codec) -> Codec:
    names, read_key = _key_spelling(key.schema)
    decode_items = object_codec({}, [], item).decode

    def decode(value: Any) -> dict[Any, Any]:
        result, faults = {}, []
        for name, decoded in decode_items(value).items():
            try:
                result[key.decode(guarded(read_key, name))] = decoded
            except ArgumentError as error:
                faults.append(Fault((), f"bad key: {error.faults[0].message}"))
        if faults or len(result) < len(value):
            raise ArgumentError(faults or [Fault((), "two keys mean the same")])
        return result

    schema = {"type": "object", "additionalProperties": item.schema or True}
    return Codec({**schema, "propertyNames": names} if names else schema, decode)


def optional_codec(codec: Codec) -> Codec:
    inner, schema = codec.decode, codec.schema
    if isinstance(schema.get("type"), str) and "enum" not in schema and schema["type"] not in ("object", "null"):
        schema = {**schema, "type": [schema["type"], "null"]}
    elif schema.keys() == {"anyOf"}:
        schema = {"anyOf": [*schema["anyOf"], {"type": "null"}]}
    elif schema:
        schema = {"anyOf": [schema, {"type": "null"}]}
    return Codec(schema, lambda value: None if value is None else inner(value), codec.as_is)


def union_codec(members: list[Codec], document: Schema) -> Codec:
    """The first member that takes the value wins, but 7 prefers an int, and 7.0 a float."""
    whole = Shape({"anyOf": [member.schema for member in members]}, document)

    def decode(value: Any) -> Any:
        distances = [whole.of(member.schema).distance(value) for member in members]
        least = min(distances)
        nearest = [member for member, distance in zip(members, distances, strict=True) if distance == least]
        if least == math.inf or (least and len(nearest) > 1):
            raise expected(forms(whole), value)
        if type(value) in (int, float):
            nearest.sort(key=lambda member: (member.schema.get("type") == "integer") != (type(value) is int))
        errors = []
        for member in nearest:
            try:
                return member.decode(value)
            except ArgumentError as error:
                errors.append(error)
        raise min(errors, key=lambda error: len(error.faults))

    return Codec(whole.schema, decode)


def forms(shape: Shape) -> str:
    """A union's alternatives in a few words."""

    def form(option: Shape) -> str:
        if option.values is not None:
            return " or ".join(map(dumps, option.values))
        tags = {name: field.options[0].values for name, field in option.properties.items() if field.options}
        names = [f"{name}={dumps(tag[0])}" if tag and len(tag) == 1 else name for name, tag in tags.items()]
        return f"an object with {', '.join(names)}" if names else option.type or "any value"

    return " or ".join(dict.fromkeys(map(form, shape.options))) or "no value"


def reference_codec(name: str, finished: dict[str, Codec]) -> Codec:
    """For a recursive type. Results are remembered during a call: retries in nested unions would be exponential."""

    def decode(value: Any) -> Any:
        known = _decoded_in_this_call.get()
        if known is None:
            token = _decoded_in_this_call.set({})
            try:
                return decode(value)
            finally:
                _decoded_in_this_call.reset(token)
        if (key := (name, id(value))) not in known:
            try:
                known[key] = finished[name].decode(value)
            except ArgumentError as error:
                known[key] = error
        if isinstance(known[key], ArgumentError):
            raise ArgumentError(known[key].faults)
        return known[key]

    return Codec({"$ref": f"#/$defs/{name}"}, decode)
