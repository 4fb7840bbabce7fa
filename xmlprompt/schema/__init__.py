"""JSON Schema as plain alternatives, values as JSON, and both in words."""

from ._json import LongNumber, as_text, dumps, key_text, message_text, read_float, step_text, to_data, to_json
from ._patterns import compiled_pattern
from ._shape import IGNORES_OTHERS, References, Schema, Shape, json_type, rewritten, same_json, subschemas
from ._spellings import ANTHROPIC, OPENAI, Provider, Strict, normalised, object_root, portable
from ._words import (
    ArgumentError,
    Fault,
    Path,
    clipped,
    expected,
    guarded,
    heading,
    invalid,
    kind,
    missing,
    one_line,
    outline,
    path_text,
    shown,
    suggestion,
    unknown,
    unwrapped,
    within,
)
