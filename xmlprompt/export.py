"""A registry's tools for the native tool calling of OpenAI and Anthropic, in an app's own loop."""

import re
from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any, Literal

from .bridge import Bridge, Outcome
from .calls import result_part
from .messages import ToolCall, new_call_id
from .models import Api, as_json, once_each, read_chat_completion, read_message, read_response, written_results
from .registry import Registry
from .schema import ANTHROPIC, OPENAI, Provider, Strict, object_root, portable
from .tools import Context

__all__ = ["read_calls", "result_messages", "to_anthropic", "to_openai"]

_READERS = {"chat": read_chat_completion, "responses": read_response, "anthropic": read_message}
_NOT_WHOLE: Any = None


def to_openai(
    registry: Registry,
    *,
    api: Literal["chat", "responses"] = "chat",
    strict: bool = False,
    context: Context | None = None,
) -> list[Any]:
    """The `tools` of an OpenAI request. Raises ValueError for a name or schema that OpenAI can't take.

    Args:
        registry: The tools.
        api: "chat" for Chat Completions, or "responses".
        strict: Whether OpenAI holds the model to the schemas. They are rewritten in the subset that this allows.
        context: For `when` conditions.
    """
    if api not in ("chat", "responses"):
        raise ValueError(f'api is "chat" or "responses", not {api!r}.')
    functions = _definitions(registry, OPENAI, "parameters", strict, context)
    if api == "responses":
        return [{"type": "function", **function, "strict": strict} for function in functions]
    return [{"type": "function", "function": function} for function in functions]


def to_anthropic(registry: Registry, *, strict: bool = False, context: Context | None = None) -> list[Any]:
    """The `tools` of an Anthropic request. Raises ValueError for a name or schema that Anthropic can't take.

    Args:
        registry: The tools.
        strict: Whether Anthropic holds the model to the schemas. They are rewritten in the subset that this allows.
        context: For `when` conditions.
    """
    return _definitions(registry, ANTHROPIC, "input_schema", strict, context)


def _definitions(
    registry: Registry, provider: Provider, schema_key: str, strict: bool, context: Context | None
) -> list[dict[str, Any]]:
    definitions = []
    for name, tool in registry.offered(context).items():
        try:
            if not re.fullmatch(rf"[A-Za-z0-9_-]{{1,{provider.name_length}}}", name):
                allowed = f"at most {provider.name_length} ASCII letters, digits, _ and -"
                raise ValueError(f"a name is {allowed}. Rename it with name=..., or change its prefix")
            schema = Strict(provider).document(tool.schema) if strict else object_root(portable(tool.schema))
        except ValueError as error:
            raise ValueError(f"{provider.name} can't take the tool {name!r}: {error}.") from None
        definition: dict[str, Any] = {"name": name, "description": tool.description, schema_key: deepcopy(schema)}
        if strict:
            definition["strict"] = True
        definitions.append(definition)
    return definitions


def read_calls(response: object) -> list[ToolCall]:
    """The calls in a Chat Completions, Responses or Anthropic response, unchecked, for `Bridge.handle`.

    The response is the SDK's object or its JSON. If it was cut off or refused, the bridge will refuse its calls.
    A call whose id is missing, or is that of another call, gets a new one, and a call that is listed twice is one call.
    The response is mended too, so that the turn matches its results when it goes back.
    """
    _make_ids_unique(response, _opened(response)[0])
    api, body = _opened(response)
    reply = _READERS[api](dict(body))
    if reply.finish != "stop":  # arguments that were cut short can look whole
        return [replace(call, arguments=_NOT_WHOLE) for call in reply.calls]
    return list(reply.calls)


def _make_ids_unique(response: Any, api: str) -> None:
    if api == "chat":
        items = _fields(_fields(_fields(response)["choices"][0])["message"]).get("tool_calls") or []
    else:
        items = _fields(response)["output" if api == "responses" else "content"]
    key = "call_id" if api == "responses" else "id"

    def call_in(item: Any) -> tuple[Any, Any, Any] | None:
        fields = _fields(item)
        if api != "chat" and fields.get("type") not in ("function_call", "tool_use"):
            return None
        function = _fields(fields.get("function") or item)
        return fields.get(key), function.get("name"), function.get("input" if api == "anthropic" else "arguments")

    if len(kept := once_each(items, call_in)) < len(items):
        items[:] = kept
    seen = set()
    for item in filter(call_in, items):
        call_id = _fields(item).get(key)
        if not call_id or call_id in seen:
            call_id = new_call_id()
            if isinstance(item, dict):
                item[key] = call_id
            else:
                setattr(item, key, call_id)
        seen.add(call_id)


def _fields(part: Any) -> Mapping[str, Any]:
    """A part of a response, whether it is JSON or the SDK's object."""
    return part if isinstance(part, Mapping) else vars(part)


def result_messages(bridge: Bridge, response: object, outcome: Outcome) -> list[Any]:
    """The messages that answer a response's calls, in its API's format. Append them after the model's turn.

    Args:
        bridge: The bridge that ran the calls.
        response: The response that was given to `read_calls`.
        outcome: What `bridge.handle` or `bridge.resume` returned for its calls.

    Raises:
        ValueError: A call still waits for approval.
    """
    if outcome.waiting:
        raise ValueError("Some calls wait for approval. Decide them with bridge.resume(), and pass its outcome.")
    api, _ = _opened(response)
    parts = (result_part(result, bridge.options.limits, states_origins=True) for result in outcome.results)
    return written_results(parts, api)


def _opened(response: Any) -> tuple[Api, Mapping[str, Any]]:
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
