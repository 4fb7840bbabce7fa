"""One call on its way to a result. Its state changes only by the moves in `MOVES`.

ready ──hold──▶ pending ──approve──▶ approved
  └────────start────────▶ running ◀──start──┘
       deferred ◀──defer───┘   └──pause──▶ paused ──start──▶ running
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Collection, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import isawaitable
from threading import Lock
from typing import Any, Literal, Protocol

from ..messages import CallOutcome, Defer, Origin, Report, Source, ToolCall, ToolError, ToolResult
from ..schema import Fault, message_text
from ..steps import Steps, Work, acomplete, complete
from ..tools import Tool
from ..untrusted import UntrustedWatch
from ._coerce import Checked, validate
from ._options import Options, RunScope
from ._results import log, returned_result, with_report
from ._tool_search import SearchTool

CallState = Literal["ready", "pending", "approved", "running", "deferred", "paused"] | CallOutcome
Move = (
    Literal["hold", "approve", "start", "defer", "pause", "succeed", "fail", "interrupt"]
    | Literal["refuse", "doubt", "repeat", "deny", "skip", "drop"]
)

_BEFORE_START: dict[Move, CallState] = {"refuse": "refused", "deny": "denied", "skip": "skipped", "drop": "dropped"}
# A state with no row is an outcome, and final. So no call can start twice, or start after it was denied.
MOVES: dict[CallState, dict[Move, CallState]] = {
    "ready": {"start": "running", "hold": "pending", "doubt": "doubtful", "repeat": "repeated", **_BEFORE_START},
    "pending": {"approve": "approved", **_BEFORE_START},
    "approved": {"start": "running", **_BEFORE_START},
    "running": {
        "succeed": "succeeded",
        "fail": "failed",
        "interrupt": "interrupted",
        "defer": "deferred",
        "pause": "paused",
    },
    # The tool has run, and the app will supply its result.
    "deferred": {"succeed": "succeeded", "fail": "failed", "drop": "dropped"},
    # The tool is a chat whose turn has not ended. Starting again goes on with that turn.
    "paused": {"start": "running", "drop": "dropped"},
}
WAITING = ("ready", "pending", "approved")
OPEN = (*WAITING, "deferred", "paused")
STARTED = ("running", "deferred", "paused", "succeeded", "failed", "interrupted")

_UNFINISHED = "The call started but did not finish. It may or may not have taken effect."


class InnerTurn(Protocol):
    """The conversation that a call of a `ChatTool` has started."""

    @property
    def calls(self) -> list["Call"]: ...

    @property
    def is_untrusted(self) -> bool: ...

    @property
    def sources(self) -> Iterator[Source]: ...


class ChatTool(Tool, ABC):
    """A chat as a tool."""

    options: Options

    @abstractmethod
    def start(self, message: str, outer: RunScope) -> InnerTurn: ...

    @abstractmethod
    def go_on(self, turn: Any, outer: RunScope) -> Steps[ToolResult | None]:
        """Take the turn as far as it goes. None if it has to wait."""


@dataclass(eq=False)
class Call:
    """All that is known of one call."""

    written: ToolCall  # as the model wrote it, after repairs, questions and edits
    effective: dict[str, Any]  # the arguments that the function gets, as JSON
    state: CallState = "ready"
    result: ToolResult | None = None
    note: str = ""  # these two go into the result's report
    from_user: str = ""
    told: Literal["nothing", "call", "result"] = "nothing"  # the last of its events that the app has had
    is_untrusted: bool = False  # whether its result comes from outside
    inner: InnerTurn | None = None
    tool: Tool | None = None  # `values` were decoded for this one
    values: dict[str, Any] = field(default_factory=dict)
    stopped: Future[None] | None = None  # done when the tool stops, even if nothing waits for it any more
    _lock: Lock = field(default_factory=Lock)

    def move(self, move: Move, result: ToolResult | None = None) -> bool:
        """Make the move, if the table has it for the present state. Another thread may have moved the call first."""
        with self._lock:
            if (state := MOVES.get(self.state, {}).get(move)) is None:
                return False
            self.result, self.state = result, state
        return True

    def end(self, move: Move, reason: str, *, lead: str = "Not run: ") -> None:
        """End the call without running it, unless it has already started."""
        self.move(move, self._failure(MOVES["ready"][move], lead + reason))

    def accept(self, tool: Tool, checked: Checked) -> None:
        """Keep the values that were decoded. Rules, people and the function all get these."""
        self.tool, self.values, self.is_untrusted = tool, checked.values, bool(tool.untrusted)
        self.written = ToolCall(self.written.name, checked.arguments, self.written.id)
        self.effective = tool.binding.effective_arguments(checked.values, checked.arguments)

    def decoded_again(self, tool: Tool, draft: Any, edited: Collection[str] = ()) -> Checked:
        """The arguments for another process or after an edit. The others must come out as they were shown."""
        checked = validate(tool, draft)
        if checked.faults or self.effective is self.written.arguments:  # an old saved chat does not say what it showed
            return checked
        shown = {name: value for name, value in self.effective.items() if name not in edited}
        now = tool.binding.effective_arguments(checked.values, checked.arguments)
        if (pinned := _with_shown_defaults(checked.arguments, shown, now)) != checked.arguments:
            if (checked := validate(tool, pinned)).faults:
                return checked
            now = tool.binding.effective_arguments(checked.values, checked.arguments)
        changed = [name for name in shown if name in now and identity(shown[name]) != identity(now[name])]
        if changed and self.state != "ready":
            return checked._replace(faults=[Fault((name,), "is no longer what the user saw") for name in changed])
        return checked

    def identities(self) -> set[str]:
        """Two calls are the same if they share one of these. A default such as a new id differs in each decoding."""
        name = self.written.name
        return {identity(["effective", name, self.effective]), identity(["written", name, self.written.arguments])}

    # Running

    def work(self, scope: RunScope) -> Work:
        """The work of running the call. It counts as started only once the tool is really entered."""
        assert self.tool is not None
        around = partial(scope.listener.around, self.written)
        if isinstance(self.tool, ChatTool):
            steps = partial(self._run_chat, self.tool, scope)
            return Work(lambda: complete(steps()), lambda: acomplete(steps()), around)
        function = self.tool.binding.bound(self.values, scope.context, self.written)
        invoke = self.tool.work(function, partial(returned_result, tool=self.tool))
        run = partial(self._run, invoke.function, scope.options.raises)
        return Work(run, run if invoke.on_loop else None, around)

    def _run_chat(self, tool: ChatTool, scope: RunScope) -> Steps[None]:
        """An error goes to the app, as the outer chat's own would, and leaves the call paused."""
        if self.inner is None and scope.depth >= (most := scope.options.limits.inner_chats):
            self.end("refuse", f"chats may run inside one another only {most} levels deep.")
            return
        if self.inner is None and not self.values["message"].strip():
            self.end("refuse", "the message is empty.")
            return
        if not self.move("start"):
            return
        try:
            self.inner = self.inner or tool.start(self.values["message"], scope)
            result = yield from tool.go_on(self.inner, scope)
            if result and result.ok:
                self.finish(*returned_result(result, tool))
            elif result:
                self.move("fail", self._failure("failed", result.message))
        finally:
            self.move("pause")

    def _run(self, invoke: Callable[[], Any], raises: bool) -> Awaitable[None] | None:
        """The result is stored in the tool's own thread, so it is kept even if the waiting task is cancelled."""
        # Until the tool returns, this result stands for the call in a saved chat.
        if not self.move("start", self._failure("interrupted", _UNFINISHED)):
            return None
        log.info("Calling %s (%s)", self.written.name, self.written.id)
        with self._running(raises):
            if isawaitable(returned := invoke()):
                return self._wait_for(returned, raises)
            self.finish(*returned)
        return None

    async def _wait_for(self, returned: Awaitable[Any], raises: bool) -> None:
        """The turn is cancelled exactly when its task was, whatever the tool raises or swallows."""
        import asyncio

        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        with self._running(raises):
            try:
                self.finish(*await returned)
            except asyncio.CancelledError as error:
                if task.cancelling() > cancellations:
                    raise
                raise RuntimeError("Something that the tool waited for was cancelled.") from error
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError

    @contextmanager
    def _running(self, raises: bool) -> Iterator[None]:
        stopped: Future[None] = Future()
        self.stopped = stopped
        stopped.set_running_or_notify_cancel()  # so that no waiter can cancel it
        try:
            yield
        except Defer:
            self.move("defer")
        except ToolError as error:
            with UntrustedWatch() as watch:
                message = message_text(error)
            origin = self._origin("untrusted" if watch.has_seen else "tool")
            self.move("fail", self._failure("failed", message, error, origin))
        except Exception as error:
            self.move("fail", self._failure("failed", "The tool failed.", error, self._origin("library")))
            if raises:
                raise
            log.exception("Tool %s failed", self.written.name)
        except BaseException:
            self.move("interrupt", self.result)
            raise
        finally:
            stopped.set_result(None)

    def finish(self, returned: ToolResult, report: Report) -> None:
        ok = bool(returned.ok)
        outcome: CallOutcome = "succeeded" if ok else "failed"
        result = replace(returned, call=self.written, ok=ok, outcome=outcome)
        report = Report(report.data, report.files, self._origin(report.origin), self.note, self.from_user)
        self.move("succeed" if ok else "fail", with_report(result, report))

    def _origin(self, otherwise: Origin) -> Origin:
        if self.inner and (self.is_untrusted or self.inner.is_untrusted):
            return "relayed"
        if self.is_untrusted:
            return "untrusted"
        return "library" if isinstance(self.tool, SearchTool) else otherwise

    def _failure(
        self, outcome: Any, message: str, error: BaseException | None = None, origin: Origin = "library"
    ) -> ToolResult:
        data = self._inner_calls() or None
        result = ToolResult(ok=False, message=message, data=data, call=self.written, error=error, outcome=outcome)
        return with_report(result, Report(data, (), origin, self.note, self.from_user))

    def _inner_calls(self) -> list[dict[str, Any]]:
        """A chat that gave no answer may have done some of its work, which must not be asked for again."""
        listed = []
        for call in self.inner.calls if self.inner else ():
            listed += call._inner_calls()
            listed.append({"name": call.written.name, "arguments": call.written.arguments, "outcome": call.state})
        return listed


def _with_shown_defaults(written: Any, shown: Any, now: Any) -> Any:
    """A default such as the present price or a new id differs in each decoding. The one that was shown must hold."""
    if all(isinstance(each, list) and len(each) == len(written) for each in (written, shown, now)):
        return [*map(_with_shown_defaults, written, shown, now)]
    if not all(isinstance(each, dict) for each in (written, shown, now)):
        return written
    pinned = dict(written)
    for key in filter(now.__contains__, shown):
        if key in written:
            pinned[key] = _with_shown_defaults(written[key], shown[key], now[key])
        elif shown[key] != now[key]:
            pinned[key] = shown[key]
    return pinned


def identity(value: Any) -> str:
    """Text that is the same for two spellings of one JSON value."""
    return json.dumps(_without_zero_fractions(value), sort_keys=True, default=str)


def _without_zero_fractions(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_zero_fractions(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_without_zero_fractions, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value
