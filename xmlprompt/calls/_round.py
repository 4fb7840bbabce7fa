"""The calls of one reply: which of them may run, in what order, and the decisions on them."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from ..events import Listener
from ..messages import ToolCall, ToolResult
from ..schema import ArgumentError, Fault, dumps, to_data, to_json
from ..steps import Steps, Work, awaited
from ..tools import Context, Tool
from ._call import STARTED, WAITING, Call, identity
from ._coerce import ANYTHING, Checked, coerce, validate
from ._options import Options
from ._results import log, report_of

Decisions = Mapping[str, bool | str | Mapping[str, Any]]

_MAX_FAULTS_SHOWN = 20


@dataclass
class Round:
    """The calls of one reply, in the order in which the model wrote them."""

    calls: list[Call]
    announced: int = 0  # how many of them the app has had the events of

    @property
    def results(self) -> list[ToolResult]:
        return [call.result for call in self.calls if call.result]

    @property
    def is_doubtful(self) -> bool:
        return all(call.state == "doubtful" for call in self.calls)

    def in_state(self, *states: str) -> list[Call]:
        return [call for call in self.calls if call.state in states]

    # Repeats

    def refuse_repeats(self, earlier: Sequence["Round"]) -> None:
        """End the calls that have just succeeded, that the user has denied, or that keep failing in one way."""
        if not earlier:
            return
        last_round = next((each for each in reversed(earlier) if each.in_state(*STARTED)), Round([]))
        last_run = last_round.in_state(*STARTED)[-1:]
        matches = _matches(self.calls, earlier)
        repeats_round = len(self.calls) == len(last_round.calls) and all(
            old in same and old.state == "succeeded" and not getattr(call.tool, "repeatable", False)
            for call, old, same in zip(self.calls, last_round.calls, matches, strict=True)
        )
        for call, same in zip(self.calls, matches, strict=True):
            if call.state != "ready" or call.tool is None:
                continue
            if any(old.state == "denied" for old in same):
                call.end("deny", "the user has already denied this call. Do not make it again.")
                self._skip_after(call)
            elif call.tool.repeatable:
                last_run = []
            elif repeats_round or any(old in same and old.state == "succeeded" for old in last_run):
                call.end("repeat", "the same call has just succeeded. Use its result.")
            elif _has_failed_twice_alike(same):
                call.end("refuse", "the same call has failed twice in the same way. Do not make it again.")
            else:
                last_run = []

    def adds_nothing_to(self, earlier: Sequence["Round"]) -> bool:
        """Whether the model goes round in circles: none of these calls ran, and it has made them all before."""
        if self.in_state(*STARTED):
            return False
        meant = [each for each in earlier if not each.is_doubtful]
        return all(_matches(self.calls, meant))

    # Decisions

    def decide(self, decisions: Decisions, options: Options) -> None:
        """Record decisions, or raise and record none. A denial is final; an approval, once the call has started."""
        by_id = {call.written.id: call for call in self.calls}
        edits = {}
        for call_id, decision in decisions.items():
            if (call := by_id.get(call_id)) is None:
                raise ValueError(f"No call has the id {call_id!r} here. Use the ids of the calls in `pending`.")
            if not isinstance(decision, bool | str | Mapping):
                raise TypeError(f"A decision is True, False, a reason to deny or a dict of edits, not {decision!r}.")
            if isinstance(decision, Mapping) and call.state in WAITING:
                edits[call] = _checked_edit(call, decision, options)
        denied = []
        for call_id, decision in decisions.items():
            if (call := by_id[call_id]).state not in WAITING:
                continue
            if edit := edits.get(call):
                _apply_edit(call, *edit)
            if decision is True or call in edits:
                call.move("approve")
            else:
                call.from_user = str(decision or "")
                call.end("deny", f"the user denied this call. {call.from_user}".strip())
                denied.append(call)
        for call in denied:
            self._skip_after(call)

    def _skip_after(self, denied: Call) -> None:
        """The model planned the later calls as though that one would run."""
        for call in self.calls[self.calls.index(denied) + 1 :]:
            call.end("skip", "the user denied an earlier call of this reply.")

    def drop_waiting(self) -> list[ToolResult]:
        """End the calls that have not run, as the conversation has moved on, and return their results."""
        released, waiting = self.released(), self.in_state(*WAITING)
        for call in waiting:
            # One that was free to run may have done so, in a process that ended before it could save.
            lead = "No result was recorded: " if call in released else "Not run: "
            call.end("drop", "the conversation moved on first.", lead=lead)
        return Round(waiting).results

    # Running

    def check(self, tools: Mapping[str, Tool], options: Options) -> None:
        """Refuse the calls that no longer fit: the tools, the context or a saved call may change during a pause."""
        for call in self.in_state(*WAITING):
            if not (tool := tools.get(call.written.name)):
                call.end("refuse", "the tool is no longer available.")
                continue
            if tool is not call.tool:
                checked = validate(tool, coerce(call.written.arguments, ANYTHING, options.limits))
                if checked.faults:
                    call.end("refuse", refusal(checked.faults))
                    continue
                call.accept(tool, checked)
            if tool.approval and not callable(tool.approval):
                call.move("hold")

    def run(self, options: Options, context: Context, listener: Listener) -> Steps[None]:
        """Run the calls that may run. The events are each call and then its result."""
        if self.in_state(*WAITING):
            self.check(options.callable_tools(context), options)
        for call in self.in_state("ready"):
            rule = call.tool and call.tool.approval
            if callable(rule) and (yield from awaited(rule(as_shown(call), context))):
                call.move("hold")
        first, due = self.announced, self.released()[self.announced :]
        # All are bound first, so that a missing injected value raises before any runs.
        work = {call: call.work(context, raises=options.raises) for call in due if call.state in WAITING}
        if not options.concurrent and work:  # a call that an earlier `run` left in its thread goes first
            for call in self.calls:
                yield from _wait_until_stopped(call)
        for group in [due] if options.concurrent else [[call] for call in due]:
            together = []
            for call in group:
                yield from listener.tell(ToolCall(call.written.name, to_json(call.written.arguments), call.written.id))
                if call in work:
                    together.append(
                        Work(work[call].function, work[call].on_loop, partial(listener.around, call.written))
                    )
            if len(together) > 1:
                yield Work(partial(_run_together, together))
            elif together:
                yield together[0]
                yield from _wait_until_stopped(group[0])  # another thread's `run` may have started it first
            for call in group:
                assert call.result is not None
                self.announced = first = first + 1
                if not call.result.ok:
                    log.info("Call %s of %s failed: %s", call.written.id, call.written.name, call.result.message)
                yield from listener.tell(call.result)

    def released(self) -> list[Call]:
        """The calls that may go ahead. Order is kept, and nothing goes ahead of a reply's first approval."""
        for place, call in enumerate(self.calls):
            if call.state == "pending":
                before = Round(self.calls[:place])
                return before.calls if before.in_state("approved", *STARTED) else []
        return self.calls


