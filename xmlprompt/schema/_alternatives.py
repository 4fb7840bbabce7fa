"""Multiplying out `$ref`, `allOf`, `anyOf`, `oneOf` and lists of types.

Where that can't be done exactly, the alternatives allow more than the schema does, and never less.
"""

from functools import cached_property
from itertools import islice, product
from typing import Any

from ._drafts import Schema, upgraded
from ._references import References

_APPLIES_TO = {
    keyword: types.split()
    for types, keywords in {
        "string": "minLength maxLength pattern contentEncoding contentMediaType",
        "integer number": "minimum maximum exclusiveMinimum exclusiveMaximum multipleOf",
        "array": "items prefixItems minItems maxItems uniqueItems contains",
        "object": "properties required additionalProperties patternProperties propertyNames",
    }.items()
    for keyword in keywords.split()
}
_LIMITS = {side + size for side in ("min", "max") for size in ("imum", "length", "items", "properties", "contains")}
_MAX_COMBINATIONS = 4096
_UNKNOWN: Schema = {"additionalProperties": True}


class Document:
    """What is known of one schema document. Each part is worked out once, however many references lead to it."""

    def __init__(self, root: Schema) -> None:
        self.shapes: dict[int, Any] = {}
        self._root = root
        self._known: dict[int, tuple[Schema, list[Schema]]] = {}  # the schema is kept, so that its id stays its own
        self._conjunctions: dict[frozenset[int], Schema] = {}
        self._parts: dict[int, list[Any]] = {}

    @cached_property
    def _references(self) -> References:
        return References(self._root)

    def alternatives(self, schema: Schema | bool, entered: tuple[int, ...] = ()) -> list[Schema]:
        if not isinstance(schema, dict):
            return [] if schema is False else [{}]
        if id(schema) in entered:
            return [{}]
        if id(schema) not in self._known:
            self._known.setdefault(id(schema), (schema, self._multiplied(schema, (*entered, id(schema)))))
        return self._known[id(schema)][1]

    def _multiplied(self, written: Schema, entered: tuple[int, ...]) -> list[Schema]:
        if written.get("not") in ({}, True):  # as Zod writes "undefined"
            return []
        schema = upgraded(written)
        types = schema.get("type")
        combining = schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}
        if not combining and not isinstance(types, list):
            return [schema]
        own = {key: value for key, value in schema.items() if key not in combining}
        groups = [self.alternatives(part, entered) for part in schema.get("allOf", ())]
        if "$ref" in schema:
            target = self._references.follow(written, schema["$ref"])
            groups.insert(0, [_UNKNOWN] if target is None else self.alternatives(target, entered))
        for keyword in sorted(combining & {"anyOf", "oneOf"}):
            groups.append([option for part in schema[keyword] for option in self.alternatives(part, entered)])
        typed = [{**own, "type": name} for name in types] if isinstance(types, list) else [own]
        combinations = product(typed, *(_explained(group, own.get("description", "")) for group in groups))
        merged = [self._merged(parts) for parts in islice(combinations, _MAX_COMBINATIONS)]
        options = [_without_other_types(option) for option in merged if option is not None]
        return [*options, _UNKNOWN] if next(combinations, None) else options

    def _merged(self, parts: tuple[Schema, ...]) -> Schema | None:
        """One schema with the demands of all; None when their types exclude each other. Earlier parts win elsewhere."""
        merged: Schema = {}
        for key, value in (item for part in parts for item in part.items()):
            if key == "type" and merged.get(key, value) != value:
                if {value, merged[key]} != {"integer", "number"}:
                    return None
                merged[key] = "integer"
            else:
                merged[key] = self._both(key, merged[key], value) if key in merged else value
        return merged

    def _both(self, keyword: str, first: Any, second: Any) -> Any:
        if keyword == "description":
            return second if second.startswith(f"{first}\n\n".lstrip()) else first
        if keyword == "required":
            return list(dict.fromkeys(first + second))
        if keyword.removeprefix("exclusive").lower() in _LIMITS:
            return (max if "min" in keyword.lower() else min)(first, second)
        if keyword == "items":
            return self._conjunction(first, second)
        if keyword == "prefixItems":
            return [*map(self._conjunction, first, second), *first[len(second) :], *second[len(first) :]]
        if keyword == "unevaluatedProperties":
            return second if first is False else first
        if keyword == "enum":
            return [allowed for allowed in first if allowed in second]
        if keyword in ("properties", "patternProperties") and first is not second:
            shared = {name: self._conjunction(first[name], second[name]) for name in second if name in first}
            return first | second | shared
        return first

    def _conjunction(self, first: Any, second: Any) -> Any:
        """The same parts always give the same object. Otherwise a recursive schema would unfold without end."""
        parts = [*self._parts.get(id(first), [first])]
        parts += [part for part in self._parts.get(id(second), [second]) if part not in parts]
        if len(parts) == 1:
            return first
        whole = self._conjunctions.setdefault(frozenset(map(id, parts)), {"allOf": parts})
        self._parts[id(whole)] = whole["allOf"]
        return whole


def _explained(alternatives: list[Schema], about: str) -> list[Schema]:
    """Where alternatives mean different things, each is described by what the value is about, and then by its own."""

    def meaning(each: Schema) -> str:  # elsewhere than on one listed value, a title is mostly a class's name
        is_listed = "const" in each or len(each.get("enum", ())) == 1
        return str(each.get("description") or (each.get("title", "") if is_listed else ""))

    if len({meaning(each) for each in alternatives if each.get("type") != "null"}) < 2:
        return alternatives
    return [{**each, "description": f"{about}\n\n{meaning(each)}".strip()} for each in alternatives]


def _without_other_types(option: Schema) -> Schema:
    """The null in "an object or null" has no properties."""
    if "type" not in option:
        return option
    return {key: value for key, value in option.items() if key not in _APPLIES_TO or option["type"] in _APPLIES_TO[key]}
