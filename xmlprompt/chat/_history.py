"""The messages of a conversation, turn by turn, and how it is kept short."""

from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from numbers import Real

from ..files import File
from ..messages import Message, Part, ProviderData, ResultPart, ToolCall
from ..reader import escape_markup
from ..schema import dumps
from ._repeats import answers_only_repeats

Count = Callable[[str], float]

# A model's own count depends on an image's size or a PDF's pages. This is about that of a large image or of a page.
_TOKENS_OF_A_FILE = 1500


class Entry:
    """A message, and its forms as text. They are kept, or each request would write the whole history anew."""

    def __init__(self, message: Message) -> None:
        self.message = message
        self._tokens: float | None = None

    @cached_property
    def with_markup(self) -> Message:
        """The message with its calls in the form that a model without native calls is taught."""
        return _as_text(self.message, calls_as_markup)

    @cached_property
    def in_words(self) -> Message:
        """The message for a request that offers no tools. A small model copies any call that it sees."""
        return _as_text(self.message, _calls_in_words) if self.message.calls else self.with_markup

    @cached_property
    def answers_only_repeats(self) -> bool:
        return self.message.role == "tool" and answers_only_repeats(self.message)

    def tokens(self, count: Count) -> float:
        if self._tokens is None:
            self._tokens = tokens_of(self.with_markup, count)
        return self._tokens


class History:
    """A list of entries for each turn. Turns are dropped whole, so a call is never parted from its result."""

    def __init__(self, turns: Iterable[Iterable[Message]] = ()) -> None:
        self.turns = [list(map(Entry, turn)) for turn in turns]

    def __iter__(self) -> Iterator[Entry]:
        return (entry for turn in self.turns for entry in turn)

    def start_turn(self, message: Message) -> None:
        self.turns.append([Entry(message)])

    def add(self, message: Message) -> None:
        self.turns[-1].append(Entry(message))

    def latest_turn(self) -> list[Message]:
        return [entry.message for entry in self.turns[-1]]

    def keep_messages(self, most: int) -> None:
        sizes = [sum(entry.message.role != "system" for entry in turn) for turn in self.turns]
        self._drop_oldest(sizes, most)

    def keep_tokens(self, most: int, count: Count) -> None:
        """Once over the limit, go down to half of it: the start then moves seldom, and prefix caches hit."""
        sizes = [sum(entry.tokens(count) for entry in turn) for turn in self.turns]
        if sum(sizes) > most:
            self._drop_oldest(sizes, most / 2)

    def _drop_oldest(self, sizes: list[float] | list[int], most: float) -> None:
        total, dropped = sum(sizes), 0
        while total > most and dropped < len(sizes) - 1:
            total, dropped = total - sizes[dropped], dropped + 1
        del self.turns[:dropped]


def checked_count(count: Count, text: str) -> float:
    """What an app's `count` gives. A tokenizer's `encode` is easily passed in its place."""
    tokens = count(text)
    if not isinstance(tokens, Real):
        raise TypeError(f"count must return a number, such as len(tokens), not {tokens!r:.40}.")
    return tokens if type(tokens) is int else float(tokens)  # NumPy's numbers can't be saved as JSON


def tokens_of(message: Message, count: Count) -> float:
    return count(message.text) + _TOKENS_OF_A_FILE * sum(isinstance(part, File) for part in message.parts)


def calls_as_markup(calls: list[ToolCall]) -> str:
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
