"""The state of a conversation and of its latest turn, which changes only by the moves in `MOVES`.

send ──▶ asking ──call──▶ calling ──report──▶ asking ──answer──▶ done
"""

from dataclasses import dataclass, field
from typing import Any, Generic, Literal, NamedTuple

from typing_extensions import TypeVar

from ..calls import WAITING, Round, as_shown, log, result_part
from ..limits import Limits
from ..messages import Message, Part, ToolCall, ToolResult, Usage
from ..schema import Fault
from ._formats import Count, Entry
from ._refusals import Turns, without_likeliest_cause

T = TypeVar("T", default=Any)

Ending = Literal["done", "empty", "refused", "cut_off", "no_value", "over_budget", "out_of_rounds"]
Status = Ending | Literal["pending", "interrupted"]
TurnState = Ending | Literal["new", "asking", "answering", "calling", "unsent", "rejected"]

_AWAITING_REPLY: dict[str, TurnState] = {
    "call": "calling",
    "answer": "done",
    "give_no_answer": "empty",
    "cut_off": "cut_off",
    "refuse": "refused",
    "give_no_value": "no_value",
    "use_up_tokens": "over_budget",
    "block": "unsent",
    "reject": "rejected",
    "send": "asking",
}
_RESUMABLE: dict[str, TurnState] = {"resume": "asking", "send": "asking"}
MOVES: dict[TurnState, dict[str, TurnState]] = {
    "new": {"send": "asking"},
    # The model may call tools.
    "asking": {**_AWAITING_REPLY, "withhold_tools": "answering", "use_up_rounds": "out_of_rounds"},
    # It must answer in words.
    "answering": _AWAITING_REPLY,
    # The last round's results are not in the history yet. A new message must wait until they are.
    "calling": {"report": "asking", "report_repeats": "answering"},
    # The app blocked the turn's message, so the next one takes its place.
    "unsent": _RESUMABLE,
    # The server refused the request. The next one leaves out whatever it takes to be accepted.
    "rejected": _RESUMABLE,
    "empty": _RESUMABLE,
    "cut_off": _RESUMABLE,
    "over_budget": _RESUMABLE,
    "out_of_rounds": _RESUMABLE,
    "done": {"send": "asking"},
    "refused": {"send": "asking"},
    "no_value": {"send": "asking"},
}


