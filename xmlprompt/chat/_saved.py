"""A conversation as JSON text, and back. docs/chat.md describes the format."""

import json
from dataclasses import asdict
from typing import Any, get_args

from ..bridge import Approval, Job
from ..messages import Message, ToolCall, ToolResult, Usage
from ..schema import to_json
from ._turn import Progress, Status

VERSION = 1


def dump(history: list[list[Message]], progress: Progress | None) -> str:
    turn = progress and {
        "ending": progress.ending,
        "text": progress.text,
        "rounds": [[_dump_job(job) for job in jobs] for jobs in progress.rounds],
        "round_open": progress.is_round_open,
        "withholding": progress.is_withholding,
        "typed": progress.is_typed,
        "value": to_json(progress.value),
        "usage": asdict(progress.usage),
    }
    return json.dumps({"version": VERSION, "history": history, "turn": turn})


def _dump_job(job: Job) -> dict[str, Any]:
    result = job.result and {"success": job.result.ok, "message": job.result.message, "data": job.data}
    return {**asdict(job.call), "approval": job.approval, "refused": job.is_refused, "result": result}


def parse(text: str | bytes) -> tuple[list[list[Message]], Progress | None]:
    try:
        saved = json.loads(text.removeprefix("\ufeff") if isinstance(text, str) else text)
        version = _get(saved, "version", int)
        if version <= VERSION:
            _check(version == VERSION, f"there is no version {version}")
            return _parse_version_1(saved)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"The saved chat is damaged: {error}.") from error
    raise ValueError(f"The saved chat has format version {version}, newer than this xmlprompt's {VERSION}. Upgrade it.")


def _parse_version_1(saved: Any) -> tuple[list[list[Message]], Progress | None]:
    history = [[_message(each) for each in _list(turn)] for turn in _get(saved, "history", list)]
    _check(all(turn and turn[0]["role"] == "user" for turn in history), "a turn does not start with a user message")
    turn = _get(saved, "turn", dict, type(None))
    if turn is None:
        return history, None
    usage = _get(turn, "usage", dict)
    progress = Progress(
        ending=_choice(turn, "ending", None, *(s for s in get_args(Status) if s not in ("pending", "interrupted"))),
        text=_get(turn, "text", str),
        rounds=[[_job(each) for each in _list(jobs)] for jobs in _get(turn, "rounds", list)],
        is_round_open=_get(turn, "round_open", bool),
        is_withholding=_get(turn, "withholding", bool),
        is_typed=_get(turn, "typed", bool),
        value=_get(turn, "value"),
        usage=Usage(_get(usage, "input_tokens", int), _get(usage, "output_tokens", int)),
    )
    closed = progress.rounds[:-1] if progress.is_round_open else progress.rounds
    _check(bool(history), "its turn has no messages")
    _check(len({job.call.id for job in progress.jobs}) == len(progress.jobs), "two calls share an id")
    _check(all(job.result for jobs in closed for job in jobs), "a finished round has a call with no result")
    _check(not progress.is_round_open or bool(progress.rounds and not progress.ending), "round_open does not fit")
    return history, progress


def _message(saved: Any) -> Message:
    return {"role": _choice(saved, "role", "user", "assistant", "results"), "content": _get(saved, "content", str)}


def _job(saved: Any) -> Job:
    call = ToolCall(_get(saved, "name", str), _get(saved, "arguments", dict), _get(saved, "id", str))
    job = Job(call, _choice(saved, "approval", *get_args(Approval)), _get(saved, "refused", bool))
    if (result := _get(saved, "result", dict, type(None))) is not None:
        job.data, job.is_announced = _get(result, "data"), True
        ok, message = _get(result, "success", bool), _get(result, "message", str)
        job.result = ToolResult(ok=ok, message=message, data=job.data, call=call)
    return job


def _get(parent: Any, key: str, *types: type) -> Any:
    _check(isinstance(parent, dict) and key in parent, f"{key} is missing")
    _check(not types or type(parent[key]) in types, f"{key} has the wrong type")
    return parent[key]


def _choice(parent: Any, key: str, *allowed: Any) -> Any:
    _check(_get(parent, key) in allowed, f"{key} has an unknown value")
    return parent[key]


def _list(value: Any) -> list[Any]:
    _check(isinstance(value, list), "a list is missing")
    return list(value)


def _check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)
