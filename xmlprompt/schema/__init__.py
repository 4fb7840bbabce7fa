"""JSON Schema as plain alternatives, values as JSON, and both in words."""

from ._describe import heading, kind, one_line, outline, unwrapped
from ._drafts import Schema, rewritten, subschemas, tidied, upgraded, with_null, with_upgraded_references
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
from ._shape import Shape, json_type, same_json
