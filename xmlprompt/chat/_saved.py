"""A conversation as JSON text, and back. docs/long-chats.md describes the format."""

import json
import re
from binascii import a2b_base64
from contextlib import suppress
from dataclasses import asdict
from hashlib import sha256
from itertools import pairwise, takewhile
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
    Source,
    ToolCall,
    ToolResult,
    Usage,
)
from ..schema import Fault, to_json
from ..untrusted import UntrustedText
from ._formats import Entry
from ._history import PARTS_OF_ROLE
from ._turn import MOVES, Progress, Snapshot

Json = dict[str, Any]

VERSION = 3
_OUTCOMES, _ORIGINS = get_args(CallOutcome), get_args(Origin)


def dump(now: Snapshot) -> str:
    return json.dumps({"version": VERSION, **_dump_chat(now)})


def parse(text: str | bytes) -> Snapshot:
    try:
        saved = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        version = _get(saved, "version", int)
        if version <= VERSION:
            _check(version >= 1, f"there is no version {version}")
            for migrate in (_from_version_1, _from_version_2)[version - 1 :]:
                saved = migrate(saved)
            return _parse(saved)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The saved chat is damaged: {error}.") from error
    raise ValueError(f"The saved chat has format version {version}, newer than this xmlprompt's {VERSION}. Upgrade it.")


# Writing


def _dump_chat(now: Snapshot) -> Json:
    return {
        "system": [*map(_dump_part, now.system)],
        "history": [[_dump_message(entry.message) for entry in turn] for turn in now.turns],
        "trimmed": now.is_trimmed,
        "untrusted": now.is_untrusted,
        "turn": None if now.state == "new" else _dump_turn(now),
    }


def _dump_message(message: Message) -> Json:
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


def _dump_turn(now: Snapshot) -> Json:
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


def _dump_call(call: Call) -> Json:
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


# Reading. Each step raises ValueError with what is wrong.


def _get(parent: Any, key: str, *allowed: Any) -> Any:
    """The value of a key. If any types or values are given as `allowed`, it must be among them."""
    _check(isinstance(parent, dict) and key in parent, f"{key} is missing")
    value = parent[key]
    _check(not allowed or type(value) in allowed or value in allowed, f"{key} has a wrong value")
    return value


def _fields(parent: Any, **types: type) -> Json:
    return {key: _get(parent, key, kind) for key, kind in types.items()}


def _items(value: Any) -> list[Any]:
    _check(isinstance(value, list), "a list is missing")
    return list(value)


def _check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


def _parse(saved: Any) -> Snapshot:
    turns = [[*map(_message, _items(turn))] for turn in _get(saved, "history", list)]
    _check(
        all(turns) and all(turn[0].role == "user" for turn in turns[1:]), "a turn does not start with a user message"
    )
    system = _message({"role": "user", "parts": _get(saved, "system")}).parts
    entries = tuple(tuple(map(Entry, turn)) for turn in turns)
    now = Snapshot(system, entries, _get(saved, "trimmed", bool), _get(saved, "untrusted", bool))
    if (turn := _get(saved, "turn", dict, None)) is not None:
        _check(bool(turns) and turns[-1][0].role == "user", "its turn has no messages")
        now = _with_turn(now, turn)
    _check_calls([message for turn in turns for message in turn], now)
    return now


def _check_calls(messages: list[Message], now: Snapshot) -> None:
    """Every call must have one result in the next message, or be in the open round."""
    in_history = [call.id for message in messages for call in message.calls]
    in_turn = [call.written.id for call in now.all_calls.with_inner.calls]
    _check(all(len(set(ids)) == len(ids) for ids in (in_history, in_turn)), "two calls share an id")
    open_calls = now.open_round.calls if now.open_round else []
    awaited = Message("tool", tuple(ResultPart(call.written.id, "", True, "") for call in open_calls))
    for message, following in pairwise([*messages, awaited]):
        answered = [part.call_id for part in following.parts if isinstance(part, ResultPart)]
        _check(all(answered.count(call.id) == 1 for call in message.calls), "a call has no result, or several")
        for own in (part for part in message.parts if isinstance(part, ProviderData)):
            _check(len(own.call_ids) <= len(message.calls), "a call is missing")
            others = message.calls[len(own.call_ids) :]  # these were read from its text
            _check(not any(json.dumps(call.id) in json.dumps(own.data) for call in others), "a call's id is missing")


