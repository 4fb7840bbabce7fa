"""A conversation as JSON text, and back. docs/saved-chats.md describes the format."""

import json
from binascii import a2b_base64
from dataclasses import asdict
from typing import Any, get_args

from ..bridge import Approval, CallState, Output, Round
from ..files import File
from ..messages import Message, Part, ProviderData, ResultPart, Role, ToolCall, ToolResult, Usage
from ..schema import Fault, to_json
from ._history import History
from ._saved_fields import check, choice, get, items
from ._saved_version_1 import from_version_1
from ._turn import Progress, Status

VERSION = 2

_ENDINGS = [status for status in get_args(Status) if status not in ("pending", "interrupted")]
_PARTS_OF_ROLE = {
    "system": (str,),
    "user": (str, File),
    "assistant": (str, ToolCall, ProviderData),
    "tool": (str, ResultPart),
}


def dump(history: History, progress: Progress | None) -> str:
    turns = [[_dump_message(entry.message) for entry in turn] for turn in history.turns]
    return json.dumps({"version": VERSION, "history": turns, "turn": progress and _dump_turn(progress)})


def parse(text: str | bytes) -> tuple[History, Progress | None]:
    try:
        saved = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        version = get(saved, "version", int)
        if version <= VERSION:
            check(version >= 1, f"there is no version {version}")
            return _parse(from_version_1(saved) if version == 1 else saved)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The saved chat is damaged: {error}.") from error
    raise ValueError(f"The saved chat has format version {version}, newer than this xmlprompt's {VERSION}. Upgrade it.")


def _dump_message(message: Message) -> dict[str, Any]:
    return {"role": message.role, "parts": [*map(_dump_part, message.parts)]}


def _dump_part(part: Part) -> Any:
    match part:
        case File():
            return {"type": "file", "name": part.name, "media_type": part.media_type, "data": part.base64()}
        case ToolCall():
            return {"type": "call", **vars(part)}
        case ResultPart():
            return {"type": "result", **part._asdict(), "files": [*map(_dump_part, part.files)]}
        case ProviderData():
            return {"type": "provider", **part._asdict()}
    return part


def _dump_turn(progress: Progress) -> dict[str, Any]:
    return {
        "ending": progress.ending,
        "text": progress.text,
        "rounds": [[*map(_dump_call, each.calls)] for each in progress.rounds],
        "rounds_used": progress.rounds_used,
        "round_open": progress.is_round_open,
        "withholding": progress.is_withholding,
        "typed": progress.is_typed,
        "rejected": progress.is_rejected,
        "value": to_json(progress.value),
        "faults": [fault._asdict() for fault in progress.faults],
        "dropped": [{**vars(result.call), "message": result.message} for result in progress.dropped],
        "usage": asdict(progress.usage),
        "tokens_spent": progress.tokens_spent,
    }


def _dump_call(state: CallState) -> dict[str, Any]:
    data, files = state.output.data, [*map(_dump_part, state.output.files)]
    result = state.result and {
        "success": state.result.ok,
        "message": state.result.message,
        "data": data,
        "files": files,
    }
    return {
        **vars(state.call),
        "approval": state.approval,
        "refused": state.is_refused,
        "note": state.note,
        "result": result,
    }


def _parse(saved: Any) -> tuple[History, Progress | None]:
    turns = [[*map(_message, items(turn))] for turn in get(saved, "history", list)]
    check(all(turns) and all(turn[0].role == "user" for turn in turns[1:]), "a turn does not start with a user message")
    turn = get(saved, "turn", dict, type(None))
    progress = None if turn is None else _turn(turn)
    check(progress is None or bool(turns and turns[-1][0].role == "user"), "its turn has no messages")
    _check_calls([message for turn in turns for message in turn], progress)
    return History(turns), progress


