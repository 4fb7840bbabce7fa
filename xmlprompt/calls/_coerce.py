"""From values as written to the JSON that the schema asks for. Repairs lose nothing; the rest become faults."""

import re
from typing import Any, NamedTuple

from ..limits import Limits
from ..reader import Names, Repeated, Tags, Text, Unfit, add_repeatable, number, put, whole_value
from ..schema import ArgumentError, Fault, LongNumber, Path, Shape, as_text, clipped, dumps, json_type, unknown
from ..tools import DECIMAL_PATTERN, Tool

Shapes = list[Shape]

ANYTHING = Shape(True).options
_MAX_DATE_CHARS = 80
_EXACT_FORMATS = {"date", "time", "date-time", "duration", "uuid"}


def coerce(value: Any, options: Shapes, limits: Limits, depth: int = 0) -> Any:
    """The value, repaired where that is safe. A value that is already right comes back unchanged."""
    if depth > limits.depth:
        return Unfit(None, f"is nested more than {limits.depth} levels deep", fatal=True)
    if isinstance(value, Repeated) and not any(option.type == "array" for option in options):
        value = value[0] if all(each == value[0] for each in value) else Unfit(value[0], "was given more than once")
    if isinstance(value, Text | Repeated | Unfit) or not (admitting := [o for o in options if o.admits(value)]):
        value = _repaired(value, options, limits)
    elif isinstance(value, str):
        is_tidy = any(map(_takes_text_as_written, admitting))
        value = str(value) if is_tidy else _repaired(value, options, limits)
    elif isinstance(value, list | dict) and any(option.type not in (json_type(value), None) for option in admitting):
        options = ANYTHING  # an alternative that speaks only of another type allows all of this one
    if isinstance(value, LongNumber):
        return _unrounded(value, options)
    if isinstance(value, list):
        if len(value) > limits.items:
            return Unfit(None, f"may have at most {limits.items:,} items", fatal=True)
        meant = nearest(options, value)
        return [coerce(item, below(meant, index) or ANYTHING, limits, depth + 1) for index, item in enumerate(value)]
    return _coerce_object(value, options, limits, depth) if isinstance(value, dict) else value


class Checked(NamedTuple):
    """A draft as plain JSON, all that is wrong with it, and, if nothing is, the values for the function."""

    arguments: Any
    faults: list[Fault]
    values: dict[str, Any]


def validate(tool: Tool, draft: Any) -> Checked:
    """Decode the draft. This runs the app's validators, so keep what it gives and don't ask twice."""
    arguments, faults = plain(draft)
    try:
        return Checked(arguments, faults, tool.binding.decode(arguments))
    except ArgumentError as error:
        return Checked(arguments, faults + outside(error.faults, faults), {})


def outside(found: list[Fault], known: list[Fault]) -> list[Fault]:
    """The faults that are neither at nor inside the values that are already known to be faulty."""
    paths = {fault.path for fault in known}
    return [fault for fault in found if not any(fault.path[:n] in paths for n in range(len(fault.path) + 1))]


def takes_free_text(options: Shapes) -> bool:
    textual = (option for option in options if option.type in ("string", None) and option.values is None)
    return any(option.schema.get("format") not in _EXACT_FORMATS for option in textual)


def nearest(options: Shapes, value: Any) -> Shapes:
    """The alternatives that a list or an object is meant as; none if it can be none of them."""
    same_type = [option for option in options if option.type in (json_type(value), None)]
    if len(same_type) < 2:
        return same_type
    distances = [option.distance(value) for option in same_type]
    least = min(distances)
    return [option for option, distance in zip(same_type, distances, strict=True) if distance == least]


def below(options: Shapes, step: str | int) -> Shapes:
    if len(options) == 1:  # the usual case, in a fraction of the time
        return child.options if (child := options[0].child(step)) else []
    children = filter(None, (option.child(step) for option in options))
    return list(dict.fromkeys(option for child in children for option in child.options))