def _with_turn(now: Snapshot, saved: Any) -> Snapshot:
    usage = _get(saved, "usage", dict)
    tokens = [_get(usage, name, int, float) for name in ("input_tokens", "output_tokens", "cached_tokens")]
    _check(all(abs(count) < 1e18 for count in tokens), "usage is out of range")
    now = now._replace(
        state=_get(saved, "state", *(state for state in MOVES if state != "new")),
        text=_get(saved, "text", str),
        rounds=tuple(map(_round, _get(saved, "rounds", list))),
        rounds_at_resume=_get(saved, "rounds_at_resume", int),
        is_typed=_get(saved, "typed", bool),
        send_failed=_get(saved, "send_failed", bool),
        value=_get(saved, "value"),
        faults=tuple(map(_fault, _get(saved, "faults", list))),
        dropped=tuple(map(_dropped, _get(saved, "dropped", list))),
        usage=Usage(*tokens),
        tokens_spent=_get(saved, "tokens_spent", int, float),
    )
    _check(not now.state.startswith("calling") or bool(now.rounds), "its open round is missing")
    closed = [each for each in now.rounds if each is not now.open_round]
    _check(not any(each.in_state(*OPEN) for each in closed), "a finished round has a call with no result")
    return now


def _fault(saved: Any) -> Fault:
    return Fault(tuple(_get(saved, "path", list)), **_fields(saved, message=str, kind=str))


def _dropped(saved: Any) -> ToolResult:
    return ToolResult(ok=False, message=_get(saved, "message", str), call=_tool_call(saved), outcome="dropped")


def _round(saved: Any) -> Round:
    _check(bool(_items(saved)), "a round has no calls")
    return Round([*map(_call, saved)])


def _call(saved: Any) -> Call:
    written, state = _tool_call(saved), _get(saved, "state", *OPEN, *_OUTCOMES)
    if (effective := _get(saved, "effective", dict, None)) is None:
        effective = written.arguments
    notes = _fields(saved, note=str, from_user=str)
    result = None
    if state not in OPEN:
        ended = _get(saved, "result", dict)
        report = Report(_get(ended, "data"), _files(ended), _get(ended, "origin", *_ORIGINS), **notes)
        message = _get(ended, "message", str)
        result = ToolResult(ok=state == "succeeded", message=message, data=report.data, call=written, outcome=state)
        result = with_report(result, report)
    call = Call(written, effective, state, result, **notes)
    call.told, call.is_untrusted = _get(saved, "told", "nothing", "call", "result"), _get(saved, "untrusted", bool)
    _check(call.told != "result" or result is not None, "a call's result is missing")
    if (chat := _get(saved, "chat", dict, None)) is not None:
        _check(_get(chat, "turn") is not None, "an inner chat has no turn")
        call.inner = Progress(_parse(chat))
    _check(state != "paused" or call.inner is not None, "an inner chat is missing")
    return call


def _message(saved: Any) -> Message:
    role, parts = _get(saved, "role", *PARTS_OF_ROLE), tuple(map(_part, _get(saved, "parts", list)))
    _check(all(isinstance(part, PARTS_OF_ROLE[role]) for part in parts), f"a part does not belong to the role {role}")
    return Message(role, parts)


def _part(saved: Any) -> Part:
    if isinstance(saved, str):
        return saved
    match _get(saved, "type", "file", "call", "result", "provider", "untrusted"):
        case "untrusted":
            return UntrustedText(_get(saved, "text", str), _get(saved, "own", str))
        case "file":
            return _file(saved)
        case "call":
            return _tool_call(saved)
        case "result":
            return _result(saved)
    _check(bool(_get(saved, "provider", str)), "provider is empty")
    return ProviderData(saved["provider"], _get(saved, "data"), tuple(map(str, _get(saved, "call_ids", list))))


def _result(saved: Any) -> ResultPart:
    return ResultPart(
        **_fields(saved, call_id=str, name=str, ok=bool, content=str),
        files=_files(saved),
        outcome=_get(saved, "outcome", *_OUTCOMES),
        origin=_get(saved, "origin", *_ORIGINS),
        sources=tuple(map(_source, _get(saved, "sources", list))),
    )


def _source(saved: Any) -> Source:
    _check([*map(type, _items(saved))] == [str, str] and saved[0] in _ORIGINS, "a source is wrong")
    return Source(*saved)


def _file(saved: Any) -> File:
    data = a2b_base64(_get(saved, "data", str), strict_mode=True)
    return File(data, **_fields(saved, media_type=str, name=str))


def _files(parent: Any) -> tuple[File, ...]:
    return tuple(map(_file, _get(parent, "files", list)))


