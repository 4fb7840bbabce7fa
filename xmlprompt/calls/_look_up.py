"""Looking up an id that a small model has guessed, and making its call again with the right one.

Told to do that, such a model asks the user or claims success, whatever the wording. Asked which tool finds the id, it
knows. So the model answers short questions, and the library builds both calls.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..messages import ToolError
from ..reader import Attempt, escape_markup
from ..schema import as_text, clipped, dumps, one_line
from ..steps import Steps
from ..tools import Tool, without_marks
from ._call import Call
from ._coerce import below
from ._grounding import Grounding, is_named_as_id
from ._questions import Questions
from ._records import CODE, holds, is_called, name_of, records_in, values_in
from ._results import report_of
from ._round import Round
from ._sources import Sources, evidence_of
from ._tool_search import SearchTool

_MOST_SHOWN = 2000
_FORMATS_OF_TIME = ("date", "date-time", "time", "duration")


@dataclass
class LookUp:
    """Builds calls from the user's `message`, and from the model's answers."""

    message: str
    tools: Mapping[str, Tool]
    sources: Sources
    questions: Questions

    def next_call(self, rounds: Sequence[Round]) -> Steps[Attempt | None]:
        """The look-up after a guess, or the mended call after a look-up. None leaves the next step to the model."""
        if guess := self._guess_in(rounds):
            return (yield from self._finding_call(*guess))
        if guess := self._guess_looked_up(rounds):
            return (yield from self._mended_call(*guess, rounds[-1].calls[0]))
        return None

    def reminder(self, rounds: Sequence[Round]) -> str:
        """After a look-up that has mended nothing, a model would only read out the result, and forget the request."""
        if not (guess := self._guess_looked_up(rounds)):
            return ""
        call = guess[0]
        assert call.result
        reason = dumps(clipped(call.result.message, _MOST_SHOWN))
        return escape_markup(f"{call.written.name} has not been done: {reason}")

    def _guess_looked_up(self, rounds: Sequence[Round]) -> tuple[Call, str] | None:
        if not (guess := self._guess_in(rounds[:-1])) or any(len(each.calls) > 1 for each in rounds[-2:]):
            return None
        (finding,) = rounds[-1].calls
        return guess if finding.state == "succeeded" and finding.written.name != guess[0].written.name else None

    def _guess_in(self, rounds: Sequence[Round]) -> tuple[Call, str] | None:
        """A call and its parameter, if the last round went wrong over that value. A tool gets one look-up a turn."""
        if not rounds or rounds[-1].in_state("succeeded"):
            return None
        tried = {call.written.name for each in rounds[:-1] for call in each.in_state("refused", "failed")}
        for call in rounds[-1].in_state("refused", "failed"):
            if call.written.name not in tried and (tool := self.tools.get(call.written.name)):
                for name in self._doubted(call, tool):
                    if _may_be_an_id(tool, name):
                        return call, name
        return None

    def _doubted(self, call: Call, tool: Tool) -> list[str]:
        arguments = call.written.arguments
        if call.state == "refused":
            made_up = Grounding(self.sources, every_value=True).made_up(tool, arguments)
            missing = [name for name in tool.schema.get("required", ()) if name not in arguments]
            return [*(str(fault.path[0]) for fault in made_up if fault.path), *missing]
        if not (call.result and isinstance(call.result.error, ToolError | None)):  # a crash may have done half its work
            return []
        # A name in place of an id was given by the user, so only the tool can refuse it.
        texts = {name: value for name, value in arguments.items() if isinstance(value, str)}
        return [name for name, text in texts.items() if not any(map(str.isdigit, text))]

    def _finding_call(self, guess: Call, parameter: str) -> Steps[Attempt | None]:
        needing = guess.written.name
        others = [tool for name, tool in self.tools.items() if name != needing and not tool.approval]
        if any(tool.read_only for tool in self.tools.values() if not isinstance(tool, SearchTool)):
            others = [tool for tool in others if tool.read_only]
        if not others:
            return None
        tool = yield from self.questions.tool_that_finds(parameter, needing, self.message, others)
        if not tool or not (yield from self.questions.only_reads(tool)):
            return None
        if not (required := tool.schema.get("required")):
            return Attempt(tool.name, {})
        schema = without_marks(tool.schema)
        schema["properties"] = {name: each for name, each in schema.get("properties", {}).items() if name in required}
        arguments = yield from self.questions.values(
            f"{self.message}\n\nWhich {' and '.join(required)} does my message mention, for {tool.name} "
            f"({one_line(tool.description)})? Leave out the other words. Reply with one line of JSON.",
            schema,
        )
        if any(_is_other_argument(value, guess, parameter) for value in arguments.values()):
            return None
        return Attempt(tool.name, arguments)

    def _mended_call(self, guess: Call, parameter: str, finding: Call) -> Steps[Attempt | None]:
        assert finding.result
        value = found = report_of(finding.result).data
        if not (finding.written.arguments and _is_code(found)):  # or the search has returned the bare id
            found = yield from self._record_meant(list(records_in(found)), guess, parameter, finding)
            if found is None or any(_is_other_argument(each, guess, parameter) for each in values_in(found)):
                return None
            value = yield from self._id_in(found, guess, parameter)
        if not _is_code(value) or not evidence_of([as_text(found)]).states(value):
            return None
        if as_text(value) in map(as_text, guess.written.arguments.values()):
            return None
        tool = self.tools[guess.written.name]
        if not (is_named_as_id(parameter) or (yield from self.questions.takes_an_id(tool, parameter))):
            return None
        return Attempt(tool.name, {**guess.written.arguments, parameter: value})

    def _record_meant(self, records: list[Any], guess: Call, parameter: str, finding: Call) -> Steps[Any]:
        """The one record whose name fits what the model takes for the name in the message.

        A name that only stands in the message is not enough, as in "Delete Bob, but keep Anna". Nor is a shared word.
        """
        guessed = as_text(guess.written.arguments.get(parameter)).replace("_", " ")
        searched = [each for each in finding.written.arguments.values() if isinstance(each, str)]
        named = [record for record in records if holds(self.message, name_of(record))]
        if guess.state == "failed":  # the guess was a name, or else the tool had another reason
            fitting = [record for record in records if is_called(record, guessed)]
        elif searched:
            fitting = [record for record in records if any(is_called(record, each) for each in searched)]
            fitting = fitting or [record for record in named if any(holds(each, name_of(record)) for each in searched)]
        elif named:
            words = yield from self.questions.words_for(parameter, guess.written.name, self.message)
            fitting = [record for record in named if holds(words, name_of(record)) or holds(name_of(record), words)]
        else:
            return None
        return fitting[0] if len(fitting) == 1 else None  # among several, a model would just take the first

    def _id_in(self, record: Any, guess: Call, parameter: str) -> Steps[Any]:
        if isinstance(record, dict) and parameter in record:
            return record[parameter]
        shown = clipped(dumps(record), _MOST_SHOWN)
        question = f'{shown}\nWhich of these values is the "{parameter}" for {guess.written.name}?'
        return (yield from self.questions.value(question, parameter, {"type": ["string", "integer"]}))


def _may_be_an_id(tool: Tool, name: str) -> bool:
    return name in tool.schema.get("required", ()) and any(
        option.type in ("string", "integer")
        and option.values is None
        and option.schema.get("format") not in _FORMATS_OF_TIME
        for option in below(tool.binding.shape.options, name)
    )


def _is_other_argument(name: Any, guess: Call, parameter: str) -> bool:
    """The call then already says which thing is meant, and the parameter is for a new value, such as its address."""
    others = (value for key, value in guess.written.arguments.items() if key != parameter)
    return as_text(name).casefold() in (as_text(value).casefold() for value in others)


def _is_code(value: Any) -> bool:
    return value > 0 if type(value) is int else isinstance(value, str) and bool(CODE.fullmatch(value))
