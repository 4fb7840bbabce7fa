"""A codec for a hand-written schema, which `jsonschema` judges. Imported on first use, because that is slow."""

import json
from collections.abc import Iterator
from typing import Any

from jsonschema import Draft202012Validator, SchemaError, validators
from referencing import Registry
from referencing.exceptions import Unresolvable
from referencing.jsonschema import DRAFT202012, specification_with

from ..schema import (
    ArgumentError,
    Schema,
    Shape,
    clipped,
    compiled_pattern,
    guarded,
    outline,
    rewritten,
    subschemas,
    tidied,
    upgraded,
    with_null,
    with_upgraded_references,
)
from ._scalars import Codec, any_json
from ._validator import fault_finder


def handwritten_codec(source: Schema | str) -> Codec:
    """Raises ValueError, and nothing else, for a schema that can't be used."""
    try:
        return _codec(json.loads(source if isinstance(source, str) else json.dumps(source)))
    except SchemaError as error:
        raise ValueError(f"not valid JSON Schema at {error.json_path}: {clipped(error.message, 400)}") from error
    except Unresolvable as error:
        raise ValueError(f"$ref {error.ref!r} is not in the schema; nothing is fetched, so copy it to $defs") from error
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except (TypeError, AttributeError) as error:  # what a draft's own schema lets through, or no JSON at all
        raise ValueError(f"not valid JSON Schema: {error}") from error


def _codec(written: Any) -> Codec:
    written = {} if written is True else written
    draft, schema = _in_its_draft(rewritten(written, tidied))
    draft.check_schema(schema, format_checker=None)  # its check of patterns knows only Python's
    judged = rewritten(schema, _for_jsonschema)
    if isinstance(judged, dict):
        specification = specification_with(draft.ID_OF(draft.META_SCHEMA), DRAFT202012)
        resolver = Registry().resolver_with_root(specification.create_resource(judged))
        targets = dict(_reference_targets(judged, resolver, specification))
        for target in {id(each): each for each in targets.values()}.values():  # the check above may not have reached it
            draft.check_schema(target, format_checker=None)
        _check_loops(targets)
    find_faults = fault_finder(judged, draft)

    def decode(value: Any) -> Any:
        value = any_json(value)
        if faults := guarded(find_faults, value):
            raise ArgumentError(faults)
        return value

    outline(Shape(schema).options)  # so that a schema that can't be described fails now, and not in every listing
    # Providers refuse the spellings that the draft does not allow, so those are published upgraded.
    is_valid_as_written = schema == written or (
        schema.get("$schema") == written.get("$schema") and draft(draft.META_SCHEMA).is_valid(written)
    )
    return Codec(written if is_valid_as_written else schema, decode)


def _in_its_draft(written: Any) -> tuple[Any, Any]:
    """The draft that judges a schema, and the schema in that draft's spelling."""
    draft: Any = validators.validator_for(written if isinstance(written, dict) else {}, Draft202012Validator)
    if draft is not Draft202012Validator:
        schema = rewritten(written, with_null)
        if draft(draft.META_SCHEMA).is_valid(schema) and not _has_prefix_items(schema):
            return draft, schema
        # Servers put one `$schema` on all their tools, whichever draft's spelling these have.
        written = {key: value for key, value in written.items() if key != "$schema"}
    return Draft202012Validator, rewritten(written, lambda part: with_upgraded_references(upgraded(part)))


def _has_prefix_items(schema: Schema) -> bool:
    return "prefixItems" in schema or any(map(_has_prefix_items, subschemas(schema)))


def _for_jsonschema(schema: Schema) -> Schema:
    """Its keys' patterns must be Python's, and at each `$schema` it would drop the keywords that we replace."""
    if "pattern" in schema:
        compiled_pattern(schema["pattern"])
    result = {key: value for key, value in schema.items() if key != "$schema"}
    if patterns := schema.get("patternProperties"):
        result["patternProperties"] = {compiled_pattern(key).pattern: each for key, each in patterns.items()}
    return result


def _reference_targets(schema: Schema, resolver: Any, specification: Any) -> Iterator[tuple[int, Schema | bool]]:
    """For each schema that holds a reference, its id and the target. Raises for a reference that leads to none."""
    if reference := schema.get("$ref", schema.get("$dynamicRef")):
        if not isinstance(target := resolver.lookup(reference).contents, dict | bool):
            raise ValueError(f"$ref {reference!r} points to something that is no schema")
        yield id(schema), target
    for part in subschemas(schema):
        yield from _reference_targets(part, resolver.in_subresource(specification.create_resource(part)), specification)


def _check_loops(targets: dict[int, Schema | bool]) -> None:
    """A schema that applies itself to the same value, and not to a part of it, could never finish judging it."""
    finished: dict[int, bool] = {}

    def visit(schema: Any) -> None:
        if not isinstance(schema, dict) or finished.get(id(schema)):
            return
        if id(schema) in finished:
            raise ValueError("a $ref leads back to itself, with no property or item in between")
        finished[id(schema)] = False
        always_applied = [*schema.get("allOf", ()), *schema.get("oneOf", ()), *schema.get("anyOf", ())[:1]]
        for part in [targets.get(id(schema)), *always_applied]:
            visit(part)
        finished[id(schema)] = True

    for target in targets.values():
        visit(target)
