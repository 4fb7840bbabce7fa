"""Typed prompts and tools for any chat model."""

from typing import TYPE_CHECKING

from .bridge import Bridge, Outcome
from .fields import Xml
from .files import File
from .imports import on_first_use
from .limits import Limits
from .messages import Defer, Reply, ToolCall, ToolError, ToolResult
from .prompts import Cut, render
from .registry import Registry, default_registry, prompt, tool
from .schema import ArgumentError, Fault
from .tools import Grounded, Injected, Tool, register_type

if TYPE_CHECKING:
    from .chat import Chat, Turn
    from .events import Partial, Reasoning, ReplyEvent, RequestEvent, TrimEvent
    from .prompts import GeneralPrompt
else:
    __getattr__ = on_first_use(
        __name__,
        Chat=".chat",
        Partial=".events",
        Reasoning=".events",
        ReplyEvent=".events",
        RequestEvent=".events",
        TrimEvent=".events",
        Turn=".chat",
        GeneralPrompt=".prompts",
    )

__version__ = "0.3.0"

__all__ = [
    "ArgumentError",
    "Bridge",
    "Chat",
    "Cut",
    "Defer",
    "Fault",
    "File",
    "GeneralPrompt",
    "Grounded",
    "Injected",
    "Limits",
    "Outcome",
    "Partial",
    "Reasoning",
    "Registry",
    "Reply",
    "ReplyEvent",
    "RequestEvent",
    "Tool",
    "ToolCall",
    "ToolError",
    "ToolResult",
    "TrimEvent",
    "Turn",
    "Xml",
    "default_registry",
    "prompt",
    "register_type",
    "render",
    "tool",
]
