"""`Chat`: a conversation, and the ways to drive its loop: sync, async, streaming, and as another chat's tool."""

from collections.abc import AsyncGenerator, Callable, Generator, Iterable, Iterator, Mapping
from contextlib import aclosing, closing, contextmanager
from functools import partial
from threading import Lock
from typing import Any, TypeVar, Unpack, overload

from ..bridge import Bridge
from ..calls import ChatTool, Decisions, Round, RunScope, Sources
from ..events import Event, Listener, Partial, Reasoning
from ..messages import Message, ToolCall, ToolError, ToolResult
from ..models import Model, ModelFunction, as_model
from ..prompts import estimate_tokens
from ..registry import Registry, registry_of
from ..steps import Steps, acomplete, adrive, complete, drive
from ..tools import Context, Policy, Tool
from ..untrusted import UntrustedText
from . import _saved
from ._formats import Count, Entry, tokens_of
from ._history import with_history, with_untrusted_marks
from ._inputs import Settings, SystemPrompt, checked_count, parts_of
from ._loop import Loop
from ._requests import Streaming, without_refused
from ._turn import Progress, Snapshot, Turn, messages_in, results_message
from ._typed import TypedAnswer

T = TypeVar("T")

StreamEvent = str | Reasoning | Partial | ToolCall | ToolResult | Turn

_FIXED_OPTIONS = {"bridge", "tools", "on_event", *Settings.__annotations__}


