"""A history that the app gives, as `Message`s or as OpenAI's dicts, checked so that a provider will take it."""

import json
from binascii import a2b_base64
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from ..calls import STARTED, Round, result_part
from ..files import File
from ..messages import Message, Part, ProviderData, ResultPart, Source, ToolCall, ToolResult, new_call_id
from ..schema import to_json
from ..tools import Tool
from ._formats import Entry, Turns
from ._inputs import Settings, joined_parts, parts_of
from ._turn import Snapshot

PARTS_OF_ROLE = {
    "system": (str,),
    "user": (str, File),
    "assistant": (str, ToolCall, ProviderData),
    "tool": (str, ResultPart),
}
_PART_KINDS = ("text", "image_url", "file", "input_audio", "refusal")


def with_history(old: Snapshot, given: Iterable[object], settings: Settings) -> Snapshot:
    """The chat with another history. If that ends with a user's message or with results, `resume` gets the reply."""
    if isinstance(given, str | Mapping | Message):
        raise ValueError(f"A history is a list of messages, not {given!r:.60}.")
    system, messages = _read(given, settings)
    entries = _entries(old.history, _paired(messages, settings.options.registry.tools))
    turns: list[list[Entry]] = []
    for entry in entries:
        if entry.message.role == "user" or not turns:
            turns.append([])
        turns[-1].append(entry)
    kept = set(entries)
    awaits_reply = bool(turns) and turns[-1][0].message.role == "user" and messages[-1].role != "assistant"
    rounds: tuple[Round, ...] = ()
    if awaits_reply and old.turns and tuple(turns[-1]) == old.turns[-1][: len(turns[-1])]:  # so no call is repeated
        rounds = old.rounds[: sum(entry.message.role == "tool" for entry in turns[-1])]
    return Snapshot(
        system or old.system,
        tuple(map(tuple, turns)),
        is_trimmed=old.is_trimmed or any(entry.message.calls for entry in old.history if entry not in kept),
        is_untrusted=old.is_untrusted or any(entry.message.is_untrusted for entry in set(entries) - set(old.history)),
        state="asking" if awaits_reply else "new",
        rounds=rounds,
    )


def with_untrusted_marks(now: Snapshot, tools: Mapping[str, Tool]) -> Snapshot:
    """A tool may have been marked as untrusted since the chat was saved."""
    turns: Turns = tuple(tuple(_marked_entry(entry, tools) for entry in turn) for turn in now.turns)
    ran = now.all_calls.in_state(*STARTED)
    has_new = any(_is_untrusted(call.written.name, tools) and not call.is_untrusted for call in ran)
    return now._replace(turns=turns, is_untrusted=now.is_untrusted or has_new or turns != now.turns)


def _marked_entry(entry: Entry, tools: Mapping[str, Tool]) -> Entry:
    if entry.message.role != "tool":
        return entry
    parts = tuple(_marked(part, tools) if isinstance(part, ResultPart) else part for part in entry.message.parts)
    return entry if parts == entry.message.parts else Entry(Message("tool", parts))


def _marked(result: ResultPart, tools: Mapping[str, Tool]) -> ResultPart:
    if result.origin != "tool" or not _is_untrusted(result.name, tools):
        return result
    sources = (Source("untrusted", each.text) if each.origin == "tool" else each for each in result.sources)
    return replace(result, origin="untrusted", sources=tuple(sources))


def _is_untrusted(name: str, tools: Mapping[str, Tool]) -> bool:
    return name in tools and bool(tools[name].untrusted)


def _entries(old: list[Entry], messages: list[Message]) -> list[Entry]:
    """A provider binds its data to all that came before, so only an unchanged start keeps it, and our reminders."""
    entries, same = list[Entry](), 0
    for entry in old:
        is_reminder = entry.message.role == "system"
        if same == len(messages) or not (is_reminder or entry.message == messages[same]):
            break
        entries.append(entry)
        same += not is_reminder
    for message in messages[same:]:
        if parts := tuple(part for part in message.parts if not isinstance(part, ProviderData)):
            entries.append(Entry(Message(message.role, parts)))
    return entries


def _paired(messages: list[Message], tools: Mapping[str, Tool]) -> list[Message]:
    """Check that each call has its result in the next message. Some servers use an id again in each reply."""
    paired, used = list[Message](), set[str]()
    calls: dict[str, ToolCall] = {}  # of the message before, by the id that was given
    for message in messages:
        parts: list[Part] = []
        for part in message.parts:
            if isinstance(part, ResultPart) and (call := calls.pop(part.call_id, None)):
                part = _marked(replace(part, call_id=call.id, name=part.name or call.name), tools)
            elif isinstance(part, ResultPart) and not _answers_text(part, paired):
                raise ValueError(f"The result for {part.call_id!r} has no call in the message before it.")
            parts.append(part)
        _check_answered(calls)
        for place, part in enumerate(parts):
            if isinstance(part, ToolCall):
                if part.id in calls:
                    raise ValueError(f"Two calls of one message have the id {part.id!r}.")
                calls[part.id] = part
                if part.id in used:
                    parts[place] = calls[part.id] = replace(part, id=new_call_id())
                used.add(part.id)
        paired.append(Message(message.role, tuple(parts)))
    _check_answered(calls)
    return paired