def _tool_call(saved: Any) -> ToolCall:
    return ToolCall(**_fields(saved, name=str, arguments=dict, id=str))


# The earlier formats stored few facts, so below, and only there, those are recovered from the wording of the time.

# Version 1, in which calls and results are text

_CALL_LIST = re.compile(r'(?m)^<call>(\[\n(?:\{"name": .*\n)++\])</call>$')
_RESULT_LINE = re.compile(r'Result of (\S+): (\{"success": (true|false).*)')


def _from_version_1(saved: Any) -> Json:
    """The same chat in version 2. Text that is not exactly a list of calls with their results stays text."""
    history = [[*map(_message_2, _items(turn))] for turn in _get(saved, "history", list)]
    _check(all(turn and turn[0]["role"] == "user" for turn in history), "a turn does not start with a user message")
    for number, messages in enumerate(history):
        for place, (said, results) in enumerate(pairwise(messages)):
            if (said["role"], results["role"]) == ("assistant", "tool"):
                _type_round(said, results, f"{number} {place}")
    if (turn := _get(saved, "turn", dict, None)) is None:
        return {"history": history, "turn": None}
    _check(bool(history), "its turn has no messages")
    rounds = [[*map(_call_2, _items(each))] for each in _get(turn, "rounds", list)]
    is_open, usage = _get(turn, "round_open", bool), _get(turn, "usage", dict)
    if is_open and rounds and history[-1][-1]["role"] == "assistant":
        _type_open_round(history[-1][-1], rounds[-1], _get(turn, "text", str))
    added = {
        "rounds": rounds,
        "rejected": False,
        "faults": [],
        "dropped": [],
        "usage": {**usage, "cached_tokens": 0},
        "tokens_spent": _get(usage, "input_tokens", int) + _get(usage, "output_tokens", int),
    }
    return {"history": history, "turn": turn | added}


def _message_2(saved: Any) -> Json:
    role = _get(saved, "role", "user", "assistant", "results")
    return {"role": "tool" if role == "results" else role, "parts": [_get(saved, "content", str)]}


def _call_2(saved: Any) -> Json:
    result = _get(saved, "result", dict, None)
    return {**saved, "note": "", "result": result and {**result, "files": []}}


def _type_round(said: Json, results: Json, place: str) -> None:
    before, calls, after = _split(said["parts"][0])
    lines = [found for line in results["parts"][0].split("\n") if (found := _RESULT_LINE.fullmatch(line))]
    if after or not calls or not len(calls) == len(lines) == results["parts"][0].count("\n") + 1:
        return
    ids = ["call_" + sha256(f"{place} {index}".encode()).hexdigest()[:24] for index in range(len(calls))]
    said["parts"] = [*before, *({"type": "call", **call, "id": each} for call, each in zip(calls, ids, strict=True))]
    results["parts"] = [*map(_result_2, lines, ids)]


def _result_2(line: re.Match[str], call_id: str) -> Json:
    name, content, ok = line[1], line[2], line[3] == "true"
    return {"type": "result", "call_id": call_id, "name": name, "ok": ok, "content": content, "files": []}


def _type_open_round(said: Json, states: list[Json], text: str) -> None:
    """The calls of the open round are in the saved turn. Any that could not be read stay as text."""
    _, listed, after = _split(said["parts"][0])
    if after or (not listed and all(state.get("refused") for state in states)):
        states = [s for s in states if {"name": s.get("name"), "arguments": s.get("arguments")} in listed]
    calls = [{"type": "call", **{key: _get(state, key) for key in ("name", "arguments", "id")}} for state in states]
    if calls:
        said["parts"] = [*filter(None, [text]), *calls, *after]


def _split(text: str) -> tuple[list[str], list[Json], list[str]]:
    """The words before the last list of calls, those calls, and the text after them."""
    for found in reversed(list(_CALL_LIST.finditer(text))):
        try:
            calls = json.loads(found[1])
        except ValueError:
            break
        if all(list(call) == ["name", "arguments"] and isinstance(call["arguments"], dict) for call in calls):
            before, after = text[: found.start()].removesuffix("\n"), text[found.end() :].removeprefix("\n")
            return [before] * bool(before), calls, [after] * bool(after)
    return [], [], []


# Version 2, in which flags stand for states