def _repaired(value: Any, options: Shapes, limits: Limits) -> Any:
    """For unquoted text, and for a value that can't be right as it stands."""
    types = {option.type for option in options}
    if isinstance(value, str):
        value = _from_text(value, options, limits)
    if type(value) is int and not types & {"integer", "number", None} and "string" in types:
        return str(value)
    if type(value) is float and value.is_integer() and abs(value) < 2**53 and not types & {"number", None}:
        return int(value) if "integer" in types else value
    return [value] if types - {"null"} == {"array"} and _is_lone_item(value) else value


def _unrounded(number: LongNumber, options: Shapes) -> Any:
    """The number in a form that keeps its digits, unless a float is what is wanted."""
    from decimal import Decimal

    is_for_decimal = _is_for_decimal(options)
    takes_any = any(option.type in ("number", None) and option.values is None for option in options)
    if not is_for_decimal and (takes_any or not any(option.type == "integer" for option in options)):
        return float(number) if takes_any else number
    if re.search(r"[eE][-+]?\d{4}", number.text):
        return Unfit(number.text, "has too large an exponent")
    exact = Decimal(number.text)
    if is_for_decimal:
        return f"{exact:f}"
    return int(exact) if exact == int(exact) else Unfit(number.text, "is no whole number")


def _is_for_decimal(options: Shapes) -> bool:
    return any(option.schema.get("pattern") == DECIMAL_PATTERN for option in options)


def _takes_text_as_written(option: Shape) -> bool:
    """Whether text needs no tidying for this alternative. A date with a space before it does."""
    return option.values is not None or option.schema.get("format") not in _EXACT_FORMATS


def _coerce_object(value: dict[str, Any], options: Shapes, limits: Limits, depth: int) -> dict[str, Any]:
    objects = [option for option in options if option.type in ("object", None)] or ANYTHING
    # A null is a value where an alternative takes it, and otherwise stands for one that was left out.
    exact = [each for each in objects if len(objects) == 1 or _fits_with_nulls(each, value)]
    meant = exact or nearest(objects, {key: item for key, item in value.items() if item is not None})
    known = [name for option in meant for name in option.properties]
    result: dict[str, Any] = {}
    strays: dict[str, Any] = {}
    names = Names(known)
    has_date_keys = any(each.schema.get("propertyNames") == {"type": "string", "format": "date"} for each in meant)
    for written, item in value.items():
        key = written if below(objects, written) else names.find(written) or written
        if has_date_keys and isinstance(day := _from_date(key.strip(), {"date"}), str):
            key = day
        if not (inner := below(meant, key) or below(objects, key)):
            reason = unknown((key,), known if len(result) < 100 else ()).message
            result[key] = Unfit(coerce(item, ANYTHING, limits, depth + 1), reason, fatal=True)
            strays[key] = item
            continue
        fitted = coerce(item, inner, limits, depth + 1)
        # A null for an optional value that can't be null says "none given", as OpenAI's strict mode does.
        is_left_out = fitted is None and key in known and not any(key in option.required for option in meant)
        if not is_left_out or any(option.admits(None) for option in inner):
            put(result, key, fitted)
    if strays and len(meant) == 1 and (owner := _owner_of(strays, result, meant[0])):
        result = {key: item for key, item in result.items() if key not in strays}
        result[owner] = coerce(strays, below(meant, owner), limits, depth + 1)
    return result


def _owner_of(strays: dict[str, Any], written: dict[str, Any], option: Shape) -> str | None:
    """The missing object whose fields were written in its place, if no key could belong anywhere else."""
    owners = []
    for name, shape in option.properties.items():
        fields = Names([field for each in shape.options for field in each.properties])
        if any(map(fields.find, strays)):
            owners.append((name, set(filter(fields.find, written))))
    if len(owners) != 1:
        return None
    name, claimed = owners[0]
    return name if claimed == strays.keys() and name in option.required and name not in written else None


def _fits_with_nulls(option: Shape, value: dict[str, Any]) -> bool:
    places = (below([option], key) for key, item in value.items() if item is None)
    return option.distance(value) == 0 and all(any(each.admits(None) for each in place) for place in places)


