"""Typed prompts and tools for any chat model."""

from typing import TYPE_CHECKING

from ._lazy import on_first_use
from .bridge import Bridge, Limits, Outcome
from .models import Reply
from .prompts import Xml, render
from .registry import Registry, default_registry, prompt, tool
from .tools import ArgumentError, Injected, Tool, ToolCall, ToolError, ToolResult, register_type

if TYPE_CHECKING:
    from .chat import Chat, Turn
    from .prompts._general import GeneralPrompt
else:
    __getattr__ = on_first_use(__name__, Chat=".chat", Turn=".chat", GeneralPrompt=".prompts._general")

__all__ = [
    "ArgumentError",
    "Bridge",
    "Chat",
    "GeneralPrompt",
    "Injected",
    "Limits",
    "Outcome",
    "Registry",
    "Reply",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "Turn",
    "Xml",
    "default_registry",
    "prompt",
    "register_type",
    "render",
    "tool",
]
