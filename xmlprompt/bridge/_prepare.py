"""From a reply to calls whose arguments fit: read, coerce, validate, interview and ground. Nothing runs here."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from ..limits import Limits
from ..messages import Reply, ToolCall
from ..reader import Attempt, Names, Reading, read, whole_value
from ..schema import Fault, Path, clipped, dumps, one_line, suggestion
from ..steps import Steps
from ..tools import Tool
from ._bridge import Options
from ._call import CallState
from ._coerce import ANYTHING, coerce, plain, validate
from ._grounding import Grounding, drop_optional, dropped_note, made_up_refusal
from ._interview import Ask, GaveUp, Interview
from ._sources import AFTER_QUESTIONS

Sources = Callable[[], list[str]]

_MAX_FAULTS_SHOWN = 20
_NOT_WHOLE = {"length": "the reply was cut off", "refusal": "the reply was a refusal"}


class _Completed(NamedTuple):
    arguments: dict[str, Any]
    reason: str = ""  # why the call is refused, if it is
    was_asked: bool = False
    dropped: Sequence[Path] = ()


def read_reply(reply: Reply, tools: Mapping[str, Tool] | None, limits: Limits) -> Reading:
    """The reply's words and its attempts at calls: first one for each of `reply.calls`, then those in its text."""
    reading = read(reply.text, tools, limits)
    if reply.calls:
        attempts = [_attempt(call, limits) for call in reply.calls]
        if reading.attempts:  # a server may parse a call and also leave it in the text
            identify = _identifier(tools or {}, limits)
            parsed = set(map(identify, attempts))
            attempts += [attempt for attempt in reading.attempts if identify(attempt) not in parsed]
        if len(attempts) > limits.calls:
            attempts = [Attempt(each.name, {}, f"a reply may hold at most {limits.calls} calls") for each in attempts]
        reading = reading._replace(attempts=attempts, declines=False, echoes_result=False)
    if reply.finish == "stop":
        return reading
    # Its calls may be drafts in reasoning that never ended, or the first steps of a longer plan.
    return refusing(reading, _NOT_WHOLE[reply.finish])


def refusing(reading: Reading, problem: str) -> Reading:
    return reading._replace(attempts=[each._replace(problem=problem) for each in reading.attempts], declines=False)


def prepare(
    attempts: list[Attempt],
    ids: Sequence[str],
    tools: Mapping[str, Tool],
    options: Options,
    ask: Ask | None,
    sources: Sources | None,
) -> Steps[list[CallState]]:
    """A state for each attempt: either with arguments that fit, or already refused.

    Args:
        attempts: What `read_reply` found.
        ids: The ids of the first attempts, which came apart from the text.
        tools: The tools on offer, by each name that the model may use.
        options: The bridge's.
        ask: Puts a question to the model. Without it, a fault refuses the call.
        sources: Gives what the user, the system prompt and the tools have said; None if the app gave no conversation.
    """
    states, names, limits = [], Names(tools if attempts else ()), options.limits
    totals, seen = Counter(attempt.name for attempt in attempts), Counter[str]()
    grounding = Grounding(sources, every_value=options.grounded)
    for place, attempt in enumerate(attempts):
        written, name = attempt.name, names.find_tool(attempt.name)
        seen[written] += 1
        if attempt.problem or not name:
            problem = (
                attempt.problem or f"there is no tool called {dumps(clipped(written))}{suggestion(written, tools)}"
            )
            arguments = plain(coerce(attempt.arguments, ANYTHING, limits))[0]
            done = _Completed(arguments, f"{problem}.")
        else:
            tool, every_value = tools[name], bool(ask and options.asks_always and place >= len(ids))
            draft = {} if every_value else coerce(attempt.arguments, tool._shape.options, limits)
            subject = f"The tool {tool.name}" + (f" ({one_line(tool.description)})" if tool.description else "")
            if totals[written] > 1:
                subject += f", in its call number {seen[written]} with {clipped(dumps(plain(draft)[0]), 300)},"
            # The words of a search for tools are the model's to choose.
            checks = Grounding() if options.max_tools and tool.name not in options.registry.tools else grounding
            done = yield from _complete(tool, draft, subject, ask, every_value, limits, checks)
        call = ToolCall(tools[name].name if name else str(written), done.arguments)
        state = CallState(replace(call, id=ids[place]) if place < len(ids) else call, checked_for=tools.get(name or ""))
        notes = [dropped_note(done.dropped)] if done.dropped else []
        if done.was_asked and place < len(ids):  # the provider's turn goes back with the first arguments
            notes.append(f"{AFTER_QUESTIONS}{dumps(call.arguments)}.")
        state.note = " ".join(notes)
        states.append(state.refuse(done.reason) if done.reason else state)
    return states


