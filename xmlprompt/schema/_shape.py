"""A JSON Schema seen as a few plain alternatives, so that nothing else need know `$ref`, `allOf` or `anyOf`.

A shape guides: it describes a value, and picks the alternative that was meant. It never judges.
"""

import math
import re
from functools import cached_property
from itertools import islice, product
from typing import Any

from ._drafts import Schema as Schema
from ._drafts import upgraded

_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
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
_MAX_COMBINATIONS = 1024
_WRONG_TAG = 1000


def json_type(value: Any) -> str | None:
    return _TYPE_NAMES.get(type(value)) or next(
        (name for cls, name in _TYPE_NAMES.items() if isinstance(value, cls)), None
    )


def same_json(left: Any, right: Any) -> bool:
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


class Shape:
    def __init__(self, schema: Schema | bool, root: Schema | None = None, made: "dict[int, Shape] | None" = None):
        self._source = schema
        self.schema: Schema = schema if isinstance(schema, dict) else {}
        self.root = self.schema if root is None else root
        self._made = {} if made is None else made

    def of(self, schema: Schema | bool) -> "Shape":
        """The shape of another part of the same document."""
        if id(schema) not in self._made:
            self._made.setdefault(id(schema), Shape(schema, self.root, self._made))
        return self._made[id(schema)]

    @cached_property
    def options(self) -> "list[Shape]":
        """The alternatives, each with at most one type. The properties below are meant for these."""
        return [self.of(option) for option in self._flatten(self._source, ())]

    @cached_property
    def type(self) -> str | None:
        """None when any type will do."""
        if "type" not in self.schema and self.schema.keys() & {"properties", "required"}:
            return "object"
        return self.schema.get("type", "array" if self.schema.keys() & {"items", "prefixItems"} else None)

    @cached_property
    def values(self) -> list[Any] | None:
        """The allowed values, where they are listed."""
        return [self.schema["const"]] if "const" in self.schema else self.schema.get("enum")

    @cached_property
    def required(self) -> list[str]:
        return list(self.schema.get("required", ()))

    @cached_property
    def properties(self) -> "dict[str, Shape]":
        declared = self.schema.get("properties", {})
        implied = {
            name: self.schema.get("additionalProperties", True) for name in self.required if name not in declared
        }
        return {name: self.of(schema) for name, schema in (declared | implied).items() if schema is not False}

    @cached_property
    def fields(self) -> "dict[str, Shape]":
        """The properties of all alternatives together."""
        return {name: shape for option in self.options for name, shape in option.properties.items()}

    def child(self, step: str | int) -> "Shape | None":
        """The shape at a key or index; None where the schema has no place for one."""
        if isinstance(step, int):
            fixed = self.schema.get("prefixItems", ())
            schema = fixed[step] if step < len(fixed) else self.schema.get("items", True)
        elif step in self.properties:
            return self.properties[step]
        else:
            patterns = self.schema.get("patternProperties", {})
            others = self.schema.get("additionalProperties", self._is_free_form)
            schema = next((patterns[pattern] for pattern in patterns if re.search(pattern, step)), others)
        return None if schema is False else self.of(schema)

    @cached_property
    def _is_free_form(self) -> bool:
        # Authors list an object's properties and mean just those, though JSON Schema would allow more.
        if self.schema.keys() & {"if", "dependentSchemas", "propertyNames"}:
            return True
        listed = self.schema.get("properties")
        return not listed and not (listed is not None and listed is self.root.get("properties"))

    def closest(self, value: Any) -> "list[Shape]":
        """The alternatives that are nearest to the value, among those of its type."""
        distances = [option.distance(value) for option in self.options]
        least = min(distances, default=math.inf)
        return [
            option for option, distance in zip(self.options, distances, strict=True) if distance == least < math.inf
        ]

    def distance(self, value: Any) -> float:
        """0 when the value's top level suits an alternative, and infinite when its type suits none."""
        return min((option._own_distance(value) for option in self.options), default=math.inf)

    def _own_distance(self, value: Any) -> float:
        if self.type is not None and not _has_type(value, self.type):
            return math.inf
        if self.values is not None and not any(same_json(value, allowed) for allowed in self.values):
            return 1
        if not isinstance(value, dict):
            return 0
        given = (name for name in self._tags if name in value and (value[name] is not None or name in self.required))
        wrong_tags = sum(self.properties[name].distance(value[name]) > 0 for name in given)
        strangers = sum(not isinstance(name, str) or self.child(name) is None for name in value)
        return wrong_tags * _WRONG_TAG + strangers + sum(name not in value for name in self.required)

    @cached_property
    def _tags(self) -> list[str]:
        return [name for name, shape in self.properties.items() if all(option.values for option in shape.options)]

    def _flatten(self, schema: Schema | bool, entered: tuple[str, ...]) -> list[Schema]:
        if not isinstance(schema, dict):
            return [] if schema is False else [{}]
        if schema.get("not") in ({}, True):  # as Zod writes "undefined"
            return []
        schema = upgraded(schema)
        types = schema.get("type")
        combining = schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}
        if not combining and not isinstance(types, list):
            return [schema]
        own = {key: value for key, value in schema.items() if key not in combining}
        groups = [[{**own, "type": name} for name in types] if isinstance(types, list) else [own]]
        if "$ref" in schema and (reference := schema["$ref"]) not in entered:
            groups.append(self._flatten(self._follow(reference), (*entered, reference)))
        groups += [self._flatten(part, entered) for part in schema.get("allOf", ())]
        for keyword in sorted(combining & {"anyOf", "oneOf"}):
            groups.append([option for part in schema[keyword] for option in self._flatten(part, entered)])
        groups[1:] = [_explained(group, own.get("description", "")) for group in groups[1:]]
        merged = map(_merge, islice(product(*groups), _MAX_COMBINATIONS))
        return [_without_other_types(option) for option in merged if option is not None]

    def _follow(self, reference: str) -> Schema | bool:
        """The target of a JSON pointer, or a definition by its anchor or id. Anything else gives no guidance."""
        from urllib.parse import unquote

        if reference != "#" and not reference.startswith("#/"):
            for each in self.root.get("$defs", {}).values():
                if isinstance(each, dict) and reference in (f"#{each.get('$anchor')}", each.get("$id")):
                    return each
            return True
        target: Any = self.root
        try:
            for step in unquote(reference).split("/")[1:]:
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        except LookupError:
            return True
        return target  # type: ignore[no-any-return]


