"""Reshaping a conversation for models that are strict about roles."""

from ..messages import Message

_NO_TEXT = "(no text)"


def merged(messages: list[Message]) -> list[Message]:
    """Join neighbours of one role and leave no message blank, which every model accepts."""
    turns: list[Message] = []
    for message in messages:
        role, content = message["role"], message["content"]
        if not content.strip():
            if role != "user":
                continue
            content = _NO_TEXT  # Dropping it would ask the model to continue its own last turn.
        if turns and turns[-1]["role"] == role:
            turns[-1]["content"] += "\n\n" + content
        else:
            turns.append({**message, "content": content})
    return turns


def alternating(messages: list[Message]) -> list[Message]:
    """Only user and assistant turns, the user's first. System text is spoken by the user."""
    turns = merged(
        [{**message, "role": "user"} if message["role"] == "system" else message for message in merged(messages)]
    )
    if turns and turns[0]["role"] != "user":
        turns.insert(0, {"role": "user", "content": _NO_TEXT})
    return turns
