"""The steps from a reply to feedback, free of I/O. `Bridge` and `Chat` both drive them."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..limits import Limits
from ..messages import Reply, ToolCall, ToolResult
from ..reader import Attempt, Names, Reading, read, whole_value
from ..registry import Registry
from ..schema import ArgumentError, Fault, clipped, dumps, one_line, suggestion
from ..steps import Steps, Work
from ..tools import Context, Tool
from ._bridge import AskFunction, Decisions
from ._coerce import ANYTHING, coerce, plain, validate
from ._feedback import result_json, result_line
from ._instructions import instructions
from ._interview import Ask, GaveUp, Interview
from ._jobs import Job, decide, log, released, run_together, unfinished
from ._outcome import Outcome

_MAX_FAULTS_SHOWN = 20


@dataclass(frozen=True)
class Engine:
    registry: Registry
    limits: Limits
    asks_always: bool
    raises: bool
    concurrent: bool

    def offered(self, context: Context | None) -> Mapping[str, Tool]:
        return self.registry._offered(context)

    def instructions(self, tools: Mapping[str, Tool]) -> str:
        return instructions(tools.values(), names_only=self.asks_always)

    def read(self, reply: Reply, tools: Mapping[str, Tool] | None) -> Reading:
        reading = read(reply.text, tools, self.limits)
        if reply.finish == "stop":
            return reading
        # Its calls may be drafts in reasoning that never ended, or the first steps of a longer plan.
        problem = "the reply was cut off" if reply.finish == "length" else "the reply was a refusal"
        attempts = [attempt._replace(problem=problem) for attempt in reading.attempts]
        return reading._replace(attempts=attempts, declines=False)

    def handle(self, reply: Any, ask: AskFunction | None, context: Context | None) -> Steps[Outcome]:
        tools, asking = self.offered(context), partial(_ask_with, ask) if ask else None
        if isinstance(reply, list | tuple) and all(isinstance(call, ToolCall) for call in reply):
            text, jobs = "", (yield from self.prepare(self._attempts(reply), tools, asking, every_value=False))
            ids = Counter(call.id for call in reply)
            for job, call in zip(jobs, reply, strict=True):
                job.call = replace(job.call, id=call.id)
                if job.is_pending and ids[call.id] > 1:
                    job.refuse("it needs approval, and another call has its id. Send it alone.")
                job.result = job.result and replace(job.result, call=job.call)
        else:
            text, attempts, _, declines = self.read(as_reply(reply), tools)
            if declines:
                return replace((yield from self.conclude(text, [], {}, context)), declined=True)
            jobs = yield from self.prepare(attempts, tools, asking, every_value=self.asks_always)
        return (yield from self.conclude(text, jobs, {}, context))

    def _attempts(self, calls: Sequence[ToolCall]) -> list[Attempt]:
        def attempt(name: str, arguments: Any) -> Attempt:
            if len(calls) > self.limits.calls:
                return Attempt(name, {}, f"a reply may hold at most {self.limits.calls} calls")
            if arguments is None:
                return Attempt(name, {}, "the reply was cut off or did not finish")
            if isinstance(arguments, str):
                arguments = whole_value(arguments.strip() or "{}", self.limits.depth)
            if not isinstance(arguments, dict):
                return Attempt(name, {}, "its arguments must be one whole JSON object")
            return Attempt(name, arguments)

        return [attempt(call.name, call.arguments) for call in calls]

    def prepare(
        self, attempts: list[Attempt], tools: Mapping[str, Tool], ask: Ask | None, *, every_value: bool
    ) -> Steps[list[Job]]:
        """A job for each attempt: either with arguments that fit, or already failed. Nothing runs yet."""
        jobs, names = [], Names(tools if attempts else ())
        totals, seen = Counter(attempt.name for attempt in attempts), Counter[str]()
        for written, arguments, problem, _ in attempts:
            name = names.find_tool(written)
            seen[written] += 1
            if problem or not name:
                problem = problem or f"there is no tool called {dumps(clipped(written))}{suggestion(written, tools)}"
                call = ToolCall(name or str(written), plain(coerce(arguments, ANYTHING, self.limits))[0])
                jobs.append(Job(call).refuse(f"{problem}."))
                continue
            tool = tools[name]
            draft = {} if every_value and ask else coerce(arguments, tool._shape.options, self.limits)
            subject = f"The tool {name}" + (f" ({one_line(tool.description)})" if tool.description else "")
            if totals[written] > 1:
                subject += f", in its call number {seen[written]} with {clipped(dumps(plain(draft)[0]), 300)},"
            jobs.append((yield from self._complete(tool, draft, subject, ask, every_value)))
        return jobs

    def _complete(self, tool: Tool, draft: Any, subject: str, ask: Ask | None, every_value: bool) -> Steps[Job]:
        arguments, faults = validate(tool, draft)
        if ask and (faults or every_value):
            try:
                yield from Interview(tool, draft, subject, ask, self.limits).run(every_value=every_value)
            except GaveUp as reason:
                return Job(ToolCall(tool.name, plain(draft)[0])).refuse(str(reason))
            arguments, faults = validate(tool, draft)
        job = Job(ToolCall(tool.name, arguments), "pending" if tool.approval else "none")
        return job.refuse(_refusal(faults)) if faults else job

    def conclude(self, text: str, jobs: list[Job], decisions: Decisions, context: Context | None) -> Steps[Outcome]:
        decide(jobs, decisions)
        yield from self.run(jobs, context)
        pending, waiting = unfinished(jobs)
        return Outcome(
            text=text,
            results=[job.result for job in jobs if job.result],
            feedback=self.feedback(jobs) if jobs and not waiting else None,
            pending=pending,
            waiting=waiting,
            _jobs=jobs,
        )

    def revalidate(self, jobs: list[Job], tools: Mapping[str, Tool]) -> None:
        """The tools, the context or a saved call may have changed during a pause."""
        for job in jobs:
            if job.result is not None:
                continue
            if not (tool := tools.get(job.call.name)):
                job.refuse("the tool is no longer available.")
            elif faults := validate(tool, coerce(job.call.arguments, ANYTHING, self.limits))[1]:
                job.refuse(_refusal(faults))
            elif tool.approval and job.approval == "none":
                job.approval = "pending"

    def run(self, jobs: list[Job], context: Context | None) -> Steps[None]:
        """Run what may run. The events are each call and then its result."""
        tools = self.offered(context) if jobs else {}
        self.revalidate(jobs, tools)
        due = [job for job in released(jobs) if not job.is_announced]
        runs = {}
        for job in due:  # all are bound first, so that a missing injected value raises before any runs
            if job.result is None:
                try:
                    runs[id(job)] = job.run(
                        tools[job.call.name]._work(job.call.arguments, context, job.call), raises=self.raises
                    )
                except ArgumentError as error:
                    job.refuse(_refusal(error.faults))
        for group in [due] if self.concurrent else [[job] for job in due]:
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

    def feedback(self, jobs: list[Job]) -> str:
        lines, free = [], released(jobs)
        for job in jobs:
            # A call that was free to run may have done so in a process that ended before it could save.
            fate = "No result was recorded" if job in free else "Not run"
            result = job.result or ToolResult(ok=False, message=f"{fate}: the conversation moved on first.")
            lines.append(result_line(job.call.name, self.result_json(result, job.data)))
        return "\n".join(lines)

    def result_json(self, result: ToolResult, data: Any) -> str:
        return result_json(result.ok, result.message, data, self.limits.result_chars)


def as_reply(reply: object) -> Reply:
    if isinstance(reply, str | Reply):
        return Reply(reply) if isinstance(reply, str) else reply
    raise TypeError(f"A model's reply must be a str or a Reply, not {type(reply).__name__}.")


def _ask_with(ask: AskFunction, question: str) -> Steps[Reply]:
    return as_reply((yield Work(partial(ask, question))))


def _refusal(faults: list[Fault]) -> str:
    more = f"; and {len(faults) - _MAX_FAULTS_SHOWN:,} more" if len(faults) > _MAX_FAULTS_SHOWN else ""
    listed = "; ".join(map(str, faults[:_MAX_FAULTS_SHOWN]))
    return f"{listed}{more}. Correct the call, or ask the user for what you don't know."
