"""From what an app passes to a chat to messages."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping, ValuesView
from dataclasses import is_dataclass
from functools import partial
from inspect import isawaitable, isroutine
from numbers import Real
from typing import Any

from ..fields import is_named_tuple
from ..files import File
from ..messages import Message, Part
from ..prompts import render_parts
from ..replay import replay
from ..steps import Steps, Work
from ..tools import Context
from ._formats import Count

_ROLES = ("system", "developer", "user", "assistant", "tool", "function", "model", "human", "ai")
_SDKS = ("openai", "anthropic")
# The providers' content parts by their `type`, each with the keys that may hold its content and what they hold there.
# Both must match, since an app's own records have such keys too: {"type": "document", "source": "wiki"} is no part.
_PROVIDER_PARTS: dict[str, dict[str, type]] = {
    **{kind: {"text": str} for kind in ("text", "input_text", "output_text")},
    **{kind: {"image_url": object, "file_id": str} for kind in ("image_url", "input_image")},
    "image": {"source": Mapping, "data": str, "base64": str},
    "document": {"source": Mapping, "data": str},
    "file": {"file": Mapping, "base64": str},
    "input_file": {"file_data": str, "file_id": str, "file_url": str},
    "input_audio": {"input_audio": Mapping},
    "thinking": {"signature": str},
    "tool_use": {"input": Mapping},
    "tool_result": {"tool_use_id": str},
    **{kind: {"call_id": str} for kind in ("function_call", "function_call_output")},
    "None": {"inline_data": Mapping, "inlineData": Mapping},  # Gemini's have no type
}
# Parts whose keys an app's records often have too, so they count only when they have no others.
_BARE_IMAGE_KEYS = ({"type", "image"}, {"type", "url"}, {"type", "path"})
_AS_DATA = "To show them to the model as XML, send render(value)."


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
    for fields in filter(None, (_provider_fields(inner) for item in items for inner in _items_of(item))):
        if _is_role_dict(fields):
            raise TypeError(f"Role dicts are no message. Give earlier messages as Chat(messages=[...]). {_AS_DATA}")
        if _is_provider_part(fields):
            raise TypeError(
                f'A provider\'s content parts are not read. Send text and files as ["text", File(path)]. {_AS_DATA}'
            )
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


def checked_count(count: Count, text: str) -> float:
    """What an app's `count` gives. A tokenizer's `encode` is easily passed in its place."""
    tokens = count(text)
    if not isinstance(tokens, Real):
        raise TypeError(f"count must return a number, such as len(tokens), not {tokens!r:.40}.")
    return tokens if type(tokens) is int else float(tokens)  # NumPy's numbers can't be saved as JSON


def _items_of(value: Any) -> Iterable[object]:
    is_list = isinstance(value, list | tuple | deque | ValuesView) and not is_named_tuple(type(value))
    return value if is_list else [value]


def _provider_fields(value: object) -> Mapping[str, Any] | None:
    """The fields of a value that could be in a provider's form: a dict, or an object of a provider's SDK."""
    if isinstance(value, Mapping):
        return value
    is_of_sdk = any(cls.__module__.partition(".")[0] in _SDKS for cls in type(value).__mro__)
    return getattr(value, "__dict__", None) if is_of_sdk else None


def _is_role_dict(fields: Mapping[str, Any]) -> bool:
    has_content = any(key in fields for key in ("content", "parts", "tool_calls"))
    return has_content and str(fields.get("role")).strip().lower() in _ROLES


def _is_provider_part(fields: Mapping[str, Any]) -> bool:
    if str(fields.get("type")) == "image" and set(fields) in _BARE_IMAGE_KEYS:
        return True
    if len(fields) == 1 and isinstance(inside := fields.get("image", fields.get("document")), Mapping):  # Bedrock's
        return "format" in inside and isinstance(inside.get("source"), Mapping)
    contents = _PROVIDER_PARTS.get(str(fields.get("type")), {})
    return any(key in fields and isinstance(fields[key], kind) for key, kind in contents.items())
