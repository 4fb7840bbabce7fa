"""A conversation as JSON text, and back. docs/long-chats.md describes the format."""

import json
from binascii import a2b_base64
from dataclasses import asdict
from itertools import pairwise
from typing import Any, get_args

from ..calls import OPEN, Call, Round, report_of, with_report
from ..files import File
from ..messages import (
    CallOutcome,
    Message,
    Origin,
    Part,
    ProviderData,
    Report,
    ResultPart,
    Role,
    Source,
    ToolCall,
    ToolResult,
    Usage,
)
from ..schema import Fault, to_json
from ..untrusted import UntrustedText
from ._formats import Entry
from ._history import PARTS_OF_ROLE
from ._migrations import check, choice, from_version_1, from_version_2, get, items
from ._turn import MOVES, Progress, Snapshot

VERSION = 3


def dump(now: Snapshot) -> str:
    return json.dumps({"version": VERSION, **_dump_chat(now)})


def parse(text: str | bytes) -> Snapshot:
    try:
        saved = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        version = get(saved, "version", int)
        if version <= VERSION:
            check(version >= 1, f"there is no version {version}")
            for migrate in (from_version_1, from_version_2)[version - 1 :]:
                saved = migrate(saved)
            return _parse(saved)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The saved chat is damaged: {error}.") from error
    raise ValueError(f"The saved chat has format version {version}, newer than this xmlprompt's {VERSION}. Upgrade it.")


def _dump_chat(now: Snapshot) -> dict[str, Any]:
    return {
        "system": [*map(_dump_part, now.system)],
        "history": [[_dump_message(entry.message) for entry in turn] for turn in now.turns],
        "trimmed": now.is_trimmed,
        "untrusted": now.is_untrusted,
        "turn": None if now.state == "new" else _dump_turn(now),
    }


def _dump_message(message: Message) -> dict[str, Any]:
    return {"role": message.role, "parts": [*map(_dump_part, message.parts)]}


def _dump_part(part: Part) -> Any:
    match part:
        case UntrustedText():
            return {"type": "untrusted", "text": part, "own": part.own}
        case File():
            return {"type": "file", "name": part.name, "media_type": part.media_type, "data": part.base64()}
        case ToolCall():
            return {"type": "call", **vars(part)}
        case ResultPart():
            sources = [[source.origin, source.text] for source in part.sources]
            return {"type": "result", **vars(part), "files": [*map(_dump_part, part.files)], "sources": sources}
        case ProviderData():
            return {"type": "provider", **part._asdict()}
    return part


def _dump_turn(now: Snapshot) -> dict[str, Any]:
    return {
        "state": now.state,
        "text": now.text,
        "rounds": [[*map(_dump_call, each.calls)] for each in now.rounds],
        "rounds_at_resume": now.rounds_at_resume,
        "typed": now.is_typed,
        "send_failed": now.send_failed,
        "value": to_json(now.value, errors=[]),
        "faults": [fault._asdict() for fault in now.faults],
        "dropped": [{**vars(result.call), "message": result.message} for result in now.dropped],
        "usage": asdict(now.usage),
        "tokens_spent": now.tokens_spent,
    }


def _dump_call(call: Call) -> dict[str, Any]:
    state, result = call.state, None
    if state == "running" and call.result is None:  # a chat
        state = "paused" if call.inner else "ready"
    if ended := call.result:  # a call that is still running has one too, which says that it did not finish
        report, state = report_of(ended), ended.outcome
        files = [*map(_dump_part, report.files)]
        result = {"message": ended.message, "data": report.data, "files": files, "origin": report.origin}
    return {
        **vars(call.written),
        "effective": None if call.effective is call.written.arguments else call.effective,
        "state": state,
        "note": call.note,
        "from_user": call.from_user,
        "told": call.told,
        "untrusted": call.is_untrusted,
        "chat": _dump_chat(call.inner.now) if isinstance(call.inner, Progress) else None,
        "result": result,
    }


def _parse(saved: Any) -> Snapshot:
    turns = [[*map(_message, items(turn))] for turn in get(saved, "history", list)]
    check(all(turns) and all(turn[0].role == "user" for turn in turns[1:]), "a turn does not start with a user message")
    system = _message({"role": "user", "parts": get(saved, "system")}).parts
    entries = tuple(tuple(map(Entry, turn)) for turn in turns)
    now = Snapshot(system, entries, get(saved, "trimmed", bool), get(saved, "untrusted", bool))
    if (turn := get(saved, "turn", dict, type(None))) is not None:
        check(bool(turns) and turns[-1][0].role == "user", "its turn has no messages")
        now = _with_turn(now, turn)
    _check_calls([message for turn in turns for message in turn], now)
    return now


def _check_calls(messages: list[Message], now: Snapshot) -> None:
    """Every call must have one result in the next message, or be in the open round."""
    for ids in (
        [c.id for message in messages for c in message.calls],
        [c.written.id for c in now.all_calls.with_inner.calls],
    ):
        check(len(set(ids)) == len(ids), "two calls share an id")
    open_calls = now.open_round.calls if now.open_round else []
    awaited = Message("tool", tuple(ResultPart(call.written.id, "", True, "") for call in open_calls))
    for message, following in pairwise([*messages, awaited]):
        answered = [part.call_id for part in following.parts if isinstance(part, ResultPart)]
        check(all(answered.count(call.id) == 1 for call in message.calls), "a call has no result, or several")
        for own in (part for part in message.parts if isinstance(part, ProviderData)):
            check(len(own.call_ids) <= len(message.calls), "a call is missing")
            others = message.calls[len(own.call_ids) :]  # these were read from its text
            check(not any(json.dumps(call.id) in json.dumps(own.data) for call in others), "a call's id is missing")