def _answers_text(result: ResultPart, before: list[Message]) -> bool:
    """A call that was unreadable or doubtful stands in the history as text, and has a result all the same."""
    return result.outcome not in STARTED and bool(before) and before[-1].role == "assistant"


def _check_answered(calls: Mapping[str, ToolCall]) -> None:
    for call_id, call in calls.items():
        raise ValueError(
            f"The call {call_id!r} of {call.name} has no result after it. Give one, or leave the call out."
        )


def _read(given: Iterable[object], settings: Settings) -> tuple[tuple[Part, ...], list[Message]]:
    """The parts of the system entries, and the other messages, with the results of one reply joined."""
    system: list[Part] = []
    messages: list[Message] = []
    for place, each in enumerate(given):
        try:
            message = _checked(each if isinstance(each, Message) else _from_dict(each, settings))
        except (ValueError, RecursionError) as error:
            raise ValueError(f"messages[{place}] can't be used: {error}") from error
        if message.role == "system":
            system += ["\n\n", *message.parts]
        elif message.role == "tool" and messages and messages[-1].role == "tool":
            messages[-1] = Message("tool", messages[-1].parts + message.parts)
        else:
            messages.append(message)
    return tuple(system[1:]), messages


def _checked(message: Message) -> Message:
    role, parts = message.role, list[Part](message.parts)
    if isinstance(message.parts, str):
        parts = [message.parts]
    if role not in PARTS_OF_ROLE:
        raise ValueError(f"its role must be system, user, assistant or tool, not {role!r}.")
    for place, part in enumerate(parts):
        if not isinstance(part, PARTS_OF_ROLE["user" if role == "system" else role]):
            raise ValueError(f"a message with the role {role} can't hold a {type(part).__name__}.")
        if isinstance(part, ToolCall):
            if not isinstance(part.arguments, dict):
                raise ValueError(f"the arguments of {part.name} must be a JSON object.")
            parts[place] = replace(part, arguments=to_json(part.arguments))
    if not parts:
        raise ValueError("it has no content.")
    return Message(role, tuple(parts))


def _from_dict(given: Any, settings: Settings) -> Message:
    if hasattr(given, "model_dump"):  # a message as an SDK returns it
        given = given.model_dump(exclude_none=True)
    if not isinstance(given, Mapping):
        raise ValueError("it must be a Message, or a dict with a role and content.")
    role: Any = given.get("role")
    content = given.get("content")
    if role == "developer":
        role = "system"
    if role == "tool":
        given_result = Message("user", _content(content, settings))
        if not isinstance(given.get("tool_call_id"), str):
            raise ValueError("a result must have a tool_call_id.")
        call = ToolCall("", {}, given["tool_call_id"])
        part = result_part(ToolResult(data=given_result.as_dict["content"], call=call), settings.options.limits)
        return Message("tool", (replace(part, name="", origin="untrusted" if given_result.is_untrusted else "tool"),))
    calls = map(_call, given.get("tool_calls") or ())
    return Message(role, (*_content(content, settings), *calls))


def _content(content: Any, settings: Settings) -> tuple[Part, ...]:
    if content is None:
        return ()
    if isinstance(content, list) and content and all(map(_is_part, content)):
        return joined_parts([*map(_part, content)], settings.count)
    return parts_of(content, settings.count)


def _is_part(item: object) -> bool:
    return isinstance(item, Mapping) and item.get("type") in _PART_KINDS and item["type"] in item


def _part(given: Mapping[str, Any]) -> str | File:
    match given[given["type"]]:
        case str(text) if given["type"] in ("text", "refusal"):
            return text
        case {"url": str(url)} | {"file_data": str(url)} | str(url) if url.startswith("data:"):
            name = given.get("file", {}).get("filename")
            return File(a2b_base64(url.partition(",")[2]), name=name)
    raise ValueError("a part must be text, or an image or a PDF in a data: URL. Nothing is ever fetched.")


def _call(given: Any) -> ToolCall:
    match given:
        case {"id": str(call_id), "function": {"name": str(name), **rest}}:
            arguments: Any = rest.get("arguments") or {}
            return ToolCall(name, json.loads(arguments) if isinstance(arguments, str) else arguments, call_id)
    raise ValueError("a tool call must have an id, and a function with a name.")
