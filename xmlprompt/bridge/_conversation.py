"""From the conversation that an app with its own loop passes, in whatever shape it keeps it, to messages."""

from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from typing import Any

from ..messages import Message, Role
from ..prompts import render

Conversation = str | Iterable[Any]

# Any other role is taken for the model's own, so that a name which we don't know never makes its words a source.
_ROLES: dict[str, Role] = {
    **{"system": "system", "developer": "system", "user": "user", "human": "user"},
    **{"tool": "tool", "function": "tool", "function_call_output": "tool"},
}


def messages_of(conversation: Conversation) -> tuple[Message, ...]:
    """An app's own messages, with only the text of each."""
    is_list = isinstance(conversation, Iterable) and not isinstance(conversation, str | Mapping)
    return tuple(map(_message, conversation if is_list and not _is_record(conversation) else [conversation]))


def _message(given: Any) -> Message:
    def first(*names: str) -> Any:
        values = (given.get(name) if isinstance(given, Mapping) else getattr(given, name, None) for name in names)
        return next((value for value in values if value is not None), None)

    if isinstance(given, Message):
        return given
    role, content = first("role", "type"), first("content", "parts", "output")
    if isinstance(given, tuple | list) and len(given) == 2 and role is None:
        role, content = given
    elif not isinstance(given, Mapping) and (role is None or (content is None and is_dataclass(given))):
        role, content = "user", given if isinstance(given, str) else render(given)
    return Message(_ROLES.get(str(getattr(role, "value", role)).strip().lower(), "assistant"), (_text(content),))


def _text(content: object) -> str:
    if isinstance(content, Mapping):
        return _text(content.get("text") or content.get("content"))
    if isinstance(content, list | tuple):
        return "\n".join(map(_text, content))
    return content if isinstance(content, str) else render(content) if is_dataclass(content) else ""


def _is_record(value: object) -> bool:
    """Whether this is one prompt, though it can be iterated, as a pydantic model can."""
    return is_dataclass(value) or hasattr(type(value), "model_fields")
