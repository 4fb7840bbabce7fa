"""The two ways to write a conversation and its tools for a model: as text, and for native calls."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import cached_property, lru_cache
from hashlib import sha256
from itertools import groupby

from ..calls import log, sources_of
from ..files import File
from ..messages import Message, Part, ProviderData, Request, ResultPart, Source, ToolCall, ToolDefinition
from ..models import legal_name
from ..reader import escape_markup
from ..schema import Schema, dumps, object_root, portable
from ..tools import Tool

Count = Callable[[str], float]

# A model's own count depends on an image's size or a PDF's pages. This is about that of a large image or of a page.
_TOKENS_OF_A_FILE = 1500
_NOT_SHOWN = "(not shown: this model takes only text)"


class Entry:
    """A message of the history, and what is made of it. That is kept, or each request would make it all anew.

    The role "system" marks a reminder of ours to a native model, which must stay in later requests.
    """

    def __init__(self, message: Message) -> None:
        self.message = message
        self._tokens: float | None = None

    @cached_property
    def with_markup(self) -> Message:
        """The message with its calls in the form that a model without native calls is taught."""
        return _as_text(self.message, _calls_as_markup)

    @cached_property
    def in_words(self) -> Message:
        """The message for a request that offers no tools. A small model copies any call that it sees."""
        return _as_text(self.message, _calls_in_words) if self.message.calls else self.with_markup

    @cached_property
    def sources(self) -> list[Source]:
        return [] if self.message.role == "system" else list(sources_of(self.message))

    def tokens(self, count: Count) -> float:
        """A provider's own form of a turn is sent in place of its text, and holds its reasoning too."""
        if self._tokens is None:
            own = [count(dumps(part.data)) for part in self.message.parts if isinstance(part, ProviderData)]
            self._tokens = max([tokens_of(self.with_markup, count), *own])
        return self._tokens


Turns = tuple[tuple[Entry, ...], ...]


def entries_in(turns: Turns) -> list[Entry]:
    return [entry for turn in turns for entry in turn]


def tokens_of(message: Message, count: Count) -> float:
    return count(message.text) + _TOKENS_OF_A_FILE * sum(isinstance(part, File) for part in message.parts)


# As text, which any model can take


def text_messages(system: list[Message], history: Iterable[Entry], offer: str = "") -> list[Message]:
    """The system prompt with the offer of tools, and the history. With no offer, it shows no call to copy."""
    messages: list[Message] = []
    for entry in history:
        if entry.message.role == "tool" and all(map(_is_repeat, entry.message.parts)):
            del messages[-1:]  # shown the same call twice, a small model makes it a third time
        elif entry.message.role != "system":
            messages.append(entry.with_markup if offer else entry.in_words)
    offered = Message("system", (offer,))
    if system and system[0].role == "user":  # as one with a file is
        return [offered, *system, *messages]
    return [*system, offered, *messages]


def _is_repeat(part: Part) -> bool:
    return isinstance(part, ResultPart) and part.outcome == "repeated"


def joined(messages: Iterable[Message]) -> tuple[Message, ...]:
    """The messages without empty ones, and with neighbours of one role joined, which every model accepts."""
    result = []
    for _, group in groupby((message for message in messages if any(message.parts)), lambda message: message.role):
        first, *others = group
        if others:
            first = Message(first.role, (*first.parts, *(part for each in others for part in ("\n\n", *each.parts))))
        result.append(first)
    return tuple(result)


def _calls_as_markup(calls: list[ToolCall]) -> str:
    lines = ",\n".join(escape_markup(dumps({"name": call.name, "arguments": call.arguments})) for call in calls)
    return f"<call>[\n{lines}\n]</call>"


def _calls_in_words(calls: list[ToolCall]) -> str:
    lines = (f"I will use {dumps(call.name)[1:-1] or 'a tool'} with {dumps(call.arguments)}." for call in calls)
    return "\n".join(map(escape_markup, lines))


def _as_text(message: Message, write_calls: Callable[[list[ToolCall]], str]) -> Message:
    """The message with only text and files. Results become a user's message."""
    if message.role in ("system", "user"):
        return message
    parts: list[Part] = []
    calls = message.calls
    for part in message.parts:
        line_end = "\n" if parts else ""
        if isinstance(part, ResultPart):
            parts += [line_end + str(part), *part.files]
        elif isinstance(part, str):
            parts.append(line_end + part)
        elif not isinstance(part, ProviderData) and part is calls[0]:
            parts.append(line_end + write_calls(calls))
    return Message("user" if message.role == "tool" else message.role, tuple(parts))


def without_files(request: Request) -> Request:
    """The request with a note in place of each file, for a model that takes only text."""
    if not any(message.has_files for message in request.messages):
        return request
    log.warning("The model takes only text, so it gets a note in place of each file in the chat.")
    return replace(request, messages=tuple(text_only(message, _NOT_SHOWN) for message in request.messages))


def text_only(message: Message, note: str) -> Message:
    def as_text(part: Part) -> Part:
        if isinstance(part, ResultPart) and part.files:
            return replace(part, content=f"{part.content} {note}", files=())
        return f" {part} {note} " if isinstance(part, File) else part

    return Message(message.role, tuple(map(as_text, message.parts)))


# For native calls


def native_request(
    system: list[Message], history: Iterable[Entry], listed: Mapping[str, Tool], aliases: Mapping[str, str]
) -> Request:
    """Tools, calls and results as data. A request only adds to the one before, as providers bind their data to it."""

    def aliased(part: Part) -> Part:
        return replace(part, name=aliases.get(part.name, part.name)) if isinstance(part, ToolCall) else part

    messages = list(system)
    for entry in history:
        message = entry.message
        if message.role == "system":
            message = Message("user", message.parts)
        elif not listed and (message.calls or message.role == "tool"):  # an API may refuse calls without tools
            message = entry.in_words
        elif aliases and message.calls:
            message = Message(message.role, tuple(map(aliased, message.parts)))
        messages.append(message)
    tools = [ToolDefinition(aliases.get(name, name), tool.description, _schema(tool)) for name, tool in listed.items()]
    return Request(tuple(messages), tools=tuple(tools))


@lru_cache(maxsize=16)
def aliases_of(names: tuple[str, ...]) -> dict[str, str]:
    """For each name that a provider would refuse, one that it takes, and that never passes to another tool.

    Give all the registry's names, since the history may show the alias of a tool that is hidden now.
    """
    taken, aliases = set(names), {}
    for name in names:
        if (alias := legal_name(name)) != name:
            if alias in taken or not name.isascii():  # without its letters, it is like any other such name
                alias = f"{alias[:55]}_{sha256(name.encode()).hexdigest()[:8]}"
            aliases[name] = alias
            taken.add(alias)
    return aliases


@lru_cache(maxsize=4096)
def _schema(tool: Tool) -> Schema:
    return object_root(portable(tool.schema), merge_forms=True)