class Chat:
    """One conversation with a model, which may use tools.

    Args:
        model: A model from `xmlprompt.models`, or any callable, sync or async, from a list of role and content
            dicts to text or a `Reply`.
        bridge: The tools, with options for how they are called.
        tools: Functions, `Tool`s and objects with `@tool` methods, or a `Registry`. Give these or a bridge.
        system: Text or a prompt, or a function of the context that returns one for each `send` and `resume`.
        messages: Examples or earlier turns to start from, as `Message`s or as OpenAI's dicts. Their calls never run.
        max_rounds: Rounds of calls in a turn, after which the model must answer. It replaces `Limits.rounds`.
        max_messages: When a turn starts, the oldest turns are dropped until at most this many messages remain.
        max_history_tokens: When the history passes this size, the oldest turns are dropped until it is half as large.
        max_total_tokens: Once a turn has read and written this many tokens, it ends as "over_budget".
        count: A function from text to its number of tokens. By default, a cautious estimate.
        on_event: Is called with each `RequestEvent`, `ReplyEvent`, `ToolCall`, `ToolResult` and `TrimEvent`.
    """

    def __init__(
        self,
        model: Model | ModelFunction,
        bridge: Bridge | None = None,
        *,
        tools: Registry | Iterable[object] | None = None,
        system: object = None,
        messages: Iterable[Message | Mapping[str, Any]] = (),
        max_rounds: int | None = None,
        max_messages: int | None = None,
        max_history_tokens: int | None = None,
        max_total_tokens: int | None = None,
        count: Callable[[str], int] | None = None,
        on_event: Callable[[Event], object] | None = None,
    ) -> None:
        if not isinstance(bridge, Bridge | None):
            raise TypeError(
                f"Chat takes a Bridge, not a {type(bridge).__name__}. Give functions or a registry as tools=..."
            )
        if bridge and tools is not None:
            raise TypeError("Give a bridge or tools=, not both. A bridge's tools are those of its registry.")
        if any(n is not None and n < 1 for n in (max_rounds, max_messages, max_history_tokens, max_total_tokens)):
            raise ValueError("max_rounds, max_messages, max_history_tokens and max_total_tokens must be at least 1.")
        for name, function in (("count", count), ("on_event", on_event)):
            if not (function is None or callable(function)):
                raise TypeError(f"{name} takes a function, not {function!r}.")
        counter: Count = estimate_tokens if count is None else partial(checked_count, count)
        self._settings = Settings(
            model=as_model(model),
            system=SystemPrompt(system, counter),
            options=(bridge or Bridge(registry_of(() if tools is None else tools))).options,
            count=counter,
            max_rounds=max_rounds,
            max_messages=max_messages,
            max_history_tokens=max_history_tokens,
            max_total_tokens=max_total_tokens,
        )
        self._model = model
        self._listener = on_event if isinstance(on_event, Listener | None) else Listener(on_event)
        self._first = Snapshot()
        if messages:
            self._first = with_history(Snapshot(), messages, self._settings)._replace(state="new")
        self._check_sendable(Message("system", (*(self._settings.system.fixed_parts or ()), *self._first.system)))
        self._progress = Progress(self._first)
        self._typed: TypedAnswer | None = None
        self._lock, self._driver = Lock(), object()

    def __setattr__(self, name: str, value: object) -> None:
        """An assignment that would have no effect raises. A subclass may have attributes of its own."""
        if name[0] != "_" and not hasattr(type(self), name) and (type(self) is Chat or name in _FIXED_OPTIONS):
            raise AttributeError(
                f"A chat's {name} can't be set; only its model, system, history and untrusted can. "
                "For other options, make a new Chat, and pass this one's save() to its load()."
            )
        object.__setattr__(self, name, value)

    @property
    def model(self) -> Model | ModelFunction:
        """The model. A new one answers from the next request on."""
        return self._model

    @model.setter
    def model(self, model: Model | ModelFunction) -> None:
        self._settings.model, self._model = as_model(model), model

    @property
    def system(self) -> object:
        """The system prompt, as it was given. A new one holds from the next request on."""
        return self._settings.system.given

    @system.setter
    def system(self, system: object) -> None:
        self._settings.system = SystemPrompt(system, self._settings.count)

    @property
    def history(self) -> list[Message]:
        """A copy of the history, without the system prompt. Assign a list to rewind, edit or summarise it.

        That ends the latest turn, with any calls that wait. If the list ends with a user's message or with results,
        `resume()` gets the reply. A history that a provider would refuse raises ValueError.
        """
        return messages_in(self._progress.now.turns)

    @history.setter
    def history(self, messages: Iterable[Message | Mapping[str, Any]]) -> None:
        with self._exclusive():
            old = self._progress.now._replace(is_untrusted=self.untrusted)
            self._progress, self._typed = Progress(with_history(old, messages, self._settings)), None

    @property
    def untrusted(self) -> bool:
        """Whether the chat has read untrusted text. From then on, each call that is not read-only needs approval.

        Only assigning False clears it. Do that only when nothing in the history stems from such text.
        """
        return self._progress.is_untrusted

    @untrusted.setter
    def untrusted(self, is_untrusted: bool) -> None:
        if not isinstance(is_untrusted, bool):
            raise TypeError(f"untrusted is True or False, not {is_untrusted!r}.")
        self._progress.note(is_untrusted=is_untrusted)

    @property
    def messages(self) -> list[dict[str, str]]:
        """A copy of the history as role and content dicts, with calls and results as text and no system prompt."""
        now = self._progress.now
        entries = [entry for entry in now.history if entry.message.role != "system"]
        if (calls := now.open_round) and calls.results:
            entries.append(Entry(results_message(calls, self._settings.options.limits)))
        messages = [dict(entry.with_markup.as_dict) for entry in entries]
        for entry, message in zip(entries, messages, strict=True):
            if entry.message.is_untrusted:  # so that another chat does not take it for the user's words
                message["content"] = UntrustedText(message["content"])
        return messages

    @property
    def turn(self) -> Turn | None:
        """The latest turn as it stands, also after a fault or `load`."""
        return None if self._progress.now.state == "new" else self._progress.turn()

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

        The model's thinking comes as `Reasoning`. With `returns`, a `Partial` comes with each new part of the value.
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
                denies. A deferred call takes its `ToolResult`.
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

    def as_tool(self, name: str, description: str, **options: Unpack[Policy]) -> Tool:
        """This chat as a tool for another, with one parameter, `message`. Each call starts a fresh conversation.

        An inner call that waits for approval or for its result appears in the outer turn, and is saved with it.

        Args:
            name: The name by which a model calls the tool.
            description: What a model is told that the tool does.
            **options: `approval`, `read_only`, `untrusted`, `repeatable` and `when`, as in `Tool`.
        """
        return _InnerChat(name, description, self._settings, self._first, self._listener, **options)

    def save(self) -> str:
        """The conversation as JSON text, paused or not. The model, `system`, tools and context are not in it."""
        return _saved.dump(self._progress.now)

    def load(self, text: str | bytes) -> None:
        """Replace the conversation with a saved one. A damaged or newer one raises ValueError and changes nothing."""
        loaded, options = _saved.parse(text), self._settings.options
        tools = options.registry.tools  # a call to one that is absent here stays whole for other workers
        Round([call for call in loaded.all_calls.calls if call.written.name in tools]).check(tools, options)
        progress = Progress(with_untrusted_marks(loaded, tools)._replace(system=loaded.system or self._first.system))
        progress.system = [Message("system", (*(self._settings.system.fixed_parts or ()), *progress.now.system))]
        with self._exclusive():
            self._progress, self._typed = progress, None

    def _start(self, message: object, context: Context | None, returns: object, streaming: Streaming) -> Steps[Turn]:
        progress, settings = self._progress, self._settings
        said, typed = self._user_message(message), self._typed_answer(returns)
        loop = Loop(settings, progress, context or {}, typed)
        yield from self._make_system(loop)
        is_retry = progress.now.send_failed and progress.now.turns[-1][0].message == said
        events: list[Event] = []
        if not is_retry:
            progress.send(said, settings.options.limits, without_refused(progress.now))
            events += progress.now.dropped
            if settings.max_messages:
                events += progress.keep_messages(settings.max_messages)
        elif progress.can("resume"):
            progress.resume()
        self._typed = typed
        progress.note(is_typed=typed is not None, send_failed=False)
        return (yield from self._run(loop, streaming, events, is_send=True))

    def _go_on(
        self, decisions: Decisions | None, context: Context | None, returns: object, streaming: Streaming
    ) -> Steps[Turn]:
        progress, now = self._progress, self._progress.now
        if now.state == "new":
            raise ValueError("There is no turn to resume. Send a message, or load a saved chat.")
        typed, reopens = self._typed_answer(returns) or self._typed, progress.can("resume") and not decisions
        goes_on = reopens or now.state in ("asking", "answering", "calling")
        if now.is_typed and goes_on and not typed:
            raise TypeError("This turn was sent with returns=..., which can't be saved. Pass it to resume() again.")
        if now.is_typed and now.state == "done" and typed and not self._typed:  # it was loaded as plain JSON
            progress.note(value=typed.value_of(now.text))
        loop = Loop(self._settings, progress, context or {}, typed)
        if goes_on:
            yield from self._make_system(loop)
        now.all_calls.decide(decisions or {}, self._settings.options)
        if reopens:
            progress.resume()
        self._typed = typed
        progress.note(is_typed=now.is_typed or (goes_on and typed is not None), send_failed=False)
        return (yield from self._run(loop, streaming, (), is_send=now.send_failed and not decisions))

    def _make_system(self, loop: Loop) -> Steps[None]:
        """This comes first, so that a fault here leaves the chat as it was."""
        yield from loop.refresh_system()
        for message in self._progress.system:
            self._check_sendable(message)

    def _run(self, loop: Loop, streaming: Streaming, events: Iterable[Event], *, is_send: bool) -> Steps[Turn]:
        """`is_send` says that this is the turn's `send`, or only another try at it."""
        progress = self._progress
        try:
            yield from loop.run(self._listener or Listener(), streaming, events)
        except Exception:  # and not a stop, such as a cancellation
            progress.note(send_failed=is_send and not progress.now.all_calls.with_inner.in_state("pending"))
            raise
        if is_send and progress.now.state in ("empty", "cut_off"):
            progress.note(send_failed=True)
        return progress.turn()

    def _user_message(self, value: object) -> Message:
        count, most = self._settings.count, self._settings.max_history_tokens
        self._check_sendable(message := Message("user", parts_of(value, count)))
        if not message.text.strip() and not message.has_files:
            raise ValueError("The message is empty. To go on with an interrupted turn, use resume().")
        if most and (size := tokens_of(message, count)) > most:
            raise ValueError(
                f"The message has {size:,.0f} tokens, more than max_history_tokens={most:,}. "
                "It was not sent. Shorten it, or give its prompt a budget."
            )
        return message

    def _check_sendable(self, message: Message) -> None:
        if not self._settings.model.takes_files and message.has_files:
            raise ValueError("This model takes only text, so the file was not sent. Use a model that takes files.")

    def _typed_answer(self, returns: object) -> TypedAnswer | None:
        return None if returns is None else TypedAnswer(returns, self._settings.options.limits)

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


