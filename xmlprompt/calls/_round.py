"""The calls of one reply: which of them may run, in what order, and the decisions on them."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any, NoReturn

from ..messages import UNTRUSTED, ToolCall, ToolResult
from ..registry import Registry
from ..schema import ArgumentError, Fault, dumps, to_data, to_json
from ..steps import Steps, Work, awaited
from ..tools import Tool
from ._call import OPEN, STARTED, WAITING, Call, ChatTool, identity
from ._coerce import ANYTHING, Checked, coerce
from ._options import Options, RunScope
from ._results import log, report_of, returned_result
from ._untrusted import may_do_harm

Decision = bool | str | Mapping[str, Any] | ToolResult
Decisions = Mapping[str, Decision]

_MAX_FAULTS_SHOWN = 20


@dataclass
class Round:
    """The calls of one reply, in the order in which the model wrote them."""

    calls: list[Call]

    @property
    def results(self) -> list[ToolResult]:
        return [call.result for call in self.calls if call.result]

    @property
    def is_doubtful(self) -> bool:
        return all(call.state == "doubtful" for call in self.calls)

    @property
    def with_inner(self) -> "Round":
        """These calls, each after those of its inner chat."""
        calls: list[Call] = []
        for call in self.calls:
            if call.inner:
                calls += _inner(call).with_inner.calls
            calls.append(call)
        return Round(calls)

    @property
    def is_untrusted(self) -> bool:
        """Whether untrusted text has come in, as a result or to an inner chat."""
        return any(
            (call.inner and call.inner.is_untrusted) or (call.result and report_of(call.result).origin in UNTRUSTED)
            for call in self.calls
        )

    def in_state(self, *states: str) -> list[Call]:
        return [call for call in self.calls if call.state in states]

    def shown(self, *states: str) -> list[ToolCall]:
        """The calls in these states, those of inner chats too, as an app is shown them."""
        return [*map(_as_shown, self.with_inner.in_state(*states))]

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
            elif not call.tool.read_only and any(old.state == "interrupted" for old in same):
                call.end("repeat", "the same call was interrupted, and may have taken effect. Check, or ask the user.")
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
        by_id = {call.written.id: (call, own) for call, own in self._with_options(options)}
        moves: list[Callable[[], object]] = []
        for call_id, decision in decisions.items():
            if call_id not in by_id:
                raise ValueError(f"No call has the id {call_id!r} here. Use the ids in `pending` or `deferred`.")
            moves.append(_checked_decision(*by_id[call_id], decision))
        waiting = self.with_inner.in_state(*WAITING)
        for move in moves:
            move()
        for call in Round(waiting).in_state("denied"):
            self._skip_after(call)

    def _with_options(self, options: Options) -> Iterator[tuple[Call, Options]]:
        for call in self.calls:
            yield call, options
            if isinstance(tool := options.registry.tools.get(call.written.name), ChatTool):
                yield from _inner(call)._with_options(tool.options)
            elif call.inner:
                yield from _inner(call)._with_options(options._replace(registry=Registry()))

    def _skip_after(self, denied: Call) -> bool:
        """The model planned the later calls as though that one would run. So did the model of an outer chat."""
        for place, call in enumerate(self.calls):
            if call is denied or _inner(call)._skip_after(denied):
                for later in self.calls[place + 1 :]:
                    later.end("skip", "the user denied an earlier call of this reply.")
                return True
        return False

    def drop_open(self, reason: str = "the conversation moved on first.") -> list[ToolResult]:
        """End the calls that have no result yet, those of inner chats too, and return their results."""
        released, dropped = self.released(), []
        for call in self.in_state(*OPEN):
            # One that was free to run may have done so, in a process that ended before it could save.
            may_have_run = call in released or call.state in STARTED
            dropped += _inner(call).drop_open(reason)
            call.end("drop", reason, lead="No result was recorded: " if may_have_run else "Not run: ")
            dropped += Round([call]).results
        return dropped

    # Running

    def check(self, tools: Mapping[str, Tool], options: Options) -> None:
        """Refuse the calls that no longer fit: the tools, the context or a saved call may change during a pause."""
        for call in self.in_state("paused"):
            call.tool = tools.get(call.written.name)
            if not isinstance(call.tool, ChatTool):
                Round([call]).drop_open("the tool is no longer available.")
        for call in self.in_state(*WAITING):
            if not (tool := tools.get(call.written.name)):
                call.end("refuse", "the tool is no longer available.")
                continue
            if tool is not call.tool:
                checked = call.decoded_again(tool, coerce(call.written.arguments, ANYTHING, options.limits))
                if checked.faults:
                    call.end("refuse", refusal(checked.faults))
                    continue
                call.accept(tool, checked)
            if tool.approval and not callable(tool.approval):
                call.move("hold")

    def run(self, scope: RunScope) -> Steps[None]:
        """Run the calls that may run. The events are each call and then its result."""
        options = scope.options
        if self.in_state(*WAITING, "paused"):
            self.check(options.callable_tools(scope.context), options)
        for call in self.in_state("ready"):
            if (yield from _needs_approval(call, scope)):
                call.move("hold")
        due = [call for call in self.released() if call.told != "result"]
        # All are bound first, so that a missing injected value raises before any runs.
        work = {call: call.work(scope) for call in Round(due).in_state(*WAITING, "paused")}
        if options.concurrent:
            yield from _run_group(due, work, scope)
            return
        for call in self.calls if work else ():  # a call that an earlier `run` left in its thread goes first
            yield from _wait_until_stopped(call)
        for call in due:
            yield from _run_group([call], work, scope)
            if call.state == "paused" and not _awaits_only_results(call):
                return

    def released(self) -> list[Call]:
        """The calls that may go ahead. Order is kept, and nothing goes ahead of a reply's first approval."""
        for place, call in enumerate(self.calls):
            if call.state == "pending":
                before = Round(self.calls[:place])
                return before.calls if before.in_state("approved", *STARTED) else []
        return self.calls


