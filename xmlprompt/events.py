"""What an app can hear of a turn while it runs."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

from .messages import Message, Reply, Request, ToolCall, ToolResult, Usage
from .steps import Steps, awaited

Purpose = Literal["reply", "question", "correction"]


@dataclass(frozen=True, kw_only=True)
class RequestEvent:
    """A request is about to go to the model.

    Attributes:
        purpose: "reply" for the model's next words or calls, "question" in an interview, and "correction" when a
            typed answer is asked for again.
        request: What is sent.
    """

    purpose: Purpose
    request: Request = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class ReplyEvent:
    """A request has ended.

    Attributes:
        purpose: As in the `RequestEvent` before it.
        seconds: How long it took.
        usage: Its tokens; all zero if the model reports none.
        reply: What the model answered, or None if the request failed.
        error: Why it failed, or None.
    """

    purpose: Purpose
    seconds: float
    usage: Usage
    reply: Reply | None
    error: BaseException | None = None


@dataclass(frozen=True)
class Partial:
    """A typed answer as far as it has streamed. `value` is plain JSON, which has not been validated yet."""

    value: Any


@dataclass(frozen=True)
class Reasoning:
    """A piece of the model's thinking, in a stream. It is never part of the answer."""

    text: str


@dataclass(frozen=True, kw_only=True)
class TrimEvent:
    """Old turns have been dropped from the history, for `max_history_tokens` or `max_messages`.

    Attributes:
        messages: What they held.
    """

    messages: list[Message] = field(repr=False)


Event = RequestEvent | ReplyEvent | TrimEvent | ToolCall | ToolResult


class Listener:
    """Passes events to an app's function. Tracing extends it, to learn where turns and pieces of work lie."""

    is_tracing = False

    def __init__(self, on_event: Callable[[Event], object] | None = None) -> None:
        self.on_event = on_event

    def __call__(self, event: Event) -> object:
        return None if self.on_event is None else self.on_event(event)

    def tell(self, event: Event) -> Steps[None]:
        """Let the app's function hear the event. A call or a result then goes to the stream too."""
        if (answer := self(event)) is not None:
            yield from awaited(answer)
        if isinstance(event, ToolCall | ToolResult):
            yield event

    def for_turn(self, model: Callable[[], Any]) -> AbstractContextManager["Listener"]:
        """The listener for one `send` or `resume`. Chats may share this one, and so run turns at the same time."""
        return nullcontext(self)

    def around(self, subject: RequestEvent | ToolCall) -> AbstractContextManager[Any]:
        """What to enter while a request or a call is worked on."""
        return nullcontext()
