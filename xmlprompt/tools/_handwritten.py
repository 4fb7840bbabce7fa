"""A codec for a hand-written schema, which `jsonschema` judges. Imported on first use, because that is slow."""

import json
import re
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from functools import cache, partial
from graphlib import CycleError, TopologicalSorter
from typing import Any

from jsonschema import Draft202012Validator, FormatChecker, SchemaError, ValidationError, validators
from referencing import Registry

from ..schema import (
    ArgumentError,
    Fault,
    References,
    Schema,
    Shape,
    clipped,
    compiled_pattern,
    dumps,
    expected,
    missing,
    normalised,
    outline,
    path_text,
    rewritten,
    shown,
    subschemas,
    unknown,
)
from ._codecs import SCALARS, Codec, any_json, choice_key, converted, forms
from ._fields import is_multiple

_NO_FORMATS = FormatChecker(())  # its check of a pattern knows only Python's


def handwritten_codec(source: Schema | str) -> Codec:
    """Raises ValueError, and nothing else, for a schema that can't be used."""
    try:
        return _codec(json.loads(source if isinstance(source, str) else json.dumps(source)))
    except SchemaError as error:
        raise ValueError(f"not valid JSON Schema at {error.json_path}: {clipped(error.message, 400)}") from error
    except RecursionError:
        raise ValueError("it is nested too deeply") from None
    except (TypeError, AttributeError) as error:  # what a draft's own schema lets through, or no JSON at all
        raise ValueError(f"not valid JSON Schema: {error}") from error


def _codec(written: Any) -> Codec:
    schema = normalised({} if written is True else written)
    Draft202012Validator.check_schema(schema, format_checker=_NO_FORMATS)
    judged = rewritten(schema, _for_jsonschema)
    if isinstance(judged, dict):
        _check_references(judged)
    # With several dynamic anchors, what a reference means depends on the way to it, so nothing can be remembered.
    is_static = dumps(judged).count('"$dynamicAnchor"') < 2
    validator = _adjusted(is_static)(judged, format_checker=_FORMATS, registry=Registry())
    shape = Shape(judged)

    def judge(value: Any) -> Any:
        token = _this_call.set((shape, {}))
        try:
            if faults := _all_faults(validator.iter_errors(value), shape):
                raise ArgumentError(faults)
        finally:
            _this_call.reset(token)
        return value

    outline(Shape(schema).options)  # so that a schema that can't be described fails now, and not in every listing
    return converted(Codec(schema, any_json), judge)


def _for_jsonschema(schema: Schema) -> Schema:
    """Its keys' patterns must be Python's, and at each `$schema` it would drop the keywords that we replace."""
    if "pattern" in schema:
        compiled_pattern(schema["pattern"])
    result = {key: value for key, value in schema.items() if key != "$schema"}
    if patterns := schema.get("patternProperties"):
        result["patternProperties"] = {compiled_pattern(key).pattern: each for key, each in patterns.items()}
    return result


def _check_references(document: Schema) -> None:
    """Each must lead to a schema. One that applies itself to the same value could never finish judging it."""
    references, checked = References(document), set()
    same_value = TopologicalSorter[int]()
    schemas = [document]
    for schema in schemas:
        schemas += subschemas(schema)
        lists = {key: value for key, value in schema.items() if isinstance(value, list)}  # an unused part is unchecked
        always_applied = [*lists.get("allOf", ()), *lists.get("oneOf", ()), *lists.get("anyOf", ())[:1]]
        same_value.add(id(schema), *map(id, always_applied))
        if reference := schema.get("$ref", schema.get("$dynamicRef")):
            if (target := references.follow(schema, reference)) is None:
                advice = "nothing is fetched, so copy it to $defs"
                raise ValueError(f"$ref {reference!r} leads to no schema in this one; {advice}")
            if id(target) not in checked:  # the check of the whole document may not have reached it
                Draft202012Validator.check_schema(target, format_checker=_NO_FORMATS)
                checked.add(id(target))
            same_value.add(id(schema), id(target))
    try:
        same_value.prepare()
    except CycleError:
        raise ValueError("a $ref leads back to itself, with no property or item in between") from None


_FORMATS = FormatChecker()
_FORMATS.checks("regex", ValueError)(lambda value: not isinstance(value, str) or bool(compiled_pattern(value)))
_DECODERS = {codec.schema.get("format"): codec.decode for codec in SCALARS.values()}


def _is_time(format_name: str, value: Any) -> bool:
    """The handler gets the text, so it may have what Python's types can't hold: a leap second, years or months."""
    if isinstance(value, str):
        text = re.sub(r"(?i)^P(?:\d+Y(?:\d+M)?|\d+M)(?:\d+D)?", "P1D", value)
        _DECODERS[format_name](re.sub(r"(?<=\d:59:)60", "59", text))
    return True