def refusal(faults: list[Fault]) -> str:
    listed = [*map(str, faults[:_MAX_FAULTS_SHOWN])]
    if len(faults) > len(listed):
        listed.append(f"and {len(faults) - len(listed):,} more")
    return f"{'; '.join(listed)}. Correct the call, or ask the user for what you don't know."


def _matches(calls: list[Call], earlier: Iterable[Round]) -> list[list[Call]]:
    """For each call, the earlier ones that are the same."""
    names = {call.written.name for call in calls}
    known = [(old, old.identities()) for each in earlier for old in each.calls if old.written.name in names]
    return [[old for old, others in known if own & others] for own in map(Call.identities, calls)]


def _has_failed_twice_alike(calls: list[Call]) -> bool:
    failures = (call.result for call in calls if call.result and call.state == "failed")
    return any(times > 1 for times in Counter(identity([r.message, report_of(r).data]) for r in failures).values())


def _checked_edit(call: Call, edits: Mapping[str, Any], options: Options) -> tuple[Tool, Checked, Any] | None:
    """The call with the approver's new values, or None if there are none. Raises if they do not fit."""
    if call.state == "ready":
        raise ValueError(f"The call {call.written.id!r} needs no approval, so it can't be edited.")
    if not (tool := options.registry.tools.get(call.written.name)):
        raise ValueError(f"The call {call.written.id!r} can't be edited here: there is no tool {call.written.name!r}.")
    # A form sends back the values that it showed. Those have been through the validators, and must not go again.
    shown = {name: identity(value) for name, value in call.effective.items()}
    new = {name: value for name, value in to_data(edits).items() if identity(value) != shown.get(name)}
    if not new:
        return None
    checked = validate(tool, coerce(call.written.arguments | new, tool.binding.shape.options, options.limits))
    if checked.faults:
        raise ArgumentError(checked.faults)
    return tool, checked, {name: checked.arguments.get(name, value) for name, value in new.items()}


def _apply_edit(call: Call, tool: Tool, checked: Checked, new: Any) -> None:
    call.accept(tool, checked)
    call.from_user = dumps(new)
    call.note = (
        f"New from the user: {call.from_user}. "
        f"The user changed the arguments to {dumps(checked.arguments)} before approving."
    )


def _wait_until_stopped(call: Call) -> Steps[None]:
    if call.stopped and not call.stopped.done():
        yield Work(call.stopped.result, partial(_awaitable, call.stopped))


def _awaitable(future: Future[None]) -> Any:
    import asyncio

    return asyncio.wrap_future(future)


async def _run_together(work: list[Work]) -> None:
    import asyncio

    for outcome in await asyncio.gather(*(each.arun() for each in work), return_exceptions=True):
        if outcome is not None:
            raise outcome


# What a rule or a person is shown. It can't be changed, so that nobody takes a change for one to what will run.


def as_shown(call: Call) -> ToolCall:
    return ToolCall(call.written.name, read_only(call.effective), call.written.id)


def _refuse(*_: object, **__: object) -> NoReturn:
    raise TypeError("A waiting call's arguments are read-only. To change them, approve with resume({call.id: {...}}).")


class _Dict(dict[str, Any]):
    __setitem__ = __delitem__ = __ior__ = clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> Any:
        return dict, (dict(self),)  # a copy may be changed


class _List(list[Any]):
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> Any:
        return list, (list(self),)


def read_only(value: Any) -> Any:
    if isinstance(value, dict):
        return _Dict({key: read_only(item) for key, item in value.items()})
    return _List(map(read_only, value)) if isinstance(value, list) else value
