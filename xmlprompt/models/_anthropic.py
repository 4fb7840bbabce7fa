"""Anthropic's Messages API."""

import json
from collections import defaultdict
from dataclasses import replace
from hashlib import sha256
from typing import Any

from ..messages import ANY_PROVIDER, Finish, Message, ProviderData, Reply, Request, Usage
from ..schema import ANTHROPIC
from ._remote import Json, Quirks, RemoteModel, Stream, arguments_text, no_reply, strict_answer, unchecked_call
from ._turns import (
    alternating,
    as_blocks,
    content_of,
    for_provider,
    is_legal_id,
    legal_name,
    own_data,
    results_of,
    written_results,
)

# The API requires a limit. This is the highest that the SDK allows every model without streaming.
_MAX_TOKENS = 8192
_FINISHES: dict[str | None, Finish] = {
    **dict.fromkeys(("end_turn", "stop_sequence", "tool_use"), "stop"),
    **dict.fromkeys(("refusal", "schema_enforcement_failed"), "refusal"),
}
_INPUT_COUNTS = ("input_tokens", "cache_creation_input_tokens", "cache_read_input_tokens")
_THINKING = ("thinking", "redacted_thinking")
_CACHE_MARK = {"cache_control": {"type": "ephemeral"}}


class _AnthropicStream(Stream):
    def __init__(self) -> None:
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = defaultdict(list)
        self._usage: Json = {}
        self._stop_reason = None

    def add(self, event: Json) -> str:
        # Counts are running totals, and a later event may leave some out.
        usage = event.get("message", event).get("usage") or {}
        self._usage |= {name: count for name, count in usage.items() if count}
        match event["type"]:
            case "content_block_start":
                self._blocks[event["index"]] = event["content_block"]
                return str(event["content_block"].get("text") or "")
            case "content_block_delta":
                block, delta = self._blocks.setdefault(event["index"], {"type": "text"}), event["delta"]
                for key in delta.keys() & {"text", "thinking", "partial_json"}:
                    self._pieces[event["index"], key].append(delta[key])
                if "signature" in delta:
                    self._pieces[event["index"], "signature"].append(delta["signature"])
                    block["signature"] = ""
                if "citation" in delta:
                    block["citations"] = [*(block.get("citations") or ()), delta["citation"]]
                return str(delta.get("text") or "")
            case "message_delta":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
        return ""

    def response(self) -> Json | None:
        for (index, key), pieces in self._pieces.items():
            block = self._blocks[index]
            if key == "partial_json":
                block["input"] = "".join(pieces) or block.get("input")
            else:
                block[key] = (block.get(key) or "") + "".join(pieces)
        response = {"content": list(self._blocks.values()), "stop_reason": self._stop_reason, "usage": self._usage}
        return response if self._stop_reason else None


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
        native: False writes tools and calls as text.
        takes_files: False for a model that takes only text, so that a `File` is refused before any request.
        cache: True asks Anthropic to cache the tools, the system prompt and the history.
        **options: Sent with each request. `max_tokens`, which the API requires, is 8192 unless set.
    """

    provider = "anthropic"

    _client_class = "Anthropic"
    _endpoint = "messages.create"
    _key_variable = "ANTHROPIC_API_KEY"
    _stream_class = _AnthropicStream

    def __init__(self, model: str, *, cache: bool = False, **options: Any) -> None:
        super().__init__(model, **options)
        self._cache, self._max_tokens = cache, options.get("max_tokens") or _MAX_TOKENS

    def _must_stream(self) -> bool:
        return self._max_tokens > _MAX_TOKENS

    def _client_for(self, request: Request, client: Any) -> Any:
        return client.with_options(open_telemetry=False) if request.is_traced else client

    def _write(self, request: Request, quirks: Quirks, *, stream: bool) -> Json:
        tools = [{"name": t.name, "description": t.description, "input_schema": t.schema} for t in request.tools]
        body = {**self._with_tools(tools, request, no_calls={"type": "none"}), "max_tokens": self._max_tokens}
        messages = [self._turn(each) for each in for_provider(request.messages, self._label, keeps_id=is_legal_id)]
        turns = [message for message in messages if message["role"] != "system"]
        system = [message["content"] for message in messages if message["role"] == "system" and message["content"]]
        if turns and system and quirks.system_role:  # the API needs a turn to answer
            is_text = all(isinstance(each, str) for each in system)
            body["system"] = "\n\n".join(system) if is_text else [b for each in system for b in as_blocks(each)]
            messages = turns
        body["messages"] = alternating(messages)
        _drop_stale_thinking(body)
        return _with_cache_marks(body) if self._cache else body

    def _turn(self, message: Message) -> Json:
        own, calls = own_data(message, self._label), iter(message.calls)
        if own and own.provider == ANY_PROVIDER:
            return dict(own.data)
        if own:
            blocks = [
                {**b, "id": next(calls).id, "name": legal_name(b["name"])} if b["type"] == "tool_use" else b
                for b in own.data["content"]
            ]
            return {"role": "assistant", "content": blocks, "bound_to": own.data["bound_to"]}
        content = content_of(message.parts, "anthropic")
        blocks = [{"type": "tool_use", "id": c.id, "name": legal_name(c.name), "input": c.arguments} for c in calls]
        blocks += written_results(results_of(message), "anthropic")
        if blocks:
            content = (as_blocks(content) if message.text.strip() else []) + blocks
        return {"role": "user" if message.role == "tool" else message.role, "content": content}

    def _answer_formats(self, request: Request) -> list[Json]:
        given = self._options.get("output_config") or {}
        if "format" in given or not (schema := strict_answer(request, ANTHROPIC)):
            return []
        return [{"output_config": {**given, "format": {"type": "json_schema", "schema": schema}}}]

    def _read(self, response: Json, sent: Json) -> Reply:
        reply = read_message(response)
        blocks = [
            {**block, "input": json.loads(arguments_text(block["input"]))} if "input" in block else block
            for block in response.get("content") or ()
            if block["type"] != "text" or block["text"].strip()  # the API writes blank blocks, but refuses them
        ]
        data = {"content": blocks, "bound_to": _digests(sent)[-1] if _has_thinking(blocks) else None}
        return replace(reply, provider_data=ProviderData(self._label, data, tuple(call.id for call in reply.calls)))


def read_message(response: Json) -> Reply:
    reason, blocks = response.get("stop_reason"), response.get("content") or []
    if not reason and not blocks:
        raise no_reply(response)
    if reason == "schema_enforcement_failed":  # the API says to discard such output
        blocks = []
    uses = [block for block in blocks if block["type"] == "tool_use"]
    return Reply(
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        _FINISHES.get(reason, "length"),
        _usage(response["usage"]) if response.get("usage") else None,
        calls=tuple(unchecked_call(use["name"], use.get("input"), use.get("id")) for use in uses),
    )


def _usage(usage: Json) -> Usage:
    read = sum(usage.get(count) or 0 for count in _INPUT_COUNTS)
    return Usage(read, usage.get("output_tokens") or 0, usage.get("cache_read_input_tokens") or 0)


def _drop_stale_thinking(body: Json) -> None:
    """Drop thinking up to the last block whose history has changed, for whatever reason.

    The API binds each block to the system prompt, the tools and all earlier messages. It refuses one whose history
    differs, and lets blocks be left out only from the start.
    """
    turns = body["messages"]
    bindings = [turn.pop("bound_to", None) for turn in turns]
    if any(bindings):
        digests = _digests(body)
        stale = max((place for place, bound in enumerate(bindings) if bound and bound != digests[place]), default=-1)
        for turn in turns[: stale + 1]:
            if _has_thinking(turn["content"]):
                turn["content"] = [block for block in turn["content"] if block["type"] not in _THINKING]


def _digests(body: Json) -> list[str]:
    """For each message, and for the reply to come, a digest of all before it but thinking and cache marks."""
    running, digests = sha256(), []
    start = [*as_blocks(body.get("system") or []), *(body.get("tools") or ())]
    for blocks in [start, *(as_blocks(turn["content"]) for turn in body["messages"])]:
        bound = [{**block, "cache_control": None} for block in blocks if block.get("type") not in _THINKING]
        running.update(json.dumps(bound, sort_keys=True).encode())
        digests.append(running.hexdigest())
    return digests


def _has_thinking(content: Any) -> bool:
    return any(block["type"] in _THINKING for block in as_blocks(content))


def _with_cache_marks(body: Json) -> Json:
    """Every message is written as blocks, so that it stays the same when the mark moves on."""

    def marked(blocks: list[Json]) -> list[Json]:
        return [*blocks[:-1], *({**block, **_CACHE_MARK} for block in blocks[-1:])]

    turns = [{**turn, "content": as_blocks(turn["content"])} for turn in body["messages"]]
    for turn in turns[-1:]:
        turn["content"] = marked(turn["content"])
    start = {key: marked(as_blocks(body[key])) for key in ("tools", "system") if body.get(key)}
    return {**body, **start, "messages": turns}