_NOT_RUN = ("Not run: ", "No result was recorded: ")
_DENIED = "Not run: the user denied this call."
_OUTCOME_BY_START = {
    _DENIED: "denied",
    "Not run: the user has already denied this call.": "denied",
    "Not run: the same call has just succeeded.": "repeated",
    "Not run: the conversation moved on first.": "dropped",
    "No result was recorded: ": "dropped",
    "The call started but did not finish.": "interrupted",
    "Not run: ": "refused",
}
_NOTE = re.compile("After questions to you, the |New from the user: |Left out, because nobody gave the value: ")
_EDITS = re.compile(r"New from the user: (\{.*?\})\. The user changed the arguments to ", re.DOTALL)


def _from_version_2(saved: Any) -> Json:
    """The same chat in version 3."""
    history = [[*map(_message_3, _items(turn))] for turn in _get(saved, "history", list)]
    turn = _get(saved, "turn", dict, None)
    return {"system": [], "history": history, "trimmed": False, "untrusted": False, "turn": turn and _turn_3(turn)}


def _turn_3(turn: Json) -> Json:
    state = _get(turn, "ending", None, "done", "empty", "refused", "cut_off", "no_value", "over_budget")
    flags = {"calling": "round_open", "rejected": "rejected", "answering": "withholding"}
    raised = [name for name, flag in flags.items() if _get(turn, flag, bool)]
    _check(not (state and "calling" in raised), "round_open does not fit")
    state = state or [*raised, "asking"][0]
    rounds = [_items(each) for each in _get(turn, "rounds", list)]
    was_decided = any(_get(call, "approval") != "none" for each in rounds for call in each)
    return turn | {
        "state": state,
        "rounds": [*map(_round_3, rounds)],
        "rounds_at_resume": 0,
        "send_failed": not was_decided and state not in ("done", "refused", "no_value", "over_budget"),
    }


def _round_3(calls: list[Json]) -> list[Json]:
    """The app hears of a refused call in its place, so not while a pending one holds it up."""
    ended = list(takewhile(lambda call: _get(call, "result"), calls))
    is_paused = any(call["approval"] == "pending" for call in calls[len(ended) :])
    told = 0 if is_paused and all(call["approval"] == "none" for call in ended) else len(ended)
    added = {"effective": None, "untrusted": False, "chat": None}
    return [
        _call_3(call) | added | {"told": "result" if place < told else "nothing"} for place, call in enumerate(calls)
    ]


def _call_3(call: Json) -> Json:
    approval, note = _get(call, "approval", "none", "pending", "approved", "denied"), _get(call, "note", str)
    if (result := _get(call, "result", dict, None)) is None:
        state = "ready" if approval == "none" else approval
        return call | {"state": state, "from_user": _from_user(note)}
    message = _get(result, "message", str)
    state = _outcome(_get(result, "success", bool), message)
    if not _get(call, "refused", bool) and message.startswith(_NOT_RUN):
        state = "succeeded" if result["success"] else "failed"  # those were the tool's own words
    result = result | {"origin": _origin(state, _get(call, "name", str))}
    return call | {"state": state, "from_user": _from_user(message) or _from_user(note), "result": result}


def _message_3(message: Any) -> Json:
    parts = _get(message, "parts", list)
    if _get(message, "role") != "tool":
        return dict(message)
    typed = []
    for part in parts:
        lines = [*map(_RESULT_LINE.fullmatch, part.split("\n"))] if isinstance(part, str) else [None]
        typed += [_result_2(line, "") for line in lines if line] if all(lines) else [part]  # left as text by version 1
    return {"role": "tool", "parts": [part if isinstance(part, str) else _result_3(part) for part in typed]}


def _result_3(part: Json) -> Json:
    whole_message = ""
    with suppress(ValueError, AttributeError):
        whole_message = str(json.loads(_get(part, "content", str)).get("message", ""))
    outcome = _outcome(_get(part, "ok", bool), whole_message)
    origin = _origin(outcome, _get(part, "name", str))
    sources = [[origin, _NOTE.split(whole_message)[0].strip()], ["user", _from_user(whole_message)]]
    return part | {"outcome": outcome, "origin": origin, "sources": [s for s in sources if s[1] and s[0] != "library"]}


def _outcome(ok: bool, message: str) -> str:
    if ok:
        return "succeeded"
    return next((outcome for start, outcome in _OUTCOME_BY_START.items() if message.startswith(start)), "failed")


def _origin(outcome: str, name: str) -> str:
    has_run = outcome in ("succeeded", "failed")
    return "tool" if has_run and name.rstrip("_") != "search_tools" else "library"


def _from_user(message: str) -> str:
    if message.startswith(_DENIED):
        return _NOTE.split(message.removeprefix(_DENIED))[0].strip()
    return edits[1] if (edits := _EDITS.search(message)) else ""