def _has_type(value: Any, name: str) -> bool:
    actual = json_type(value)
    if {actual, name} == {"integer", "number"}:
        return name == "number" or value.is_integer()
    return actual == name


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


def _merge(parts: tuple[Schema, ...]) -> Schema | None:
    """One schema with the demands of all; None when their types exclude each other. Earlier parts win elsewhere."""
    merged: Schema = {}
    for key, value in (item for part in parts for item in part.items()):
        if key not in merged:
            merged[key] = value
        elif key == "type" and value != merged[key]:
            if {value, merged[key]} != {"integer", "number"}:
                return None
            merged[key] = "integer"
        elif key == "description" and value.startswith(f"{merged[key]}\n\n".lstrip()):
            merged[key] = value
        elif key == "required":
            merged[key] = list(dict.fromkeys(merged[key] + value))
        elif key.startswith(("min", "max", "exclusiveM")) and key in _APPLIES_TO:
            merged[key] = (max if "min" in key.lower() else min)(merged[key], value)
        elif key == "items":
            merged[key] = {"allOf": [merged[key], value]}
        elif key == "enum":
            merged[key] = [allowed for allowed in merged[key] if allowed in value]
        elif key == "properties":
            shared = {name: {"allOf": [merged[key][name], value[name]]} for name in value if name in merged[key]}
            merged[key] = merged[key] | value | shared
    return merged