class _InnerChat(ChatTool):
    """A chat as another chat's tool. Each call gets a conversation of its own, which is kept with that call.

    `start` holds what the chat was given as `messages=`. Without a listener, the outer chat's hears its events.
    """

    def __init__(
        self,
        name: str,
        description: str,
        settings: Settings,
        start: Snapshot,
        listener: Listener | None,
        **policy: Unpack[Policy],
    ) -> None:
        def ask(message: str) -> Any:
            """Send the chat a message.

            Args:
                message: The whole request. The recipient sees nothing else of this conversation.
            """
            return self.call({"message": message})

        if policy.get("timeout") is not None:
            raise TypeError("A chat's tool takes no timeout. Give one to its model and to its own tools.")
        super().__init__(ask, name=name, description=description, **policy)
        self.options, self._settings, self._start, self._listener = settings.options, settings, start, listener

    def call(self, arguments: Mapping[str, Any] | str, context: Context | None = None) -> Any:
        return complete(self._run_alone(arguments, context))

    async def acall(self, arguments: Mapping[str, Any] | str, context: Context | None = None) -> Any:
        return await acomplete(self._run_alone(arguments, context))

    def start(self, message: str, outer: RunScope) -> Progress:
        # The message may pass on a planted order.
        progress = Progress(self._start._replace(is_untrusted=self._start.is_untrusted or outer.is_untrusted))
        progress.send(Message("user", (message,)), self.options.limits)
        return progress

    def go_on(self, turn: Progress, outer: RunScope) -> Steps[ToolResult | None]:
        loop = Loop(self._settings, turn, outer.context, None, outer)
        yield from loop.refresh_system()
        if turn.can("resume"):  # an error has stopped it
            turn.resume()
        yield from loop.run(self._listener or outer.listener, "no")
        if turn.now.state in ("calling", "asking", "answering"):
            return None
        if turn.now.state == "done":
            return ToolResult(data=turn.now.text)
        status = turn.turn().status
        turn.now.all_calls.drop_open("the chat ran out of tokens.")
        return ToolResult(ok=False, message=f"No answer came ({status}).")

    def _run_alone(self, arguments: Any, context: Context | None) -> Steps[Any]:
        scope = RunScope(self.options, context or {}, Listener(), Sources(None), is_untrusted=False)
        turn = self.start(self.binding.decode(arguments)["message"], scope)
        result = yield from self.go_on(turn, scope)
        if result is None:
            raise ToolError("A call waits for approval or for its result, which takes a Chat or a Bridge.")
        if not result.ok:
            raise ToolError(result.message)
        return UntrustedText(result.data) if turn.is_untrusted else result.data
