"""The calls of one reply on their way to results: waiting for approval, running at most once, and done."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import isawaitable
from threading import Lock
from typing import Any, Literal

from ..messages import ToolCall, ToolError, ToolResult
from ..schema import to_json
from ..steps import Steps, Work, acomplete
from ._bridge import Decisions

log = logging.getLogger("xmlprompt")


Approval = Literal["none", "pending", "approved", "denied"]


@dataclass
class Job:
    call: ToolCall
    approval: Approval = "none"
    is_refused: bool = False  # it never reached its tool
    result: ToolResult | None = None
    data: Any = None  # the result's data as JSON, as it was when the tool returned
    is_announced: bool = False
    _started: Lock = field(default_factory=Lock)

    @property
    def is_pending(self) -> bool:
        return self.approval == "pending" and self.result is None

    def refuse(self, reason: str) -> "Job":
        self.is_refused = True
        self._fail(f"Not run: {reason}")
        return self

    def _fail(self, message: str, error: BaseException | None = None) -> None:
        self.result = ToolResult(ok=False, message=message, call=self.call, error=error)

    def _finish(self, value: Any) -> None:
        result = value if isinstance(value, ToolResult) else ToolResult(data=value)
        data = list(result.data) if isinstance(result.data, Iterator) else result.data
        result = replace(result, call=self.call, data=data, message=str(result.message), ok=bool(result.ok))
        try:
            self.data = to_json(data)
        except Exception as error:
            # The tool's work is done, so reporting a failure would invite a second run.
            log.exception("The result of %s has no JSON form", self.call.name)
            result = replace(result, message=f"{result.message} Its data could not be shown.".strip(), error=error)
        self.result = result

    def run(self, work: Work, *, raises: bool) -> Steps[None]:
        if not self._started.acquire(blocking=False):
            return
        self._fail("The call started but did not finish. It may or may not have taken effect.")
        log.info("Calling %s (%s)", self.call.name, self.call.id)
        with self._reporting_errors(raises):
            value = yield Work(partial(self._call_and_finish, work, raises), work.on_loop)
            if value is not self:
                self._finish(value)

    def _call_and_finish(self, work: Work, raises: bool) -> Any:
        """Finishing in the tool's own thread keeps the result even when the task that waits for it is cancelled."""
        with self._reporting_errors(raises):
            if isawaitable(value := work.function()):
                return value
            self._finish(value)
        return self

    @contextmanager
    def _reporting_errors(self, raises: bool) -> Iterator[None]:
        try:
            yield
        except ToolError as error:
            self._fail(str(error), error)
        except Exception as error:
            self._fail("The tool failed.", error)
            if raises:
                raise
            log.exception("Tool %s failed", self.call.name)


def unfinished(jobs: list[Job]) -> tuple[list[ToolCall], list[ToolCall]]:
    """The pending calls, and all that wait. They are copies, so that showing one can't change what will run."""
    waiting = [(job, deepcopy(job.call)) for job in jobs if job.result is None]
    return [call for job, call in waiting if job.is_pending], [call for _, call in waiting]


def decide(jobs: list[Job], decisions: Decisions) -> None:
    """A denial is final. An approval can be taken back only until the call starts."""
    by_id = {job.call.id: job for job in jobs}
    for call_id, decision in decisions.items():
        if call_id not in by_id:
            raise ValueError(f"No call has the id {call_id!r} here. Use the ids of the calls in `pending`.")
        if not isinstance(decision, bool | str):
            raise TypeError(f"A decision is True, False or a reason to deny, not {decision!r}.")
    for call_id, decision in decisions.items():
        if (job := by_id[call_id]).result is None and job.approval != "none":
            job.approval = "approved" if decision is True else "denied"
            if decision is not True:
                job.refuse(f"the user denied this call. {decision or ''}".strip())


def released(jobs: list[Job]) -> list[Job]:
    """The jobs that may go ahead. Order is kept, and nothing goes ahead of a reply's first decision."""
    first_pending = next((index for index, job in enumerate(jobs) if job.is_pending), None)
    before = jobs[:first_pending]
    return before if first_pending is None or any(job.approval != "none" for job in before) else []


async def run_together(runs: list[Steps[None]]) -> None:
    import asyncio

    for outcome in await asyncio.gather(*map(acomplete, runs), return_exceptions=True):
        if outcome is not None:
            raise outcome
