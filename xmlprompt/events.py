"""What an app can hear of a turn while it runs."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal

from .messages import Reply, Request, ToolCall, ToolResult, Usage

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


Event = RequestEvent | ReplyEvent | ToolCall | ToolResult


class Listener:
    """Passes events to an app's function. Tracing extends it, to learn where turns and pieces of work lie."""

    is_tracing = False

    def __init__(self, on_event: Callable[[Event], object] | None = None) -> None:
        self._on_event = on_event

    def __call__(self, event: Event) -> object:
        return None if self._on_event is None else self._on_event(event)

    @contextmanager
    def for_turn(self, provider: str, model_name: str) -> Iterator["Listener"]:
        """The listener for one `send` or `resume`. Chats may share this one, and so run turns at the same time."""
        yield self

    def around(self, subject: RequestEvent | ToolCall) -> AbstractContextManager[Any]:
        """What to enter while a request or a call is worked on."""
        return nullcontext()