def _check_calls(messages: list[Message], progress: Progress | None) -> None:
    """Every call must have its result in the next message, or be in the open round."""
    is_open = bool(progress and progress.is_round_open)
    open_ids = [state.call.id for state in progress.rounds[-1].calls] if progress and is_open else []
    answered = [{p.call_id for p in message.parts if isinstance(p, ResultPart)} for message in messages[1:]]
    for message, ids in zip(messages, [*answered, set(open_ids)], strict=False):
        check(all(call.id in ids for call in message.calls), "a call has no result")
        known = len(message.calls)
        check(all(len(p.call_ids) <= known for p in message.parts if isinstance(p, ProviderData)), "a call is missing")
    all_ids = [call.id for message in messages for call in message.calls]
    check(len(set(all_ids)) == len(all_ids), "two calls share an id")


def _turn(saved: Any) -> Progress:
    usage = get(saved, "usage", dict)
    progress = Progress(
        ending=choice(saved, "ending", None, *_ENDINGS),
        text=get(saved, "text", str),
        rounds=[Round([*map(_call_state, items(each))]) for each in get(saved, "rounds", list)],
        rounds_used=get(saved, "rounds_used", int),
        is_round_open=get(saved, "round_open", bool),
        is_withholding=get(saved, "withholding", bool),
        is_typed=get(saved, "typed", bool),
        is_rejected=get(saved, "rejected", bool),
        value=get(saved, "value"),
        faults=[
            Fault(tuple(get(each, "path", list)), get(each, "message", str), get(each, "kind", str))
            for each in get(saved, "faults", list)
        ],
        dropped=[
            ToolResult(ok=False, message=get(each, "message", str), call=_call(each))
            for each in get(saved, "dropped", list)
        ],
        usage=Usage(*(get(usage, name, int) for name in ("input_tokens", "output_tokens", "cached_tokens"))),
        tokens_spent=get(saved, "tokens_spent", int, float),
    )
    ids = [state.call.id for state in progress.all_calls.calls]
    closed = progress.rounds[:-1] if progress.is_round_open else progress.rounds
    check(len(set(ids)) == len(ids), "two calls share an id")
    check(not any(each.waiting for each in closed), "a finished round has a call with no result")
    check(not progress.is_round_open or bool(progress.rounds and not progress.ending), "round_open does not fit")
    if progress.is_round_open:  # a refused call is announced in its place, so not while a pending one holds it up
        calls = progress.rounds[-1]
        for state in calls.calls[len(calls._released()) :]:
            state.is_announced = False
    return progress


def _message(saved: Any) -> Message:
    role, parts = choice(saved, "role", *get_args(Role)), tuple(map(_part, get(saved, "parts", list)))
    check(all(isinstance(part, _PARTS_OF_ROLE[role]) for part in parts), f"a part does not belong to the role {role}")
    return Message(role, parts)


def _part(saved: Any) -> Part:
    if isinstance(saved, str):
        return saved
    match choice(saved, "type", "file", "call", "result", "provider"):
        case "file":
            return _file(saved)
        case "call":
            return _call(saved)
        case "result":
            call_id, name, content = (get(saved, key, str) for key in ("call_id", "name", "content"))
            return ResultPart(call_id, name, get(saved, "ok", bool), content, _files(saved))
    check(bool(get(saved, "provider", str)), "provider is empty")
    return ProviderData(saved["provider"], get(saved, "data"), tuple(map(str, get(saved, "call_ids", list))))


def _file(saved: Any) -> File:
    data = a2b_base64(get(saved, "data", str), strict_mode=True)
    return File(data, media_type=get(saved, "media_type", str), name=get(saved, "name", str))


def _files(parent: Any) -> tuple[File, ...]:
    return tuple(map(_file, get(parent, "files", list)))


def _call(saved: Any) -> ToolCall:
    return ToolCall(get(saved, "name", str), get(saved, "arguments", dict), get(saved, "id", str))


def _call_state(saved: Any) -> CallState:
    approval, is_refused = choice(saved, "approval", *get_args(Approval)), get(saved, "refused", bool)
    state = CallState(_call(saved), approval, is_refused, note=get(saved, "note", str))
    if (result := get(saved, "result", dict, type(None))) is not None:
        state.output, state.is_announced = Output(get(result, "data"), _files(result)), True
        ok, message = get(result, "success", bool), get(result, "message", str)
        state.result = ToolResult(ok=ok, message=message, data=state.output.data, call=state.call)
    return state