def _with_turn(now: Snapshot, saved: Any) -> Snapshot:
    usage = get(saved, "usage", dict)
    tokens = [get(usage, name, int, float) for name in ("input_tokens", "output_tokens", "cached_tokens")]
    check(all(abs(count) < 1e18 for count in tokens), "usage is out of range")
    now = now._replace(
        state=choice(saved, "state", *(state for state in MOVES if state != "new")),
        text=get(saved, "text", str),
        rounds=tuple(map(_round, get(saved, "rounds", list))),
        rounds_at_resume=get(saved, "rounds_at_resume", int),
        is_typed=get(saved, "typed", bool),
        send_failed=get(saved, "send_failed", bool),
        value=get(saved, "value"),
        faults=tuple(
            Fault(tuple(get(each, "path", list)), get(each, "message", str), get(each, "kind", str))
            for each in get(saved, "faults", list)
        ),
        dropped=tuple(
            ToolResult(ok=False, message=get(each, "message", str), call=_tool_call(each), outcome="dropped")
            for each in get(saved, "dropped", list)
        ),
        usage=Usage(*tokens),
        tokens_spent=get(saved, "tokens_spent", int, float),
    )
    check(not now.state.startswith("calling") or bool(now.rounds), "its open round is missing")
    closed = [each for each in now.rounds if each is not now.open_round]
    check(not any(each.in_state(*OPEN) for each in closed), "a finished round has a call with no result")
    return now


def _round(saved: Any) -> Round:
    check(bool(items(saved)), "a round has no calls")
    return Round([*map(_call, saved)])


def _call(saved: Any) -> Call:
    written, state = _tool_call(saved), choice(saved, "state", *OPEN, *get_args(CallOutcome))
    effective, note, from_user = (
        get(saved, "effective", dict, type(None)),
        get(saved, "note", str),
        get(saved, "from_user", str),
    )
    result = None
    if state not in OPEN:
        ended = get(saved, "result", dict)
        report = Report(get(ended, "data"), _files(ended), choice(ended, "origin", *get_args(Origin)), note, from_user)
        message = get(ended, "message", str)
        result = ToolResult(ok=state == "succeeded", message=message, data=report.data, call=written, outcome=state)
        result = with_report(result, report)
    call = Call(written, written.arguments if effective is None else effective, state, result, note, from_user)
    call.told, call.is_untrusted = choice(saved, "told", "nothing", "call", "result"), get(saved, "untrusted", bool)
    check(call.told != "result" or result is not None, "a call's result is missing")
    if (chat := get(saved, "chat", dict, type(None))) is not None:
        check(get(chat, "turn") is not None, "an inner chat has no turn")
        call.inner = Progress(_parse(chat))
    check(state != "paused" or call.inner is not None, "an inner chat is missing")
    return call


def _message(saved: Any) -> Message:
    role, parts = choice(saved, "role", *get_args(Role)), tuple(map(_part, get(saved, "parts", list)))
    check(all(isinstance(part, PARTS_OF_ROLE[role]) for part in parts), f"a part does not belong to the role {role}")
    return Message(role, parts)


def _part(saved: Any) -> Part:
    if isinstance(saved, str):
        return saved
    match choice(saved, "type", "file", "call", "result", "provider", "untrusted"):
        case "untrusted":
            return UntrustedText(get(saved, "text", str), get(saved, "own", str))
        case "file":
            return _file(saved)
        case "call":
            return _tool_call(saved)
        case "result":
            return _result(saved)
    check(bool(get(saved, "provider", str)), "provider is empty")
    return ProviderData(saved["provider"], get(saved, "data"), tuple(map(str, get(saved, "call_ids", list))))


def _result(saved: Any) -> ResultPart:
    call_id, name, content = (get(saved, key, str) for key in ("call_id", "name", "content"))
    sources = [items(each) for each in get(saved, "sources", list)]
    check(
        all([*map(type, each)] == [str, str] and each[0] in get_args(Origin) for each in sources), "a source is wrong"
    )
    return ResultPart(
        call_id,
        name,
        get(saved, "ok", bool),
        content,
        _files(saved),
        outcome=choice(saved, "outcome", *get_args(CallOutcome)),
        origin=choice(saved, "origin", *get_args(Origin)),
        sources=tuple(Source(*each) for each in sources),
    )


def _file(saved: Any) -> File:
    data = a2b_base64(get(saved, "data", str), strict_mode=True)
    return File(data, media_type=get(saved, "media_type", str), name=get(saved, "name", str))


def _files(parent: Any) -> tuple[File, ...]:
    return tuple(map(_file, get(parent, "files", list)))


def _tool_call(saved: Any) -> ToolCall:
    return ToolCall(get(saved, "name", str), get(saved, "arguments", dict), get(saved, "id", str))
