"""Typed answers. The type becomes the one parameter of a tool, so coercion and the interview serve it unchanged."""

import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

from ..bridge import Ask, GaveUp, Interview, Signal, bare_value, coerce, signal_or_value, validate
from ..limits import Limits
from ..messages import Reply
from ..reader import Broken, Literals, Text, Unfit, escape_markup, read, whole_value
from ..schema import Fault, Path, Schema, Shape, as_text, heading, outline
from ..steps import Steps
from ..tools import Tool

_MAX_FAULTS_ASKED = 2  # with more, one request for the whole answer is cheaper than a question for each
_MAX_FAULTS_TOLD = 10
# How pydantic words a validator's refusal. It reports one on a single field even if the rule spans several.
_FROM_A_VALIDATOR = ("Value error,", "Assertion failed,")
_STARTS_AS_JSON = re.compile(r"\s*+`*+(?:json)?\s*+[{\[]", re.IGNORECASE)
_JSON_AMONG_WORDS = re.compile(r"""\{\s*+["'}]|\[\s*+["{]""")


class NoValue(Exception):
    """No answer of the type could be had. `is_unfinished` says that the questions were given up."""

    def __init__(self, faults: list[Fault], *, is_unfinished: bool = False) -> None:
        super().__init__("; ".join(map(str, faults)))
        self.faults, self.is_unfinished = faults, is_unfinished