def _inner(call: Call) -> Round:
    return Round(call.inner.calls if call.inner else [])


def _awaits_only_results(paused: Call) -> bool:
    """A deferred call holds up no other, so that several results can be awaited at once."""
    calls = _inner(paused).with_inner
    return bool(calls.in_state("deferred")) and not calls.in_state("pending")


def _needs_approval(call: Call, scope: RunScope) -> Steps[bool]:
    assert call.tool is not None
    if scope.is_untrusted and may_do_harm(call, scope.sources):
        return True
    rule = call.tool.approval
    return callable(rule) and bool((yield from awaited(rule(_as_shown(call), scope.context))))


def _run_group(calls: list[Call], work: Mapping[Call, Work], scope: RunScope) -> Steps[None]:
    listener, together = scope.listener, []
    inner_calls = [each for call in calls if call.inner for each in _inner(call).with_inner.calls]
    inner_open = [call for call in inner_calls if call.told != "result"]
    for call in calls:
        if call.told == "nothing" or call.state in WAITING:
            call.told = "call"
            yield from listener.tell(ToolCall(call.written.name, to_json(call.written.arguments), call.written.id))
        if call in work:
            together.append(work[call])
    if len(together) > 1:
        yield Work(partial(_run_together, together))
    elif together:
        yield together[0]
        yield from _wait_until_stopped(calls[0])  # another thread's `run` may have started it first
    # The outer turn has shown these as its own, so its stream tells how they ended.
    for call in inner_open:
        if call.told == "result":
            yield call.result
    for call in calls:
        if call.result:
            call.told = "result"
            if not call.result.ok:
                log.info("Call %s of %s failed: %s", call.written.id, call.written.name, call.result.message)
            yield from listener.tell(call.result)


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


# What an app's decision does to a call


def _checked_decision(call: Call, options: Options, decision: Decision) -> Callable[[], object]:
    """The move that the decision asks for, not yet made. Raises if it does not fit the call."""
    call_id = call.written.id
    if isinstance(decision, ToolResult):
        if call.state != "deferred":
            raise ValueError(f"The call {call_id!r} is {call.state}, so it takes no result. Only a deferred one does.")
        return partial(call.finish, *returned_result(decision, options.registry.tools.get(call.written.name)))
    if call.state in ("deferred", "paused"):
        raise ValueError(
            f"The call {call_id!r} has started, so there is nothing to decide. "
            "Give a ToolResult for each call in `deferred`, and a decision for each in `pending`."
        )
    if not isinstance(decision, bool | str | Mapping):
        raise TypeError(f"A decision is True, False, a reason to deny or a dict of edits, not {decision!r}.")
    if isinstance(decision, Mapping) and call.state in WAITING and (edit := _checked_edit(call, decision, options)):
        return partial(_approve_with_edit, call, *edit)
    if decision is True or isinstance(decision, Mapping):
        return partial(call.move, "approve")
    return partial(_deny, call, decision or "")


def _deny(call: Call, reason: str) -> None:
    if call.state in WAITING:
        call.from_user = reason
        call.end("deny", f"the user denied this call. {reason}".strip())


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
    draft = coerce(call.written.arguments | new, tool.binding.shape.options, options.limits)
    checked = call.decoded_again(tool, draft, new)
    if checked.faults:
        raise ArgumentError(checked.faults)
    return tool, checked, {name: checked.arguments.get(name, value) for name, value in new.items()}


def _approve_with_edit(call: Call, tool: Tool, checked: Checked, new: Any) -> None:
    call.accept(tool, checked)
    call.from_user = dumps(new)
    call.note = (
        f"New from the user: {call.from_user}. "
        f"The user changed the arguments to {dumps(checked.arguments)} before approving."
    )
    call.move("approve")


# What a rule or a person is shown. It can't be changed, so that nobody takes a change for one to what will run.


def _as_shown(call: Call) -> ToolCall:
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
