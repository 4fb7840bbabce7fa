"""From the earlier formats of saved chats to the present one, and the checked reading of fields that all share.

The earlier formats stored few facts, so here, and only here, those are recovered from the wording of the time.
"""

import json
import re
from contextlib import suppress
from hashlib import sha256
from itertools import pairwise, takewhile
from typing import Any

Json = dict[str, Any]


# Each of these raises ValueError with what is wrong.


def get(parent: Any, key: str, *types: type) -> Any:
    check(isinstance(parent, dict) and key in parent, f"{key} is missing")
    check(not types or type(parent[key]) in types, f"{key} has the wrong type")
    return parent[key]


def choice(parent: Any, key: str, *allowed: Any) -> Any:
    check(get(parent, key) in allowed, f"{key} has an unknown value")
    return parent[key]


def items(value: Any) -> list[Any]:
    check(isinstance(value, list), "a list is missing")
    return list(value)


def check(holds: bool, otherwise: str) -> None:
    if not holds:
        raise ValueError(otherwise)


# Version 1, in which calls and results are text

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
    results["parts"] = [*map(_result_2, lines, ids)]


def _result_2(line: re.Match[str], call_id: str) -> Json:
    return {
        "type": "result",
        "call_id": call_id,
        "name": line[1],
        "ok": line[3] == "true",
        "content": line[2],
        "files": [],
    }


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


# Version 2, in which flags stand for states

_NOT_RUN = ("Not run: ", "No result was recorded: ")
_DENIED = "Not run: the user denied this call."
_OUTCOMES = {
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


def from_version_2(saved: Any) -> Json:
    """The same chat in version 3."""
    history = [[*map(_message_3, items(turn))] for turn in get(saved, "history", list)]
    turn = get(saved, "turn", dict, type(None))
    return {"system": [], "history": history, "trimmed": False, "untrusted": False, "turn": turn and _turn_3(turn)}


def _turn_3(turn: Json) -> Json:
    state = choice(turn, "ending", None, "done", "empty", "refused", "cut_off", "no_value", "over_budget")
    flags = {"calling": "round_open", "rejected": "rejected", "answering": "withholding"}
    raised = [name for name, flag in flags.items() if get(turn, flag, bool)]
    check(not (state and "calling" in raised), "round_open does not fit")
    state = state or [*raised, "asking"][0]
    rounds = [items(each) for each in get(turn, "rounds", list)]
    was_decided = any(get(call, "approval") != "none" for each in rounds for call in each)
    return turn | {
        "state": state,
        "rounds": [*map(_round_3, rounds)],
        "rounds_at_resume": 0,
        "send_failed": not was_decided and state not in ("done", "refused", "no_value", "over_budget"),
    }


def _round_3(calls: list[Json]) -> list[Json]:
    """The app hears of a refused call in its place, so not while a pending one holds it up."""
    ended = list(takewhile(lambda call: get(call, "result"), calls))
    is_paused = any(call["approval"] == "pending" for call in calls[len(ended) :])
    told = 0 if is_paused and all(call["approval"] == "none" for call in ended) else len(ended)
    return [
        _call_3(call) | {"told": "result" if place < told else "nothing", "untrusted": False, "chat": None}
        for place, call in enumerate(calls)
    ]


def _call_3(call: Json) -> Json:
    approval, note = choice(call, "approval", "none", "pending", "approved", "denied"), get(call, "note", str)
    if (result := get(call, "result", dict, type(None))) is None:
        state = "ready" if approval == "none" else approval
        return call | {"state": state, "effective": None, "from_user": _from_user(note)}
    message = get(result, "message", str)
    state = _outcome(get(result, "success", bool), message)
    if not get(call, "refused", bool) and message.startswith(_NOT_RUN):
        state = "succeeded" if result["success"] else "failed"  # those were the tool's own words
    result = result | {"origin": _origin(state, get(call, "name", str))}
    return call | {
        "state": state,
        "effective": None,
        "from_user": _from_user(message) or _from_user(note),
        "result": result,
    }


def _message_3(message: Any) -> Json:
    parts = get(message, "parts", list)
    if get(message, "role") != "tool":
        return dict(message)
    typed = []
    for part in parts:
        lines = [*map(_RESULT_LINE.fullmatch, part.split("\n"))] if isinstance(part, str) else [None]
        typed += [_result_2(line, "") for line in lines if line] if all(lines) else [part]  # left as text by version 1
    return {"role": "tool", "parts": [part if isinstance(part, str) else _result_3(part) for part in typed]}


def _result_3(part: Json) -> Json:
    whole_message = ""
    with suppress(ValueError, AttributeError):
        whole_message = str(json.loads(get(part, "content", str)).get("message", ""))
    outcome = _outcome(get(part, "ok", bool), whole_message)
    origin = _origin(outcome, get(part, "name", str))
    sources = [[origin, _NOTE.split(whole_message)[0].strip()], ["user", _from_user(whole_message)]]
    return part | {"outcome": outcome, "origin": origin, "sources": [s for s in sources if s[1] and s[0] != "library"]}


def _outcome(ok: bool, message: str) -> str:
    if ok:
        return "succeeded"
    return next((outcome for start, outcome in _OUTCOMES.items() if message.startswith(start)), "failed")


def _origin(outcome: str, name: str) -> str:
    has_run = outcome in ("succeeded", "failed")
    return "tool" if has_run and name.rstrip("_") != "search_tools" else "library"


def _from_user(message: str) -> str:
    if message.startswith(_DENIED):
        return _NOTE.split(message.removeprefix(_DENIED))[0].strip()
    return edits[1] if (edits := _EDITS.search(message)) else ""