@dataclass(frozen=True, kw_only=True)
class Turn(Generic[T]):
    """What came of one user message.

    Attributes:
        text: The answer for the user.
        status: "done", or why there is no whole answer.
        results: One for each attempted call that has ended, whether or not it ran.
        pending: The calls that wait for approval, with the arguments that their functions will get.
        waiting: All calls that have yet to run, in order: the pending ones, and those held up by them.
        value: The answer as the type given in `returns`; None unless the status is "done".
        usage: Tokens of all the turn's requests, as far as the model reports them.
        requests: The messages of each request that this process sent, as role and content dicts.
        faults: With the status "no_value", what was wrong with the answer.
        dropped: Failed results for the calls of the turn before that still waited when this message came.
        left_out: The messages that were removed from the history or cut down, as they were before, because the
            server had refused a request. Like `requests`, they are not saved.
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
    left_out: list[Message] = field(default_factory=list, repr=False)

    def transcript(self) -> str:
        """`requests` as text to print."""
        return "\n".join(f"=== request {n} ===\n{messages_text(each)}" for n, each in enumerate(self.requests, 1))


class Snapshot(NamedTuple):
    """All that a saved chat holds. Each step replaces it at once, so it is whole wherever the program is stopped."""

    system: tuple[Part, ...] = ()  # from `messages=`
    turns: Turns = ()  # they are dropped whole, so a call is never parted from its result
    is_trimmed: bool = False  # the ids of its earliest calls are then no longer known
    # The rest is of the latest turn.
    state: TurnState = "new"
    text: str = ""
    rounds: tuple[Round, ...] = ()
    rounds_at_resume: int = 0  # `Limits.rounds` counts from here
    is_typed: bool = False
    send_failed: bool = False  # and nothing was decided or stopped since, so the same message is a retry
    value: Any = None
    faults: tuple[Fault, ...] = ()
    dropped: tuple[ToolResult, ...] = ()
    usage: Usage = Usage()
    tokens_spent: float = 0  # of the budget; estimated where the model reports none

    @property
    def history(self) -> list[Entry]:
        return [entry for turn in self.turns for entry in turn]

    @property
    def all_calls(self) -> Round:
        return Round([call for each in self.rounds for call in each.calls])

    @property
    def rounds_used(self) -> int:
        return sum(not each.is_doubtful for each in self.rounds)


class Progress:
    """A conversation as it goes on."""

    def __init__(self, now: Snapshot) -> None:
        self.now = now
        self.requests: list[list[dict[str, str]]] = []  # of the latest turn
        self.left_out: list[Message] = []

    def can(self, move: str) -> bool:
        return move in MOVES[self.now.state]

    def move(self, move: str, *messages: Message, **facts: Any) -> None:
        """Make a move, which must be in the table, and with it add messages to the turn and note facts."""
        self.note(*messages, state=MOVES[self.now.state][move], **facts)

    def note(self, *messages: Message, **facts: Any) -> None:
        if messages:
            *earlier, latest = self.now.turns
            facts["turns"] = (*earlier, (*latest, *map(Entry, messages)))
        self.now = self.now._replace(**facts)

    def send(self, message: Message, limits: Limits) -> None:
        """Start a turn. Calls of the last one that still wait are dropped."""
        dropped = []
        if self.now.state == "calling":
            dropped = self.now.rounds[-1].drop_waiting()
            self.report(limits)
        now = self.now
        earlier = now.turns[:-1] if now.state == "unsent" else now.turns
        self.left_out = []
        if now.state in ("rejected", "refused"):  # a filter that stops a reply would stop every later one too
            self._note_left_out(earlier := without_likeliest_cause(earlier))
        turns = (*earlier, (Entry(message),))
        self.now = Snapshot(now.system, turns, now.is_trimmed, MOVES[now.state]["send"], dropped=tuple(dropped))
        self.requests = []

    def shorten(self, turns: Turns) -> None:
        """Go on with the history that the server has accepted."""
        self._note_left_out(turns)
        self.note(turns=turns, is_trimmed=self.now.is_trimmed or len(turns) < len(self.now.turns))

    def _note_left_out(self, turns: Turns) -> None:
        kept = {entry for turn in turns for entry in turn}
        if gone := [each.message for each in self.now.history if each not in kept and each.message.role != "system"]:
            log.warning("The server refused a request, so %d of the chat's messages are left out or cut.", len(gone))
            self.left_out += gone

    def report(self, limits: Limits) -> None:
        """Put the results of the open round into the history."""
        *earlier, calls = self.now.rounds
        move = "report_repeats" if calls.adds_nothing_to(earlier) else "report"
        # Words beside a call only announce it. Those beside a doubtful one may be the first part of the answer.
        self.move(move, results_message(calls, limits), text=self.now.text if calls.is_doubtful else "")

    def resume(self) -> None:
        """Take back an ending that left no whole answer, so that the reply is requested again."""
        now = self.now
        *earlier, latest = now.turns
        if now.state == "over_budget":
            self.move("resume", tokens_spent=0)
        elif now.state == "out_of_rounds":
            self.move("resume", rounds_at_resume=now.rounds_used)
        else:
            latest = latest[:-1] if latest[-1].message.role == "assistant" else latest
            reported = sum(entry.message.role == "tool" for entry in latest)
            self.move("resume", turns=(*earlier, latest), rounds=now.rounds[:reported], text="")

    def keep_messages(self, most: int) -> None:
        self._drop_oldest([sum(entry.message.role != "system" for entry in turn) for turn in self.now.turns], most)

    def keep_tokens(self, most: int, count: Count) -> None:
        """Once over the limit, go down to half of it: the start then moves seldom, and prefix caches hit."""
        sizes = [sum(entry.tokens(count) for entry in turn) for turn in self.now.turns]
        if sum(sizes) > most:
            self._drop_oldest(sizes, most / 2)

    def _drop_oldest(self, sizes: list[float], most: float) -> None:
        total, dropped = sum(sizes), 0
        while total > most and dropped < len(sizes) - 1:
            total, dropped = total - sizes[dropped], dropped + 1
        if dropped:
            self.note(turns=self.now.turns[dropped:], is_trimmed=True)

    def turn(self) -> Turn:
        now, calls = self.now, self.now.all_calls
        pending = [*map(as_shown, calls.in_state("pending"))]
        status: Any = now.state
        if status in ("asking", "answering", "calling", "unsent", "rejected"):
            status = "pending" if pending else "interrupted"
        return Turn(
            text=now.text,
            status=status,
            results=calls.results,
            pending=pending,
            waiting=[*map(as_shown, calls.in_state(*WAITING))],
            value=now.value,
            usage=now.usage,
            requests=list(self.requests),
            faults=list(now.faults),
            dropped=list(now.dropped),
            left_out=list(self.left_out),
        )


def results_message(calls: Round, limits: Limits) -> Message:
    return Message("tool", tuple(result_part(result, limits) for result in calls.results))


def messages_text(messages: list[dict[str, str]]) -> str:
    return "\n".join(f"[{message['role']}]\n{message['content']}" for message in messages)
