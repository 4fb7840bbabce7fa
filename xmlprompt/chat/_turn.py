"""The state of a conversation and of its latest turn, which changes only by the moves in `MOVES`.

send ──▶ asking ──call──▶ calling ──report──▶ asking ──answer──▶ done
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any, Generic, Literal, NamedTuple, cast, get_args

from typing_extensions import TypeVar

from ..calls import (
    WAITING,
    Call,
    Round,
    Sources,
    ValueOrigin,
    WrittenCall,
    log,
    origins_of,
    result_part,
    sources_of,
    written_calls,
)
from ..events import TrimEvent
from ..limits import Limits
from ..messages import Message, Part, Source, ToolCall, ToolResult, Usage
from ..schema import Fault
from ._formats import Count, Entry, Turns, entries_in

T = TypeVar("T", default=Any)

Ending = Literal["done", "empty", "refused", "cut_off", "no_value", "over_budget", "out_of_rounds"]
Status = Ending | Literal["pending", "deferred", "interrupted"]
TurnState = Ending | Literal["new", "asking", "answering", "calling", "calling_over_budget", "unsent", "rejected"]

_ENDINGS = get_args(Ending)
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
    "calling": {"report": "asking", "report_repeats": "answering", "use_up_tokens": "calling_over_budget"},
    # An inner chat has used up this turn's tokens.
    "calling_over_budget": {"report": "asking", "resume": "calling"},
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


@dataclass
class _Conversation:
    """What `Turn.origins` needs. It is plain data, so that a turn can be copied or pickled."""

    system: list[Message]
    turns: Turns
    calls: list[WrittenCall]

    @cached_property
    def sources(self) -> Sources:
        return Sources(partial(sources_in, self.system, self.turns))


@dataclass(frozen=True, kw_only=True)
class Turn(Generic[T]):
    """What came of one user message.

    Attributes:
        text: The answer for the user.
        status: "done", or why there is no whole answer.
        results: One for each attempted call that has ended, whether or not it ran.
        pending: The calls that wait for approval, with the arguments that their functions will get.
        waiting: All calls that have yet to run, in order: the pending ones, and those held up by them.
        deferred: The calls whose tools have raised `Defer`, and whose results `resume` takes.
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
    deferred: list[ToolCall]
    value: T | None
    usage: Usage = field(compare=False)
    requests: list[list[dict[str, str]]] = field(repr=False)
    faults: list[Fault] = field(default_factory=list)
    dropped: list[ToolResult] = field(default_factory=list)
    left_out: list[Message] = field(default_factory=list, repr=False)

    def origins(self, call: ToolCall) -> dict[str, ValueOrigin]:
        """Where each of the call's arguments came from: "user", "untrusted", "tool" or "model"."""
        conversation: _Conversation = vars(self)["_conversation"]
        return origins_of(call, conversation.calls, conversation.sources)

    def transcript(self) -> str:
        """`requests` as text to print."""
        return "\n".join(f"=== request {n} ===\n{messages_text(each)}" for n, each in enumerate(self.requests, 1))


