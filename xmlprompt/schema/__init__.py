"""JSON Schema as plain alternatives, values as JSON, and both in words."""

from ._describe import heading, kind, one_line, outline, unwrapped
from ._drafts import Schema, normalised, rewritten, subschemas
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
from ._json import (
    LongNumber,
    as_text,
    dumps,
    key_text,
    message_text,
    read_float,
    step_text,
    to_data,
    to_json,
)
from ._patterns import compiled_pattern
from ._portable import ANTHROPIC, OPENAI, Provider, Strict, object_root, portable
from ._shape import IGNORES_OTHERS, References, Shape, json_type, same_json
