"""Looking up an id that a small model has guessed, and making its call again with the right one.

Told to do that, such a model asks the user or claims success, whatever the wording. Asked which tool finds the id, it
knows. So the model answers short questions, and the library builds both calls.
"""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ..limits import Limits
from ..messages import ToolError
from ..reader import Attempt, escape_markup
from ..schema import Schema, as_text, clipped, dumps, one_line
from ..steps import Steps
from ..tools import Tool
from ._answers import json_in
from ._call import Call
from ._coerce import below
from ._grounding import Grounding, is_named_as_id
from ._interview import Ask
from ._results import report_of
from ._round import Round
from ._sources import Sources, evidence_of
from ._tool_search import SearchTool

_MOST_SHOWN = 2000
_FORMATS_OF_TIME = ("date", "date-time", "time", "duration")
_MEMBER = re.compile(r'"\w+" *:')
_CODE = re.compile(r"(?=.*[\d_@])\S+")
_LETTER = re.compile(r"[^\W\d_]")
_PLURAL_ENDINGS = ("", "s", "es")


@dataclass
class Questions:
    """Short questions to a small model. Each stands alone: with the chat in view, the model says what seems wanted."""

    ask: Ask
    limits: Limits

    def values(self, question: str, schema: Schema) -> Steps[dict[str, Any]]:
        text = (yield from self.ask(escape_markup(question), schema)).text.strip()
        if _MEMBER.match(text):  # with no grammar to hold it, a model may leave out the braces
            text = f"{{{text}}}"
        answer = json_in(text, self.limits)
        return answer if isinstance(answer, dict) else {}

    def value(self, question: str, key: str, schema: Schema) -> Steps[Any]:
        whole = {"type": "object", "properties": {key: schema}, "required": [key]}
        answer = yield from self.values(f'{question}\nReply with one line of JSON, with the key "{key}".', whole)
        return answer.get(key)

    def kind_of(self, tool: Tool, question: str, kinds: list[str]) -> Steps[Any]:
        described = f"A function is described as follows.\n{tool.name}: {one_line(tool.description)}"
        return self.value(f"{described}\n\n{question}", "kind", {"enum": kinds})

    def tools_needed(self, request: str, tools: list[Tool]) -> Steps[list[Any] | None]:
        """Their names, or None if the answer is no list."""
        names = yield from self.value(
            f"Tools:\n{_listing(tools)}\n\nRequest: {request}\n\n"
            "Which tools does the request need? List only those that are necessary.",
            "tools",
            {"type": "array", "items": {"enum": [tool.name for tool in tools]}, "maxItems": len(tools)},
        )
        return names if isinstance(names, list) else None


def _listing(tools: Iterable[Tool]) -> str:
    return "\n".join(f"- {tool.name}: {one_line(tool.description)}" for tool in tools)


