"""`Bridge`: tells a model of the tools, and turns its replies into calls that fit."""

from collections import Counter
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, Literal

from .._work import Steps, Work, acomplete, complete
from ..models._seam import Reply
from ..registry import Registry, default_registry
from ..tools._faults import ArgumentError, Fault, clipped, suggestion
from ..tools._json import dumps, to_json
from ..tools._results import ToolCall, ToolResult
from ..tools._tool import Context, Tool
from ._feedback import result_json, result_line
from ._fit import ANYTHING, fit, judge, plain
from ._frames import Attempt
from ._instructions import instructions, one_line
from ._interview import Ask, GaveUp, Interview
from ._jobs import Decisions, Job, decide, log, released, run_together
from ._limits import Limits
from ._literals import whole_value
from ._markers import Names
from ._reader import Reading, read

AskFunction = Callable[[str], str | Reply | Awaitable[str | Reply]]

_MAX_FAULTS_SHOWN = 20


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """What came of one reply.

    Attributes:
        text: What is meant for the user, without reasoning or call markup.
        results: One for each attempted call that has ended, whether it ran or was refused.
        feedback: To send back as a user message. None when no call was attempted, or while any is pending.
        pending: The calls that wait for approval.
        waiting: All calls that have yet to run, in order: the pending ones, and those held up by them.
    """

    text: str
    results: list[ToolResult]
    feedback: str | None
    pending: list[ToolCall]
    waiting: list[ToolCall]
    _jobs: list[Job] = field(repr=False, compare=False)


