"""OpenAI's Chat Completions API, which Ollama, llama.cpp and vLLM also speak."""

import json
import os
from typing import Any

from ..messages import Finish, Message, Usage
from ._draft import Draft, ParsedCall
from ._remote import RemoteModel

_FINISHES: dict[str, Finish] = {"length": "length", "model_length": "length", "content_filter": "refusal"}
_BROKEN_OFF = ("abort", "error", "insufficient_system_resource")


class OpenAIModel(RemoteModel):
    """A model at OpenAI, or on any server with its Chat Completions API. Needs the `openai` extra.

    Args:
        model: The model's name on the server.
        base_url: The server, such as "http://localhost:11434/v1". With it, no API key is needed.
        api_key: By default, OPENAI_API_KEY.
        max_retries: How often the SDK retries a failed request.
        client: Your own `OpenAI` or `AsyncOpenAI`, in place of the three above. An async one serves only async calls.
        system_role: False sends system text as part of the first user turn.
        **options: Sent with each request, such as `temperature=0`.
    """

    _extra = "openai"
    _client_class = "OpenAI"
    _endpoint = "chat.completions.create"
    _key_variable = "OPENAI_API_KEY"

    def _client_settings(self, settings: dict[str, Any]) -> dict[str, Any]:
        own_server = "base_url" in settings or os.environ.get("OPENAI_BASE_URL")
        if own_server and not (settings.get("api_key") or os.environ.get(self._key_variable)):
            return {**settings, "api_key": "unused"}  # The SDK insists on a key; local servers ignore it.
        return settings

    def _request(self, messages: list[Message], *, stream: bool) -> dict[str, Any]:
        # A stream reports usage only when asked, and OpenAI refuses this option on any other request.
        stream_options = self._options.get("stream_options", {"include_usage": True}) if stream else None
        return {**self._options, "messages": messages, "stream_options": stream_options}

    def _read_response(self, response: Any, draft: Draft) -> None:
        if not getattr(response, "choices", None):
            raise ValueError(f"the response holds no reply: {getattr(response, 'error', response)}")
        choice = response.choices[0]
        _read_message(choice.message, draft, whole=True)
        _read_finish(choice.finish_reason, draft)
        _read_usage(response.usage, draft)

    def _read_event(self, event: Any, draft: Draft) -> str:
        _read_usage(event.usage, draft)
        for choice in event.choices or ():
            if not choice.index:
                _read_finish(choice.finish_reason, draft)
                return _read_message(choice.delta, draft, whole=False)
        return ""


def _read_message(message: Any, draft: Draft, *, whole: bool) -> str:
    if message is None:
        return ""
    calls = [(getattr(call, "index", None), call.id, call.function) for call in message.tool_calls or ()]
    if not calls and message.function_call:
        calls = [(None, None, message.function_call)]
    for slot, call_id, function in calls:
        call = None if whole else draft.call_at(slot)
        # Some servers give every call the same index; only a new id tells them apart.
        if call is None or (call_id and call.id and call_id != call.id):
            draft.calls.append(call := ParsedCall(slot, call_id))
        if function is not None:
            call.name = function.name or call.name
            arguments = "" if function.arguments is None else function.arguments
            call.arguments += arguments if isinstance(arguments, str) else json.dumps(arguments)
    content = message.content
    if isinstance(content, list):  # Typed parts, where reasoning is one of the other types.
        content = "".join(part["text"] for part in content if part.get("type") == "text")
    draft.refused |= bool(message.refusal)
    return draft.write((content or "") + (message.refusal or ""))


def _read_finish(reason: str | None, draft: Draft) -> None:
    if reason in _BROKEN_OFF:
        raise EOFError(f"the server broke off its reply ({reason})")
    if reason:
        draft.finish = _FINISHES.get(reason, "stop")


def _read_usage(usage: Any, draft: Draft) -> None:
    if usage is not None:
        draft.usage = Usage(usage.prompt_tokens or 0, usage.completion_tokens or 0)
