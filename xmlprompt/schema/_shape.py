"""A JSON Schema seen as a few plain alternatives, so that nothing else need know `$ref`, `allOf` or `anyOf`.

A shape guides: it describes a value, and picks the alternative that was meant. It never judges. Where a schema can't be
multiplied out exactly, the alternatives allow more than it does, and never less.
"""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import islice, product
from typing import Any

from ._patterns import compiled_pattern

Schema = dict[str, Any]

HOLD_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "allOf", "anyOf", "oneOf", "not"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "if", "then", "else"),
    "components",  # OpenAPI keeps its definitions in `components.schemas`
}
HOLD_NAMED_SCHEMAS = {
    *("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"),
    "schemas",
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
_LIMITS = {side + size for side in ("min", "max") for size in ("imum", "length", "items", "properties", "contains")}
_MAX_COMBINATIONS = 4096
_UNKNOWN: Schema = {"additionalProperties": True}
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
# Our own keyword, for an object that takes unlisted keys and drops them. Strict mode can close such an object.
IGNORES_OTHERS = "x-ignores-others"


def as_list(value: Any) -> list[Any]:
    """For a keyword that holds one thing or several."""
    return value if isinstance(value, list) else [value]


def subschemas(schema: Schema) -> Iterator[Schema]:
    """The schemas directly inside this one."""
    for key, value in schema.items():
        if key in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            yield from (each for each in value.values() if isinstance(each, dict))
        elif key in HOLD_SCHEMAS:
            yield from (each for each in as_list(value) if isinstance(each, dict))


def rewritten(schema: Any, rewrite: Callable[[Schema], Schema]) -> Any:
    """A copy in which `rewrite` was applied to the schema and to each schema inside it, but not to data."""
    if isinstance(schema, list):
        return [rewritten(each, rewrite) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(rewrite(schema))
    for key, value in result.items():
        if key in HOLD_SCHEMAS:
            result[key] = rewritten(value, rewrite)
        elif key in HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            result[key] = {name: rewritten(each, rewrite) for name, each in value.items()}
    return result


class References:
    """What each `$ref` of a document points to. `referencing` could tell, but is slow to import for a typed tool."""

    def __init__(self, root: Schema) -> None:
        self._targets: dict[str, Schema] = {"": root}
        self._bases: dict[int, str] = {}
        self._index(root, "")

    def follow(self, holder: Schema, reference: str) -> Schema | bool | None:
        """The target of a reference that stands in `holder`; None if it is not in the document."""
        from urllib.parse import unquote

        address = _joined(self._bases.get(id(holder), ""), reference)
        resource, _, pointer = address.partition("#")
        if pointer and not pointer.startswith("/"):
            return self._targets.get(address)
        target: Any = self._targets.get(resource)
        try:
            for step in unquote(pointer).split("/")[1:]:
                target = target[int(step) if isinstance(target, list) else step.replace("~1", "/").replace("~0", "~")]
        except (LookupError, TypeError, ValueError):
            return None
        return target if isinstance(target, dict | bool) else None

    def _index(self, schema: Schema, base: str) -> None:
        if isinstance(name := schema.get("$id"), str):
            address = _joined(base, name).removesuffix("#")
            self._targets.setdefault(address, schema)
            base = address.partition("#")[0]
        if anchor := schema.get("$anchor") or schema.get("$dynamicAnchor"):
            self._targets.setdefault(f"{base}#{anchor}", schema)
        self._bases[id(schema)] = base
        for part in subschemas(schema):
            self._index(part, base)


def _joined(base: str, reference: str) -> str:
    from urllib.parse import urljoin

    return base + reference if reference.startswith("#") else urljoin(base, reference)


class Document:
    """What is known of one schema document. Each part is worked out once, however many references lead to it."""

    def __init__(self, root: Schema) -> None:
        self.shapes: dict[int, Any] = {}
        self.root = root
        self._known: dict[int, tuple[Schema, list[Schema]]] = {}  # the schema is kept, so that its id stays its own
        self._conjunctions: dict[frozenset[int], Schema] = {}
        self._parts: dict[int, list[Any]] = {}

    @cached_property
    def _references(self) -> References:
        return References(self.root)

    def alternatives(self, schema: Schema | bool, entered: tuple[int, ...] = ()) -> list[Schema]:
        if not isinstance(schema, dict):
            return [] if schema is False else [{}]
        if id(schema) in entered:
            return [{}]
        if id(schema) not in self._known:
            self._known.setdefault(id(schema), (schema, self._multiplied(schema, (*entered, id(schema)))))
        return self._known[id(schema)][1]

    def _multiplied(self, schema: Schema, entered: tuple[int, ...]) -> list[Schema]:
        if schema.get("not") in ({}, True):  # as Zod writes "undefined"
            return []
        types = schema.get("type")
        combining = schema.keys() & {"$ref", "allOf", "anyOf", "oneOf"}
        if not combining and not isinstance(types, list):
            return [schema]
        own = {key: value for key, value in schema.items() if key not in combining}
        groups = [self.alternatives(part, entered) for part in schema.get("allOf", ())]
        if "$ref" in schema:
            target = self._references.follow(schema, schema["$ref"])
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
            if key not in merged:
                merged[key] = value
            elif key != "type" or merged[key] == value:
                merged[key] = self._both(key, merged[key], value)
            elif {value, merged[key]} == {"integer", "number"}:
                merged[key] = "integer"
            else:
                return None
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


def json_type(value: Any) -> str | None:
    if type(value) in _TYPE_NAMES:
        return _TYPE_NAMES[type(value)]
    return next((name for cls, name in _TYPE_NAMES.items() if isinstance(value, cls)), None)


def same_json(left: Any, right: Any) -> bool:
    return isinstance(left, bool) == isinstance(right, bool) and bool(left == right)


class Shape:
    def __init__(self, schema: Schema | bool, root: Schema | None = None, document: Document | None = None):
        self._source = schema
        self.schema: Schema = schema if isinstance(schema, dict) else {}
        self._document = document or Document(self.schema if root is None else root)

    def of(self, schema: Schema | bool) -> "Shape":
        """The shape of another part of the same document."""
        made: dict[int, Shape] = self._document.shapes
        return made.get(id(schema)) or made.setdefault(id(schema), Shape(schema, document=self._document))

    @cached_property
    def options(self) -> "list[Shape]":
        """The alternatives, each with at most one type. The properties below are meant for these."""
        return [self.of(option) for option in self._document.alternatives(self._source)]

    @cached_property
    def type(self) -> str | None:
        """None when any type will do."""
        if "type" in self.schema:
            return self.schema["type"]  # type: ignore[no-any-return]
        if self.schema.keys() & {"properties", "required"}:
            return "object"
        if self.schema.keys() & {"items", "prefixItems"}:
            return "array"
        return None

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
            self.schema.keys() & {"if", "dependentSchemas", "propertyNames", "$dynamicRef", IGNORES_OTHERS}
            or self.schema.get("unevaluatedProperties", False) is not False
        ):
            return True
        listed = self.schema.get("properties")
        if listed is None:
            return True
        is_at_root = listed is self._document.root.get("properties")  # there, none means that a tool takes none
        return not listed and not is_at_root

    def admits(self, value: Any) -> bool:
        """Whether the value's type and, if they are listed, the value itself are allowed.

        Unlike `type`, this guesses nothing: a schema that only has `properties` still allows text.
        """
        return self._is_listed(value) and ("type" not in self.schema or _has_type(value, self.schema["type"]))

    def _is_listed(self, value: Any) -> bool:
        return self.values is None or any(same_json(value, allowed) for allowed in self.values)

    def distance(self, value: Any) -> float:
        """0 when the value's top level suits an alternative, and infinite when its type suits none."""
        return min((option._own_distance(value) for option in self.options), default=math.inf)

    def _own_distance(self, value: Any) -> float:
        if self.type is not None and not _has_type(value, self.type):
            return math.inf
        if not self._is_listed(value):
            return 1
        if not isinstance(value, dict):
            return 0
        given = (name for name in self._tags if name in value and (value[name] is not None or name in self.required))
        wrong_tags = sum(self.properties[name].distance(value[name]) > 0 for name in given)
        unlisted = sum(not isinstance(name, str) or self.child(name) is None for name in value)
        return wrong_tags * _WRONG_TAG + unlisted + sum(name not in value for name in self.required)

    @cached_property
    def _tags(self) -> list[str]:
        return [name for name, shape in self.properties.items() if all(option.values for option in shape.options)]


def _has_type(value: Any, name: str) -> bool:
    actual = json_type(value)
    if {actual, name} == {"integer", "number"}:
        return name == "number" or value.is_integer()
    return actual == name