# jsonschema checks times and durations only with packages that we don't require.
for _name in ("time", "date-time", "duration"):
    _FORMATS.checks(_name, ArgumentError)(partial(_is_time, _name))

# The document, and the faults found so far for each reference and value.
_this_call: ContextVar[tuple[Shape, dict[tuple[int, ...], list[Fault]]]] = ContextVar("this_call")


@cache
def _adjusted(is_static: bool) -> Any:
    keywords: dict[str, Any] = {"uniqueItems": _unique_items, "multipleOf": _multiple_of, "pattern": _pattern}
    for name in ("$ref", "$dynamicRef") if is_static else ():
        keywords[name] = partial(_reference, Draft202012Validator.VALIDATORS[name])
    return validators.extend(Draft202012Validator, keywords)  # type: ignore[no-untyped-call]


def _unique_items(_validator: Any, demanded: bool, value: Any, _schema: Any) -> Iterator[ValidationError]:
    """jsonschema's own check is quadratic."""
    if demanded and isinstance(value, list) and len(set(map(choice_key, value))) < len(value):
        yield ValidationError("must not repeat an item")


def _multiple_of(_validator: Any, step: float, value: Any, _schema: Any) -> Iterator[ValidationError]:
    """jsonschema's own check divides floats, and so refuses 19.99 for a step of 0.01."""
    if type(value) in (int, float) and not is_multiple(value, step):
        yield ValidationError(f"must be a multiple of {step}")


def _pattern(_validator: Any, pattern: str, value: Any, _schema: Any) -> Iterator[ValidationError]:
    if isinstance(value, str) and not compiled_pattern(pattern).search(value):
        yield ValidationError(f"must match {pattern}")


def _reference(follow: Any, validator: Any, reference: str, value: Any, schema: Schema) -> list[ValidationError]:
    """Judges a value once. jsonschema does so for each way to it, which in a recursive `anyOf` is exponential."""
    root, known = _this_call.get()
    if (key := (id(reference), id(schema), id(value))) not in known:
        known[key] = _all_faults(list(follow(validator, reference, value, schema)), root)
    return [ValidationError("does not fit", cause=ArgumentError(known[key]))] if known[key] else []


def _all_faults(errors: Iterable[ValidationError], root: Shape) -> list[Fault]:
    """Their paths start at the value that the errors' own paths start at."""
    found = (
        fault._replace(path=(*error.relative_path, *fault.path)) for error in errors for fault in _faults(error, root)
    )
    return list(dict.fromkeys(found))


def _faults(error: Any, root: Shape) -> list[Fault]:
    keyword, demand, value = error.validator, error.validator_value, error.instance
    if keyword != "format" and isinstance(error.cause, ArgumentError):
        return error.cause.faults
    if keyword == "required":
        return [missing((name,)) for name in demand if name not in value]
    if keyword == "dependentRequired":
        return [missing((name,)) for given in demand if given in value for name in demand[given] if name not in value]
    if keyword == "additionalProperties":
        known, patterns = error.schema.get("properties", {}), error.schema.get("patternProperties", {})
        unlisted = (name for name in value if name not in known and not any(re.search(p, name) for p in patterns))
        return [unknown((name,), known) for name in unlisted]
    if keyword in ("anyOf", "oneOf") and error.context:
        return _alternative_faults(error, root)
    if keyword == "uniqueItems":
        return [Fault((), error.message)]
    if keyword is None:
        return [Fault((), f"{shown(value)} is not allowed here")]
    return [Fault((), f"{shown(value)} does not meet {keyword}: {clipped(dumps(demand), 400)}")]


def _alternative_faults(error: Any, root: Shape) -> list[Fault]:
    """The faults of the alternative that was meant, if that is clear."""
    value = error.instance
    by_branch: list[list[ValidationError]] = [[] for _ in error.validator_value]
    for each in error.context:
        if each.relative_schema_path:  # a branch that is just `false` has none
            by_branch[each.relative_schema_path[0]].append(each)
    distances = [root.of(part).distance(value) for part in error.validator_value]
    if distances.count(least := min(distances)) == 1 and least < float("inf"):
        return _all_faults(by_branch[distances.index(least)], root)
    branches = [_all_faults(errors, root) for errors in by_branch if errors]
    if branches and all(fault.kind == "missing" and len(fault.path) == 1 for faults in branches for fault in faults):
        wants = (" and ".join(path_text(fault.path) for fault in faults) for faults in branches)
        return [Fault((), "needs " + " or ".join(wants))]
    return expected(forms(root.of(error.schema)), value).faults
