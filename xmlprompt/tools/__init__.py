"""From a function's signature and docstring, or a hand-written schema, to a `Tool`."""

from ._compiler import Compiler, register_type
from ._fields import class_summary, signature_of
from ._grounded import GROUNDED_KEYWORD, Grounded, needs_conversation, without_marks
from ._signature import Injected, definition_of
from ._tool import NAME, Context, Tool, ToolOptions

__all__ = [
    "GROUNDED_KEYWORD",
    "NAME",
    "Compiler",
    "Context",
    "Grounded",
    "Injected",
    "Tool",
    "ToolOptions",
    "class_summary",
    "definition_of",
    "needs_conversation",
    "register_type",
    "signature_of",
    "without_marks",
]
