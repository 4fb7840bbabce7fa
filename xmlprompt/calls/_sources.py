"""What has been said in a conversation by anyone but the model, and who said it."""

import html
import json
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..messages import RESULT_LEAD, Message, Origin, ResultPart, Role, Source
from ..prompts import class_options, render

if TYPE_CHECKING:
    from ._evidence import Evidence

Conversation = str | Iterable[Any]

_ORIGINS: dict[Role, Origin] = {"system": "program", "user": "user", "tool": "tool"}
_XML_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-fA-F]{1,6});")


class Sources:
    """The sources of one conversation, gathered only if something asks for them.

    Args:
        gather: None if the app gave no conversation.
    """

    def __init__(self, gather: Callable[[], Iterable[Source]] | None) -> None:
        self._gather = gather

    @cached_property
    def _all(self) -> list[Source]:
        return list(self._gather()) if self._gather else []

    @cached_property
    def evidence(self) -> "Evidence | None":
        from ._evidence import Evidence  # its patterns are compiled only for programs that need them

        return Evidence(source.text for source in self._all) if self._gather else None

    def texts(self, *origins: Origin) -> Iterator[str]:
        return (source.text for source in self._all if source.origin in origins)

    def names_tag(self, word: str) -> bool:
        """Whether the app or the user has written this tag, as they do to ask for it."""
        return word.casefold() in self._tags

    @cached_property
    def _tags(self) -> set[str]:
        return {tag.casefold() for text in self.texts("program", "user") for tag in re.findall(r"<([\w:-]+)", text)}


def sources_of(message: Message) -> Iterator[Source]:
    for part in message.parts if message.role in _ORIGINS else ():
        if isinstance(part, str):
            yield from _spellings(_ORIGINS[message.role], part)
        elif isinstance(part, ResultPart):
            for source in part.sources:
                yield from _spellings(*source)
            if part.origin != "library":
                yield from _spellings(part.origin, _data_in(part.content))


def _data_in(content: str) -> Any:
    """The data as the model got it, which may have been cut."""
    with suppress(ValueError, RecursionError):
        if isinstance(result := json.loads(content), dict) and "success" in result:
            return result.get("data")
    return content


def _spellings(origin: Origin, value: Any) -> Iterator[Source]:
    """The keys and values in JSON data. Where escapes hide what a text says, the model may copy either spelling."""
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            waiting += reversed([*value, *value.values()])
        elif isinstance(value, list):
            waiting += reversed(value)
        elif value is not None:
            yield Source(origin, text := str(value))
            if _XML_ESCAPE.search(text):
                yield Source(origin, _unescaped(text))
            if text.startswith(("{", "[")) and "\\" in text:
                with suppress(ValueError, RecursionError):
                    waiting.append(json.loads(text))


def _unescaped(text: str) -> str:
    return _XML_ESCAPE.sub(lambda found: html.unescape(found[0]), text)


# An app with its own loop passes the conversation in whatever shape it keeps it

# Any other role is taken for the model's own, so that a name which we don't know never makes its words a source.
_ROLES: dict[str, Role] = {
    **{"system": "system", "developer": "system", "user": "user", "human": "user"},
    **dict.fromkeys(("tool", "function", "function_call_output", "custom_tool_call_output", "mcp_call"), "tool"),
}
_RESULT = re.compile(rf'(?:{RESULT_LEAD}\S{{1,200}}: )?(?=\{{"success": )')


def app_sources(conversation: Conversation, instructions: Callable[[], str]) -> Iterator[Source]:
    """Such an app hands back as plain text what the bridge gave it: the instructions, and results as JSON."""
    own_lines = set(filter(None, map(str.strip, instructions().split("\n"))))
    for message in messages_of(conversation):
        if message.role not in _ORIGINS or not message.text:
            yield from sources_of(message)
            continue
        lines, results = [], list[dict[str, Any]]()
        for line in message.text.split("\n"):
            if _unescaped(line).strip() not in own_lines:
                lines.append(_without_results(line, results))
        yield from _spellings(_ORIGINS[message.role], "\n".join(lines))
        for result in results:
            yield from _spellings("user", result.pop("from_user", None))
            if result.get("origin") != "library":
                yield from _spellings("tool", [result[key] for key in result if key not in ("success", "note")])


def _without_results(line: str, results: list[dict[str, Any]]) -> str:
    """The line without the results in it, which are added to `results`."""
    line = _unescaped(line) if "{&quot;success&quot;: " in line else line
    at, rest = 0, []
    with suppress(ValueError, RecursionError):
        while start := _RESULT.search(line, at):
            result, end = json.JSONDecoder().raw_decode(line, start.end())
            results.append(result)
            rest.append(line[at : start.start()])
            at = end
    return "\n\n".join([*rest, line[at:]])


def messages_of(conversation: Conversation) -> tuple[Message, ...]:
    """An app's own messages, with only the text of each."""
    is_one = (
        isinstance(conversation, str | Mapping) or _is_prompt(conversation) or not isinstance(conversation, Iterable)
    )
    return tuple(map(_message, [conversation] if is_one else conversation))


def _message(given: Any) -> Message:
    if isinstance(given, Message):
        return given
    if isinstance(given, str) or _is_prompt(given):
        role, content = "user", given
    elif type(given) in (tuple, list) and len(given) >= 2:
        role, content = given[:2]
    else:
        role, content = _field(given, "role", "type"), _field(given, "content", "parts", "output", "text")
    return Message(_ROLES.get(str(getattr(role, "value", role)).strip().lower(), "assistant"), (_text(content),))


def _text(content: object) -> str:
    if isinstance(content, str):
        return content
    if isinstance(content, list | tuple):
        return "\n".join(map(_text, content))
    if _is_prompt(content) or is_dataclass(content):
        return render(content)
    if (inner := _field(content, "text", "content")) is not None:
        return _text(inner)
    is_data = isinstance(content, Mapping) and "type" not in content  # and not a part, such as an image
    return json.dumps(content, ensure_ascii=False, default=str) if is_data else ""


def _field(holder: object, *names: str) -> Any:
    values = (holder.get(name) if isinstance(holder, Mapping) else getattr(holder, name, None) for name in names)
    return next((value for value in values if value is not None), None)


def _is_prompt(value: object) -> bool:
    """Other dataclasses are not taken for the user's words, since a reply or a call is one too."""
    return class_options(type(value)) is not None
