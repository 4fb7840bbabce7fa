"""From the conversation that an app with its own loop passes, in whatever shape it keeps it, to messages."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import is_dataclass
from typing import Any

from ..messages import Message, Role
from ..prompts import class_options, render

Conversation = str | Iterable[Any]

# Any other role is taken for the model's own, so that a name which we don't know never makes its words a source.
_ROLES: dict[str, Role] = {
    **{"system": "system", "developer": "system", "user": "user", "human": "user"},
    **dict.fromkeys(("tool", "function", "function_call_output", "custom_tool_call_output", "mcp_call"), "tool"),
}


def messages_of(conversation: Conversation) -> tuple[Message, ...]:
    """An app's own messages, with only the text of each."""
    is_one = (
        isinstance(conversation, str | Mapping) or _is_prompt(conversation) or not isinstance(conversation, Iterable)
    )
    return tuple(map(_message, [conversation] if is_one else conversation))


def _message(given: Any) -> Message:
    if isinstance(given, Message):
        return given
    if isinstance(given, str) or _is_prompt(given):
        role, content = "user", given
    elif type(given) in (tuple, list) and len(given) >= 2:
        role, content = given[:2]
    else:
        role, content = _field(given, "role", "type"), _field(given, "content", "parts", "output", "text")
    return Message(_ROLES.get(str(getattr(role, "value", role)).strip().lower(), "assistant"), (_text(content),))


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple):
        return "\n".join(map(_text, content))
    if _is_prompt(content) or is_dataclass(content):
        return render(content)
    if (inner := _field(content, "text", "content")) is not None:
        return _text(inner)
    is_data = isinstance(content, Mapping) and "type" not in content  # and not a part, such as an image
    return json.dumps(content, ensure_ascii=False, default=str) if is_data else ""


def _field(holder: object, *names: str) -> Any:
    values = (holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None) for name in names)
    return next((value for value in values if value is not None), None)


def _is_prompt(value: object) -> bool:
    """Other dataclasses are not taken for the user's words, since a reply or a call is one too."""
    return class_options(type(value)) is not None
