"""From an API's response to calls for the bridge, and from their results to that API's messages."""

from collections.abc import Mapping
from typing import Any

from ..bridge import Bridge, Outcome
from ..messages import ToolCall

_WHOLE_ENDINGS = (None, "stop", "tool_calls", "function_call", "completed", "tool_use", "end_turn", "stop_sequence")


def read_calls(response: object) -> list[ToolCall]:
    """The calls in a Chat Completions, Responses or Anthropic response, unchecked, for `Bridge.handle`.

    The response is the SDK's object or its JSON. If it was cut off or refused, the bridge will refuse its calls.
    """
    api, body = _opened(response)
    calls: list[tuple[str, Any, str]]
    if api == "chat":
        ending, parts = body["choices"][0].get("finish_reason"), body["choices"][0]["message"].get("tool_calls") or ()
        calls = [
            (p["function"]["name"], p["function"].get("arguments") or "", p["id"]) for p in parts if p.get("function")
        ]
    elif api == "responses":
        ending, parts = body.get("status"), body["output"]
        calls = [
            (p["name"], p.get("arguments") if p.get("status") in (None, "completed") else None, p["call_id"])
            for p in parts
            if p["type"] == "function_call"
        ]
    else:
        ending, parts = body["stop_reason"] or "unfinished", body["content"]
        calls = [(p["name"], p.get("input"), p["id"]) for p in parts if p["type"] == "tool_use"]
    if ending not in _WHOLE_ENDINGS:  # arguments that were cut short can look whole
        calls = [(name, None, call_id) for name, _, call_id in calls]
    return [ToolCall(*call) for call in calls]


def result_messages(bridge: Bridge, response: object, outcome: Outcome) -> list[Any]:
    """The messages that answer a response's calls, in its API's format. Raises ValueError while a call waits."""
    if outcome.waiting:
        raise ValueError("Some calls wait for approval. Decide them with bridge.resume(), and pass its outcome.")
    api, _ = _opened(response)
    results = [(result.call.id, bridge.result_json(result), result.ok) for result in outcome.results]
    if api == "chat":
        return [{"role": "tool", "tool_call_id": call_id, "content": text} for call_id, text, _ in results]
    if api == "responses":
        return [{"type": "function_call_output", "call_id": call_id, "output": text} for call_id, text, _ in results]
    blocks = [
        {"type": "tool_result", "tool_use_id": call_id, "content": text, "is_error": not ok}
        for call_id, text, ok in results
    ]
    return [{"role": "user", "content": blocks}] if blocks else []


def _opened(response: Any) -> tuple[str, Mapping[str, Any]]:
    """Which API a response is from, and its JSON."""
    body = response.model_dump(warnings=False) if hasattr(response, "model_dump") else response
    if isinstance(body, Mapping):
        if body.get("choices") and "message" in body["choices"][0]:
            return "chat", body
        if isinstance(body.get("output"), list):
            return "responses", body
        if isinstance(body.get("content"), list) and "stop_reason" in body:
            return "anthropic", body
    raise TypeError(f"This {type(response).__name__} is no whole response: pass what the SDK's create() returned.")
