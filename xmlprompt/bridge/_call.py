"""One call on its way to a result: waiting for approval, running at most once, and done."""

import logging
import re
from collections.abc import Awaitable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import isawaitable
from threading import Lock
from typing import Any, Literal, NamedTuple

from ..files import File
from ..limits import Limits
from ..messages import ResultPart, ToolCall, ToolError, ToolResult
from ..schema import opaque_text, to_json
from ..steps import Work
from ..tools import NAME, Tool
from ._feedback import result_json

log = logging.getLogger("xmlprompt")

Approval = Literal["none", "pending", "approved", "denied"]

NOT_RUN = "Not run: "


class Output(NamedTuple):
    """A result's data as JSON, as it was when the tool returned, and the files in it."""

    data: Any = None
    files: tuple[File, ...] = ()


@dataclass(eq=False)
class CallState:
    """All that is known of one call. It has ended once it has a result."""

    call: ToolCall
    approval: Approval = "none"
    is_refused: bool = False  # it never reached its tool
    result: ToolResult | None = None
    output: Output = field(default_factory=Output)
    note: str = ""  # tells the model that the arguments are not those that it wrote
    checked_for: Tool | None = None  # its arguments are known to fit this tool
    is_announced: bool = False  # its events have been given out
    running: Future[None] | None = None  # done when the tool stops, even if nothing waits for it any more
    _changing: Lock = field(default_factory=Lock)

    @property
    def is_pending(self) -> bool:
        return self.approval == "pending" and self.result is None

    def refuse(self, reason: str, *, lead: str = NOT_RUN) -> "CallState":
        """End the call without running it, unless it has already started."""
        with self._changing:
            if self.result is None:
                self.is_refused = True
                self._fail(lead + reason)
        return self

    def part(self, limits: Limits) -> ResultPart:
        """The result as the model gets it."""
        assert self.result is not None
        content = result_json(self.result.ok, self._message(), self.output.data, limits.result_chars)
        name = self.call.name if re.fullmatch(NAME, self.call.name) else "call"  # the model may have made it up
        return ResultPart(self.call.id, name, self.result.ok, content, self.output.files)

    def work(self, invoke: Work, *, raises: bool) -> Work:
        """The work of running the call. It counts as started only once the tool is really entered."""
        if invoke.on_loop:
            return Work(run := partial(self._run_async, invoke, raises), run)
        return Work(partial(self._run_sync, invoke, raises))

    def _start(self) -> bool:
        with self._changing:
            if self.result is not None:
                return False
            self._fail("The call started but did not finish. It may or may not have taken effect.")
            self.running = Future()
            self.running.set_running_or_notify_cancel()  # so that no waiter can cancel it
        log.info("Calling %s (%s)", self.call.name, self.call.id)
        return True

    def _run_sync(self, invoke: Work, raises: bool) -> Awaitable[None] | None:
        """The result is stored in the tool's own thread, so it is kept even if the waiting task is cancelled."""
        if not self._start():
            return None
        with self._running(raises):
            if isawaitable(value := invoke.function()):  # from a sync wrapper around an async function
                return self._wait_for(value, raises)
            self._finish(value)
        return None

    async def _run_async(self, invoke: Work, raises: bool) -> None:
        async def call() -> Any:
            return await invoke.function()

        if self._start():
            await self._wait_for(call(), raises)

    async def _wait_for(self, value: Awaitable[Any], raises: bool) -> None:
        """The turn is cancelled exactly when its task was, whatever the tool raises or swallows."""
        import asyncio

        task = asyncio.current_task()
        assert task is not None and self.running is not None
        cancellations = task.cancelling()
        if self.running.done():
            self.running = Future()
            self.running.set_running_or_notify_cancel()
        with self._running(raises):
            try:
                self._finish(await value)
            except asyncio.CancelledError as error:
                if task.cancelling() > cancellations:
                    raise
                raise RuntimeError("Something that the tool waited for was cancelled.") from error
        if task.cancelling() > cancellations:
            raise asyncio.CancelledError

    @contextmanager
    def _running(self, raises: bool) -> Iterator[None]:
        assert self.running is not None
        try:
            yield
        except ToolError as error:
            self._fail(str(error), error)
        except Exception as error:
            self._fail("The tool failed.", error)
            if raises:
                raise
            log.exception("Tool %s failed", self.call.name)
        finally:
            self.running.set_result(None)

    def _fail(self, message: str, error: BaseException | None = None) -> None:
        self._end(ToolResult(ok=False, message=message, call=self.call, error=error))

    def _finish(self, value: Any) -> None:
        result = value if isinstance(value, ToolResult) else ToolResult(data=value)
        data, output = _drawn(result.data) if isinstance(result.data, Iterator) else (result.data, None)
        result = replace(result, call=self.call, data=data, message=str(result.message), ok=bool(result.ok))
        try:
            self.output = output or _output(data)
        except Exception as error:
            # The tool's work is done, so reporting a failure would invite a second run.
            log.exception("The result of %s has no JSON form", self.call.name)
            result = replace(result, message=f"{result.message} Its data could not be shown.".strip(), error=error)
        self._end(result)

    def _end(self, result: ToolResult) -> None:
        self.result = result
        # Not a field, so that a result which the app derives from this one is read afresh.
        object.__setattr__(result, "_for_model", (self._message(), self.output))

    def _message(self) -> str:
        assert self.result is not None
        return " ".join(filter(None, [self.result.message, self.note]))


def for_model(result: ToolResult) -> tuple[str, Output]:
    """A result's message and output. Those of a call are remembered, since a generator can be read only once."""
    known: tuple[str, Output] | None = getattr(result, "_for_model", None)
    return known or (result.message, Output() if result.error else _output(result.data))


def _drawn(source: Iterator[Any]) -> tuple[list[Any], Output]:
    """A generator's items, up to the limit on results, and their output. If it raises, the tool has failed."""
    items: list[Any] = []
    errors: list[Exception] = []

    def recorded() -> Iterator[Any]:
        try:
            for item in source:
                items.append(item)
                yield item
        except Exception as error:
            errors.append(error)

    output = _output(recorded())
    if errors:
        raise errors[0]
    return items, output


def _output(data: Any) -> Output:
    files: list[File] = []

    def as_text(value: Any) -> str:
        if isinstance(value, File):
            files.append(value)
        return opaque_text(value)

    return Output(to_json(data, as_text), tuple(files))
