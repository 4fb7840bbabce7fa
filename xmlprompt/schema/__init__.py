"""JSON Schema as plain alternatives, values as JSON, and both in words."""

from ._describe import heading, kind, one_line, outline, unwrapped
from ._drafts import rewritten, subschemas, tidied, upgraded, with_null, with_upgraded_references
from ._faults import (
    ArgumentError,
    Fault,
    Path,
    clipped,
    expected,
    guarded,
    invalid,
    missing,
    path_text,
    shown,
    suggestion,
    unknown,
    within,
)
from ._json import as_text, dumps, encoders, opaque_text, to_json
from ._patterns import compiled_pattern
from ._portable import ANTHROPIC, OPENAI, Provider, Strict, object_root, portable
from ._shape import Schema, Shape, json_type, same_json

__all__ = [
    "ANTHROPIC",
    "OPENAI",
    "ArgumentError",
    "Fault",
    "Path",
    "Provider",
    "Schema",
    "Shape",
    "Strict",
    "as_text",
    "clipped",
    "compiled_pattern",
    "dumps",
    "encoders",
    "expected",
    "guarded",
    "heading",
    "invalid",
    "json_type",
    "kind",
    "missing",
    "object_root",
    "one_line",
    "opaque_text",
    "outline",
    "path_text",
    "portable",
    "rewritten",
    "same_json",
    "shown",
    "subschemas",
    "suggestion",
    "tidied",
    "to_json",
    "unknown",
    "unwrapped",
    "upgraded",
    "with_null",
    "with_upgraded_references",
    "within",
]
