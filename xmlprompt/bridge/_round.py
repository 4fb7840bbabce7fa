"""The calls of one reply: which of them may run, in what order, and the decisions on them."""

from collections.abc import Callable, Mapping
from concurrent.futures import Future
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ..limits import Limits
from ..messages import ResultPart, ToolCall, ToolResult
from ..schema import ArgumentError, dumps, to_json
from ..steps import Steps, Work
from ..tools import Context, Tool
from ._bridge import Decisions, Options
from ._call import CallState, log
from ._coerce import ANYTHING, coerce, validate
from ._prepare import refusal
from ._read_only import read_only
from ._sources import AFTER_EDIT

Around = Callable[[ToolCall], AbstractContextManager[Any]]


@dataclass
class Round:
    """The calls of one reply, in the order in which the model wrote them."""

    calls: list[CallState]

    @property
    def results(self) -> list[ToolResult]:
        return [state.result for state in self.calls if state.result]

    @property
    def pending(self) -> list[ToolCall]:
        return [_read_only(state.call) for state in self.calls if state.is_pending]

    @property
    def waiting(self) -> list[ToolCall]:
        return [_read_only(state.call) for state in self.calls if state.result is None]

    def parts(self, limits: Limits) -> list[ResultPart]:
        return [state.part(limits) for state in self.calls if state.result]

    def decide(self, decisions: Decisions, options: Options) -> None:
        """Record decisions, or raise and record none. A denial is final; an approval, once the call has started."""
        by_id = {state.call.id: state for state in self.calls}
        for call_id, decision in decisions.items():
            if call_id not in by_id:
                raise ValueError(f"No call has the id {call_id!r} here. Use the ids of the calls in `pending`.")
            if not isinstance(decision, bool | str | Mapping):
                raise TypeError(f"A decision is True, False, a reason to deny or a dict of edits, not {decision!r}.")
            if isinstance(decision, Mapping) and by_id[call_id].approval == "none" and not by_id[call_id].result:
                raise ValueError(f"The call {call_id!r} needs no approval, so it can't be edited.")
        unfinished = [(by_id[key], decision) for key, decision in decisions.items() if not by_id[key].result]
        # A call that is only held up needs no approval, but it can be denied.
        decided = [(state, each) for state, each in unfinished if state.approval != "none" or each is not True]
        edited = {state: _edited(state.call, edits, options) for state, edits in decided if isinstance(edits, Mapping)}
        for state, decision in decided:
            if state in edited and edited[state] != state.call:
                state.call, state.note = edited[state], _edit_note(state.call.arguments, edited[state].arguments)
            state.approval = "approved" if decision is True or state in edited else "denied"
            if state.approval == "denied":
                state.refuse(f"the user denied this call. {decision or ''}".strip())

    def check(self, tools: Mapping[str, Tool], limits: Limits) -> None:
        """Refuse the calls that no longer fit: the tools, the context or a saved call may change during a pause."""
        for state in self.calls:
            if state.result is not None:
                continue
            if not (tool := tools.get(state.call.name)):
                state.refuse("the tool is no longer available.")
            elif tool is not state.checked_for and (
                faults := validate(tool, coerce(state.call.arguments, ANYTHING, limits))[1]
            ):
                state.refuse(refusal(faults))
            elif state.approval == "none" and tool.approval and not callable(tool.approval):
                state.approval = "pending"

    def ask_for_approval(self, tools: Mapping[str, Tool], context: Context | None) -> None:
        for state in self.calls:
            is_open = state.result is None and state.approval == "none"
            if is_open and tools[state.call.name]._needs_approval(_read_only(state.call), context):
                state.approval = "pending"

    def run(self, options: Options, context: Context | None, around: Around = nullcontext) -> Steps[None]:
        """Run the calls that may run. The events are each call and then its result."""
        tools = options.callable_tools(context) if self.calls else {}
        self.check(tools, options.limits)
        self.ask_for_approval(tools, context)
        due = [state for state in self._released() if not state.is_announced]
        work: dict[CallState, Work] = {}
        for state in due:  # all are bound first, so that a missing injected value raises before any runs
            try:
                if state.result is None:
                    invoke = tools[state.call.name]._work(state.call.arguments, context, state.call)
                    work[state] = replace(state.work(invoke, raises=options.raises), around=partial(around, state.call))
            except ArgumentError as error:
                state.refuse(refusal(error.faults))
        if not options.concurrent and work:  # a call that an earlier `run` left in its thread goes first
            for state in self.calls:
                yield from _wait_until_stopped(state)
        for group in [due] if options.concurrent else [[state] for state in due]:
            yield from (replace(state.call, arguments=to_json(state.call.arguments)) for state in group)  # copies
            together = [work[state] for state in group if state in work]
            if len(together) > 1:
                yield Work(partial(_run_together, together))
            elif together:
                yield together[0]
                yield from _wait_until_stopped(group[0])  # another thread's `run` may have started it first
            yield from announce(group)

    def drop_unfinished(self) -> list[ToolResult]:
        """End the calls that have not run, as the conversation has moved on, and return their results."""
        free, unfinished = set(self._released()), [state for state in self.calls if state.result is None]
        for state in unfinished:
            if state in free:  # it may have run in a process that ended before it could save
                state.refuse("the conversation moved on first.", lead="No result was recorded: ")
            else:
                state.refuse("the conversation moved on first.")
        return Round(unfinished).results

    def _released(self) -> list[CallState]:
        """The calls that may go ahead. Order is kept, and nothing goes ahead of a reply's first decision."""
        first_pending = next((index for index, state in enumerate(self.calls) if state.is_pending), None)
        before = self.calls[:first_pending]
        return before if first_pending is None or any(state.approval != "none" for state in before) else []


def announce(ended: list[CallState]) -> Steps[None]:
    for state in ended:
        state.is_announced = True
        if state.result and not state.result.ok:
            log.info("Call %s of %s failed: %s", state.call.id, state.call.name, state.result.message)
        yield state.result


def _read_only(call: ToolCall) -> ToolCall:
    """A copy that can't be changed, so that nobody takes a change to it for a change to what will run."""
    return replace(call, arguments=read_only(call.arguments))


def _edited(call: ToolCall, edits: Mapping[str, Any], options: Options) -> ToolCall:
    if not (tool := options.registry.tools.get(call.name)):
        raise ValueError(f"The call {call.id!r} can't be edited here, where there is no tool {call.name!r}.")
    arguments, faults = validate(tool, coerce(call.arguments | to_json(edits), tool._shape.options, options.limits))
    if faults:
        raise ArgumentError(faults)
    return replace(call, arguments=arguments)


def _edit_note(before: dict[str, Any], after: dict[str, Any]) -> str:
    """The new values stand apart, since only they are the user's own and may ground a later call."""
    new = {name: value for name, value in after.items() if name not in before or before[name] != value}
    return f"New from the user: {dumps(new)}. {AFTER_EDIT}{dumps(after)} before approving."


def _wait_until_stopped(state: CallState) -> Steps[None]:
    if state.running and not state.running.done():
        yield Work(state.running.result, partial(_awaitable, state.running))


def _awaitable(future: Future[None]) -> Any:
    import asyncio

    return asyncio.wrap_future(future)


async def _run_together(work: list[Work]) -> None:
    import asyncio

    for outcome in await asyncio.gather(*(each.arun() for each in work), return_exceptions=True):
        if outcome is not None:
            raise outcome
