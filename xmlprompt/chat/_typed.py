"""Typed answers. The type becomes the one parameter of a tool, so fitting and the interview serve it unchanged."""

from typing import Any

from .._work import Steps
from ..bridge._answers import bare_value
from ..bridge._feedback import defused
from ..bridge._fit import fit, judge
from ..bridge._instructions import heading, outline
from ..bridge._interview import Ask, GaveUp, Interview
from ..bridge._limits import Limits
from ..bridge._literals import Broken, Literals, Text, Unfit
from ..bridge._reader import read
from ..tools._tool import Tool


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
        return defused("\n".join(lines))

    def value(self, text: str, ask: Ask, limits: Limits) -> Steps[Any]:
        """The answer that the text holds, mended by questions. Raises GaveUp."""
        draft = {"answer": text if self._is_text else fit(self._written(text, limits), self._options, limits, 1)}
        yield from Interview(self._tool, draft, "The final answer", ask, limits).run()
        arguments, faults = judge(self._tool, draft)
        if faults:
            raise GaveUp("; ".join(map(str, faults)))
        return self._tool._decode(arguments)["answer"]

    def _written(self, text: str, limits: Limits) -> Any:
        if text.startswith("<") and len(attempts := read(text, {}, limits).attempts) == 1 and not attempts[0].problem:
            arguments = attempts[0].arguments
            return arguments["answer"] if list(arguments) == ["answer"] else arguments
        value = bare_value(text, ("answer",), self._options, limits)
        if isinstance(value, Text) and all(option.type in ("object", "array", "null") for option in self._options):
            return _only_json_in(value, limits) or value
        return value


def _only_json_in(text: str, limits: Limits) -> Any:
    """The object or array in "Here it is: {...}", if there is just one."""
    start = min((at for at in map(text.find, "{[") if at >= 0), default=len(text))
    reader = Literals(text, start, limits.depth)
    try:
        value = reader.value()
    except Broken:
        return None
    return Unfit(None, "more than one answer was given") if set(text[reader.at :]) & set("{[") else value
