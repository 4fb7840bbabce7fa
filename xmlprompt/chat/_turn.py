"""One turn: as the loop keeps it, and as the app sees it."""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal

from typing_extensions import TypeVar

from ..bridge import Round
from ..messages import ToolCall, ToolResult, Usage
from ..schema import Fault

T = TypeVar("T", default=Any)

Status = Literal["done", "pending", "interrupted", "empty", "refused", "cut_off", "no_value", "over_budget"]


@dataclass(frozen=True, kw_only=True)
class Turn(Generic[T]):
    """What came of one user message.

    Attributes:
        text: The answer for the user.
        status: "done", or why there is no whole answer.
        results: One for each attempted call that has ended, whether or not it ran.
        pending: The calls that wait for approval.
        waiting: All calls that have yet to run, in order: the pending ones, and those held up by them.
        value: The answer as the type given in `returns`; None unless the status is "done".
        usage: Tokens of all the turn's requests, as far as the model reports them.
        requests: The messages of each request that this process sent, as role and content dicts.
        faults: With the status "no_value", what was wrong with the answer.
        dropped: Failed results for the calls of the turn before that still waited when this message came.
    """

    text: str
    status: Status
    results: list[ToolResult]
    pending: list[ToolCall]
    waiting: list[ToolCall]
    value: T | None
    usage: Usage = field(compare=False)
    requests: list[list[dict[str, str]]] = field(repr=False)
    faults: list[Fault] = field(default_factory=list)
    dropped: list[ToolResult] = field(default_factory=list)

    def transcript(self) -> str:
        """`requests` as text to print."""
        return "\n".join(f"=== request {n} ===\n{messages_text(each)}" for n, each in enumerate(self.requests, 1))


@dataclass
class Progress:
    """The latest turn. It is whole at every step of the loop, so a turn can stop anywhere and go on later."""

    ending: Status | None = None
    text: str = ""
    rounds: list[Round] = field(default_factory=list)
    rounds_used: int = 0  # those in which the model was allowed to call
    is_round_open: bool = False  # the last round's results are not in the history yet
    is_withholding: bool = False
    is_typed: bool = False
    is_rejected: bool = False  # the model will never take this turn's message
    value: Any = None
    faults: list[Fault] = field(default_factory=list)
    dropped: list[ToolResult] = field(default_factory=list)
    usage: Usage = field(default_factory=Usage)
    tokens_spent: float = 0  # of the budget; estimated where the model reports none
    requests: list[list[dict[str, str]]] = field(default_factory=list)

    @property
    def all_calls(self) -> Round:
        return Round([state for each in self.rounds for state in each.calls])

    @property
    def can_reopen(self) -> bool:
        """Whether the turn ended without an answer that asking again may bring."""
        return self.ending in ("empty", "cut_off", "over_budget")

    def turn(self) -> Turn:
        calls = self.all_calls
        pending = calls.pending
        return Turn(
            text=self.text,
            status=self.ending or ("pending" if pending else "interrupted"),
            results=calls.results,
            pending=pending,
            waiting=calls.waiting,
            value=self.value,
            usage=self.usage,
            requests=list(self.requests),
            faults=list(self.faults),
            dropped=list(self.dropped),
        )


def messages_text(messages: list[dict[str, str]]) -> str:
    return "\n".join(f"[{message['role']}]\n{message['content']}" for message in messages)
