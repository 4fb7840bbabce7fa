"""Typed answers. The type becomes the one parameter of a tool, so coercion and the interview serve it unchanged."""

import json
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ..calls import (
    Ask,
    Checked,
    GaveUp,
    Grounding,
    Interview,
    Signal,
    Sources,
    bare_value,
    below,
    coerce,
    json_in,
    only_reading,
    signal_in,
    takes_free_text,
    validate,
    value_at,
)
from ..events import Partial
from ..limits import Limits
from ..messages import Reply
from ..reader import Text, Unfit, escape_markup, read
from ..schema import Fault, Path, Schema, Shape, as_text, heading, outline
from ..steps import Steps
from ..tools import Tool, without_marks

_MAX_FAULTS_ASKED = 2  # with more, one request for the whole answer is cheaper than a question for each
_MAX_FAULTS_TOLD = 10
_STARTS_AS_JSON = re.compile(r"\s*+`*+(?:json)?\s*+[{\[]", re.IGNORECASE)
_JSON_AMONG_WORDS = re.compile(r"""\{\s*+["'}]|\[\s*+["{]""")


class NoValue(Exception):
    """No answer of the type could be had. `is_unfinished` says that the questions were given up."""

    def __init__(self, faults: list[Fault], *, is_unfinished: bool = False) -> None:
        super().__init__("; ".join(map(str, faults)))
        self.faults, self.is_unfinished = faults, is_unfinished


class _AnswerInterview(Interview):
    checks_unmarked_answers = False  # a typed answer is the model's own to write


