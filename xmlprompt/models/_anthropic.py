"""Anthropic's Messages API."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from typing import Any

from ..events import Reasoning
from ..messages import Finish, ProviderData, Reply, Request, ToolCall, Usage
from ..schema import ANTHROPIC, Schema, rewritten, subschemas
from ._model import Piece
from ._remote import RemoteModel, arguments_text, no_reply, once_each, strict_answer, unchecked_call
from ._services import Remedy
from ._streams import CallPart, Json, Stream, as_piece, assembled, canonical, joined_text
from ._turns import alternating, as_blocks, conversation, legal_name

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
    def __init__(self, sent: Json) -> None:
        super().__init__(sent)
        self._blocks: list[tuple[Json, dict[str, list[str]]]] = []  # each with the pieces of its fields
        self._latest: dict[int, tuple[Json, dict[str, list[str]]]] = {}
        self._usage: Json = {}
        self._stop_reason = None

    def add(self, event: Json) -> Iterator[Piece]:
        self._count(event.get("message", event).get("usage") or {})
        added: Json = {}
        match event["type"]:
            case "content_block_start":
                self._start(event["index"], added := event["content_block"])
            case "content_block_delta":
                if event["index"] not in self._latest:
                    self._start(event["index"], {"type": "text"})
                block, pieces = self._latest[event["index"]]
                added = event["delta"]
                for key in added.keys() & {"text", "thinking", "signature", "partial_json"}:
                    pieces.setdefault(key, []).append(added[key] or "")
                if "citation" in added:
                    block["citations"] = [*(block.get("citations") or ()), added["citation"]]
            case "message_delta" if self._stop_reason is None or _FINISHES.get(self._stop_reason) == "stop":
                self._stop_reason = event["delta"].get("stop_reason") or self._stop_reason
        yield Reasoning(added.get("thinking") or "")
        yield added.get("text") or ""

    def _start(self, index: int, block: Json) -> None:
        self._latest[index] = block, {}
        self._blocks.append(self._latest[index])

    def _count(self, usage: Json) -> None:
        """Counts are running totals. A later event may leave some out, or give zeros for all of the input."""
        has_input = any(map(usage.get, _INPUT_COUNTS))
        for name, count in usage.items():
            if count or (count == 0 and has_input and name in _INPUT_COUNTS):
                self._usage[name] = count

    def response(self) -> Json | None:
        if not self._stop_reason:
            return None
        uses = []
        for place, (block, pieces) in enumerate(self._blocks):
            arguments = pieces.pop("partial_json", [])
            for key, texts in pieces.items():
                if key != "signature":  # its deltas replace the one that the block began with
                    texts = [block.get(key) or "", *texts]  # a gateway's block may begin with text (pi issue 7283)
                block[key] = joined_text(texts)
            if "input" in block or block["type"] == "tool_use":
                if not any(arguments) and block.get("input"):
                    arguments = [as_piece(block["input"])]
                uses.append([CallPart(place, block.get("id") or "", block.get("name") or "", arguments)])
        inputs = {call.place: call.arguments for call in assembled(uses)}
        content = []
        for place, (block, _) in enumerate(self._blocks):
            if place in inputs:
                content.append({**block, "input": inputs[place] or block.get("input")})
            elif block["type"] != "tool_use":
                content.append(block)
        return {"content": content, "stop_reason": self._stop_reason, "usage": self._usage}


class AnthropicModel(RemoteModel):
    """A model behind Anthropic's Messages API. Needs the `anthropic` extra.

    Args:
        model: The model's name.
        base_url: Another server than Anthropic's.
        api_key: By default, ANTHROPIC_API_KEY or whatever else the SDK finds; for another server, none.
        max_retries: How often the SDK retries a failed request.
        client: Your own `Anthropic` or `AsyncAnthropic`, in place of the three above. An async one serves only
            async calls.
        system_role: False sends system text as part of the first user turn.
        native: False writes tools and calls as text.
        small: True checks every value of a call, and guides the model as a small one needs.
        takes_files: False for a model that takes only text, so that a `File` is refused before any request.
        cache: True asks Anthropic to cache the tools, the system prompt and the history.
        **options: Sent with each request. `max_tokens`, which the API requires, is by default 8192
            more than any budget for thinking.
    """

    provider = "anthropic"

    _client_class = "Anthropic"
    _resource_class = ("anthropic.resources", "Messages")
    _endpoint = "messages.create"
    _key_header = ("x-api-key", "")
    _stream_class = _AnthropicStream

    def __init__(self, model: str, *, cache: bool = False, **options: Any) -> None:
        super().__init__(model, **options)
        budget = (options.get("thinking") or {}).get("budget_tokens") or 0  # it is a share of max_tokens
        self._cache, self._max_tokens = cache, options.get("max_tokens") or budget + _MAX_TOKENS
        self._must_stream = self._max_tokens > _MAX_TOKENS

    def _client_for(self, request: Request, client: Any) -> Any:
        return client.with_options(open_telemetry=False) if request.is_traced else client

    def _write(self, request: Request, remedies: set[Remedy]) -> Json:
        tools = [
            {"name": tool.name, "description": tool.description, "input_schema": rewritten(tool.schema, _with_aliases)}
            for tool in request.tools
        ]
        body = {**self._with_tools(tools, request, no_calls={"type": "none"}), "max_tokens": self._max_tokens}
        messages = list(conversation(request.messages, self._label, "anthropic", _turn))
        turns = [message for message in messages if message["role"] != "system"]
        system = [message["content"] for message in messages if message["role"] == "system" and message["content"]]
        if turns and system and "no system role" not in remedies:  # the API needs a turn to answer
            is_text = all(isinstance(each, str) for each in system)
            body["system"] = "\n\n".join(system) if is_text else [b for each in system for b in as_blocks(each)]
            messages = turns
        body["messages"] = alternating(messages)
        _drop_stale_thinking(body)
        return _with_cache_marks(body) if self._cache else body

    def _answer_formats(self, request: Request) -> list[Json]:
        given = self._options.get("output_config") or {}
        if "format" in given or not (schema := strict_answer(request, ANTHROPIC)):
            return []
        return [{"output_config": {**given, "format": {"type": "json_schema", "schema": schema}}}]

    def _paused_turn(self, responses: list[Json]) -> Json | None:
        if not responses or responses[-1].get("stop_reason") != "pause_turn" or not responses[-1].get("content"):
            return None
        return {"role": "assistant", "content": _to_send_back(responses)}

    def _read(self, responses: list[Json], request: Request, sent: Json) -> Reply:
        *paused, last = responses
        earlier = [block for response in paused for block in response.get("content") or ()]
        reply = read_message({**last, "content": [*earlier, *(last.get("content") or ())]})
        if paused:
            reply = replace(reply, usage=sum((_usage(each.get("usage") or {}) for each in responses), Usage()))
        schemas = {tool.name: tool.schema for tool in request.tools}
        calls = tuple(_without_aliases(call, schemas.get(call.name, {})) for call in reply.calls)
        blocks = _to_send_back(responses)
        data = {"content": blocks, "bound_to": _digests(sent)[-1] if _has_thinking(blocks) else None}
        return replace(reply, calls=calls, provider_data=ProviderData(self._label, data, tuple(c.id for c in calls)))


def _turn(own: ProviderData | None, text: str, calls: list[ToolCall]) -> list[Json]:
    if own:
        ids = (call.id for call in calls)
        blocks = [
            {**block, "id": next(ids), "name": legal_name(block["name"])} if block["type"] == "tool_use" else block
            for block in own.data["content"]
        ]
        return [{"role": "assistant", "content": blocks, "bound_to": own.data["bound_to"]}]
    blocks = [{"type": "tool_use", "id": c.id, "name": legal_name(c.name), "input": c.arguments} for c in calls]
    if blocks and text.strip():
        blocks = as_blocks(text) + blocks
    return [{"role": "assistant", "content": blocks or text}]


def read_message(response: Json) -> Reply:
    reason, blocks = response.get("stop_reason"), once_each(response.get("content") or [], _call_in)
    if not reason and not blocks:
        raise no_reply(response)
    if reason == "schema_enforcement_failed":  # the API says to discard such output
        blocks = []
    calls = [unchecked_call(name, given, call_id) for call_id, name, given in filter(None, map(_call_in, blocks))]
    return Reply(
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        "length" if reason == "tool_use" and not calls else _FINISHES.get(reason, "length"),
        _usage(response["usage"]) if response.get("usage") else None,
        calls=tuple(calls),
    )


def _call_in(block: Json) -> tuple[Any, Any, Any] | None:
    if block["type"] != "tool_use":
        return None
    return block.get("id"), block.get("name"), block.get("input")


def _to_send_back(responses: list[Json]) -> list[Json]:
    blocks = []
    for block in once_each([block for response in responses for block in response.get("content") or ()], _call_in):
        if "input" in block:
            blocks.append({**block, "input": json.loads(arguments_text(block["input"]))})
        elif block["type"] != "text" or block["text"].strip():  # the API writes blank blocks, but refuses them
            blocks.append(block)
    return blocks


def _alias(key: str) -> str:
    """One key of another form, in any tool, makes the API refuse every request."""
    if re.fullmatch(r"[a-zA-Z0-9_.-]{1,64}", key):
        return key
    return f"{legal_name(key)[:57]}_{sha256(key.encode(errors='replace')).hexdigest()[:6]}"


def _with_aliases(schema: Schema) -> Schema:
    if not isinstance(schema.get("properties"), dict):
        return schema
    properties = {}
    for key, inner in schema["properties"].items():
        if _alias(key) != key and isinstance(inner, dict):
            inner = {"title": key, **inner}
        properties[_alias(key)] = inner
    if isinstance(schema.get("required"), list):
        schema = {**schema, "required": list(map(_alias, schema["required"]))}
    return {**schema, "properties": properties}


def _keys(schema: Schema) -> Iterator[str]:
    yield from schema.get("properties") or ()
    for inner in subschemas(schema):
        yield from _keys(inner)


def _without_aliases(call: ToolCall, schema: Schema) -> ToolCall:
    real = {_alias(key): key for key in _keys(schema) if _alias(key) != key}
    if not real or not canonical(call.arguments):
        return call
    arguments = json.loads(
        as_piece(call.arguments), object_pairs_hook=lambda pairs: {real.get(key, key): value for key, value in pairs}
    )
    return replace(call, arguments=arguments)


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
