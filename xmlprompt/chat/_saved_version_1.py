"""From format version 1, in which calls and results are text, to version 2."""

import json
import re
from hashlib import sha256
from itertools import pairwise
from typing import Any

from ._saved_fields import check, choice, get, items

Json = dict[str, Any]

_CALL_LIST = re.compile(r'(?m)^<call>(\[\n(?:\{"name": .*\n)++\])</call>$')
_RESULT_LINE = re.compile(r'Result of (\S+): (\{"success": (true|false).*)')


def from_version_1(saved: Any) -> Json:
    """The same chat in version 2. Text that is not exactly a list of calls with their results stays text."""
    history = [[*map(_message, items(turn))] for turn in get(saved, "history", list)]
    check(all(turn and turn[0]["role"] == "user" for turn in history), "a turn does not start with a user message")
    for number, messages in enumerate(history):
        for place, (said, results) in enumerate(pairwise(messages)):
            if (said["role"], results["role"]) == ("assistant", "tool"):
                _type_round(said, results, f"{number} {place}")
    if (turn := get(saved, "turn", dict, type(None))) is None:
        return {"history": history, "turn": None}
    check(bool(history), "its turn has no messages")
    rounds = [[*map(_call_state, items(each))] for each in get(turn, "rounds", list)]
    is_open, usage = get(turn, "round_open", bool), get(turn, "usage", dict)
    if is_open and rounds and history[-1][-1]["role"] == "assistant":
        _type_open_round(history[-1][-1], rounds[-1], get(turn, "text", str))
    added = {
        "rounds": rounds,
        "rounds_used": sum(message["role"] == "tool" for message in history[-1]) + is_open,
        "rejected": False,
        "faults": [],
        "dropped": [],
        "usage": {**usage, "cached_tokens": 0},
        "tokens_spent": get(usage, "input_tokens", int) + get(usage, "output_tokens", int),
    }
    return {"history": history, "turn": turn | added}


def _message(saved: Any) -> Json:
    role = choice(saved, "role", "user", "assistant", "results")
    return {"role": "tool" if role == "results" else role, "parts": [get(saved, "content", str)]}


def _call_state(saved: Any) -> Json:
    result = get(saved, "result", dict, type(None))
    return {**saved, "note": "", "result": result and {**result, "files": []}}


def _type_round(said: Json, results: Json, place: str) -> None:
    before, calls, after = _split(said["parts"][0])
    lines = [found for line in results["parts"][0].split("\n") if (found := _RESULT_LINE.fullmatch(line))]
    if after or not calls or not len(calls) == len(lines) == results["parts"][0].count("\n") + 1:
        return
    ids = ["call_" + sha256(f"{place} {index}".encode()).hexdigest()[:24] for index in range(len(calls))]
    said["parts"] = [*before, *({"type": "call", **call, "id": each} for call, each in zip(calls, ids, strict=True))]
    results["parts"] = [
        {"type": "result", "call_id": each, "name": line[1], "ok": line[3] == "true", "content": line[2], "files": []}
        for line, each in zip(lines, ids, strict=True)
    ]


def _type_open_round(said: Json, states: list[Json], text: str) -> None:
    """The calls of the open round are in the saved turn. Any that could not be read stay as text."""
    _, listed, after = _split(said["parts"][0])
    if after or (not listed and all(state.get("refused") for state in states)):
        states = [s for s in states if {"name": s.get("name"), "arguments": s.get("arguments")} in listed]
    calls = [{"type": "call", **{key: get(state, key) for key in ("name", "arguments", "id")}} for state in states]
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