class TypedAnswer:
    """How an answer of one type is asked for, read and mended."""

    def __init__(self, returns: Any, limits: Limits) -> None:
        def returns_(answer: Any) -> Any:
            return answer

        returns_.__annotations__ = {"answer": returns}
        self._tool, self._limits = Tool(returns_, name="returns"), limits
        self._options = self._tool.binding.shape.fields["answer"].options
        self._is_text = returns is str
        self._may_be_none = any(option.type == "null" for option in self._options)
        self._is_object = [option.type for option in self._options] == ["object"]
        # If the key "answer" may be the value's own, a wrapper around the value could not be told from it.
        self._may_be_wrapped = not any(o.type in ("object", None) and o.child("answer") for o in self._options)

    @property
    def schema(self) -> Schema | None:
        """What a server may hold the model to. Servers want an object, so any other answer is put in one."""
        if not self._is_object:
            return self._tool.schema if self._may_be_wrapped and not self._is_text else None
        schema = dict(without_marks(self._options[0].schema))
        if definitions := self._tool.schema.get("$defs"):
            schema["$defs"] = definitions
        return schema

    def instructions(self) -> str:
        if self._is_text:
            return ""
        lines = [heading("Give the final answer as JSON and nothing else", self._options), *outline(self._options)]
        return escape_markup("\n".join(lines))

    def is_answer(self, text: str, *, names_a_tool: bool) -> bool:
        """Whether text that reads as a call is the answer.

        Any call fits a type such as `dict[str, Any]`, so a whole call to a real tool must have the type's own keys.
        """
        if self._is_text or (value := json_in(text, self._limits)) is None:
            return False
        return _is_record(value, self._options) if names_a_tool else _may_become(value, self._options)

    def value_of(self, text: str) -> Any:
        """The value of an answer that was accepted before, as in a saved chat."""
        checked = validate(self._tool, self._draft(text))
        if checked.faults:
            raise ValueError(f"This turn's answer does not fit the type given as returns: {checked.faults[0]}")
        return checked.values["answer"]

    def partial_value(self, value: Any) -> Any:
        """The beginning of an answer, or None if the value is something else, such as a call."""
        if self._is_wrapper(value):
            value = value["answer"]
        return value if not self._is_text and _may_become(value, self._options) else None

    def complete(
        self, text: str, sources: Sources, ask: Ask, correct: Callable[[str], Steps[Reply]]
    ) -> Steps[tuple[str, Any]]:
        """The answer that the text holds, as text and as a value. Raises NoValue.

        A few bad values are asked for one by one. Any other fault gets one request for a corrected answer.
        """
        draft, grounding = self._new_draft(text, sources), Grounding(sources)
        checked = validate(self._tool, draft)
        was_mended = bool(checked.faults)
        try:
            if checked.faults and self._is_worth_questions(checked, text):
                interview = _AnswerInterview(self._tool, draft, "The final answer", ask, self._limits, grounding)
                checked = yield from interview.run(checked)
            if checked.faults:
                checked = self._corrected((yield from correct(_complaint(checked.faults))), checked, sources)
        except GaveUp as reason:
            last = Fault(("answer",), str(reason).removeprefix("answer: "))
            raise NoValue([*checked.faults, last], is_unfinished=True) from None
        if faults := checked.faults or grounding.made_up(self._tool, checked.arguments):
            raise NoValue(faults)
        if was_mended:
            text = as_text(checked.arguments["answer"])
        return text, checked.values["answer"]

    def _new_draft(self, text: str, sources: Sources) -> dict[str, Any]:
        """For a type such as `str | None`, bare words that nobody said may mean that there is no text to give."""
        draft = self._draft(text)
        if self._may_be_none and draft["answer"] == text and not sources.evidence_for(text).states(text):
            return {"answer": Unfit(text, "is no JSON value of the type")}
        return draft

    def _is_worth_questions(self, checked: Checked, text: str) -> bool:
        """Questions mend a few single values, and collect an answer from a model that writes no JSON of the type.

        Asked for JSON, a small model writes an object with a key of its own. A question names the key.
        """
        takes_object = any(option.type in ("object", None) for option in self._options)
        is_stray_object = isinstance(checked.arguments["answer"], dict) and not takes_object
        if (is_stray_object or not _has_json(text)) and all(fault.path == ("answer",) for fault in checked.faults):
            return not self._may_be_none  # no question offers None
        return len(checked.faults) <= _MAX_FAULTS_ASKED and all(
            fault.kind in ("missing", "invalid") and self._is_single_value(checked.arguments, fault.path)
            for fault in checked.faults
        )

    def _is_single_value(self, arguments: Any, path: Path) -> bool:
        options = self._tool.binding.shape.options
        for step in path:
            options = below(options, step)
        if len(path) == 1 or any(option.type in ("array", "object") for option in options):
            return False
        with suppress(LookupError):
            return not isinstance(value_at(arguments, path), dict | list)
        return True

    def _is_wrapper(self, value: Any) -> bool:
        return self._may_be_wrapped and isinstance(value, dict) and list(value) == ["answer"]

    def _corrected(self, reply: Reply, before: Checked, sources: Sources) -> Checked:
        if reply.finish != "stop":
            cut_off = Fault(("answer",), "the corrected answer was cut off or refused")
            return before._replace(faults=[*before.faults, cut_off])
        after = validate(self._tool, self._new_draft(text := read(reply.text, None, self._limits).text, sources))
        if not after.faults:
            return after._replace(faults=[*_lost_items(before.arguments, after.arguments, (), _Blamed(before.faults))])
        return after if _has_json(text) else after._replace(faults=before.faults + after.faults)

    def _draft(self, text: str) -> dict[str, Any]:
        written = text if self._is_text else self._written(text)
        return {"answer": coerce(written, self._options, self._limits, 1)}

    def _written(self, text: str) -> Any:
        options, limits = self._options, self._limits
        if text.startswith("<") and len(attempts := read(text, {}, limits).attempts) == 1 and not attempts[0].problem:
            arguments = attempts[0].arguments
            return arguments["answer"] if list(arguments) == ["answer"] else arguments
        found, may_be_text = json_in(text, limits), takes_free_text(options)
        if self._is_wrapper(found):
            return found["answer"]
        if found is not None and not (may_be_text and self._is_prose_with(found, text)):
            return found
        if not isinstance(bare := bare_value(text, ("answer",), limits), Text):
            return bare
        signal = signal_in(bare, options)
        if signal is Signal.NOTHING and any(option.admits(None) for option in options):
            return None
        is_data = all(option.type in ("object", "array", "null") for option in options)
        if signal or not bare or (is_data and not bare.startswith("<")):
            return Unfit(text, "is no JSON value of the type")
        return bare if (value := only_reading(bare, options)) is None else value

    def _is_prose_with(self, found: Any, text: str) -> bool:
        """Where text is an answer too, whether the JSON in it is only a part of that text."""
        takes_data = any(option.type in ("object", "array", None) for option in self._options)
        return not takes_data or not (_STARTS_AS_JSON.match(text) or _is_record(found, self._options))


def _has_json(text: str) -> bool:
    """Whether the model tried to write JSON, well or not."""
    return bool(_STARTS_AS_JSON.match(text) or _JSON_AMONG_WORDS.search(text))


class _Blamed:
    """The paths that faults are at, and those that they are at or inside."""

    def __init__(self, faults: list[Fault]) -> None:
        self.at = {fault.path for fault in faults}
        self.inside = {path[:end] for path in self.at for end in range(len(path) + 1)}


