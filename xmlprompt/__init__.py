"""Typed prompts and tools for any chat model."""

from .bridge import Bridge, Limits, Outcome
from .chat import Chat, Turn
from .models import Reply
from .prompts import GeneralPrompt, Xml, render
from .registry import Registry, default_registry, prompt, tool
from .tools import ArgumentError, Injected, Tool, ToolCall, ToolError, ToolResult, register_type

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