def refusal(faults: list[Fault]) -> str:
    more = f"; and {len(faults) - _MAX_FAULTS_SHOWN:,} more" if len(faults) > _MAX_FAULTS_SHOWN else ""
    listed = "; ".join(map(str, faults[:_MAX_FAULTS_SHOWN]))
    return f"{listed}{more}. Correct the call, or ask the user for what you don't know."


def _complete(
    tool: Tool, draft: Any, subject: str, ask: Ask | None, every_value: bool, limits: Limits, grounding: Grounding
) -> Steps[_Completed]:
    """The arguments, mended by questions and without the optional values that nobody gave, or why they can't be."""
    arguments, faults = validate(tool, draft)
    was_asked, dropped = bool(ask and (faults or every_value)), []
    if ask and was_asked:
        if reason := made_up_refusal(grounding.made_up(tool, arguments, apart_from=faults)):
            return _Completed(arguments, reason)
        interview = Interview(tool, draft, subject, ask, limits, grounding)
        try:
            yield from interview.run(every_value=every_value)
        except GaveUp as failure:
            return _Completed(plain(draft)[0], str(failure))
        (arguments, faults), dropped = validate(tool, draft), interview.dropped
    if faults:
        return _Completed(arguments, refusal(faults))
    if made_up := grounding.made_up(tool, arguments):
        if reason := made_up_refusal(made_up):
            return _Completed(arguments, reason)
        dropped += drop_optional(arguments, made_up)
        if validate(tool, arguments)[1]:  # a rule over several values needed one of them
            return _Completed(arguments, made_up_refusal([each._replace(optional=None) for each in made_up]))
    return _Completed(arguments, "", was_asked, dropped)


def _attempt(call: ToolCall, limits: Limits) -> Attempt:
    arguments: Any = call.arguments
    if arguments is None:
        return Attempt(call.name, {}, "the reply was cut off or did not finish")
    if isinstance(arguments, str):
        if len(arguments) > limits.reply_chars:
            return Attempt(call.name, {}, f"the reply is longer than {limits.reply_chars:,} characters")
        arguments = whole_value(arguments.strip() or "{}", limits.depth)
    if not isinstance(arguments, dict):
        return Attempt(call.name, {}, "its arguments must be one whole JSON object")
    return Attempt(call.name, arguments)


def _identifier(tools: Mapping[str, Tool], limits: Limits) -> Callable[[Attempt], str]:
    """A function that gives the same text for two spellings of one call."""
    names = Names(tools)

    def identify(attempt: Attempt) -> str:
        tool = tools.get(names.find_tool(attempt.name) or "")
        arguments = plain(coerce(attempt.arguments, tool._shape.options if tool else ANYTHING, limits))[0]
        return identity(ToolCall(tool.name if tool else attempt.name, arguments, ""))

    return identify


def identity(call: ToolCall) -> str:
    """Text that is the same for two calls of one tool with the same arguments."""
    return json.dumps([call.name, call.arguments], sort_keys=True, default=str)
