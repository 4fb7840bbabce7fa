"""Short questions to a small model. Each stands alone: with the chat in view, the model says what seems wanted."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from ..limits import Limits
from ..reader import escape_markup
from ..schema import Schema, one_line
from ..steps import Steps
from ..tools import Tool
from ._answers import json_in
from ._interview import Ask


@dataclass
class Questions:
    ask: Ask
    limits: Limits

    def values(self, question: str, schema: Schema) -> Steps[dict[str, Any]]:
        answer = json_in((yield from self.ask(escape_markup(question), schema)).text, self.limits)
        return answer if isinstance(answer, dict) else {}

    def value(self, question: str, key: str, schema: Schema) -> Steps[Any]:
        whole = {"type": "object", "properties": {key: schema}, "required": [key]}
        answer = yield from self.values(f'{question}\nReply with one line of JSON, with the key "{key}".', whole)
        return answer.get(key)

    def tool_that_finds(self, parameter: str, needing: str, message: str, tools: list[Tool]) -> Steps[Tool | None]:
        question = f"First we must find the {parameter} for {needing}. Which tool searches or lists such things?"
        names = [tool.name for tool in tools]
        name = yield from self.value(f"{message}\n\n{question}\n{_listing(tools)}", "tool", {"enum": names})
        return next((tool for tool in tools if tool.name == name), None)

    def only_reads(self, tool: Tool) -> Steps[bool]:
        if tool.read_only or not tool.description:
            return tool.read_only
        kind = yield from self.value(
            f"A function is described as follows.\n{tool.name}: {one_line(tool.description)}\n\n"
            'Does it carry out an "action" that has an effect, or is it a "lookup" that only searches or shows '
            "information?",
            "kind",
            {"enum": ["action", "lookup"]},
        )
        return bool(kind == "lookup")

    def words_for(self, parameter: str, needing: str, message: str) -> Steps[str]:
        question = f"{needing} needs the {parameter} of one thing. Copy the words of my message that say which one."
        words = yield from self.value(f"{message}\n\n{question}", "words", {"type": "string"})
        return words.replace("_", " ") if isinstance(words, str) else ""

    def takes_an_id(self, tool: Tool, parameter: str) -> Steps[bool]:
        kind = yield from self.value(
            f"A function is described as follows.\n{tool.name}: {one_line(tool.description)}\n\n"
            f'Is its parameter "{parameter}" an "identifier" such as a number, a code or an address, or is it an '
            '"amount", or a "message"?',
            "kind",
            {"enum": ["identifier", "amount", "message"]},
        )
        return bool(kind == "identifier")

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
