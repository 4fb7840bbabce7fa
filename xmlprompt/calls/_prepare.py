"""From a reply to a round of calls whose arguments fit: read, coerce, validate, interview and ground. Nothing runs.

`Bridge.handle` and `Chat` both take a reply through `read_reply`, `prepare` and then `Round.run`.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

from ..limits import Limits
from ..messages import UNTRUSTED, Reply, ToolCall, new_call_id
from ..reader import Attempt, Names, Reading, Said, as_doubtful, calls_in, read, whole_value
from ..schema import clipped, dumps, one_line, same_json, suggestion
from ..steps import Steps
from ..tools import Tool
from ._call import Call, identity
from ._coerce import ANYTHING, coerce, outside, plain, validate
from ._every_value import EveryValueInterview
from ._grounding import Grounding, made_up_refusal
from ._interview import Ask, GaveUp, Interview, OnlyProse
from ._options import Options
from ._round import Round, refusal
from ._sources import Sources
from ._tool_search import SearchTool

_STRAIGHT_QUOTES = dict.fromkeys(range(0x201C, 0x2020), '"')
_NOT_WHOLE = {"length": "the reply was cut off", "refusal": "the reply was a refusal"}


def read_reply(
    reply: Reply,
    tools: Mapping[str, Tool] | None,
    limits: Limits,
    sources: Sources,
    *,
    is_native: bool = False,
    may_keep_id: Callable[[str], bool] = bool,
) -> Reading:
    """The reply's words and its attempts at calls: first those that came apart from the text, then those in it."""
    known = _KnownCalls(tools or {}, limits, sources)
    reading = read(
        reply.text, tools, limits, is_native=is_native, was_said=known.was_said, is_asked_for=sources.names_tag
    )
    if reply.calls:
        attempts = _parsed_attempts(reply, limits, may_keep_id)
        if reading.attempts:  # a server may parse a call and also leave it in the text
            parsed = set(map(known.identify, attempts))
            attempts += [as_doubtful(each) for each in reading.attempts if known.identify(each) not in parsed]
        reading = Reading(reading.text, attempts, reasoning=reading.reasoning)
        if len(attempts) > limits.calls:
            reading = refusing(reading, f"a reply may hold at most {limits.calls} calls")
    if reply.finish == "stop":
        return reading
    # Its calls may be drafts in reasoning that never ended, or the first steps of a longer plan.
    return refusing(reading, _NOT_WHOLE[reply.finish])


def refusing(reading: Reading, problem: str) -> Reading:
    attempts = [each._replace(problem=problem, is_doubtful=False) for each in reading.attempts]
    return reading._replace(attempts=attempts, declines=False)


def prepare(
    attempts: list[Attempt],
    tools: Mapping[str, Tool],
    options: Options,
    sources: Sources,
    ask: Ask | None,
    earlier: Sequence[Round] = (),
) -> Steps[Round]:
    """A call for each attempt: either ready, with its values decoded, or already ended.

    Args:
        attempts: What `read_reply` found.
        tools: The tools on offer, by each name that the model may use.
        options: The bridge's.
        sources: What the user, the system prompt and the tools have said.
        ask: Puts a question to the model. Without it, a fault refuses the call.
        earlier: The rounds of this turn so far.
    """
    calls, names = Round([]), Names(tools)
    for place, attempt in enumerate(attempts):
        tool, draft = _tool_and_draft(attempt, tools, names, options.limits)
        call = Call(ToolCall(tool.name if tool else str(attempt.name), {}, attempt.id or new_call_id()), {})
        calls.calls.append(call)
        try:
            if attempt.problem:
                raise GaveUp(f"{attempt.problem}.")
            if not tool:
                name = attempt.name
                raise GaveUp(f"there is no tool called {dumps(clipped(name))}{suggestion(name, tools)}.")
            subject = partial(_subject, tool, draft, attempts, place)
            yield from _complete(call, tool, draft, subject, options, sources, ask, is_parsed=bool(attempt.id))
        except GaveUp as reason:
            call.effective = plain(draft)[0]
            call.written = ToolCall(call.written.name, call.effective, call.written.id)
            call.end("doubt" if attempt.is_doubtful else "refuse", str(reason))
            if isinstance(reason, OnlyProse):
                ask = None
    calls.refuse_repeats(earlier)
    return calls


def _tool_and_draft(
    attempt: Attempt, tools: Mapping[str, Tool], names: Names, limits: Limits
) -> tuple[Tool | None, Any]:
    """The tool that the attempt means, if there is one, and its arguments as repaired for that tool."""
    if name := names.find_tool(attempt.name):
        return tools[name], coerce(attempt.arguments, tools[name].binding.shape.options, limits)
    return None, coerce(attempt.arguments, ANYTHING, limits)