@dataclass
class LookUp:
    """Mends the `parameter` of the call `guess`, from the user's `message` and the model's answers."""

    guess: Call
    parameter: str
    finding: Call | None  # the call that has looked it up, once there is one
    message: str
    tools: Mapping[str, Tool]
    questions: Questions

    def next_call(self) -> Steps[Attempt | None]:
        """The look-up after a guess, or the mended call after a look-up. None leaves the next step to the model."""
        return self._mended_call(self.finding) if self.finding else self._finding_call()

    def reminder(self) -> str:
        """After a look-up that has mended nothing, a model would only read out the result, and forget the request."""
        if not self.finding:
            return ""
        assert self.guess.result
        reason = dumps(clipped(self.guess.result.message, _MOST_SHOWN))
        return escape_markup(f"{self.guess.written.name} has not been done: {reason}")

    def _finding_call(self) -> Steps[Attempt | None]:
        if not (tool := (yield from self._finding_tool())):
            return None
        if not (required := tool.binding.shape.required):
            return Attempt(tool.name, {})
        schema = tool.schema
        schema["properties"] = {name: each for name, each in schema.get("properties", {}).items() if name in required}
        arguments = yield from self.questions.values(
            f"{self.message}\n\nWhich {' and '.join(required)} does my message mention, for {tool.name} "
            f"({one_line(tool.description)})? Leave out the other words. Reply with one line of JSON.",
            schema,
        )
        if any(map(self._is_other_argument, arguments.values())):
            return None
        return Attempt(tool.name, arguments)

    def _finding_tool(self) -> Steps[Tool | None]:
        needing = self.guess.written.name
        others = [tool for name, tool in self.tools.items() if name != needing and not tool.approval]
        if any(tool.read_only for tool in self.tools.values() if not isinstance(tool, SearchTool)):
            others = [tool for tool in others if tool.read_only]
        if not others:
            return None
        question = f"First we must find the {self.parameter} for {needing}. Which tool searches or lists such things?"
        choices = {"enum": [tool.name for tool in others]}
        name = yield from self.questions.value(f"{self.message}\n\n{question}\n{_listing(others)}", "tool", choices)
        tool = next((each for each in others if each.name == name), None)
        if not tool or tool.read_only:
            return tool
        question = (
            'Does it carry out an "action" that has an effect, or is it a "lookup" that only searches or shows '
            "information?"
        )
        if tool.description and (yield from self.questions.kind_of(tool, question, ["action", "lookup"])) == "lookup":
            return tool
        return None

    def _mended_call(self, finding: Call) -> Steps[Attempt | None]:
        assert finding.result
        guess, tool = self.guess.written, self.tools[self.guess.written.name]
        value = found = report_of(finding.result).data
        if not (finding.written.arguments and _is_code(found)):  # or the search has returned the bare id
            found = yield from self._record_meant(list(_records_in(found)), finding)
            if found is None or any(map(self._is_other_argument, _values_in(found))):
                return None
            value = yield from self._id_in(found)
        if not _is_code(value) or not evidence_of([as_text(found)]).states(value):
            return None
        if as_text(value) in map(as_text, guess.arguments.values()):
            return None
        if not is_named_as_id(self.parameter):
            question = (
                f'Is its parameter "{self.parameter}" an "identifier" such as a number, a code or an address, '
                'or is it an "amount", or a "message"?'
            )
            kinds = ["identifier", "amount", "message"]
            if (yield from self.questions.kind_of(tool, question, kinds)) != "identifier":
                return None
        return Attempt(tool.name, {**guess.arguments, self.parameter: value})

    def _record_meant(self, records: list[Any], finding: Call) -> Steps[Any]:
        """The one record whose name fits what the model takes for the name in the message.

        A name that only stands in the message is not enough, as in "Delete Bob, but keep Anna". Nor is a shared word.
        """
        searched = [each for each in finding.written.arguments.values() if isinstance(each, str)]
        named = [record for record in records if _holds(self.message, _name_of(record))]
        if self.guess.state == "failed":  # the guess was a name, or else the tool had another reason
            guessed = as_text(self.guess.written.arguments.get(self.parameter)).replace("_", " ")
            fitting = [record for record in records if _is_called(record, guessed)]
        elif searched:
            fitting = [record for record in records if any(_is_called(record, words) for words in searched)]
            fitting = fitting or [each for each in named if any(_holds(words, _name_of(each)) for words in searched)]
        elif named:
            words = yield from self._words_that_name_it()
            fitting = [each for each in named if _holds(words, _name_of(each)) or _holds(_name_of(each), words)]
        else:
            return None
        return fitting[0] if len(fitting) == 1 else None  # among several, a model would just take the first

    def _words_that_name_it(self) -> Steps[str]:
        need = f"{self.guess.written.name} needs the {self.parameter} of one thing."
        question = f"{self.message}\n\n{need} Copy the words of my message that say which one."
        words = yield from self.questions.value(question, "words", {"type": "string"})
        return words.replace("_", " ") if isinstance(words, str) else ""

    def _id_in(self, record: Any) -> Steps[Any]:
        if isinstance(record, dict) and self.parameter in record:
            return record[self.parameter]
        shown = clipped(dumps(record), _MOST_SHOWN)
        question = f'{shown}\nWhich of these values is the "{self.parameter}" for {self.guess.written.name}?'
        return (yield from self.questions.value(question, self.parameter, {"type": ["string", "integer"]}))

    def _is_other_argument(self, name: Any) -> bool:
        """The call then already says which thing is meant, and the parameter is for a new value, like its address."""
        others = (value for key, value in self.guess.written.arguments.items() if key != self.parameter)
        return as_text(name).casefold() in (as_text(value).casefold() for value in others)


