"""One turn: as the loop keeps it, and as the app sees it."""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from ..bridge import Job, unfinished
from ..messages import Message, ToolCall, ToolResult, Usage

T = TypeVar("T", default=Any)

Status = Literal["done", "pending", "interrupted", "empty", "refused", "cut_off", "no_value"]


@dataclass(frozen=True, kw_only=True)
class Turn(Generic[T]):
    """What came of one user message.

    Attributes:
        text: The answer for the user.
        status: "done", or why there is no whole answer.
        results: One for each attempted call that has ended.
        pending: The calls that wait for approval.
        waiting: All calls that have yet to run, in order: the pending ones, and those held up by them.
        value: The answer as the type given in `returns`; None unless the status is "done".
        usage: Tokens of all the turn's requests, as far as the model reports them.
        requests: The exact messages of each request that this process sent.
    """

    text: str
    status: Status
    results: list[ToolResult]
    pending: list[ToolCall]
    waiting: list[ToolCall]
    value: T | None
    usage: Usage = field(compare=False)
    requests: list[list[Message]] = field(repr=False)

    def transcript(self) -> str:
        """`requests` as text to print."""
        return "\n".join(f"=== request {n} ===\n{messages_text(each)}" for n, each in enumerate(self.requests, 1))


@dataclass
class Progress:
    """The latest turn. It is whole at every step of the loop, so a turn can stop anywhere and go on later."""

    ending: Status | None = None
    text: str = ""
    rounds: list[list[Job]] = field(default_factory=list)
    is_round_open: bool = False  # the last round's results are not in the history yet
    is_withholding: bool = False
    is_typed: bool = False
    value: Any = None
    usage: Usage = field(default_factory=Usage)
    requests: list[list[Message]] = field(default_factory=list)

    @property
    def jobs(self) -> list[Job]:
        return [job for jobs in self.rounds for job in jobs]

    def turn(self) -> Turn:
        pending, waiting = unfinished(self.jobs)
        return Turn(
            text=self.text,
            status=self.ending or ("pending" if pending else "interrupted"),
            results=[job.result for job in self.jobs if job.result],
            pending=pending,
            waiting=waiting,
            value=self.value,
            usage=self.usage,
            requests=list(self.requests),
        )


def messages_text(messages: list[Message]) -> str:
    return "\n".join(f"[{message['role']}]\n{message['content']}" for message in messages)
