"""Typed answers. The type becomes the one parameter of a tool, so fitting and the interview serve it unchanged."""

import re
from contextlib import suppress
from typing import Any

from ..bridge import Ask, GaveUp, Interview, Signal, bare_value, coerce, signal_or_value, validate
from ..limits import Limits
from ..reader import Broken, Literals, Text, Unfit, escape_markup, read
from ..schema import as_text, heading, outline
from ..steps import Steps
from ..tools import Tool


class TypedAnswer:
    def __init__(self, returns: Any) -> None:
        def returns_(answer: Any) -> Any:
            return answer

        returns_.__annotations__ = {"answer": returns}
        self._tool = Tool(returns_, name="returns")
        self._options = self._tool._shape.fields["answer"].options
        self._is_text = returns is str

    def instructions(self) -> str:
        if self._is_text:
            return ""
        lines = [heading("Give the final answer as JSON and nothing else", self._options), *outline(self._options)]
        return escape_markup("\n".join(lines))

    def is_answer(self, text: str, limits: Limits) -> bool:
        is_json = text.lstrip("`json \n").startswith(("{", "["))
        return is_json and not self._is_text and not validate(self._tool, self._draft(text, limits))[1]

    def complete(self, text: str, ask: Ask, limits: Limits) -> Steps[tuple[str, Any]]:
        """The answer that the text holds, mended by questions, as text and as a value. Raises GaveUp."""
        draft = self._draft(text, limits)
        arguments, faults = validate(self._tool, draft)
        if faults:
            draft = {} if any(fault.kind == "unknown" for fault in faults) else draft
            yield from Interview(self._tool, draft, "The final answer", ask, limits).run()
            arguments, faults = validate(self._tool, draft)
            if faults:
                raise GaveUp("; ".join(map(str, faults)))
            text = as_text(arguments["answer"])
        return text, self._tool._decode(arguments)["answer"]

    def _draft(self, text: str, limits: Limits) -> dict[str, Any]:
        written = text if self._is_text else self._written(text, limits)
        return {} if isinstance(written, Signal) else {"answer": coerce(written, self._options, limits, 1)}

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
        if types <= {"object", "array", "null"} and not value.startswith(("{", "[", "<")):
            return _announced_json(value, limits)
        is_free_text = any(each.schema.keys() == {"type"} and each.type == "string" for each in self._options)
        return Text(text) if is_free_text and text == value + "." else value


def _announced_json(text: str, limits: Limits) -> Any:
    """The object or array in "Here it is: {...}". A bracket in mid-sentence, such as a footnote's, is prose."""
    if found := re.search(r"[:\n] *([{\[])", text):
        reader = Literals(text, found.start(1), limits.depth)
        with suppress(Broken):
            value = reader.value()
            if not set(text[: found.start(1)] + text[reader.at :]) & set("{["):
                return value
    return Unfit(None, "the answer was not one JSON value")
