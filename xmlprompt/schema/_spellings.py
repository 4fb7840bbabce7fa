"""Other people's JSON Schema: older drafts and OpenAPI on the way in, and a provider's subset on the way out.

Servers write old spellings without naming a draft. A rule that a provider does not take goes into the description, and
the bridge enforces it.
"""

import re
from collections import Counter
from typing import Any, NamedTuple

from ._json import dumps
from ._shape import HOLD_NAMED_SCHEMAS, HOLD_SCHEMAS, Schema, Shape, as_list, json_type, rewritten
from ._words import path_text

_ANNOTATIONS = ("description", "title", "default")
_NEVER_NULL = {
    *HOLD_SCHEMAS,
    *HOLD_NAMED_SCHEMAS,
    *("$ref", "$id", "$schema", "type", "enum", "required", "description", "title", "examples", "format", "pattern"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minLength", "maxLength"),
    *("minItems", "maxItems", "uniqueItems", "minProperties", "maxProperties", "deprecated", "readOnly", "writeOnly"),
}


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
    for key in new.keys() & HOLD_NAMED_SCHEMAS:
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


class Provider(NamedTuple):
    name: str
    name_length: int
    keywords: set[str]
    formats: set[str]


_FORMATS = {"date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uuid"}
_BOUNDS = {"minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf", "minItems", "maxItems"}
OPENAI = Provider("OpenAI", 64, _BOUNDS, _FORMATS)
ANTHROPIC = Provider("Anthropic", 128, {"default"}, {*_FORMATS, "uri"})

_OPENAI_MAXIMA = {"properties": 5000, "levels of objects": 10, "enum values": 1000}
_REBUILT = {"type", "description", "enum", "const", "properties", "required", "additionalProperties", "items"}
_NULL = {"type": "null"}


def object_root(schema: Schema, *, merge_forms: bool = False) -> Schema:
    """The schema with one plain object at the top, which both providers want, strict or not.

    Arguments that have several forms raise ValueError or, with `merge_forms`, become one object with all their fields.
    """
    shape = Shape(schema)
    if len(shape.options) == 1:
        schema = shape.options[0].schema
    elif not shape.fields.keys() <= schema.get("properties", {}).keys():
        if not merge_forms:
            raise ValueError("its arguments have several forms. Make a tool of each, or put them under one property")
        schema = {**schema, "properties": {name: _in_any_form(shape, name) for name in shape.fields}}
    rules = {key: value for key, value in schema.items() if key in ("$ref", "allOf", "anyOf", "oneOf", "not", "enum")}
    kept = {key: value for key, value in schema.items() if key not in rules}
    return _described({**kept, "type": "object", "properties": kept.get("properties", {})}, rules)


def _in_any_form(shape: Shape, name: str) -> Schema:
    schemas = (option.properties[name].schema for option in shape.options if name in option.properties)
    forms = list({dumps(schema): schema for schema in schemas}.values())
    return forms[0] if len(forms) == 1 else {"anyOf": forms}


def portable(schema: Schema) -> Schema:
    """A copy as every provider takes it: with no `$schema`, and with `items` on every array."""
    copy: Schema = rewritten(schema, _portable_keywords)
    return copy


def _portable_keywords(schema: Schema) -> Schema:
    copy = {key: value for key, value in schema.items() if key != "$schema"}
    if "array" in as_list(copy.get("type")) and not isinstance(copy.get("items"), dict):
        if copy.get("items") is False:
            fixed = len(copy.get("prefixItems", ()))
            copy["maxItems"] = min(fixed, copy.get("maxItems", fixed))
        copy["items"] = {}
    return copy


class Strict:
    """Rewrites one schema for strict mode."""

    def __init__(self, provider: Provider) -> None:
        self._provider = provider
        self._counts = Counter[str]()
        self._entered: list[int] = []
        self._recursive: dict[int, str] = {}
        self._definitions: Schema = {}

    def document(self, schema: Schema) -> Schema:
        root = self._typed(Shape(object_root(schema), schema), ())
        for what, most in _OPENAI_MAXIMA.items():
            if self._provider is OPENAI and self._counts[what] > most:
                raise _refusal((), f"have more than {most:,} {what}", "Make them simpler")
        return {**root, "$defs": self._definitions} if self._definitions else root

    def _value(self, shape: Shape, path: tuple[str, ...], *, nullable: bool = False) -> Schema:
        forms = [form for option in shape.options for form in self._forms(option, path)]
        if nullable:
            forms.append(_NULL)
        forms = list({dumps(form): form for form in forms}.values())
        if not forms:
            raise _refusal(path, "allows no value", "Correct its schema")
        description = shape.schema.get("description")
        if len(forms) == 1 and not (description and "$ref" in forms[0]):  # a $ref may have no siblings
            return forms[0]
        for form in forms:  # each form has inherited the description, which is better said once
            if description and (rest := form.pop("description", "").removeprefix(description).strip()):
                form["description"] = rest
        return {"anyOf": forms, "description": description} if description else {"anyOf": forms}

    def _forms(self, option: Shape, path: tuple[str, ...]) -> list[Schema]:
        if option.type == "null":
            return [_NULL]
        if option.values is not None:
            self._counts["enum values"] += len(option.values)
            by_type: dict[str | None, list[Any]] = {}
            for value in option.values:
                by_type.setdefault(json_type(value), []).append(value)
            if by_type.keys() & {"array", "object"}:
                raise _refusal(path, "lists arrays or objects as its values", "List text or numbers")
            return [self._with_rules(option, {"type": kind, "enum": values}) for kind, values in by_type.items()]
        if option.type is None:
            raise _refusal(path, "may be of any type", "Give it a type")
        return [self._named(option, path)]

    def _named(self, option: Shape, path: tuple[str, ...]) -> Schema:
        """Written in place, unless it contains itself."""
        parts = (option.schema.get(keyword) for keyword in ("properties", "prefixItems", "items"))
        key = id(next(filter(None, parts), option))
        if key in self._entered:
            if self._provider is not OPENAI:
                raise _refusal(path, "is recursive", "Use a type that does not contain itself")
            self._recursive.setdefault(key, f"type{len(self._recursive) + 1}")
        elif key not in self._recursive:
            self._entered.append(key)
            schema = self._typed(option, path)
            self._entered.pop()
            if key not in self._recursive:
                return schema
            self._definitions[self._recursive[key]] = schema
        return {"$ref": f"#/$defs/{self._recursive[key]}"}

    def _typed(self, option: Shape, path: tuple[str, ...]) -> Schema:
        schema: Schema = {"type": option.type}
        if option.type == "array":
            fixed = option.schema.get("prefixItems", [])
            items = option.of({"anyOf": [*fixed, option.schema.get("items", not fixed)]})
            schema["items"] = self._value(items, path)
        elif option.type == "object":
            others = option.schema.get("additionalProperties", bool(path) and not option.properties)
            if others is not False or "patternProperties" in option.schema:
                raise _refusal(path, "may have any keys", "Use a dataclass, or a list of key and value records")
            self._counts["properties"] += len(option.properties)
            self._counts["levels of objects"] = max(self._counts["levels of objects"], len(path) + 1)
            # OpenAI requires every property, so there null stands for one that is left out.
            required = list(option.properties) if self._provider is OPENAI else option.required
            schema["properties"] = {
                name: self._value(shape, (*path, name), nullable=name in required and name not in option.required)
                for name, shape in option.properties.items()
            }
            schema |= {"required": required, "additionalProperties": False}
        return self._with_rules(option, schema)

    def _with_rules(self, option: Shape, schema: Schema) -> Schema:
        unsupported = {}
        for key, value in option.schema.items():
            is_known_format = key == "format" and value in self._provider.formats
            if key == "description" or key in self._provider.keywords or is_known_format:
                schema[key] = value
            elif key not in (*_REBUILT, "title", "definitions") and not key.startswith(("$", "x-")):
                unsupported[key] = value
        return _described(schema, unsupported)


def _described(schema: Schema, rules: Schema) -> Schema:
    if not rules:
        return schema
    notes = ", ".join(f"{key}: {dumps(value)}" for key, value in rules.items())
    return {**schema, "description": f"{schema.get('description', '')} ({notes})".lstrip()}


def _refusal(path: tuple[str, ...], problem: str, fix: str) -> ValueError:
    subject = path_text(path) or "its arguments"
    return ValueError(f"{subject} {problem}, which strict mode does not allow. {fix}, or pass strict=False")
