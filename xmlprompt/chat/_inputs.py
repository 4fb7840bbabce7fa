"""From what an app passes to a chat to messages."""

from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from typing import Any

from ..files import File
from ..messages import Message, Part
from ..prompts import render_parts
from ._history import Count

_ROLES = ("system", "developer", "user", "assistant", "tool")
# The types of the providers' content parts, each with the keys that may hold its content.
_PROVIDER_PARTS = {
    **dict.fromkeys(("text", "input_text", "output_text"), ("text",)),
    **dict.fromkeys(("image_url", "input_image"), ("image_url", "file_id")),
    **dict.fromkeys(("image", "document"), ("source", "data")),
    **dict.fromkeys(("file", "input_file"), ("file", "file_data", "file_id", "file_url")),
    "input_audio": ("input_audio",),
    "tool_result": ("tool_use_id",),
}


def parts_of(value: object, count: Count) -> tuple[Part, ...]:
    """Text as it is, a file, a list of those, or the XML of a prompt or any other value."""
    if isinstance(value, type):
        raise TypeError(f"Pass an instance, {value.__name__}(...), not the class.")
    if isinstance(value, str | File):
        return (value,)
    items = value if isinstance(value, list | tuple) else [value]
    if any(map(_is_role_dict, items)):
        raise TypeError("A message is text, a prompt or a File. Give earlier messages as Chat(messages=[...]).")
    if any(map(_is_provider_part, items)):
        raise TypeError('A provider\'s content parts are not read. Send text and files as ["text", File(path)].')
    if not any(isinstance(item, File) for item in items):
        return render_parts(value, count=count)
    parts: list[Part] = []
    for item in items:
        new = parts_of(item, count)
        parts += ["\n\n", *new] if parts and isinstance(parts[-1], str) and isinstance(new[0], str) else new
    return tuple(parts)


def is_function(system: object) -> bool:
    """Whether a system prompt is to be called. A prompt that happens to be callable is still a prompt."""
    return callable(system) and not (isinstance(system, type) or is_dataclass(system) or hasattr(system, "__prompt__"))


def system_messages(parts: tuple[Part, ...]) -> list[Message]:
    """The system prompt. No API takes a file there, so one that has a file opens the conversation as a user's."""
    message = Message("system", parts)
    return [Message("user", parts)] if message.has_files else [message] if message.text.strip() else []


def starting_turns(messages: Iterable[Mapping[str, Any]], count: Count) -> tuple[list[Part], list[list[Message]]]:
    """The system text and the turns in a list of role and content dicts."""
    system: list[Part] = []
    turns: list[list[Message]] = []
    for place, given in enumerate(messages):
        is_plain = isinstance(given, Mapping) and given.get("content") is not None and not given.get("tool_calls")
        if not is_plain or given.get("role") not in ("system", "developer", "user", "assistant"):
            raise ValueError(
                f"messages[{place}] must be a dict with a role of system, user or assistant, and content that is "
                "text or a prompt. For a history with calls, use save() and load()."
            )
        role, parts = given["role"], parts_of(given["content"], count)
        if role == "assistant" and Message(role, parts).has_files:
            raise ValueError(f"messages[{place}] has a file, which only a user's message may have.")
        if role in ("system", "developer"):
            system += ["\n\n", *parts]
        elif role == "user" or not turns:
            turns.append([Message(role, parts)])
        else:
            turns[-1].append(Message(role, parts))
    return system[1:], turns


def _is_role_dict(value: object) -> bool:
    return isinstance(value, Mapping) and "content" in value and value.get("role") in _ROLES


def _is_provider_part(value: object) -> bool:
    return isinstance(value, Mapping) and any(key in value for key in _PROVIDER_PARTS.get(str(value.get("type")), ()))
