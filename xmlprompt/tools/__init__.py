"""From a function's signature and docstring, or a hand-written schema, to a `Tool`."""

from ._binding import Context, Injected, definition_of
from ._codecs import DECIMAL_PATTERN
from ._compiler import Audience, Compiler, register_type
from ._fields import GROUNDED_KEYWORD, Grounded, class_summary, needs_conversation, signature_of, without_marks
from ._tool import NAME, Policy, Tool, ToolOptions