def _subject(tool: Tool, draft: Any, attempts: list[Attempt], place: int) -> str:
    """What a question calls the call at that place, so that the model can tell it from its like."""
    subject, names = f"The tool {tool.name}", [attempt.name for attempt in attempts]
    if tool.description:
        subject += f" ({one_line(tool.description)})"
    if names.count(names[place]) > 1:
        number = names[: place + 1].count(names[place])
        subject += f", in its call number {number} with {clipped(dumps(plain(draft)[0]), 300)},"
    return subject


def _complete(
    call: Call,
    tool: Tool,
    draft: Any,
    subject: Callable[[], str],
    options: Options,
    sources: Sources,
    ask: Ask | None,
    *,
    is_parsed: bool,
) -> Steps[None]:
    """Give the call arguments that fit and that somebody gave, or raise GaveUp."""
    grounding = Grounding(sources, every_value=options.grounded and not isinstance(tool, SearchTool))
    asks_always = ask is not None and options.asks_always and not is_parsed
    checked = None if asks_always else validate(tool, draft)
    if ask and (checked is None or checked.faults):
        if checked and (made_up := outside(grounding.made_up(tool, checked.arguments), checked.faults)):
            raise GaveUp(made_up_refusal(made_up))  # no question is worth asking
        interview = EveryValueInterview if asks_always else Interview
        checked = yield from interview(tool, draft, subject(), ask, options.limits, grounding).run(checked)
        if is_parsed and not checked.faults:  # the provider's turn goes back with the first arguments
            call.note = f"After questions to you, the arguments were {dumps(checked.arguments)}."
    assert checked is not None
    if checked.faults:
        raise GaveUp(refusal(checked.faults))
    if made_up := grounding.made_up(tool, checked.arguments):
        raise GaveUp(made_up_refusal(made_up))
    call.accept(tool, checked)


def _parsed_attempts(reply: Reply, limits: Limits, may_keep_id: Callable[[str], bool]) -> list[Attempt]:
    """Decisions name calls by id, so this is where each gets one that no other has, whatever the model sent."""
    attempts: list[Attempt] = []
    first_by_id: dict[str, ToolCall] = {}
    for call in reply.calls:
        first = first_by_id.get(call.id)
        # A call that is listed twice is one call. A provider's own model has already seen to that.
        if call.id and first == call and not reply.provider_data:
            continue
        first_by_id.setdefault(call.id, call)
        call_id = call.id if call.id and not first and may_keep_id(call.id) else new_call_id()
        attempts.append(_attempt(call, limits)._replace(id=call_id))
    return attempts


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


class _KnownCalls:
    """Recognises a call in another spelling: in the same reply, or in the text of a user or a tool."""

    def __init__(self, tools: Mapping[str, Tool], limits: Limits, sources: Sources) -> None:
        self._tools, self._limits, self._sources = tools, limits, sources
        self._said: dict[str, list[tuple[dict[str, Any], bool]]] = {}  # by the tool's name

    @cached_property
    def _names(self) -> Names:
        return Names(self._tools)

    def identify(self, attempt: Attempt) -> str:
        return identity([self._name_of(attempt), self._arguments_of(attempt)])

    def was_said(self, attempt: Attempt) -> Said:
        if attempt.problem:
            return "no"
        if (name := self._name_of(attempt)) not in self._said:
            self._said[name] = list(self._calls_said(name))
        own = self._arguments_of(attempt) if self._said[name] else {}
        # A model that quotes a call may add a default, or leave one out.
        alike = [each for each in self._said[name] if all(same_json(own.get(k, v), v) for k, v in each[0].items())]
        if spellings := [is_code for arguments, is_code in alike if arguments.keys() == own.keys()]:
            return "as code" if all(spellings) else "same"
        return "similar" if alike else "no"

    def _calls_said(self, name: str) -> Iterator[tuple[dict[str, Any], bool]]:
        for said in self._sources.texts("user", "tool", *UNTRUSTED):
            for text in {said, said.translate(_STRAIGHT_QUOTES)} if name in said.casefold() else ():
                for attempt, is_code in calls_in(text, self._tools, self._limits):
                    if not attempt.problem and self._name_of(attempt) == name:
                        yield self._arguments_of(attempt), is_code

    def _arguments_of(self, attempt: Attempt) -> Any:
        _, draft = _tool_and_draft(attempt, self._tools, self._names, self._limits)
        return plain(draft)[0]

    def _name_of(self, attempt: Attempt) -> str:
        return (self._names.find_tool(attempt.name) or attempt.name).casefold()
