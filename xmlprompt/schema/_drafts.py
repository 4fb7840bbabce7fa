"""The spellings of older drafts and of OpenAPI, in JSON Schema 2020-12. Servers write them without naming a draft."""

import re
from collections.abc import Callable, Iterator
from typing import Any

Schema = dict[str, Any]

_HOLD_SCHEMAS = {
    *("items", "prefixItems", "additionalItems", "unevaluatedItems", "contains", "allOf", "anyOf", "oneOf", "not"),
    *("additionalProperties", "unevaluatedProperties", "propertyNames", "if", "then", "else"),
    "components",  # OpenAPI keeps its definitions in `components.schemas`
}
_HOLD_NAMED_SCHEMAS = {
    *("properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"),
    "schemas",
}
_ANNOTATIONS = ("description", "title", "default")
_NEVER_NULL = {
    *_HOLD_SCHEMAS,
    *_HOLD_NAMED_SCHEMAS,
    *("$ref", "$id", "$schema", "type", "enum", "required", "description", "title", "examples", "format", "pattern"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties", "deprecated", "readOnly", "writeOnly"),
}


def as_list(value: Any) -> list[Any]:
    """For a keyword that holds one thing or several."""
    return value if isinstance(value, list) else [value]


def subschemas(schema: Schema) -> Iterator[Schema]:
    """The schemas directly inside this one."""
    for key, value in schema.items():
        if key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            yield from (each for each in value.values() if isinstance(each, dict))
        elif key in _HOLD_SCHEMAS:
            yield from (each for each in as_list(value) if isinstance(each, dict))


def rewritten(schema: Any, rewrite: Callable[[Schema], Schema]) -> Any:
    """A copy in which `rewrite` was applied to the schema and to each schema inside it, but not to data."""
    if isinstance(schema, list):
        return [rewritten(each, rewrite) for each in schema]
    if not isinstance(schema, dict):
        return schema
    result = dict(rewrite(schema))
    for key, value in result.items():
        if key in _HOLD_SCHEMAS:
            result[key] = rewritten(value, rewrite)
        elif key in _HOLD_NAMED_SCHEMAS and isinstance(value, dict):
            result[key] = {name: rewritten(each, rewrite) for name, each in value.items()}
    return result


def normalised(document: Any) -> Any:
    """A copy of a hand-written schema in today's spelling, which is the only one that the other code knows."""
    is_old_draft = isinstance(document, dict) and "/draft-0" in str(document.get("$schema"))
    return rewritten(document, lambda schema: _with_null(_upgraded(_tidied(schema), is_old_draft)))


def _upgraded(new: Schema, is_old_draft: bool) -> Schema:
    if isinstance(new.get("$schema"), str) and "2020-12" not in new["$schema"]:
        del new["$schema"]
    if is_old_draft and isinstance(new.get("id"), str):
        new["$id"] = new.pop("id")
    if is_old_draft and "$ref" in new:  # there an id beside a reference was ignored
        new.pop("$id", None)
    if isinstance(name := new.get("$id"), str) and re.match("#.", name):
        del new["$id"]
        if not name.startswith("#/"):
            new["$anchor"] = name[1:]
    new.pop("$recursiveAnchor", None)
    if isinstance(reference := new.pop("$recursiveRef", new.get("$ref")), str):
        new["$ref"] = re.sub(r"/items(?=/\d+(/|$))", "/prefixItems", reference)
    if isinstance(new.get("items"), list):
        if fixed := new.pop("items"):
            new["prefixItems"] = fixed
        if "additionalItems" in new:
            new["items"] = new.pop("additionalItems")
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(new.get(exclusive), bool) and new.pop(exclusive) and bound in new:
            new[exclusive] = new.pop(bound)
    if isinstance(new.get("dependencies"), dict):
        for name, demand in new.pop("dependencies").items():
            keyword = "dependentSchemas" if isinstance(demand, dict | bool) else "dependentRequired"
            if isinstance(demand, str):
                demand = [demand]
            new[keyword] = {name: demand, **new.get(keyword, {})}
    if isinstance(new.get("required"), bool):  # it speaks of this value, so the object around it lists it
        del new["required"]
    if isinstance(fields := new.get("properties"), dict):
        marked = [name for name, each in fields.items() if isinstance(each, dict) and each.get("required") is True]
        if marked and isinstance(listed := new.get("required", []), list):
            new["required"] = [*listed, *(name for name in marked if name not in listed)]
    return new


def _tidied(schema: Schema) -> Schema:
    """Mends what a server's serializer does to a schema, where no draft allows it and only one thing can be meant."""
    new = {key: value for key, value in schema.items() if value is not None or key not in _NEVER_NULL}
    for key in new.keys() & _HOLD_NAMED_SCHEMAS:
        if new[key] == []:  # PHP's empty map
            new[key] = {}
    for key in ("required", "type"):
        if isinstance(names := new.get(key), list) and all(isinstance(name, str) for name in names):
            new[key] = list(dict.fromkeys(names))
    if "examples" in new:
        new["examples"] = as_list(new["examples"])
    return new


def _with_null(schema: Schema) -> Schema:
    """OpenAPI's `nullable: true` as a type."""
    if schema.get("nullable") is not True:
        return schema
    new = {key: value for key, value in schema.items() if key != "nullable"}
    if "type" not in new or new.keys() & {"$ref", "allOf", "anyOf", "oneOf", "const"}:
        outer = {key: new.pop(key) for key in (*_ANNOTATIONS, "$defs", "definitions") if key in new}
        return {**outer, "anyOf": [new, {"type": "null"}]}
    new["type"] = as_list(new["type"])
    if "null" not in new["type"]:
        new["type"] = [*new["type"], "null"]
    if isinstance(new.get("enum"), list) and None not in new["enum"]:
        new["enum"] = [*new["enum"], None]
    return new
