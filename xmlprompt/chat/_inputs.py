"""What an app gives a chat: its settings, a system prompt and each message, checked and made typed."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, ValuesView
from dataclasses import dataclass, is_dataclass
from functools import partial
from inspect import isawaitable, isroutine
from numbers import Real
from typing import Any

from ..calls import Options
from ..fields import is_named_tuple
from ..files import File
from ..messages import Message, Part
from ..models import Model
from ..prompts import render_parts
from ..replay import replay
from ..steps import Steps, Work
from ..tools import Context
from ._formats import Count

_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "model", "human", "ai")
_SDKS = ("openai", "anthropic")
_AS_DATA = "To show them to the model as XML, send render(value)."


class SystemPrompt:
    """Text or a prompt, or a function of the context that gives one."""

    def __init__(self, given: Any, count: Count) -> None:
        self.given, self._count = given, count
        # A prompt that happens to be callable is still a prompt.
        is_function = callable(given) and not (
            isinstance(given, type) or is_dataclass(given) or hasattr(given, "__prompt__")
        )
        self.fixed_parts = None if is_function else self._parts_of(given)

    def messages(self, context: Context, more: tuple[Part, ...]) -> Steps[list[Message]]:
        """No API takes a file in a system prompt, so one that has a file opens the conversation as a user's."""
        own = self.fixed_parts
        if own is None:
            own = self._parts_of((yield Work(partial(self.given, context))))
        message = Message("system", (*own, "\n\n", *more) if own and more else own or more)
        if message.has_files:
            return [Message("user", message.parts)]
        return [message] if message.text.strip() else []

    def _parts_of(self, value: object) -> tuple[Part, ...]:
        return () if value is None else parts_of(value, self._count)


@dataclass
class Settings:
    """What a chat was made with. Each request reads it anew, since the app may change the model or the system."""

    model: Model
    system: SystemPrompt
    options: Options
    count: Count
    max_rounds: int | None
    max_messages: int | None
    max_history_tokens: int | None
    max_total_tokens: int | None


def checked_count(count: Count, text: str) -> float:
    """What an app's `count` gives. A tokenizer's `encode` is easily passed in its place."""
    tokens = count(text)
    if not isinstance(tokens, Real):
        raise TypeError(f"count must return a number, such as len(tokens), not {tokens!r:.40}.")
    return tokens if type(tokens) is int else float(tokens)  # NumPy's numbers can't be saved as JSON


def parts_of(value: object, count: Count) -> tuple[Part, ...]:
    """Text as it is, a file, a list of those, or the XML of a prompt or any other value."""
    if isinstance(value, type):
        raise TypeError(f"Pass an instance, {value.__name__}(...), not the class.")
    if isinstance(value, str | File):
        return (value,)
    if isroutine(value) or isinstance(value, partial) or isawaitable(value):  # it would be an empty prompt
        raise TypeError(f"Pass text or a prompt, not a {type(value).__name__}. Call or await it first.")
    if isinstance(value, Iterator) and type(value).__module__ in ("builtins", "itertools"):
        value = list(replay(value))
    items = _items_of(value)
    for item in items:
        for inner in _items_of(item):
            _refuse_provider_form(inner)
    if not any(isinstance(item, File) for item in items):
        return render_parts(value, count=count)
    return joined_parts(items, count)


def joined_parts(items: Iterable[object], count: Count) -> tuple[Part, ...]:
    parts: list[Part] = []
    for item in items:
        if item is None:  # as in [caption, file], when there is no caption
            continue
        new = parts_of(item, count)
        if parts and isinstance(parts[-1], str) and isinstance(new[0], str):
            parts.append("\n\n")
        parts += new
    return tuple(parts)


def _items_of(value: Any) -> Iterable[object]:
    is_list = isinstance(value, list | tuple | deque | ValuesView) and not is_named_tuple(type(value))
    return value if is_list else [value]


def _refuse_provider_form(value: Any) -> None:
    """Raise for a provider's message or content part, as a dict or as an object of its SDK."""
    if not isinstance(value, Mapping):
        if not any(cls.__module__.partition(".")[0] in _SDKS for cls in type(value).__mro__):
            return
        value = getattr(value, "__dict__", {})
    has_content = any(key in value for key in ("content", "parts", "tool_calls"))
    if has_content and str(value.get("role")).strip().lower() in _ROLES:
        raise TypeError(f"Role dicts are no message. Give earlier messages as Chat(messages=[...]). {_AS_DATA}")
    if _is_provider_part(value):
        raise TypeError(
            f'A provider\'s content parts are not read. Send text and files as ["text", File(path)]. {_AS_DATA}'
        )


def _is_provider_part(fields: Mapping[str, Any]) -> bool:
    """Its content must fit too, since an app's records have such types: {"type": "document", "source": "wiki"}."""
    match str(fields.get("type")), fields:
        case (
            ("text" | "input_text" | "output_text", {"text": str()})
            | ("image_url" | "input_image", {"image_url": _} | {"file_id": str()})
            | ("image" | "document", {"source": {}} | {"data": str()})
            | ("image" | "file", {"base64": str()})
            | ("file", {"file": {}})
            | ("input_file", {"file_data": str()} | {"file_id": str()} | {"file_url": str()})
            | ("input_audio", {"input_audio": {}})
            | ("thinking", {"signature": str()})
            | ("tool_use", {"input": {}})
            | ("tool_result", {"tool_use_id": str()})
            | ("function_call" | "function_call_output", {"call_id": str()})
            | ("None", {"inline_data": {}} | {"inlineData": {}})  # Gemini's have no type
        ):
            return True
        case "image", {"image": _} | {"url": _} | {"path": _}:  # an app's record would have further keys
            return len(fields) == 2
        case _, {"image": {"format": _, "source": {}}} | {"document": {"format": _, "source": {}}}:  # Bedrock's
            return len(fields) == 1
    return False
