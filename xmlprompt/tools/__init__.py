"""From a function's signature and docstring, or a hand-written schema, to a `Tool`."""

from ._compiler import register_type
from ._faults import ArgumentError
from ._results import ToolCall, ToolError, ToolResult
from ._signature import Injected
from ._tool import Tool

__all__ = ["ArgumentError", "Injected", "Tool", "ToolCall", "ToolError", "ToolResult", "register_type"]
