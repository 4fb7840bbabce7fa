"""A JSON Schema seen as a few plain alternatives, so that nothing else need know `$ref`, `allOf` or `anyOf`.

A shape guides: it describes a value, and picks the alternative that was meant. It never judges.
"""

import math
from functools import cached_property
from typing import Any

from ._alternatives import Document
from ._drafts import Schema as Schema
from ._patterns import compiled_pattern

_TYPE_NAMES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "array",
    dict: "object",
}
_WRONG_TAG = 1000


def json_type(value: Any) -> str | None:
    return _TYPE_NAMES.get(type(value)) or next(
        (name for cls, name in _TYPE_NAMES.items() if isinstance(value, cls)), None
    )


def same_json(left: Any, right: Any) -> bool:
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


class Shape:
    def __init__(self, schema: Schema | bool, root: Schema | None = None, document: Document | None = None):
        self._source = schema
        self.schema: Schema = schema if isinstance(schema, dict) else {}
        self.root = self.schema if root is None else root
        self._document = document or Document(self.root)

    def of(self, schema: Schema | bool) -> "Shape":
        """The shape of another part of the same document."""
        made: dict[int, Shape] = self._document.shapes
        return made.get(id(schema)) or made.setdefault(id(schema), Shape(schema, self.root, self._document))

    @cached_property
    def options(self) -> "list[Shape]":
        """The alternatives, each with at most one type. The properties below are meant for these."""
        return [self.of(option) for option in self._document.alternatives(self._source)]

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
        implied = {name: self._unlisted(name, True) for name in self.required if name not in declared}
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
            schema = self._unlisted(step, self._is_free_form)
        return None if schema is False else self.of(schema)

    def _unlisted(self, name: str, otherwise: bool) -> Any:
        for pattern, schema in self.schema.get("patternProperties", {}).items():
            if compiled_pattern(pattern).search(name):
                return schema
        return self.schema.get("additionalProperties", otherwise)

    @cached_property
    def _is_free_form(self) -> bool:
        # Authors list an object's properties and mean just those, though JSON Schema would allow more.
        if (
            self.schema.keys() & {"if", "dependentSchemas", "propertyNames", "$dynamicRef", "$recursiveRef"}
            or self.schema.get("unevaluatedProperties", False) is not False
        ):
            return True
        listed = self.schema.get("properties")
        return not listed and not (listed is not None and listed is self.root.get("properties"))

    def admits(self, value: Any) -> bool:
        """Whether the value's type and, if they are listed, the value itself are allowed.

        Unlike `type`, this guesses nothing: a schema that only has `properties` still allows text.
        """
        is_listed = self.values is None or any(same_json(value, allowed) for allowed in self.values)
        return is_listed and ("type" not in self.schema or _has_type(value, self.schema["type"]))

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


def _has_type(value: Any, name: str) -> bool:
    actual = json_type(value)
    if {actual, name} == {"integer", "number"}:
        return name == "number" or value.is_integer()
    return actual == name