class Snapshot(NamedTuple):
    """All that a saved chat holds. Each step replaces it at once, so it is whole wherever the program is stopped."""

    system: tuple[Part, ...] = ()  # from `messages=`
    turns: Turns = ()  # they are dropped whole, so a call is never parted from its result
    is_trimmed: bool = False  # the ids of its earliest calls are then no longer known
    is_untrusted: bool = False  # whether the model has been given untrusted text, also in turns that are gone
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
        return entries_in(self.turns)

    @property
    def open_round(self) -> Round | None:
        """The round whose results are not in the history yet."""
        return self.rounds[-1] if "report" in MOVES[self.state] else None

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
        self.system: list[Message] = []  # as it was last made

    @property
    def calls(self) -> list[Call]:
        return self.now.all_calls.calls

    @property
    def is_untrusted(self) -> bool:
        calls = self.now.open_round
        return self.now.is_untrusted or bool(calls and calls.is_untrusted)

    @property
    def sources(self) -> Iterator[Source]:
        return sources_in(self.system, self._without_message)

    @property
    def _without_message(self) -> Turns:
        """The turns of an inner chat. A model wrote its message, so that is no source."""
        return (*self.now.turns[:-1], self.now.turns[-1][1:])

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

    def send(self, message: Message, limits: Limits, kept: Turns | None = None) -> None:
        """Start a turn. Calls of the last one that still wait are dropped. `kept` is the history after a refusal."""
        dropped = []
        if calls := self.now.open_round:
            dropped = calls.drop_open()
            self.report(limits)
        now = self.now
        earlier = now.turns[:-1] if now.state == "unsent" else now.turns
        self.requests, self.left_out = [], []
        if kept is not None:
            self._note_left_out(earlier := kept)
        turns, is_untrusted = (*earlier, (Entry(message),)), now.is_untrusted or message.is_untrusted
        self.now = Snapshot(
            now.system, turns, now.is_trimmed, is_untrusted, MOVES[now.state]["send"], dropped=tuple(dropped)
        )

    def shorten(self, turns: Turns) -> None:
        """Go on with the history that the server has accepted."""
        self._note_left_out(turns)
        self.note(turns=turns, is_trimmed=self.now.is_trimmed or len(turns) < len(self.now.turns))

    def _note_left_out(self, turns: Turns) -> None:
        kept = set(entries_in(turns))
        if gone := [each.message for each in self.now.history if each not in kept and each.message.role != "system"]:
            log.warning("The server refused a request, so %d of the chat's messages are left out or cut.", len(gone))
            self.left_out += gone

    def report(self, limits: Limits) -> None:
        """Put the results of the open round into the history."""
        *earlier, calls = self.now.rounds
        move = "report_repeats" if calls.adds_nothing_to(earlier) else "report"
        # Words beside a call only announce it. Those beside a doubtful one may be the first part of the answer.
        text = self.now.text if calls.is_doubtful else ""
        self.move(move, results_message(calls, limits), text=text, is_untrusted=self.is_untrusted)

    def resume(self) -> None:
        """Take back an ending that left no whole answer, so that the reply is requested again."""
        now = self.now
        *earlier, latest = now.turns
        if now.state in ("over_budget", "calling_over_budget"):
            self.move("resume", tokens_spent=0)
        elif now.state == "out_of_rounds":
            self.move("resume", rounds_at_resume=now.rounds_used)
        else:
            latest = latest[:-1] if latest[-1].message.role == "assistant" else latest
            reported = sum(entry.message.role == "tool" for entry in latest)
            self.move("resume", turns=(*earlier, latest), rounds=now.rounds[:reported], text="")

    def keep_messages(self, most: int) -> list[TrimEvent]:
        sizes = [sum(entry.message.role != "system" for entry in turn) for turn in self.now.turns]
        return self._drop_oldest(sizes, most)

    def keep_tokens(self, most: int, count: Count) -> list[TrimEvent]:
        """Once over the limit, go down to half of it: the start then moves seldom, and prefix caches hit."""
        sizes = [sum(entry.tokens(count) for entry in turn) for turn in self.now.turns]
        return self._drop_oldest(sizes, most / 2) if sum(sizes) > most else []

    def _drop_oldest(self, sizes: Sequence[float], most: float) -> list[TrimEvent]:
        total, dropped, turns = sum(sizes), 0, self.now.turns
        while total > most and dropped < len(sizes) - 1:
            total, dropped = total - sizes[dropped], dropped + 1
        if not dropped:
            return []
        self.note(turns=turns[dropped:], is_trimmed=True)
        return [TrimEvent(messages=messages_in(turns[:dropped]))]

    def turn(self) -> Turn:
        now, calls = self.now, self.now.all_calls
        pending, waiting, deferred = [], [], []
        if now.open_round:
            pending, waiting, deferred = calls.shown("pending"), calls.shown(*WAITING), calls.shown("deferred")
        turn: Turn = Turn(
            text=now.text,
            status=_status(now.state, pending, deferred),
            results=calls.results,
            pending=pending,
            waiting=waiting,
            deferred=deferred,
            value=now.value,
            usage=now.usage,
            requests=list(self.requests),
            faults=list(now.faults),
            dropped=list(now.dropped),
            left_out=list(self.left_out),
        )
        system, turns, every_call = self.system, now.turns, calls.with_inner.calls
        for call in every_call:
            if isinstance(inner := call.inner, Progress):
                system, turns = [*system, *inner.system], (*turns, *inner._without_message)
        vars(turn)["_conversation"] = _Conversation(system, turns, written_calls(every_call))
        return turn


def _status(state: TurnState, pending: list[ToolCall], deferred: list[ToolCall]) -> Status:
    if pending:
        return "pending"
    if deferred:
        return "deferred"
    if state == "calling_over_budget":
        return "over_budget"
    return cast(Ending, state) if state in _ENDINGS else "interrupted"


def messages_in(turns: Turns) -> list[Message]:
    """The messages without our reminders."""
    return [entry.message for entry in entries_in(turns) if entry.message.role != "system"]


def sources_in(system: Iterable[Message], turns: Turns) -> Iterator[Source]:
    for message in system:
        yield from sources_of(Message("system", message.parts))
    for entry in entries_in(turns):
        yield from entry.sources


def results_message(calls: Round, limits: Limits) -> Message:
    return Message("tool", tuple(result_part(result, limits) for result in calls.results))


def messages_text(messages: list[dict[str, str]]) -> str:
    return "\n".join(f"[{message['role']}]\n{message['content']}" for message in messages)
