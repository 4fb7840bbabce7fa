"""A codec for a hand-written schema, which `jsonschema` judges. Imported on first use, because that is slow."""

import json
import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError, validators
from referencing import Registry, Resource
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012

from ..schema import ArgumentError, Fault, Schema, Shape, clipped, dumps, expected, guarded, missing, shown, unknown
from ._annotated import is_multiple
from ._containers import forms
from ._scalars import SCALARS, Codec, any_json, choice_key

_FORMATS = FormatChecker()
# jsonschema checks times and durations only with packages that we don't require.
for _codec in SCALARS.values():
    if _codec.schema.get("format") in ("time", "date-time", "duration"):
        _FORMATS.checks(_codec.schema["format"], ArgumentError)(
            lambda value, decode=_codec.decode: not isinstance(value, str) or decode(value) is not None
        )


def _unique_items(_validator: Any, demanded: bool, value: Any, _schema: Any) -> Iterator[ValidationError]:
    """jsonschema's own check is quadratic."""
    if demanded and isinstance(value, list) and len(set(map(choice_key, value))) < len(value):
        yield ValidationError("must not repeat an item")


def _multiple_of(_validator: Any, step: float, value: Any, _schema: Any) -> Iterator[ValidationError]:
    """jsonschema's own check divides floats, and so refuses 19.99 for a step of 0.01."""
    if type(value) in (int, float) and not is_multiple(value, step):
        yield ValidationError(f"must be a multiple of {step}")


@cache
def _adjusted(draft: Any) -> Any:
    return validators.extend(draft, {"uniqueItems": _unique_items, "multipleOf": _multiple_of})  # type: ignore[no-untyped-call]


def handwritten_codec(source: Schema | str) -> Codec:
    """Raises ValueError for a schema that is not valid."""
    try:
        schema = json.loads(source if isinstance(source, str) else json.dumps(source))
        draft = validators.validator_for(schema if isinstance(schema, dict) else {}, Draft202012Validator)
        draft.check_schema(schema)
        resource = Resource.from_contents(schema, DRAFT202012)
        _check_references(resource, Registry().resolver_with_root(resource))
    except SchemaError as error:
        raise ValueError(f"not valid JSON Schema at {error.json_path}: {error.message}") from error
    except Unresolvable as error:
        raise ValueError(f"$ref {error.ref!r} is not in the schema; nothing is fetched, so copy it to $defs") from error
    schema = {} if schema is True else schema
    validator = _adjusted(draft)(schema, format_checker=_FORMATS, registry=Registry())
    shape = Shape(schema)

    def decode(value: Any) -> Any:
        value = any_json(value)
        errors = guarded(lambda value: list(validator.iter_errors(value)), value)
        if errors:
            raise ArgumentError(list(dict.fromkeys(fault for error in errors for fault in _faults(error, shape))))
        return value

    return Codec(schema, decode)


def _check_references(resource: Resource[Any], resolver: Any) -> None:
    if isinstance(resource.contents, dict) and "$ref" in resource.contents:
        resolver.lookup(resource.contents["$ref"])
    for part in resource.subresources():
        _check_references(part, resolver.in_subresource(part))


def _faults(error: Any, root: Shape) -> list[Fault]:
    path, keyword, demand, value = tuple(error.absolute_path), error.validator, error.validator_value, error.instance
    if keyword == "required":
        return [missing((*path, name)) for name in demand if name not in value]
    if keyword == "additionalProperties":
        known, patterns = error.schema.get("properties", {}), error.schema.get("patternProperties", {})
        strangers = (name for name in value if name not in known and not any(re.search(p, name) for p in patterns))
        return [unknown((*path, name), known) for name in strangers]
    if keyword in ("anyOf", "oneOf") and error.context:
        distances = [root.of(part).distance(value) for part in demand]
        if distances.count(least := min(distances)) == 1 and least < float("inf"):
            meant = [each for each in error.context if each.relative_schema_path[0] == distances.index(least)]
            return [fault for each in meant for fault in _faults(each, root)]
        if isinstance(value, dict) and all(each.validator == "required" for each in error.context):
            return [Fault(path, "needs " + " or ".join(" and ".join(each.validator_value) for each in error.context))]
        return [Fault(path, str(expected(forms(root.of(error.schema)), value).faults[0].message))]
    if keyword == "uniqueItems":
        return [Fault(path, error.message)]
    if keyword is None:
        return [Fault(path, f"{shown(value)} is not allowed here")]
    return [Fault(path, f"{shown(value)} does not meet {keyword}: {clipped(dumps(demand), 400)}")]
