"""Anthropic's Messages API."""

import json
from typing import Any

from ..messages import Finish, Message, Usage
from ._draft import Draft, ParsedCall
from ._remote import RemoteModel
from ._turns import alternating

# The API requires a limit. This is the highest that the SDK allows every model without streaming.
_MAX_TOKENS = 8192
_FINISHES: dict[str, Finish] = {
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "pause_turn": "length",
    "refusal": "refusal",
    "schema_enforcement_failed": "refusal",
}
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")


class AnthropicModel(RemoteModel):
    """A model behind Anthropic's Messages API. Needs the `anthropic` extra.

    Args:
        model: The model's name.
        base_url: Another server than Anthropic's.
        api_key: By default, ANTHROPIC_API_KEY or whatever else the SDK finds.
        max_retries: How often the SDK retries a failed request.
        client: Your own `Anthropic` or `AsyncAnthropic`, in place of the three above. An async one serves only
            async calls.
        system_role: False sends system text as part of the first user turn.
        **options: Sent with each request. `max_tokens`, which the API requires, is 8192 unless set.
    """

    _extra = "anthropic"
    _client_class = "Anthropic"
    _endpoint = "messages.create"
    _key_variable = "ANTHROPIC_API_KEY"

    @property
    def _max_tokens(self) -> int:
        return self._options.get("max_tokens") or _MAX_TOKENS

    def _must_stream(self) -> bool:
        return self._max_tokens > _MAX_TOKENS

    def _request(self, messages: list[Message], *, stream: bool) -> dict[str, Any]:
        request = {**self._options, "max_tokens": self._max_tokens}
        turns = [message for message in messages if message["role"] != "system"]
        if not turns:  # The API needs a turn to answer.
            return {**request, "messages": alternating(messages)}
        if system := [message["content"] for message in messages if message["role"] == "system"]:
            request["system"] = "\n\n".join(system)
        return {**request, "messages": alternating(turns)}

    def _read_response(self, response: Any, draft: Draft) -> None:
        if not getattr(response, "stop_reason", None) and not getattr(response, "content", None):
            raise ValueError(f"the response holds no reply: {getattr(response, 'error', response)}")
        for slot, block in enumerate(response.content or ()):
            _read_block(slot, block, draft)
        _read_finish(response.stop_reason, draft)
        _read_usage(response.usage, draft)

    def _read_event(self, event: Any, draft: Draft) -> str:
        match event.type:
            case "message_start":
                _read_usage(event.message.usage, draft)
            case "content_block_start":
                return _read_block(event.index, event.content_block, draft)
            case "content_block_delta" if event.delta.type == "text_delta":
                return draft.write(event.delta.text)
            case "content_block_delta" if event.delta.type == "input_json_delta":
                if call := draft.call_at(event.index):  # Tools that the server runs itself have no call here.
                    call.arguments += event.delta.partial_json
            case "message_delta":
                _read_finish(event.delta.stop_reason, draft)
                _read_usage(event.usage, draft)
        return ""


def _read_block(slot: int, block: Any, draft: Draft) -> str:
    if block.type == "tool_use":
        arguments = json.dumps(block.input, ensure_ascii=False) if block.input else ""
        draft.calls.append(ParsedCall(slot, block.id, block.name, arguments))
    return draft.write(block.text) if block.type == "text" else ""


def _read_finish(reason: str | None, draft: Draft) -> None:
    if reason:
        draft.finish = _FINISHES.get(reason, "stop")
    if reason == "schema_enforcement_failed":  # The API says to discard such output.
        draft.pieces.clear()
        draft.calls.clear()


def _read_usage(usage: Any, draft: Draft) -> None:
    if usage is not None:
        # Counts are running totals, and a later event may leave some out.
        before = draft.usage or Usage()
        read = sum(getattr(usage, count, None) or 0 for count in _INPUT_COUNTS)
        draft.usage = Usage(max(read, before.input_tokens), usage.output_tokens or before.output_tokens)
