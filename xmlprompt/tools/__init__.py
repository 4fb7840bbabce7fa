"""From a function's signature and docstring, or a hand-written schema, to a `Tool`."""

from ._annotated import GROUNDED_KEYWORD, Grounded, needs_conversation, without_marks
from ._binding import Context, Injected, definition_of
from ._codecs import DECIMAL_PATTERN
from ._compiler import Audience, Compiler, register_type
from ._fields import class_summary, signature_of
from ._tool import NAME, Policy, Tool, ToolOptions
