"""`Chat`: a conversation, and the sync, async and streaming ways to drive its loop."""

from collections.abc import AsyncGenerator, Generator, Iterator
from contextlib import aclosing, closing, contextmanager
from threading import Lock
from typing import Any, TypeVar, overload

from ..bridge import Bridge, Decisions, decide
from ..messages import Message, Model, ToolCall, ToolResult
from ..prompts import render
from ..registry import Registry
from ..steps import Steps, acomplete, adrive, complete, drive
from ..tools import Context
from . import _saved
from ._history import for_model
from ._loop import Loop, Streaming, close_round, reopen
from ._turn import Progress, Turn
from ._typed import TypedAnswer

T = TypeVar("T")

Event = str | ToolCall | ToolResult | Turn


class Chat:
    """One conversation with a model, which may use a bridge's tools.

    Args:
        model: Any callable, sync or async, from a list of messages to text or a `Reply`.
        bridge: The tools. Without one there are none.
        system: Text or a prompt. The bridge's instructions follow it.
        max_rounds: Rounds of calls in a turn, after which the model must answer.
        max_messages: When a turn starts, the oldest turns are dropped until at most this many messages remain.
    """

    def __init__(
        self,
        model: Model,
        bridge: Bridge | None = None,
        *,
        system: object = None,
        max_rounds: int = 8,
        max_messages: int | None = None,
    ) -> None:
        if not callable(model):
            raise TypeError(f"A model is a callable, such as OpenAIModel(name); {model!r} is not.")
        if not isinstance(bridge, Bridge | None):
            raise TypeError(f"Chat takes a Bridge, not {bridge!r}. For a registry, pass Bridge(registry).")
        if max_rounds < 1 or (max_messages is not None and max_messages < 1):
            raise ValueError("max_rounds and max_messages must be at least 1.")
        self._model, self._engine = model, (bridge or Bridge(Registry()))._engine
        self._system = "" if system is None else _as_text(system)
        self._max_rounds, self._max_messages = max_rounds, max_messages
        self._history: list[list[Message]] = []
        self._progress: Progress | None = None
        self._typed: TypedAnswer | None = None
        self._lock, self._driver = Lock(), object()

    @property
    def messages(self) -> list[Message]:
        """A copy of the history, calls and results included, without the system prompt."""
        messages = for_model(self._history)
        progress = self._progress
        if progress and progress.is_round_open and (ended := [job for job in progress.rounds[-1] if job.result]):
            messages.append({"role": "user", "content": self._engine.feedback(ended)})
        return messages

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
            message: Text or a prompt.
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
    ) -> Generator[Event, None, None]:
        """`send`, as events: pieces of text (`str`), each `ToolCall`, its `ToolResult`, and last the `Turn`."""
        return self._events(self._start(message, context, returns, "sync"))

    def astream(
        self, message: object, context: Context | None = None, *, returns: object = None
    ) -> AsyncGenerator[Event, None]:
        """`stream` for async code."""
        return self._aevents(self._start(message, context, returns, "async"))

    def resume(
        self, decisions: Decisions | None = None, context: Context | None = None, *, returns: object = None
    ) -> Turn:
        """Go on with a turn that is paused, interrupted, empty or cut off. Nothing that has run is run again.

        Args:
            decisions: By call id: True approves; False, or a reason, denies.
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
    ) -> Generator[Event, None, None]:
        """`resume`, with the events of `stream`."""
        return self._events(self._go_on(decisions, context, returns, "sync"))

    def astream_resume(
        self, decisions: Decisions | None = None, context: Context | None = None, *, returns: object = None
    ) -> AsyncGenerator[Event, None]:
        """`stream_resume` for async code."""
        return self._aevents(self._go_on(decisions, context, returns, "async"))

    def save(self) -> str:
        """The conversation as JSON text, paused or not. The model, system prompt, tools and context are not in it."""
        return _saved.dump(self._history, self._progress)

    def load(self, text: str | bytes) -> None:
        """Replace the conversation with a saved one. A damaged or newer one raises ValueError and changes nothing."""
        history, progress = _saved.parse(text)
        if progress:
            tools = self._engine.registry.tools  # a call to one that is absent here stays whole for other workers
            self._engine.revalidate([job for job in progress.jobs if job.call.name in tools], tools)
        with self._exclusive():
            self._history, self._progress, self._typed = history, progress, None

    def _start(self, message: object, context: Context | None, returns: object, streaming: Streaming) -> Steps[Turn]:
        text, typed = _as_text(message), None if returns is None else TypedAnswer(returns)
        if not text.strip():
            raise ValueError("The message is empty. To go on with an interrupted turn, use resume().")
        previous = self._progress
        is_unanswered = previous and previous.turn().status in ("interrupted", "empty", "cut_off")
        if previous and is_unanswered and self._history[-1][0]["content"] == text:
            reopen(self._history, progress := previous)
        else:
            if previous and previous.is_round_open:
                close_round(self._engine, self._history, previous)
            self._history.append([{"role": "user", "content": text}])
            self._trim()
            progress = Progress()
        self._progress, self._typed, progress.is_typed = progress, typed, typed is not None
        return (yield from self._loop(progress, context, streaming))

    def _go_on(
        self, decisions: Decisions | None, context: Context | None, returns: object, streaming: Streaming
    ) -> Steps[Turn]:
        progress = self._progress
        if progress is None:
            raise ValueError("There is no turn to resume. Send a message, or load a saved chat.")
        if returns is not None:
            self._typed = TypedAnswer(returns)
        if not decisions:
            reopen(self._history, progress)
        if progress.is_typed and not progress.ending and not self._typed:
            raise TypeError("This turn was sent with returns=..., which can't be saved. Pass it to resume() again.")
        decide(progress.jobs, decisions or {})
        return (yield from self._loop(progress, context, streaming))

    def _loop(self, progress: Progress, context: Context | None, streaming: Streaming) -> Steps[Turn]:
        return Loop(
            model=self._model,
            engine=self._engine,
            system=self._system,
            max_rounds=self._max_rounds,
            history=self._history,
            progress=progress,
            context=context,
            typed=self._typed,
            streaming=streaming,
        ).run()

    def _trim(self) -> None:
        """Whole turns go, so a call is never parted from its result."""
        if self._max_messages:
            count = sum(map(len, self._history))
            while count > self._max_messages:
                count -= len(self._history.pop(0))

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

    def _events(self, steps: Steps[Turn]) -> Generator[Event, None, None]:
        driver = event = None
        with closing(drive(steps)) as events:
            while not isinstance(event, Turn):
                with self._exclusive(driver) as driver:
                    event = next(events)
                yield event

    async def _aevents(self, steps: Steps[Turn]) -> AsyncGenerator[Event, None]:
        driver = event = None
        async with aclosing(adrive(steps)) as events:
            while not isinstance(event, Turn):
                with self._exclusive(driver) as driver:
                    event = await anext(events)
                yield event


def _as_text(value: Any) -> str:
    if isinstance(value, type):
        raise TypeError(f"Pass an instance, {value.__name__}(...), not the class.")
    return value if isinstance(value, str) else render(value)
