"""Descriptions, constraints and marks in `Annotated`. Objects of other libraries are known by their attributes."""

import operator
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

from ..fields import Xml
from ..schema import (
    IGNORES_OTHERS,
    ArgumentError,
    Fault,
    Schema,
    Shape,
    as_text,
    compiled_pattern,
    dumps,
    guarded,
    to_json,
)
from ._codecs import Codec

Check = Callable[[Any, Any], bool]  # of the JSON value and the decoded one


# Carries a `Grounded` mark in a tool's schema. The bridge does the checking.
GROUNDED_KEYWORD = "x-grounded"


class Grounded:
    """Marks a value that must come from the user, the system prompt or a tool's result: `Annotated[str, Grounded]`.

    Args:
        checked: False exempts a value that the model has to write or work out, such as a message's body, from
            `Bridge(grounded=True)` and from a mark on the object that holds it.
    """

    def __init__(self, checked: bool = True) -> None:
        if not isinstance(checked, bool):
            raise TypeError(f"Grounded() takes True or False, not {checked!r}. Write Annotated[str, Grounded].")
        self.checked = checked

    def __repr__(self) -> str:
        return f"Grounded({self.checked})"


def grounded_keyword(metadata: Iterable[Any]) -> dict[str, bool]:
    """The schema keyword for the last marker in an `Annotated`, if it has one."""
    items = (Grounded() if item is Grounded else item for item in metadata)
    marks = [item.checked for item in items if isinstance(item, Grounded)]
    return {GROUNDED_KEYWORD: marks[-1]} if marks else {}


def without_marks(schema: Any, marks: tuple[str, ...] = (GROUNDED_KEYWORD, IGNORES_OTHERS)) -> Any:
    """A copy of the schema to publish. The keywords are ours, and some providers refuse one that they don't know."""
    if isinstance(schema, dict):
        kept = (key for key in schema if key not in marks or not isinstance(schema[key], bool))
        return {key: without_marks(schema[key], marks) for key in kept}
    return [without_marks(item, marks) for item in schema] if isinstance(schema, list) else schema


def has_marks(schema: Any) -> bool:
    return bool(without_marks(schema, (GROUNDED_KEYWORD,)) != schema)


def needs_conversation(schema: Any) -> bool:
    """Whether any mark asks for a check. One that only exempts a value does not."""
    if isinstance(schema, dict):
        return schema.get(GROUNDED_KEYWORD) is True or any(map(needs_conversation, schema.values()))
    return isinstance(schema, list) and any(map(needs_conversation, schema))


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
    return codec._replace(schema={**codec.schema, "description": description}) if description else codec


def annotate(codec: Codec, metadata: Iterable[Any], document: Schema, *, in_model: bool) -> Codec:
    """The codec with the metadata's description and constraints. A pydantic model enforces those of its fields."""
    items = list(unpacked(metadata))
    schema = {**codec.schema, **grounded_keyword(items)}
    types = {option.type for option in Shape(codec.schema, document).options}
    checks: list[tuple[Check, str]] = []
    notes: list[str] = []
    by_pydantic = needs_pydantic(metadata)
    for item in items:
        text = item if isinstance(item, str) else _attribute(item, "documentation", "description")
        if text:
            schema["description"] = text
        if examples := examples_of(item) or examples_of(getattr(item, "json_schema_extra", None)):
            schema["examples"] = examples
        if not (by_pydantic and hasattr(item, "func")):  # pydantic runs a predicate, and once is enough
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

    return Codec(schema, decode if checks else codec.decode)


def examples_of(source: Any) -> list[Any]:
    """The examples of a pydantic `Field` or `Examples`, or in a dict of further keywords."""
    examples = source.get("examples") if isinstance(source, dict) else getattr(source, "examples", None)
    return list(to_json(examples)) if isinstance(examples, list | tuple) else []


def is_skipped(hint: Any) -> bool:
    return any(type(item).__name__ == "SkipJsonSchema" for item in unpacked(getattr(hint, "__metadata__", ())))


def needs_pydantic(metadata: Iterable[Any]) -> bool:
    return any(map(_needs_pydantic, unpacked(metadata)))


def pydantic_adapter(hint: Any) -> Any:
    return sys.modules["pydantic"].TypeAdapter(hint)


def validated_by(codec: Codec, adapter: Any, *, from_json: bool) -> Codec:
    """We judge the JSON strictly; then pydantic builds the value, and so runs each validator once.

    It builds from the JSON itself, unless that holds a type that only `register_type` taught us.
    """

    def decode(value: Any) -> Any:
        judged = codec.decode(value)
        if from_json:
            return guarded(adapter.validate_json, dumps(value))
        return guarded(adapter.validate_python, judged)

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


def unpacked(metadata: Iterable[Any]) -> Iterator[Any]:
    for item in metadata:
        if getattr(item, "__is_annotated_types_grouped_metadata__", False):
            yield from unpacked(item)
        elif item is not None and not isinstance(item, Xml):  # whose max_length is for rendering
            yield item
            if is_pydantic_field(item):
                yield from unpacked(item.metadata)


def _needs_pydantic(item: Any) -> bool:
    """Whether the item is a validator or a constraint that only pydantic can apply."""
    if hasattr(item, "__get_pydantic_core_schema__"):
        return "pydantic" in sys.modules
    if not type(item).__module__.startswith("pydantic") or is_pydantic_field(item):
        return False
    if type(item).__name__ in ("Examples", "SkipJsonSchema"):
        return False
    return any(value is not None for name, value in getattr(item, "__dict__", {}).items() if name not in _UNDERSTOOD)
