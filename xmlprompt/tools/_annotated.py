"""Descriptions and constraints in `Annotated`. Objects of other libraries are known by their attributes."""

import operator
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Annotated, Any

from ..schema import ArgumentError, Fault, Schema, Shape, as_text, compiled_pattern, dumps, guarded, to_json
from ._codecs import Codec
from ._grounded import grounded_keyword

Check = Callable[[Any, Any], bool]  # of the JSON value and the decoded one


def _exact(number: Any) -> Any:
    """Through text, so that the float 0.1 is a tenth."""
    from fractions import Fraction

    return number if isinstance(number, int) else Fraction(str(number))


def is_multiple(value: Any, step: Any) -> bool:
    return not _exact(value) % _exact(step)


_BOUNDS: dict[str, tuple[str, str, Callable[[Any, Any], bool]]] = {
    "gt": ("exclusiveMinimum", "greater than", operator.gt),
    "ge": ("minimum", "at least", operator.ge),
    "lt": ("exclusiveMaximum", "less than", operator.lt),
    "le": ("maximum", "at most", operator.le),
    "multiple_of": ("multipleOf", "a multiple of", is_multiple),
}
_LENGTHS = {"min_length": ("min", "at least", operator.ge), "max_length": ("max", "at most", operator.le)}
_SIZE_WORDS = {"string": "Length", "array": "Items", "object": "Properties"}
_UNDERSTOOD = {*_BOUNDS, *_LENGTHS, "pattern", "strict", "allow_inf_nan"}


def is_pydantic_field(value: Any) -> bool:
    return type(value).__module__.startswith("pydantic") and hasattr(value, "is_required")


def described(codec: Codec, description: str | None) -> Codec:
    return Codec({**codec.schema, "description": description}, codec.decode) if description else codec


def annotate(codec: Codec, hint: Any, metadata: Iterable[Any], document: Schema, *, in_model: bool) -> Codec:
    """The codec with the metadata's description and constraints. A pydantic model enforces those of its fields."""
    schema, items = {**codec.schema, **grounded_keyword(metadata)}, list(_unpacked(metadata))
    types = {option.type for option in Shape(codec.schema, document).options}
    checks: list[tuple[Check, str]] = []
    notes: list[str] = []
    for item in items:
        if text := item if isinstance(item, str) else _attribute(item, "documentation", "description"):
            schema["description"] = text
        checks += _constraints(item, schema, types, notes)
    if patterns := [pattern for pattern in map(_pattern, items) if pattern]:
        schema["pattern"] = patterns[-1]
    if notes:
        schema["description"] = " ".join([schema.get("description", ""), *notes]).strip()
    if in_model:
        return Codec(schema, codec.decode)
    try:
        checks += [_pattern_check(pattern) for pattern in patterns]
    except ValueError as error:
        raise TypeError(str(error)) from None

    def decode(value: Any) -> Any:
        decoded = codec.decode(value)
        if value is not None:
            failed = [rule for check, rule in checks if not guarded(partial(check, value), decoded)]
            if failed:
                raise ArgumentError([Fault((), rule) for rule in failed])
        return decoded

    result = Codec(schema, decode if checks else codec.decode)
    if any(map(_needs_pydantic, items)):
        return validated_by(result, pydantic_adapter(Annotated[hint, *metadata]).validate_json)
    return result


def pydantic_adapter(hint: Any) -> Any:
    return sys.modules["pydantic"].TypeAdapter(hint)


def validated_by(codec: Codec, validate_json: Callable[[str], Any]) -> Codec:
    """We judge the JSON strictly; then pydantic builds the value from it, with its own validation."""

    def decode(value: Any) -> Any:
        codec.decode(value)
        return guarded(validate_json, dumps(value))

    return Codec(codec.schema, decode)


def _constraints(item: Any, schema: Schema, types: set[str | None], notes: list[str]) -> Iterator[tuple[Check, str]]:
    for name, (keyword, words, holds) in _BOUNDS.items():
        if (bound := _attribute(item, name)) not in (None, float("inf"), float("-inf")):
            rule = f"must be {words} {as_text(to_json(bound))}"
            if hasattr(bound, "__float__"):
                if not types & {"integer", "number", None}:
                    raise TypeError(f"{name}={bound} needs a number; for a length, use min_length or max_length")
                schema[keyword] = bound if isinstance(bound, int) else float(bound)
            else:  # JSON Schema has no bounds for dates and durations
                notes.append(f"It {rule}.")
            yield partial(_within_bound, holds, bound), rule
    for name, (prefix, words, holds) in _LENGTHS.items():
        if (size := _attribute(item, name)) is not None:
            keywords = [prefix + word for kind, word in _SIZE_WORDS.items() if types & {kind, None}]
            if not keywords:
                raise TypeError(f"{name}={size} needs text or a collection; for a number, use ge or le")
            schema.update(dict.fromkeys(keywords, size))
            yield partial(_within_length, holds, size), f"must have a length of {words} {size}"
    if type(item).__module__ == "annotated_types":
        if hasattr(item, "func"):
            yield lambda _, value: bool(item(value) if callable(item) else item.func(value)), "fails its check"
        elif hasattr(item, "tz"):
            rule = "must have no offset" if item.tz is None else "must have an offset"
            notes.append(f"It {rule}.")
            yield lambda _, value: (value.tzinfo is None) == (item.tz is None), rule


def _pattern(item: Any) -> str | None:
    pattern = item if isinstance(item, re.Pattern) else _attribute(item, "pattern")
    if not isinstance(pattern, re.Pattern):
        return pattern if isinstance(pattern, str) else None
    flags = "".join(letter for letter in "imsx" if pattern.flags & re.RegexFlag[letter.upper()])
    return f"(?{flags}){pattern.pattern}" if flags else str(pattern.pattern)


def _pattern_check(pattern: str) -> tuple[Check, str]:
    search = compiled_pattern(pattern).search
    return lambda raw, _: not isinstance(raw, str) or bool(search(raw)), f"must match {pattern}"


def _within_bound(holds: Callable[[Any, Any], bool], bound: Any, raw: Any, value: Any) -> bool:
    if not hasattr(bound, "__float__"):
        return holds(value, bound)
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        return type(raw) not in (int, float) or holds(raw, bound)
    return holds(_exact(value), _exact(bound))


def _within_length(holds: Callable[[Any, Any], bool], size: int, raw: Any, _: Any) -> bool:
    return not isinstance(raw, str | list | dict) or holds(len(raw), size)


def _attribute(item: Any, *names: str) -> Any:
    """The first of these attributes that is set. Methods don't count: many objects have one called `gt`."""
    values = (getattr(item, name, None) for name in names)
    return next((value for value in values if value is not None and not callable(value)), None)


def _unpacked(metadata: Iterable[Any]) -> Iterator[Any]:
    for item in metadata:
        if getattr(item, "__is_annotated_types_grouped_metadata__", False):
            yield from _unpacked(item)
        elif item is not None and not type(item).__module__.startswith("xmlprompt."):  # Xml is for rendering
            yield item
            if is_pydantic_field(item):
                yield from _unpacked(item.metadata)


def _needs_pydantic(item: Any) -> bool:
    """Whether the item is a validator or a constraint that only pydantic can apply."""
    if hasattr(item, "__get_pydantic_core_schema__"):
        return "pydantic" in sys.modules
    if not type(item).__module__.startswith("pydantic") or is_pydantic_field(item):
        return False
    return any(value is not None for name, value in getattr(item, "__dict__", {}).items() if name not in _UNDERSTOOD)
