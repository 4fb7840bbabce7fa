"""What has been said in a conversation, and who said it. The model's own words are a source for nothing."""

import html
import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import is_dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from ..messages import RESULT_LEAD, UNTRUSTED, Message, Origin, ResultPart, Role, Source, ToolCall
from ..prompts import class_options, render
from ..untrusted import UntrustedText

if TYPE_CHECKING:
    from ._evidence import Evidence

Conversation = str | Iterable[Any]

_ORIGINS: dict[Role, Origin] = {"system": "program", "user": "user", "tool": "tool"}
_NOT_THE_MODEL: tuple[Origin, ...] = ("user", "program", "tool", *UNTRUSTED)
_XML_ESCAPE = re.compile(r"&(?:amp|lt|gt|quot|apos|#\d{1,7}|#x[\da-fA-F]{1,6});")


class Sources:
    """The sources of one conversation, gathered only if something asks for them.

    Args:
        gather: None if the app gave no conversation.
    """

    def __init__(self, gather: Callable[[], Iterable[Source]] | None) -> None:
        self._gather, self.is_given = gather, gather is not None
        self._evidence: dict[tuple[tuple[Origin, ...], frozenset[str]], Evidence] = {}

    def __iter__(self) -> Iterator[Source]:
        return iter(self._all)

    @cached_property
    def _all(self) -> list[Source]:
        return list(self._gather()) if self._gather else []

    @property
    def evidence(self) -> "Evidence | None":
        return self.evidence_from(*_NOT_THE_MODEL) if self.is_given else None

    def evidence_from(self, *origins: Origin, without_calls: frozenset[str] = frozenset()) -> "Evidence":
        if (key := (origins, without_calls)) not in self._evidence:
            kept = (each.text for each in self._all if each.origin in origins and each.call_id not in without_calls)
            self._evidence[key] = evidence_of(kept)
        return self._evidence[key]

    def evidence_for(self, value: Any, *origins: Origin) -> "Evidence":
        """The texts that can vouch for the value. A result can't if the value was among its call's arguments."""
        echoing = frozenset[str]()
        if self.evidence_from("model").states(value):
            echoing = frozenset(call_id for call_id, written in self._arguments.items() if written.states(value))
        return self.evidence_from(*(origins or _NOT_THE_MODEL), without_calls=echoing)

    def holds(self, search: Callable[[str], object], *origins: Origin) -> bool:
        """Whether `search` finds something in a text that is not the echo of an argument."""
        found = [source for source in self._all if search(source.text)]
        echoing = {source.call_id for source in found if source.origin == "model"}
        return any(source.origin in origins and source.call_id not in echoing for source in found)

    @cached_property
    def _arguments(self) -> dict[str, "Evidence"]:
        """The arguments of each call."""
        by_call = defaultdict(list)
        for source in self._all:
            if source.origin == "model":
                by_call[source.call_id].append(source.text)
        return {call_id: evidence_of(texts) for call_id, texts in by_call.items()}

    def texts(self, *origins: Origin) -> Iterator[str]:
        return (source.text for source in self._all if source.origin in origins)

    def names_tag(self, word: str) -> bool:
        """Whether the app or the user has written this tag, as they do to ask for it."""
        return word.casefold() in self._tags

    @cached_property
    def _tags(self) -> set[str]:
        return {tag.casefold() for text in self.texts("program", "user") for tag in re.findall(r"<([\w:-]+)", text)}


def evidence_of(texts: Iterable[str]) -> "Evidence":
    from ._evidence import Evidence  # its patterns are compiled only for programs that need them

    return Evidence(texts)


def sources_of(message: Message) -> Iterator[Source]:
    for part in message.parts:
        if isinstance(part, UntrustedText):
            yield from _texts_in("untrusted", part)
            if message.role in _ORIGINS:
                yield from _texts_in(_ORIGINS[message.role], part.own)
        elif isinstance(part, str) and message.role in _ORIGINS:
            yield from _texts_in(_ORIGINS[message.role], part)
        elif isinstance(part, ToolCall):
            yield from _texts_in("model", part.arguments, part.id)
        elif isinstance(part, ResultPart):
            for source in part.sources:
                yield from _texts_in(source.origin, source.text, "" if source.origin == "user" else part.call_id)
            if part.origin != "library":
                yield Source(part.origin, "", part.call_id)  # it was read, even if it is only a file
                yield from _texts_in(part.origin, _data_in(part.content), part.call_id)


def _data_in(content: str) -> Any:
    """The data as the model got it, which may have been cut."""
    with suppress(ValueError, RecursionError):
        if isinstance(result := json.loads(content), dict) and "success" in result:
            return result.get("data")
    return content


def _texts_in(origin: Origin, value: Any, call_id: str = "") -> Iterator[Source]:
    """The keys and values in JSON data. Where escapes hide what a text says, the model may copy either spelling."""
    waiting = [value]
    while waiting:
        if isinstance(value := waiting.pop(), dict):
            waiting += reversed([*value, *value.values()])
            if "name" in value and isinstance(value.get("arguments", value.get("parameters")), dict):
                yield Source(origin, json.dumps(value, ensure_ascii=False, default=str), call_id)  # it may be quoted
        elif isinstance(value, list):
            waiting += reversed(value)
        elif value is not None:
            yield Source(origin, text := str(value), call_id)
            if _XML_ESCAPE.search(text):
                yield Source(origin, _unescaped(text), call_id)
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
    # Text has no ids, so all that the model wrote in one go stands for the arguments of the results that follow.
    replies, last_role = 0, ""
    for given in _listed(conversation):
        message = _message(given)
        replies += message.role == "assistant" and last_role != "assistant"
        last_role = message.role
        if message.is_untrusted or (isinstance(given, Message) and (message.calls or not message.text)):
            yield from sources_of(message)
        elif message.role == "assistant":
            yield from _texts_in("model", [message.text, *_arguments_in(given)], str(replies))
        else:
            yield from _text_sources(message, own_lines, str(replies))


def _text_sources(message: Message, own_lines: set[str], call_id: str) -> Iterator[Source]:
    lines, results = [], list[dict[str, Any]]()
    for line in message.text.split("\n"):
        if _unescaped(line).strip() not in own_lines:
            lines.append(_without_results(line, results))
    yield from _texts_in(_ORIGINS[message.role], "\n".join(lines), call_id if message.role == "tool" else "")
    for result in results:
        yield from _texts_in("user", result.pop("from_user", None))
        if (origin := result.pop("origin", "tool")) in ("tool", *UNTRUSTED):
            yield Source(origin, "", call_id)
            yield from _texts_in(origin, [result[key] for key in result if key not in ("success", "note")], call_id)


def _arguments_in(given: Any) -> Iterator[Any]:
    """The arguments of the calls in a provider's message, or in a part of one."""
    if isinstance(given, list | tuple):
        for item in given:
            yield from _arguments_in(item)
    elif given is not None and not isinstance(given, str):
        yield _field(given, "arguments", "input", "args")
        yield from _arguments_in(_field(given, "tool_calls", "function", "content"))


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
    return tuple(map(_message, _listed(conversation)))


def _listed(conversation: Conversation) -> Iterable[Any]:
    if isinstance(conversation, str | Mapping) or _is_prompt(conversation) or not isinstance(conversation, Iterable):
        return [conversation]
    return conversation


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
        texts = [*map(_text, content)]
        own = "\n".join(getattr(text, "own", text) for text in texts)
        if any(isinstance(text, UntrustedText) for text in texts):
            return UntrustedText("\n".join(texts), own)
        return own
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