class Bridge:
    """Lets any model use a registry's tools through plain text. It holds no conversation, so chats can share one.

    Args:
        registry: Consulted on every use. By default, where bare `@tool` registers.
        interview: "auto" asks only for what is missing or doesn't fit; "always" asks for every value.
        on_error: What a tool's unexpected exception does: "report" logs it and tells the model that the tool
            failed; "raise" lets it through.
        concurrent: Whether the calls of one reply run together, and not in order.
        limits: Bounds on replies, calls, questions and results.
    """

    def __init__(
        self,
        registry: Registry | None = None,
        *,
        interview: Literal["auto", "always"] = "auto",
        on_error: Literal["report", "raise"] = "report",
        concurrent: bool = False,
        limits: Limits | None = None,
    ) -> None:
        if not isinstance(registry, Registry | None):
            raise TypeError(f"Bridge() takes a Registry, not {registry!r}. Register the tools in one first.")
        if interview not in ("auto", "always") or on_error not in ("report", "raise"):
            raise ValueError('interview is "auto" or "always", and on_error is "report" or "raise".')
        self._registry = registry or default_registry
        self._asks_always, self._raises, self._concurrent = interview == "always", on_error == "raise", concurrent
        self._limits = limits or Limits()

    def instructions(self, *, context: Context | None = None) -> str:
        """Text for the system prompt, the same each time for the same tools. Empty when none is offered."""
        return instructions(self._offered(context).values(), names_only=self._asks_always)

    def handle(
        self, reply: str | Reply | Sequence[ToolCall], ask: AskFunction | None = None, context: Context | None = None
    ) -> Outcome:
        """Read a reply and run its calls. The model's mistakes never raise, and never reach a function.

        Args:
            reply: The model's reply, or calls that are already parsed.
            ask: Puts a question to the model and returns its answer. Without it, faults go into the feedback.
            context: Values for `Injected` parameters and `when` conditions.
        """
        return complete(self._handle(reply, ask, context))

    async def ahandle(
        self, reply: str | Reply | Sequence[ToolCall], ask: AskFunction | None = None, context: Context | None = None
    ) -> Outcome:
        """`handle` for async code."""
        return await acomplete(self._handle(reply, ask, context))

    def resume(self, outcome: Outcome, decisions: Decisions, *, context: Context | None = None) -> Outcome:
        """Decide pending calls by id: True approves; False, or a reason, denies. No call ever runs twice."""
        return complete(self._conclude(outcome.text, outcome._jobs, decisions, context))

    async def aresume(self, outcome: Outcome, decisions: Decisions, *, context: Context | None = None) -> Outcome:
        """`resume` for async code."""
        return await acomplete(self._conclude(outcome.text, outcome._jobs, decisions, context))

    def result_json(self, result: ToolResult) -> str:
        """One result as the model should get it, for APIs that take a message for each call."""
        data = None if result.error else to_json(result.data)
        return result_json(result.ok, result.message, data, self._limits.result_chars)

    def _offered(self, context: Context | None) -> Mapping[str, Tool]:
        tools = self._registry.tools.items()
        return {name: tool for name, tool in tools if tool.when is None or tool.when(context or {})}

    def _read(self, reply: Reply, tools: Mapping[str, Tool] | None) -> Reading:
        reading = read(reply.text, tools, self._limits)
        if reply.finish == "stop":
            return reading
        # Its calls may be drafts in reasoning that never ended, or the first steps of a longer plan.
        problem = "the reply was cut off" if reply.finish == "length" else "the reply was a refusal"
        return reading._replace(attempts=[attempt._replace(problem=problem) for attempt in reading.attempts])

    def _handle(self, reply: Any, ask: AskFunction | None, context: Context | None) -> Steps[Outcome]:
        tools, asking = self._offered(context), partial(_ask_with, ask) if ask else None
        if isinstance(reply, list | tuple) and all(isinstance(call, ToolCall) for call in reply):
            text, jobs = "", (yield from self._prepare(self._attempts(reply), tools, asking, every_value=False))
            for job, call in zip(jobs, reply, strict=True):
                job.call = replace(job.call, id=call.id)
                job.result = job.result and replace(job.result, call=job.call)
        else:
            text, attempts, _ = self._read(as_reply(reply), tools)
            jobs = yield from self._prepare(attempts, tools, asking, every_value=self._asks_always)
        return (yield from self._conclude(text, jobs, {}, context))

    def _attempts(self, calls: Sequence[ToolCall]) -> list[Attempt]:
        def attempt(name: str, arguments: Any) -> Attempt:
            if len(calls) > self._limits.calls:
                return Attempt(name, {}, f"a reply may hold at most {self._limits.calls} calls")
            if isinstance(arguments, str):
                arguments = whole_value(arguments.strip() or "{}", self._limits.depth)
            if not isinstance(arguments, dict):
                return Attempt(name, {}, "its arguments must be one whole JSON object")
            return Attempt(name, arguments)

        return [attempt(call.name, call.arguments) for call in calls]

    def _prepare(
        self, attempts: list[Attempt], tools: Mapping[str, Tool], ask: Ask | None, *, every_value: bool
    ) -> Steps[list[Job]]:
        """A job for each attempt: either with arguments that fit, or already failed. Nothing runs yet."""
        jobs, names = [], Names(tools if attempts else ())
        totals, seen = Counter(attempt.name for attempt in attempts), Counter[str]()
        for written, arguments, problem in attempts:
            name = names.find(written) or names.find(written.removeprefix("functions."))
            seen[written] += 1
            if problem or not name:
                problem = problem or f"there is no tool called {dumps(clipped(written))}{suggestion(written, tools)}"
                call = ToolCall(name or str(written), plain(fit(arguments, ANYTHING, self._limits))[0])
                jobs.append(Job(call).fail(f"Not run: {problem}."))
                continue
            tool = tools[name]
            draft = {} if every_value and ask else fit(arguments, tool._shape.options, self._limits)
            subject = f"The tool {name}" + (f" ({one_line(tool.description)})" if tool.description else "")
            if totals[written] > 1:
                subject += f", in its call number {seen[written]} with {clipped(dumps(plain(draft)[0]), 300)},"
            jobs.append((yield from self._complete(tool, draft, subject, ask, every_value)))
        return jobs

    def _complete(self, tool: Tool, draft: Any, subject: str, ask: Ask | None, every_value: bool) -> Steps[Job]:
        arguments, faults = judge(tool, draft)
        if ask and (faults or every_value):
            try:
                yield from Interview(tool, draft, subject, ask, self._limits).run(every_value=every_value)
            except GaveUp as reason:
                return Job(ToolCall(tool.name, plain(draft)[0])).fail(f"Not run. {reason}")
            arguments, faults = judge(tool, draft)
        job = Job(ToolCall(tool.name, arguments), "pending" if tool.approval else "none")
        return job.fail(_refusal(faults)) if faults else job

    def _conclude(self, text: str, jobs: list[Job], decisions: Decisions, context: Context | None) -> Steps[Outcome]:
        decide(jobs, decisions)
        yield from self._run(jobs, context)
        waiting = [job for job in jobs if job.result is None]
        return Outcome(
            text=text,
            results=[job.result for job in jobs if job.result],
            feedback=self._feedback(jobs) if jobs and not waiting else None,
            pending=[job.call for job in waiting if job.is_pending],
            waiting=[job.call for job in waiting],
            _jobs=jobs,
        )

    def _revalidate(self, jobs: list[Job], tools: Mapping[str, Tool]) -> None:
        """The tools, the context or a saved call may have changed during a pause."""
        for job in jobs:
            if job.result is not None:
                continue
            if not (tool := tools.get(job.call.name)):
                job.fail("Not run: the tool is no longer available.")
            elif faults := judge(tool, fit(job.call.arguments, ANYTHING, self._limits))[1]:
                job.fail(_refusal(faults))
            elif tool.approval and job.approval == "none":
                job.approval = "pending"

    def _run(self, jobs: list[Job], context: Context | None) -> Steps[None]:
        """Run what may run. The events are each call and then its result."""
        tools = self._offered(context) if jobs else {}
        self._revalidate(jobs, tools)
        due = [job for job in released(jobs) if not job.is_announced]
        runs = {}
        for job in due:  # all are bound first, so that a missing injected value raises before any runs
            if job.result is None:
                try:
                    runs[id(job)] = job.run(
                        tools[job.call.name]._work(job.call.arguments, context, job.call), raises=self._raises
                    )
                except ArgumentError as error:
                    job.fail(_refusal(error.faults))
        for group in [due] if self._concurrent else [[job] for job in due]:
            yield from (job.call for job in group)
            running = [runs[id(job)] for job in group if id(job) in runs]
            if len(running) > 1:
                yield Work(partial(run_together, running))
            elif running:
                yield from running[0]
            for job in group:
                job.is_announced = True
                if job.result and not job.result.ok:
                    log.info("Call %s of %s failed: %s", job.call.id, job.call.name, job.result.message)
                yield job.result

    def _feedback(self, jobs: list[Job]) -> str:
        lines = []
        for job in jobs:
            result = job.result or ToolResult(ok=False, message="Not run: the conversation moved on first.")
            payload = result_json(result.ok, result.message, job.data, self._limits.result_chars)
            lines.append(result_line(job.call.name, payload))
        return "\n".join(lines)


def as_reply(reply: object) -> Reply:
    if isinstance(reply, str | Reply):
        return Reply(reply) if isinstance(reply, str) else reply
    raise TypeError(f"A model's reply must be a str or a Reply, not {type(reply).__name__}.")


def _ask_with(ask: AskFunction, question: str) -> Steps[Reply]:
    return as_reply((yield Work(partial(ask, question))))


def _refusal(faults: list[Fault]) -> str:
    more = f"; and {len(faults) - _MAX_FAULTS_SHOWN:,} more" if len(faults) > _MAX_FAULTS_SHOWN else ""
    listed = "; ".join(map(str, faults[:_MAX_FAULTS_SHOWN]))
    return f"Not run: {listed}{more}. Correct the call, or ask the user for what you don't know."
