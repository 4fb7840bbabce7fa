"""The two ways to write a conversation and its tools for a model: as text, and for native calls."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import lru_cache
from hashlib import sha256
from itertools import groupby

from ..bridge import instructions, log
from ..files import File
from ..messages import Message, Part, Request, ResultPart, ToolCall, ToolDefinition
from ..models import legal_name
from ..schema import Schema, object_root, portable
from ..tools import Tool
from ._history import History


class TextFormat:
    """The tools are listed in the system prompt, and calls and results are text. Any model can take this."""

    def __init__(self, system: list[Message], history: History, *, names_only: bool) -> None:
        self._system, self._history, self._names_only = system, history, names_only

    def request(self, listed: Mapping[str, Tool], reminder: str, *, may_call: bool) -> Request:
        """The request for the model's next reply. The reminder comes last, where a small model heeds it."""
        offer = instructions(listed.values(), names_only=self._names_only) if may_call else ""
        return Request(joined([*self.conversation(offer), Message("user", (reminder,))]))

    def conversation(self, offer: str = "") -> list[Message]:
        """The messages so far. Without an offer of tools, they show no call for the model to copy."""
        history: list[Message] = []
        for entry in self._history:
            if entry.answers_only_repeats:
                del history[-1:]  # shown the same call twice, a small model makes it a third time
            elif entry.message.role != "system":
                history.append(entry.with_markup if offer else entry.in_words)
        start = sorted([*self._system, Message("system", (offer,))], key=lambda message: message.role != "system")
        return [*start, *history]

    def names(self, tools: dict[str, Tool]) -> dict[str, Tool]:
        """The tools, by each name that the model may call them."""
        return tools


class NativeFormat(TextFormat):
    """Tools, calls and results are data. A request only adds to the one before, as providers bind their data to it."""

    _aliases: Mapping[str, str] = {}

    def request(self, listed: Mapping[str, Tool], reminder: str, *, may_call: bool) -> Request:
        latest = self._history.latest_turn()
        if reminder and (note := Message("system", (reminder,))) not in latest:
            self._history.add(note)
        messages = list(self._system)
        for entry in self._history:
            message = entry.message
            if message.role == "system":
                message = Message("user", message.parts)
            elif not listed and (message.calls or message.role == "tool"):  # an API may refuse calls without tools
                message = entry.in_words
            elif self._aliases and message.calls:
                message = Message(message.role, tuple(map(self._aliased, message.parts)))
            messages.append(message)
        tools = [ToolDefinition(self._aliases.get(name, name), t.description, _schema(t)) for name, t in listed.items()]
        return Request(tuple(messages), tools=tuple(tools), may_call=may_call)

    def names(self, tools: dict[str, Tool]) -> dict[str, Tool]:
        self._aliases = _aliases(tuple(tools))
        return tools | {alias: tools[name] for name, alias in self._aliases.items()}

    def _aliased(self, part: Part) -> Part:
        return replace(part, name=self._aliases.get(part.name, part.name)) if isinstance(part, ToolCall) else part


def joined(messages: Iterable[Message]) -> tuple[Message, ...]:
    """The messages without empty ones, and with neighbours of one role joined, which every model accepts."""
    result = []
    for _, group in groupby((message for message in messages if any(message.parts)), lambda message: message.role):
        first, *others = group
        if others:
            first = Message(first.role, (*first.parts, *(part for each in others for part in ("\n\n", *each.parts))))
        result.append(first)
    return tuple(result)


def without_files(request: Request) -> Request:
    """The request with a note in place of each file, for a model that takes only text."""

    def text_only(part: Part) -> Part:
        if isinstance(part, ResultPart) and part.files:
            return part._replace(content=f"{part.content} {_NOT_SHOWN}", files=())
        return f" {part} {_NOT_SHOWN} " if isinstance(part, File) else part

    if not any(message.has_files for message in request.messages):
        return request
    log.warning("The model takes only text, so it gets a note in place of each file in the chat.")
    return replace(request, messages=tuple(Message(m.role, tuple(map(text_only, m.parts))) for m in request.messages))


_NOT_SHOWN = "(not shown: this model takes only text)"


@lru_cache(maxsize=16)
def _aliases(names: tuple[str, ...]) -> dict[str, str]:
    """For each name that a provider would refuse, the nearest one that it takes and that no other tool has."""
    taken, aliases = set(names), {}
    for name in names:
        if (alias := legal_name(name)) != name:
            aliases[name] = f"{alias[:55]}_{sha256(name.encode()).hexdigest()[:8]}" if alias in taken else alias
            taken.add(aliases[name])
    return aliases


@lru_cache(maxsize=4096)
def _schema(tool: Tool) -> Schema:
    return object_root(portable(tool.schema), merge_forms=True)
