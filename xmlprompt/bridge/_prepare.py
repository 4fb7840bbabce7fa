"""From a reply to calls whose arguments fit: read, coerce, validate and interview. Nothing runs here."""

import json
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from ..limits import Limits
from ..messages import Reply, ToolCall
from ..reader import Attempt, Names, Reading, read, whole_value
from ..schema import Fault, clipped, dumps, one_line, suggestion
from ..steps import Steps
from ..tools import Tool
from ._bridge import Options
from ._call import CallState
from ._coerce import ANYTHING, coerce, plain, validate
from ._interview import Ask, GaveUp, Interview

Sources = Callable[[], list[str]]

_MAX_FAULTS_SHOWN = 20
_NOT_WHOLE = {"length": "the reply was cut off", "refusal": "the reply was a refusal"}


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
    for place, attempt in enumerate(attempts):
        written, name = attempt.name, names.find_tool(attempt.name)
        seen[written] += 1
        if attempt.problem or not name:
            problem = (
                attempt.problem or f"there is no tool called {dumps(clipped(written))}{suggestion(written, tools)}"
            )
            arguments = plain(coerce(attempt.arguments, ANYTHING, limits))[0]
            call, reason = ToolCall(tools[name].name if name else str(written), arguments), f"{problem}."
            was_asked = False
        else:
            tool, every_value = tools[name], bool(ask and options.asks_always and place >= len(ids))
            draft = {} if every_value else coerce(attempt.arguments, tool._shape.options, limits)
            subject = f"The tool {tool.name}" + (f" ({one_line(tool.description)})" if tool.description else "")
            if totals[written] > 1:
                subject += f", in its call number {seen[written]} with {clipped(dumps(plain(draft)[0]), 300)},"
            arguments, reason, was_asked = yield from _complete(tool, draft, subject, ask, every_value, limits)
            call = ToolCall(tool.name, arguments)
        state = CallState(replace(call, id=ids[place]) if place < len(ids) else call)
        if was_asked and not reason and place < len(ids):  # the provider's turn goes back with the first arguments
            state.note = f"After questions to you, the arguments were {dumps(call.arguments)}."
        states.append(state.refuse(reason) if reason else state)
    return states


def refusal(faults: list[Fault]) -> str:
    more = f"; and {len(faults) - _MAX_FAULTS_SHOWN:,} more" if len(faults) > _MAX_FAULTS_SHOWN else ""
    listed = "; ".join(map(str, faults[:_MAX_FAULTS_SHOWN]))
    return f"{listed}{more}. Correct the call, or ask the user for what you don't know."


def _complete(
    tool: Tool, draft: Any, subject: str, ask: Ask | None, every_value: bool, limits: Limits
) -> Steps[tuple[dict[str, Any], str, bool]]:
    """The arguments, the reason to refuse them if there is one, and whether it took questions."""
    arguments, faults = validate(tool, draft)
    needs_questions = bool(ask and (faults or every_value))
    if ask and needs_questions:
        try:
            yield from Interview(tool, draft, subject, ask, limits).run(every_value=every_value)
        except GaveUp as reason:
            return plain(draft)[0], str(reason), True
        arguments, faults = validate(tool, draft)
    return arguments, refusal(faults) if faults else "", needs_questions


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