class TypedAnswer:
    """How an answer of one type is asked for, read and mended."""

    def __init__(self, returns: Any, limits: Limits) -> None:
        def returns_(answer: Any) -> Any:
            return answer

        returns_.__annotations__ = {"answer": returns}
        self._tool, self._limits = Tool(returns_, name="returns"), limits
        self._options = self._tool._shape.fields["answer"].options
        self._is_text = returns is str
        self._is_object = [option.type for option in self._options] == ["object"]
        # If the key "answer" may be the value's own, a wrapper around the value could not be told from it.
        self._may_be_wrapped = not any(o.type in ("object", None) and o.child("answer") for o in self._options)

    @property
    def schema(self) -> Schema | None:
        """What a server may hold the model to. Servers want an object, so any other answer is put in one."""
        if not self._is_object:
            return self._tool.schema if self._may_be_wrapped and not self._is_text else None
        definitions = self._tool.schema.get("$defs")
        return self._options[0].schema | ({"$defs": definitions} if definitions else {})

    def instructions(self) -> str:
        if self._is_text:
            return ""
        lines = [heading("Give the final answer as JSON and nothing else", self._options), *outline(self._options)]
        return escape_markup("\n".join(lines))

    def is_answer(self, text: str, *, names_a_tool: bool) -> bool:
        """Whether text that reads as a call is the answer.

        Any call fits a type such as `dict[str, Any]`, so a whole call to a real tool must have the type's own keys.
        """
        if self._is_text or not _STARTS_AS_JSON.match(text):
            return False
        arguments, faults = validate(self._tool, self._draft(text))
        return not faults and (not names_a_tool or _is_record(arguments["answer"], self._options))

    def value_of(self, text: str) -> Any:
        """The value of an answer that was accepted before, as in a saved chat."""
        arguments, faults = validate(self._tool, self._draft(text))
        if faults:
            raise ValueError(f"This turn's answer does not fit the type given as returns: {faults[0]}")
        return self._tool._decode(arguments)["answer"]

    def partial_value(self, value: Any) -> Any:
        """The beginning of an answer, or None if the value is something else, such as a call."""
        if self._is_wrapper(value):
            value = value["answer"]
        return value if not self._is_text and _may_become(value, self._options) else None

    def complete(self, text: str, ask: Ask, correct: Callable[[str], Steps[Reply]]) -> Steps[tuple[str, Any]]:
        """The answer that the text holds, as text and as a value. Raises NoValue.

        A few bad values are asked for one by one. Any other fault gets one request for a corrected answer.
        """
        draft = self._draft(text)
        arguments, faults = validate(self._tool, draft)
        if not faults:
            return text, self._tool._decode(arguments)["answer"]
        try:
            if not self._concern_the_whole(faults, arguments, text):
                yield from Interview(self._tool, draft, "The final answer", ask, self._limits).run()
                arguments, faults = validate(self._tool, draft)
            if faults:
                arguments, faults = self._corrected((yield from correct(_complaint(faults))), arguments, faults)
        except GaveUp as reason:
            last = Fault(("answer",), str(reason).removeprefix("answer: "))
            raise NoValue([*faults, last], is_unfinished=True) from None
        if faults:
            raise NoValue(faults)
        return as_text(arguments["answer"]), self._tool._decode(arguments)["answer"]

    def _concern_the_whole(self, faults: list[Fault], arguments: Any, text: str) -> bool:
        """Whether no few questions would do.

        So it is with a stray key, a rule over several values, broken JSON, or JSON that lacks a whole list or object.
        """

        def holds_others(path: Path) -> bool:
            value, options = arguments, self._tool._shape.options
            for step in path:
                options = [each for option in options if (child := option.child(step)) for each in child.options]
            is_container = any(option.type in ("array", "object") for option in options)
            if _has_json(text) if is_container else len(path) == 1 and _STARTS_AS_JSON.match(text):
                return True
            with suppress(LookupError, TypeError):
                for step in path:
                    value = value[step]
                return isinstance(value, dict | list)
            return False

        return len(faults) > _MAX_FAULTS_ASKED or any(
            fault.kind == "unknown" or fault.message.startswith(_FROM_A_VALIDATOR) or holds_others(fault.path)
            for fault in faults
        )

    def _is_wrapper(self, value: Any) -> bool:
        return self._may_be_wrapped and isinstance(value, dict) and list(value) == ["answer"]

    def _corrected(self, reply: Reply, before: Any, faults: list[Fault]) -> tuple[Any, list[Fault]]:
        if reply.finish != "stop":
            return None, [*faults, Fault(("answer",), "the corrected answer was cut off or refused")]
        arguments, new_faults = validate(self._tool, self._draft(text := read(reply.text, None, self._limits).text))
        if not new_faults:
            return arguments, list(_lost_items(before, arguments, (), _Blamed(faults)))
        return arguments, new_faults if _has_json(text) else faults + new_faults

    def _draft(self, text: str) -> dict[str, Any]:
        written = text if self._is_text else self._written(text, self._limits)
        return {} if isinstance(written, Signal) else {"answer": coerce(written, self._options, self._limits, 1)}

    def _written(self, text: str, limits: Limits) -> Any:
        if text.startswith("<") and len(attempts := read(text, {}, limits).attempts) == 1 and not attempts[0].problem:
            arguments = attempts[0].arguments
            return arguments["answer"] if list(arguments) == ["answer"] else arguments
        types = {option.type for option in self._options}
        value = signal_or_value(bare_value(text, ("answer",), self._options, limits), self._options)
        if value is Signal.NOTHING and "null" in types:
            return None
        if not isinstance(value, Text):
            return value
        if self._is_wrapper(whole := whole_value(value, limits.depth)):
            return whole["answer"]
        if types <= {"object", "array", "null"} and not value.startswith(("{", "[", "<")):
            announced = _announced_json(value, limits)
            return announced["answer"] if self._is_wrapper(announced) else announced
        is_free_text = any(each.schema.keys() == {"type"} and each.type == "string" for each in self._options)
        return Text(text) if is_free_text and text == value + "." else value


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
    lines += [f"- and {len(faults) - len(lines):,} more like these"] if len(faults) > len(lines) else []
    return escape_markup("\n".join(["That answer does not fit:", *lines, "Give the whole answer again, corrected."]))


def _may_become(value: Any, options: list[Shape]) -> bool:
    """Whether an unfinished value has the right keys. In a list, the first item tells."""
    if isinstance(value, list):
        items = [child for option in options if option.type in ("array", None) and (child := option.child(0))]
        return any(not value or _may_become(value[0], item.options) for item in items)
    if isinstance(value, dict):
        return any(option.type in ("object", None) and all(map(option.child, value)) for option in options)
    return True


def _announced_json(text: str, limits: Limits) -> Any:
    """The object or array in "Here it is: {...}". A bracket in mid-sentence, such as a footnote's, is prose."""
    if found := re.search(r"[:\n][ \t]*+([{\[])", text):
        reader = Literals(text, found.start(1), limits.depth)
        with suppress(Broken):
            value = reader.value()
            if not set(text[: found.start(1)] + text[reader.at :]) & set("{["):
                return value
    return Unfit(None, "the answer was not one JSON value")
