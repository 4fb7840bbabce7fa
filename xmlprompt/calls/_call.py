"""One call on its way to a result. Its state changes only by the moves in `MOVES`.

ready ──hold──▶ pending ──approve──▶ approved
  └────────start────────▶ running ◀──start──┘
"""

import json
from collections.abc import Awaitable, Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import isawaitable
from threading import Lock
from typing import Any, Literal

from ..messages import CallOutcome, Origin, Report, ToolCall, ToolError, ToolResult
from ..schema import message_text
from ..steps import Work
from ..tools import Context, Tool
from ._coerce import Checked
from ._results import log, returned_result, with_report
from ._tool_search import SearchTool

CallState = Literal["ready", "pending", "approved", "running"] | CallOutcome
Move = Literal[
    "hold", "approve", "start", "succeed", "fail", "interrupt", "refuse", "doubt", "repeat", "deny", "skip", "drop"
]

_BEFORE_START: dict[Move, CallState] = {"refuse": "refused", "deny": "denied", "skip": "skipped", "drop": "dropped"}
# A state with no row is an outcome, and final. So no call can start twice, or start after it was denied.
MOVES: dict[CallState, dict[Move, CallState]] = {
    "ready": {"start": "running", "hold": "pending", "doubt": "doubtful", "repeat": "repeated", **_BEFORE_START},
    "pending": {"approve": "approved", **_BEFORE_START},
    "approved": {"start": "running", **_BEFORE_START},
    "running": {"succeed": "succeeded", "fail": "failed", "interrupt": "interrupted"},
}
WAITING = ("ready", "pending", "approved")
STARTED = ("running", "succeeded", "failed", "interrupted")

_UNFINISHED = "The call started but did not finish. It may or may not have taken effect."


@dataclass(eq=False)
class Call:
    """All that is known of one call."""

    written: ToolCall  # as the model wrote it, after repairs, questions and edits
    effective: dict[str, Any]  # the arguments that the function gets, as JSON
    state: CallState = "ready"
    result: ToolResult | None = None
    note: str = ""  # these two go into the result's report
    from_user: str = ""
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
        self.tool, self.values = tool, checked.values
        self.written = ToolCall(self.written.name, checked.arguments, self.written.id)
        self.effective = tool.binding.effective_arguments(checked.values, checked.arguments)

    def identities(self) -> set[str]:
        """Two calls are the same if they share one of these. A default such as a new id differs in each decoding."""
        name = self.written.name
        return {identity(["effective", name, self.effective]), identity(["written", name, self.written.arguments])}

    # Running

    def work(self, context: Context, *, raises: bool) -> Work:
        """The work of running the call. It counts as started only once the tool is really entered."""
        assert self.tool is not None
        origin: Origin = "library" if isinstance(self.tool, SearchTool) else "tool"
        function = self.tool.binding.bound(self.values, context, self.written)
        invoke = self.tool.work(function, partial(returned_result, tool=self.tool, origin=origin))
        run = partial(self._run, invoke.function, raises)
        return Work(run, run if invoke.on_loop else None)

    def _run(self, invoke: Callable[[], Any], raises: bool) -> Awaitable[None] | None:
        """The result is stored in the tool's own thread, so it is kept even if the waiting task is cancelled."""
        # Until the tool returns, this result stands for the call in a saved chat.
        if not self.move("start", self._failure("interrupted", _UNFINISHED)):
            return None
        log.info("Calling %s (%s)", self.written.name, self.written.id)
        with self._running(raises):
            if isawaitable(returned := invoke()):
                return self._wait_for(returned, raises)
            self._finish(*returned)
        return None

    async def _wait_for(self, returned: Awaitable[Any], raises: bool) -> None:
        """The turn is cancelled exactly when its task was, whatever the tool raises or swallows."""
        import asyncio

        task = asyncio.current_task()
        assert task is not None
        cancellations = task.cancelling()
        with self._running(raises):
            try:
                self._finish(*await returned)
            except asyncio.CancelledError as error:
                if task.cancelling() > cancellations:
                    raise
                raise RuntimeError("Something that the tool waited for was cancelled.") from error
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError

    @contextmanager
    def _running(self, raises: bool) -> Iterator[None]:
        self.stopped = stopped = Future[None]()
        stopped.set_running_or_notify_cancel()  # so that no waiter can cancel it
        try:
            yield
        except ToolError as error:
            self.move("fail", self._failure("failed", message_text(error), error, "tool"))
        except Exception as error:
            self.move("fail", self._failure("failed", "The tool failed.", error))
            if raises:
                raise
            log.exception("Tool %s failed", self.written.name)
        except BaseException:
            self.move("interrupt", self.result)
            raise
        finally:
            stopped.set_result(None)

    def _finish(self, returned: ToolResult, report: Report) -> None:
        ok = bool(returned.ok)
        outcome: CallOutcome = "succeeded" if ok else "failed"
        result = replace(returned, call=self.written, ok=ok, outcome=outcome)
        report = report._replace(note=self.note, from_user=self.from_user)
        self.move("succeed" if ok else "fail", with_report(result, report))

    def _failure(
        self, outcome: Any, message: str, error: BaseException | None = None, origin: Origin = "library"
    ) -> ToolResult:
        result = ToolResult(ok=False, message=message, call=self.written, error=error, outcome=outcome)
        return with_report(result, Report(None, (), origin, self.note, self.from_user))


def identity(value: Any) -> str:
    """Text that is the same for two spellings of one JSON value."""
    return json.dumps(_without_zero_fractions(value), sort_keys=True, default=str)


def _without_zero_fractions(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _without_zero_fractions(item) for key, item in value.items()}
    if isinstance(value, list):
        return [*map(_without_zero_fractions, value)]
    return int(value) if isinstance(value, float) and value.is_integer() else value