def _lost_items(before: Any, after: Any, path: Path, blamed: _Blamed) -> Iterator[Fault]:
    """Lists that a correction has cut short: asked to mend one row of many, a model may send that row alone."""
    if path in blamed.at:
        return
    if isinstance(before, dict) and isinstance(after, dict):
        for key in filter(after.__contains__, before):
            yield from _lost_items(before[key], after[key], (*path, key), blamed)
    elif isinstance(before, list) and isinstance(after, list):
        if len(after) < sum((*path, place) not in blamed.inside for place in range(len(before))):
            yield Fault(path, f"the corrected answer kept only {len(after):,} of the {len(before):,} items")
        elif len(after) == len(before):
            for place, (old, new) in enumerate(zip(before, after, strict=True)):
                yield from _lost_items(old, new, (*path, place), blamed)


def _is_record(value: Any, options: list[Shape]) -> bool:
    """Whether the value, or a list's first item, is an object whose keys are all fields of its type, or just "name"."""
    if isinstance(value, dict) and list(value) == ["name"]:
        return True
    if isinstance(value, list) and value:
        items = [child for option in options if option.type == "array" and (child := option.child(0))]
        return any(_is_record(value[0], item.options) for item in items)
    return isinstance(value, dict) and any(value.keys() <= option.properties.keys() for option in options)


def _complaint(faults: list[Fault]) -> str:
    lines = [f"- {fault}" for fault in faults[:_MAX_FAULTS_TOLD]]
    if len(faults) > len(lines):
        lines.append(f"- and {len(faults) - len(lines):,} more like these")
    return escape_markup("\n".join(["That answer does not fit:", *lines, "Give the whole answer again, corrected."]))


def _may_become(value: Any, options: list[Shape]) -> bool:
    """Whether an unfinished value has the right keys. In a list, the first item tells."""
    if isinstance(value, list):
        items = [child for option in options if option.type in ("array", None) and (child := option.child(0))]
        return any(not value or _may_become(value[0], item.options) for item in items)
    if isinstance(value, dict):
        return any(option.type in ("object", None) and all(map(option.child, value)) for option in options)
    return True


# The value in a reply that is still being written

_START = re.compile(r"\s*+(?:[^`<\[{]*+(?:```\w*+\s*+|(?<=[:\uff1a\n])|(?<=: )))?(?=[\[{])")
_END_OF_REASONING = re.compile(r"(?i)</(?:\w+:)?think(?:ing)?>|\[/THINK\]")
# A string, whole or as far as its escapes are; a bracket; or a number or word that is known to have ended.
_TOKEN = re.compile(
    r'"(?:[^"\\]++|\\u[dD][89abAB]\w\w\\u\w{4}|\\u(?![dD][89abAB])\w{4}|\\[^u])*+(?P<closed>"?)'
    r"|[\[\]{},:]|[\w.+-]++(?=[\s,\]}])"
)
_GROWTH = 1.125


class PartialJson:
    """Gives a new value each time that the text has grown by an eighth, so that all of them cost linear time."""

    def __init__(self, accept: Callable[[Any], Any]) -> None:
        self._accept = accept
        self._pieces: list[str] = []
        self._length, self._due_at = 0, 0.0
        self._last: Any = None

    def feed(self, piece: str) -> Partial | None:
        self._pieces.append(piece)
        self._length += len(piece)
        if self._length < self._due_at:
            return None
        self._pieces, self._due_at = ["".join(self._pieces)], self._length * _GROWTH
        try:
            closed = _closed(self._pieces[0])
            value = self._accept(json.loads(closed, strict=False))
        except (ValueError, RecursionError):
            return None
        if not value or closed == self._last:
            return None
        self._last = closed
        return Partial(value)


def _closed(text: str) -> str:
    """The text up to its last whole value, or into a string, with what is open closed."""
    reasoning = None if _STARTS_AS_JSON.match(text) else _END_OF_REASONING.search(text)
    if not (start := _START.match(text, reasoning.end() if reasoning else 0)):
        return ""
    closers: list[str] = []
    end, quote, previous = start.end(), "", ""
    for token in _TOKEN.finditer(text, start.end()):
        first = token[0][0]
        is_key = closers[-1:] == ["}"] and previous in "{,"
        if first in "[{":
            closers.append("]" if first == "[" else "}")
        elif first in "]}":
            closers.pop()
        if first in "[]{}" or not (first in ",:" or is_key):
            end, quote = token.end(), '"' if token["closed"] == "" else ""
        if not closers or token["closed"] == "":
            break
        previous = first
    return text[start.end() : end] + quote + "".join(reversed(closers))