def _from_text(text: str, options: Shapes, limits: Limits) -> Any:
    listed = [value for option in options for value in option.values or () if isinstance(value, str)]
    textual = [option for option in options if option.type in ("string", None) and option.values is None]
    formats = {option.schema.get("format") for option in textual}
    is_free = bool(formats - _EXACT_FORMATS)
    if _is_for_decimal(options) and isinstance(long := number(text.strip()), LongNumber):
        return long
    if text in listed or (is_free and (not isinstance(text, Text) or all(o.type == "string" for o in options))):
        return str(text)
    trimmed = text.strip()
    if not is_free and (choice := Names(listed).find(trimmed)) is not None:
        return choice
    if not is_free and formats & {"date", "date-time"} and (moment := _from_date(trimmed, formats)):
        return moment
    types = {option.type for option in options}
    if not is_free and trimmed.startswith("<") and (elements := _from_elements(trimmed, options)) is not None:
        return elements
    if not trimmed and not is_free:
        return [] if "array" in types and isinstance(text, Text) else None
    parsed = whole_value(trimmed, limits.depth)
    if isinstance(parsed, Text):
        parsed = number(parsed)
    if isinstance(parsed, str):
        return str(text) if is_free else _from_text(parsed, options, limits)
    is_wanted = any(option.distance(parsed) < float("inf") for option in options)
    if is_free:  # text would do too, so only an exact spelling of something else counts as that
        is_exact = type(parsed) not in (int, float, LongNumber) or dumps(parsed) == trimmed
        return parsed if is_wanted and is_exact and not plain(parsed)[1] else str(text)
    if isinstance(parsed, Unfit) or not (is_wanted or parsed is None or isinstance(parsed, dict | list)):
        return trimmed
    return parsed


def _from_date(text: str, formats: set[Any]) -> str | Unfit | None:
    """A date as people type it, with any time after it, in ISO 8601. None if the text is no date."""
    if re.match(r"\d{4}-\d\d-\d\d(?!\d)", text, re.ASCII) or len(text) > _MAX_DATE_CHARS:
        return None
    from ._spellings import read_date

    time = re.search(r"(?i)(?:,? +(?:at +)?|(?<=[\d日])T|(?<=日))(\d\d?)(:\d\d[\d:.+z-]*)$", text)
    if ("date-time" if time else "date") not in formats:
        return None
    try:
        day = read_date(text[: time.start()] if time else text)
    except ValueError as error:
        return Unfit(text, f"{error}; write the date as YYYY-MM-DD")
    return f"{day}T{time[1]:0>2}{time[2]}" if day and time else day


def _from_elements(text: str, options: Shapes) -> Any:
    """Nested tags as an array's items or an object's fields."""
    elements = Tags(text).elements()
    types = {option.type for option in options}
    if not elements or not types & {"array", "object"}:
        return None
    keys = [str(tag.attributes().get("name", tag.word)) for tag, _ in elements]
    item_fields = {name for option in below(options, 0) for name in option.properties}
    if "object" not in types and not item_fields.issuperset(keys):
        return [tag.attributes() if tag.empty and item_fields else value for tag, value in elements]
    members: dict[str, Any] = {}
    for key, (_, value) in zip(keys, elements, strict=True):
        add_repeatable(members, key, value)
    return members


def _is_lone_item(value: Any) -> bool:
    """Whether a value given for an array can only mean one item. "a, b" and "a and b" might mean two."""
    if isinstance(value, str):
        return bool(re.fullmatch(r"[\w.:/@+-]+", value))
    return isinstance(value, int | float) or (isinstance(value, dict) and bool(value))


def plain(draft: Any) -> tuple[Any, list[Fault]]:
    """The draft as JSON, and a fault for each part of it that is unfit."""
    faults: list[Fault] = []
    return _plain(draft, (), faults), faults


def _plain(value: Any, path: Path, faults: list[Fault]) -> Any:
    if isinstance(value, Unfit):
        quoted = f"{clipped(as_text(value.value))} " if isinstance(value.value, str) and not value.fatal else ""
        faults.append(Fault(path, quoted + value.reason, "unknown" if value.fatal else "invalid"))
        return _plain(value.value, path, [])
    if isinstance(value, dict):
        return {key: _plain(item, (*path, key), faults) for key, item in value.items()}
    if isinstance(value, list):
        return [_plain(item, (*path, index), faults) for index, item in enumerate(value)]
    return str(value) if isinstance(value, str) else value
