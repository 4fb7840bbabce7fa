"""A registry's tools for the native tool calling of OpenAI and Anthropic."""

from ._calls import read_calls, result_messages
from ._definitions import to_anthropic, to_openai

__all__ = ["read_calls", "result_messages", "to_anthropic", "to_openai"]