def look_up_after(
    rounds: Sequence[Round], message: str, tools: Mapping[str, Tool], sources: Sources, questions: Questions
) -> LookUp | None:
    """For the guess that the last round went wrong over, or has looked up. A tool gets one look-up a turn."""
    finding = None
    if [len(each.calls) for each in rounds[-2:]] == [1, 1] and rounds[-1].in_state("succeeded"):
        finding, rounds = rounds[-1].calls[0], rounds[:-1]
    if not rounds or rounds[-1].in_state("succeeded"):
        return None
    tried = {call.written.name for each in rounds[:-1] for call in each.in_state("refused", "failed")}
    if finding:
        tried.add(finding.written.name)
    for call in rounds[-1].in_state("refused", "failed"):
        if call.written.name not in tried and (tool := tools.get(call.written.name)):
            for name in _doubted(call, tool, sources):
                if _may_be_an_id(tool, name):
                    return LookUp(call, name, finding, message, tools, questions)
    return None


def _doubted(call: Call, tool: Tool, sources: Sources) -> list[str]:
    arguments = call.written.arguments
    if call.state == "refused":
        made_up = Grounding(sources, every_value=True).made_up(tool, arguments)
        missing = [name for name in tool.binding.shape.required if name not in arguments]
        return [*(str(fault.path[0]) for fault in made_up if fault.path), *missing]
    if not (call.result and isinstance(call.result.error, ToolError | None)):  # a crash may have done half its work
        return []
    # A name in place of an id was given by the user, so only the tool can refuse it.
    texts = {name: value for name, value in arguments.items() if isinstance(value, str)}
    return [name for name, text in texts.items() if not any(map(str.isdigit, text))]


def _may_be_an_id(tool: Tool, name: str) -> bool:
    return name in tool.binding.shape.required and any(
        option.type in ("string", "integer")
        and option.values is None
        and option.schema.get("format") not in _FORMATS_OF_TIME
        for option in below(tool.binding.shape.options, name)
    )


def _is_code(value: Any) -> bool:
    return value > 0 if type(value) is int else isinstance(value, str) and bool(_CODE.fullmatch(value))


# The records in a tool's result, and the names by which a user may know them


def _records_in(data: Any) -> Iterator[Any]:
    """Objects and lines of text, however they are wrapped."""
    if isinstance(data, str):
        yield from data.splitlines()
    elif isinstance(data, list):
        yield from (item for item in data if isinstance(item, dict | str))
    elif isinstance(data, dict):
        if lists := [value for value in data.values() if _is_list_of_objects(value)]:
            yield from (item for each in lists for item in each)
        elif all(isinstance(value, dict) for value in data.values()):
            yield from ({**value, "key": key} for key, value in data.items())
        else:
            yield data


def _is_list_of_objects(value: Any) -> bool:
    return isinstance(value, list) and any(isinstance(item, dict) for item in value)


def _values_in(record: Any) -> list[Any]:
    """Those that could tell it from other records."""
    values = record.values() if isinstance(record, dict) else [_name_of(record), *record.split()]
    return [value for value in values if type(value) in (str, int)]


def _name_of(record: Any) -> str:
    """An object's first text that is no code, or a line's longest phrase. A later "open" or "off" names nothing."""
    if not isinstance(record, dict):
        return max(map(str.strip, re.split(r"[^\w ]|\d", str(record))), key=len)
    texts = (value for value in record.values() if isinstance(value, str))
    return next((text for text in texts if _LETTER.search(text) and not _CODE.fullmatch(text)), "")


def _is_called(record: Any, words: str) -> bool:
    """A part of an object's name will do, but not of a line, which may be "Nothing was found for Anna"."""
    name = _name_of(record)
    if any(words.casefold() == name.casefold() + ending for ending in _PLURAL_ENDINGS):
        return True
    return isinstance(record, dict) and _holds(name, words)


def _holds(text: str, words: str) -> bool:
    """Whether the text has these whole words, or their plural."""
    evidence = evidence_of([text])
    return bool(_LETTER.search(words)) and any(evidence.states(words + ending) for ending in _PLURAL_ENDINGS)
