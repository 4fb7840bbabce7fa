"""`Chat`: a conversation, and the sync, async and streaming ways to drive its loop."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from functools import partial
from inspect import isawaitable
from threading import Lock
from typing import Any, TypeVar, overload

from ..bridge import Bridge, Decisions, Round
from ..events import Event, Listener, Partial, ReplyEvent, RequestEvent
from ..messages import Message, Part, ToolCall, ToolResult
from ..models import Model, ModelFunction, as_model
from ..prompts import estimate_tokens
from ..registry import Registry
from ..steps import Steps, Work, acomplete, adrive, complete, drive
from ..tools import Context
from . import _saved
from ._history import Count, Entry, History, checked_count, tokens_of
from ._inputs import is_function, parts_of, starting_turns, system_messages
from ._loop import Loop, close_round, reopen
from ._requests import Sender, Streaming
from ._turn import Progress, Turn
from ._typed import TypedAnswer

T = TypeVar("T")

StreamEvent = str | Partial | ToolCall | ToolResult | Turn


class Chat:
    """One conversation with a model, which may use a bridge's tools.

    Args:
        model: A model from `xmlprompt.models`, or any callable, sync or async, from a list of role and content
            dicts to text or a `Reply`.
        bridge: The tools. Without one there are none.
        system: Text or a prompt, or a function of the context that returns one for each `send` and `resume`.
        messages: Examples or earlier turns to start from, as role and content dicts.
        max_rounds: Rounds of calls in a turn, after which the model must answer.
        max_messages: When a turn starts, the oldest turns are dropped until at most this many messages remain.
        max_history_tokens: When the history passes this size, the oldest turns are dropped until it is half as large.
        max_total_tokens: Once a turn has read and written this many tokens, it ends as "over_budget".
        count: A function from text to its number of tokens. By default, a cautious estimate.
        on_event: Is called with each `RequestEvent`, `ReplyEvent`, `ToolCall` and `ToolResult`.
    """

    def __init__(
        self,
        model: Model | ModelFunction,
        bridge: Bridge | None = None,
        *,
        system: object = None,
        messages: Iterable[Mapping[str, Any]] = (),
        max_rounds: int = 8,
        max_messages: int | None = None,
        max_history_tokens: int | None = None,
        max_total_tokens: int | None = None,
        count: Callable[[str], int] | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        self._model = as_model(model)
        if not isinstance(bridge, Bridge | None):
            raise TypeError(f"Chat takes a Bridge, not {bridge!r}. For a registry, pass Bridge(registry).")
        if any(n is not None and n < 1 for n in (max_rounds, max_messages, max_history_tokens, max_total_tokens)):
            raise ValueError("max_rounds, max_messages, max_history_tokens and max_total_tokens must be at least 1.")
        for name, function in (("count", count), ("on_event", on_event)):
            if not (function is None or callable(function)):
                raise TypeError(f"{name} takes a function, not {function!r}.")
        self._options = (bridge or Bridge(Registry()))._options
        self._max_rounds, self._max_messages = max_rounds, max_messages
        self._max_history_tokens, self._max_total_tokens = max_history_tokens, max_total_tokens
        self._count: Count = estimate_tokens if count is None else partial(checked_count, count)
        self._listener = on_event if isinstance(on_event, Listener) else Listener(on_event)
        self._more_system, turns = starting_turns(messages, self._count)
        self._make_system: Any = system if is_function(system) else None
        self._system = self._system_messages(None if self._make_system else system)
        self._history = History(turns)
        self._progress: Progress | None = None
        self._typed: TypedAnswer | None = None
        self._lock, self._driver = Lock(), object()

    @property
    def messages(self) -> list[dict[str, str]]:
        """A copy of the history as role and content dicts, with calls and results as text and no system prompt."""
        entries = [entry for entry in self._history if entry.message.role != "system"]
        progress = self._progress
        if progress and progress.is_round_open and (ended := progress.rounds[-1].parts(self._options.limits)):
            entries.append(Entry(Message("tool", tuple(ended))))
        return [dict(entry.with_markup._as_dict) for entry in entries]

    @property
    def turn(self) -> Turn | None:
        """The latest turn as it stands, also after a fault or `load`."""
        return self._progress.turn() if self._progress else None

    @overload
    def send(self, message: object, context: Context | None = None, *, returns: type[T]) -> Turn[T]: ...
    @overload
    def send(self, message: object, context: Context | None = None, *, returns: object = None) -> Turn: ...
    def send(self, message: object, context: Context | None = None, *, returns: object = None) -> Turn:
        """Run a turn, until the model has answered or a call needs approval.

        Args:
            message: Text, a prompt, a `File`, or a list of files and texts.
            context: Values for `Injected` parameters and `when` conditions.
            returns: A type for the answer, which is then in `turn.value`.
        """
        with self._exclusive():
            return complete(self._start(message, context, returns, "no"))

    @overload
    async def asend(self, message: object, context: Context | None = None, *, returns: type[T]) -> Turn[T]: ...
    @overload
    async def asend(self, message: object, context: Context | None = None, *, returns: object = None) -> Turn: ...
    async def asend(self, message: object, context: Context | None = None, *, returns: object = None) -> Turn:
        """`send` for async code."""
        with self._exclusive():
            return await acomplete(self._start(message, context, returns, "no"))

    def stream(
        self, message: object, context: Context | None = None, *, returns: object = None
    ) -> Generator[StreamEvent, None, None]:
        """`send`, as events: pieces of text (`str`), each `ToolCall`, its `ToolResult`, and last the `Turn`.

        With `returns`, there is also a `Partial` whenever more of the value has come.
        """
        return self._events(self._start(message, context, returns, "sync"))

    def astream(
        self, message: object, context: Context | None = None, *, returns: object = None
    ) -> AsyncGenerator[StreamEvent, None]:
        """`stream` for async code."""
        return self._aevents(self._start(message, context, returns, "async"))

    def resume(
        self, decisions: Decisions | None = None, context: Context | None = None, *, returns: object = None
    ) -> Turn:
        """Go on with a turn that is paused or has no whole answer yet. Nothing that has run is run again.

        Args:
            decisions: By call id: True approves; a dict approves with those arguments changed; False, or a reason,
                denies.
            context: As in `send`; a chat does not keep it.
            returns: After `load`, the type that `send` was given.
        """
        with self._exclusive():
            return complete(self._go_on(decisions, context, returns, "no"))

    async def aresume(
        self, decisions: Decisions | None = None, context: Context | None = None, *, returns: object = None
    ) -> Turn:
        """`resume` for async code."""
        with self._exclusive():
            return await acomplete(self._go_on(decisions, context, returns, "no"))

    def stream_resume(
        self, decisions: Decisions | None = None, context: Context | None = None, *, returns: object = None
    ) -> Generator[StreamEvent, None, None]:
        """`resume`, with the events of `stream`."""
        return self._events(self._go_on(decisions, context, returns, "sync"))

    def astream_resume(
        self, decisions: Decisions | None = None, context: Context | None = None, *, returns: object = None
    ) -> AsyncGenerator[StreamEvent, None]:
        """`stream_resume` for async code."""
        return self._aevents(self._go_on(decisions, context, returns, "async"))

    def save(self) -> str:
        """The conversation as JSON text, paused or not. The model, system prompt, tools and context are not in it."""
        return _saved.dump(self._history, self._progress)

    def load(self, text: str | bytes) -> None:
        """Replace the conversation with a saved one. A damaged or newer one raises ValueError and changes nothing."""
        history, progress = _saved.parse(text)
        if progress:
            tools = self._options.registry.tools  # a call to one that is absent here stays whole for other workers
            known = [state for state in progress.all_calls.calls if state.call.name in tools]
            Round(known).check(tools, self._options.limits)
        with self._exclusive():
            self._history, self._progress, self._typed = history, progress, None

    def _start(self, message: object, context: Context | None, returns: object, streaming: Streaming) -> Steps[Turn]:
        said, typed = self._user_message(message), self._typed_answer(returns)
        system, previous = (yield from self._system_for(context)), self._progress
        is_unanswered = previous and (previous.can_reopen or previous.turn().status == "interrupted")
        if previous and is_unanswered and self._history.latest_turn()[0] == said:
            reopen(self._history, progress := previous)
            dropped = []
        else:
            dropped = self._leave(previous) if previous else []
            self._history.start_turn(said)
            if self._max_messages:
                self._history.keep_messages(self._max_messages)
            progress = Progress(dropped=dropped)
        self._progress, self._typed, progress.is_typed = progress, typed, typed is not None
        return (yield from self._run(progress, system, context, streaming, dropped))

    def _go_on(
        self, decisions: Decisions | None, context: Context | None, returns: object, streaming: Streaming
    ) -> Steps[Turn]:
        progress = self._progress
        if progress is None:
            raise ValueError("There is no turn to resume. Send a message, or load a saved chat.")
        typed, reopens = self._typed_answer(returns) or self._typed, progress.can_reopen and not decisions
        if progress.is_typed and not typed and (reopens or not progress.ending):
            raise TypeError("This turn was sent with returns=..., which can't be saved. Pass it to resume() again.")
        if progress.is_typed and typed and not self._typed and progress.ending == "done":  # loaded as plain JSON
            progress.value = typed.value_of(progress.text)
        self._typed = typed
        if reopens:
            reopen(self._history, progress)
        system = [] if progress.ending else (yield from self._system_for(context))
        progress.all_calls.decide(decisions or {}, self._options)
        progress.is_typed |= self._typed is not None and not progress.ending
        return (yield from self._run(progress, system, context, streaming, []))

    def _run(
        self,
        progress: Progress,
        system: list[Message],
        context: Context | None,
        streaming: Streaming,
        dropped: list[ToolResult],
    ) -> Steps[Turn]:
        with self._listener.for_turn(self._model.provider, self._model.name) as listener:
            loop = Loop(
                sender=Sender(self._model, progress, listener, streaming, self._max_total_tokens, self._count),
                options=self._options,
                system=system,
                history=self._history,
                progress=progress,
                context=context,
                typed=self._typed,
                max_rounds=self._max_rounds,
                max_history_tokens=self._max_history_tokens,
            )
            return (yield from _heard_by(listener, loop.run(dropped)))

    def _leave(self, turn: Progress) -> list[ToolResult]:
        """End a turn that a new message cuts short, and return the results of the calls that are dropped."""
        if turn.is_rejected:  # or every later request would be refused too
            self._history.turns.pop()
        if not turn.is_round_open:
            return []
        dropped = turn.rounds[-1].drop_unfinished()
        close_round(self._history, turn, self._options)
        return dropped

    def _user_message(self, value: object) -> Message:
        message = self._sendable(Message("user", parts_of(value, self._count)))
        if not message.text.strip() and not message.has_files:
            raise ValueError("The message is empty. To go on with an interrupted turn, use resume().")
        if self._max_history_tokens and (size := tokens_of(message, self._count)) > self._max_history_tokens:
            raise ValueError(
                f"The message has {size:,.0f} tokens, more than max_history_tokens={self._max_history_tokens:,}. "
                "It was not sent. Shorten it, or give its prompt a budget."
            )
        return message

    def _system_for(self, context: Context | None) -> Steps[list[Message]]:
        if self._make_system is None:
            return self._system
        return self._system_messages((yield Work(partial(self._make_system, context or {}))))

    def _system_messages(self, value: object) -> list[Message]:
        own: list[Part] = [] if value is None else list(parts_of(value, self._count))
        gap = ["\n\n"] if own and self._more_system else []
        return [self._sendable(message) for message in system_messages((*own, *gap, *self._more_system))]

    def _sendable(self, message: Message) -> Message:
        if message.has_files and not self._model.takes_files:
            raise ValueError("This model takes only text, so the file was not sent. Use a model that takes files.")
        return message

    def _typed_answer(self, returns: object) -> TypedAnswer | None:
        return None if returns is None else TypedAnswer(returns, self._options.limits)

    @contextmanager
    def _exclusive(self, driver: object = None) -> Iterator[object]:
        """Streams hold this only while they work, so one that the app has left does not block the chat."""
        if not self._lock.acquire(blocking=False):
            raise RuntimeError("This chat is busy with a turn. Use one Chat for each conversation, and wait for it.")
        try:
            if driver not in (None, self._driver):
                raise RuntimeError("This stream is out of date: the chat has been used since its last event.")
            self._driver = driver or object()
            yield self._driver
        finally:
            self._lock.release()

    def _events(self, steps: Steps[Turn]) -> Generator[StreamEvent, None, None]:
        driver = event = None
        with closing(drive(steps)) as events:
            while not isinstance(event, Turn):
                with self._exclusive(driver) as driver:
                    event = next(events)
                yield event

    async def _aevents(self, steps: Steps[Turn]) -> AsyncGenerator[StreamEvent, None]:
        driver = event = None
        async with aclosing(adrive(steps)) as events:
            while not isinstance(event, Turn):
                with self._exclusive(driver) as driver:
                    event = await anext(events)
                yield event


def _heard_by(listener: Listener, steps: Steps[Turn]) -> Steps[Turn]:
    """The same steps, with their events told to the listener. Those of requests go to no stream."""
    advance: Callable[[], Any] = steps.__next__
    while True:
        try:
            step = advance()
        except StopIteration as stop:
            return stop.value  # type: ignore[no-any-return]
        try:
            if isinstance(step, Event) and isawaitable(told := listener(step)):
                yield Work(wait := partial(lambda awaitable: awaitable, told), wait)
            advance = (
                steps.__next__ if isinstance(step, RequestEvent | ReplyEvent) else partial(steps.send, (yield step))
            )
        except GeneratorExit:
            steps.close()
            raise
        except BaseException as error:
            advance = partial(steps.throw, error)
