"""From an API's response to calls for the bridge, and from their results to that API's messages."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ..bridge import Bridge, Outcome
from ..messages import ToolCall
from ..models import as_json, read_chat_completion, read_message, read_response

_READERS = {"chat": read_chat_completion, "responses": read_response, "anthropic": read_message}
_NOT_WHOLE: Any = None


def read_calls(response: object) -> list[ToolCall]:
    """The calls in a Chat Completions, Responses or Anthropic response, unchecked, for `Bridge.handle`.

    The response is the SDK's object or its JSON. If it was cut off or refused, the bridge will refuse its calls.
    A call that has no id is given one, in the response too, so that the turn matches its results when it goes back.
    """
    if _opened(response)[0] == "chat":
        _fill_in_ids(response)
    api, body = _opened(response)
    reply = _READERS[api](dict(body))
    # Arguments that were cut short can look whole.
    return [call if reply.finish == "stop" else replace(call, arguments=_NOT_WHOLE) for call in reply.calls]


def _fill_in_ids(response: Any) -> None:
    if isinstance(response, Mapping):
        for call in response["choices"][0]["message"].get("tool_calls") or ():
            call["id"] = call.get("id") or ToolCall("", {}).id
    else:
        for call in response.choices[0].message.tool_calls or ():
            call.id = call.id or ToolCall("", {}).id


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
    body = as_json(response) if hasattr(response, "model_dump") else response
    if isinstance(body, Mapping):
        if body.get("choices") and "message" in body["choices"][0]:
            return "chat", body
        if isinstance(body.get("output"), list):
            return "responses", body
        if isinstance(body.get("content"), list) and "stop_reason" in body:
            return "anthropic", body
    raise TypeError(f"This {type(response).__name__} is no whole response: pass what the SDK's create() returned.")
