"""OpenAI's Chat Completions API, which Ollama, llama.cpp and vLLM also speak."""

import json
import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..messages import ANY_PROVIDER, Finish, Message, ProviderData, Reply, Request, ToolCall, Usage
from ..schema import OPENAI
from ._failures import BrokenOff
from ._remote import Json, Quirks, RemoteModel, Stream, arguments_text, no_reply, strict_answer, unchecked_call
from ._turns import alternating, content_of, for_provider, legal_name, merged, own_data, results_of, written_results

_WHOLE_ENDINGS = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence")
_BROKEN_OFF = ("abort", "error", "insufficient_system_resource")
# The fields of a message that one server or another wants back: reasoning under its names, and Gemini's signature.
_REASONING = ("reasoning_content", "reasoning")
_KEPT_FIELDS = (*_REASONING, "reasoning_details", "extra_content")
_SHORTEST_RANDOM_ID = 16


class _ChatStream(Stream):
    def __init__(self) -> None:
        self._pieces: dict[str, list[str]] = defaultdict(list)
        self._fields: Json = {}
        self._calls: list[Json] = []
        self._latest_at: dict[int | None, Json] = {}
        self._finish = self._usage = None

    def add(self, event: Json) -> str:
        self._usage = event.get("usage") or self._usage
        choice: Json = next((each for each in event.get("choices") or () if not each.get("index")), {})
        self._finish, delta = choice.get("finish_reason") or self._finish, choice.get("delta") or {}
        for place, call in enumerate(_calls_of(delta)):
            if place and call.get("index") is None:  # one delta never holds two pieces of one call
                self._latest_at.pop(None, None)
            self._add_to_call(call)
        for key in ("content", "refusal", *_REASONING):
            if delta.get(key) is not None:
                self._pieces[key].append(_text_of(delta[key]))
        if details := delta.get("reasoning_details"):
            self._fields.setdefault("reasoning_details", []).extend(details)
        if extra := delta.get("extra_content"):
            self._fields["extra_content"] = extra
        return _text_of(delta.get("content")) + _text_of(delta.get("refusal"))

    def _add_to_call(self, delta: Json) -> None:
        function = delta.get("function") or {}
        piece = "" if function.get("arguments") is None else function["arguments"]
        piece = piece if isinstance(piece, str) else json.dumps(piece)
        call = self._latest_at.get(delta.get("index"))
        if call is None or _starts_another(call, delta.get("id"), function.get("name"), piece):
            call = self._latest_at[delta.get("index")] = {"id": "", "function": {"name": "", "arguments": []}}
            self._calls.append(call)
        call |= {key: delta[key] for key in ("id", "extra_content") if delta.get(key)}
        call["function"]["name"] = function.get("name") or call["function"]["name"]
        call["function"]["arguments"].append(piece)

    def response(self) -> Json | None:
        message = {key: "".join(pieces) for key, pieces in self._pieces.items()} | self._fields
        for call in self._calls:
            call["function"]["arguments"] = "".join(call["function"]["arguments"])
        choice = {"message": {**message, "tool_calls": self._calls}, "finish_reason": self._finish}
        return {"choices": [choice], "usage": self._usage} if self._finish else None


def _starts_another(call: Json, call_id: str | None, name: str | None, piece: str) -> bool:
    """Some servers give every call one index, or none, and no id; others repeat the name with every piece."""
    if call_id and call["id"] and call_id != call["id"]:
        return True
    if not name or not call["function"]["name"]:
        return False
    if name != call["function"]["name"]:
        return True
    may_start = piece.lstrip().startswith("{") or not (piece or call_id)
    last_piece = next(filter(None, map(str.rstrip, reversed(call["function"]["arguments"]))), "")
    if not may_start or not last_piece.endswith("}"):
        return False
    so_far = "".join(call["function"]["arguments"])
    return arguments_text(so_far) == so_far


class OpenAISdkModel(RemoteModel):
    provider = "openai"

    _client_class = "OpenAI"
    _key_variable = "OPENAI_API_KEY"

    def _client_settings(self, settings: Json) -> Json:
        own_server = "base_url" in settings or os.environ.get("OPENAI_BASE_URL")
        if own_server and not (settings.get("api_key") or os.environ.get(self._key_variable)):
            return {**settings, "api_key": "unused"}  # The SDK insists on a key; local servers ignore it.
        return settings


class OpenAIModel(OpenAISdkModel):
    """A model at OpenAI, or on any server with its Chat Completions API. Needs the `openai` extra.

    Args:
        model: The model's name on the server.
        base_url: The server, such as "http://localhost:11434/v1". With it, no API key is needed.
        api_key: By default, OPENAI_API_KEY.
        max_retries: How often the SDK retries a failed request.
        client: Your own `OpenAI` or `AsyncOpenAI`, in place of the three above. An async one serves only async calls.
        system_role: False sends system text as part of the first user turn.
        native: True uses the server's own tool calling. By default calls are text, since servers differ.
        takes_files: False for a model that takes only text, so that a `File` is refused before any request.
        **options: Sent with each request, such as `temperature=0`.
    """

    _endpoint = "chat.completions.create"
    _stream_class = _ChatStream
    _native_by_default = False
    _ignores_tool_choice = False

    def _write(self, request: Request, quirks: Quirks, *, stream: bool) -> Json:
        # Servers disagree on what an id may be, so every id from elsewhere gets an alias.
        history = for_provider(request.messages, self._label, keeps_id=lambda _: False)
        messages = [written for message in history for written in self._messages(message)]
        offered = () if self._ignores_tool_choice and not request.may_call else request.tools
        functions = [{"name": t.name, "description": t.description, "parameters": t.schema} for t in offered]
        return {
            **self._with_tools([{"type": "function", "function": f} for f in functions], request, no_calls="none"),
            "messages": merged(messages) if quirks.system_role else alternating(messages),
            # A stream reports usage only when asked, and OpenAI refuses this option on any other request.
            "stream_options": self._options.get("stream_options", {"include_usage": True}) if stream else None,
        }

    def _messages(self, message: Message) -> Iterator[Json]:
        own = own_data(message, self._label)
        if own and own.provider == ANY_PROVIDER:
            yield own.data
        elif results := results_of(message):
            yield from written_results(results, "chat")
        elif own or message.calls:
            turn = own.data if own else self._foreign_turn(message)
            pairs = zip(turn.get("tool_calls", ()), message.calls, strict=False)
            calls = [{**written, "id": call.id} for written, call in pairs]
            yield {**turn, "tool_calls": calls} if calls else turn
        else:
            yield {"role": message.role, "content": content_of(message.parts, "chat")}

    def _foreign_turn(self, message: Message) -> Json:
        """A turn with calls that another model made, with stand-ins for what this one would have attached."""
        calls = [_written_call(call.name, call.arguments) for call in message.calls]
        turn = {"role": "assistant", "content": message.text or None, "tool_calls": calls}
        if "gemini" in self.name.lower():
            calls[0]["extra_content"] = {"google": {"thought_signature": "skip_thought_signature_validator"}}
        return {**turn, "reasoning_content": ""} if "deepseek" in self.name.lower() else turn

    def _answer_formats(self, request: Request) -> list[Json]:
        # On some servers a constraint would keep the model from calling a tool.
        if request.tools or "response_format" in self._options or not (schema := strict_answer(request, OPENAI)):
            return []
        usual = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}
        return [{"response_format": usual}, {"response_format": {"type": "json_object", "schema": schema}}]

    def _read(self, response: Json, sent: Json) -> Reply:
        reply, choice = read_chat_completion(response), response["choices"][0]
        if choice.get("finish_reason") in _BROKEN_OFF:
            raise BrokenOff(f"the server broke off its reply ({choice['finish_reason']})")
        if reply.calls and sent.get("tool_choice") == "none":  # as Ollama does
            self._ignores_tool_choice = True
        message = choice.get("message") or {}
        turn = {"role": "assistant", "content": message.get("content") or reply.text or None}
        turn |= {key: message[key] for key in _KEPT_FIELDS if message.get(key) is not None}
        if written := _calls_of(message):
            turn["tool_calls"] = [
                _written_call(call.name, call.arguments) | {k: each[k] for k in ("extra_content",) if each.get(k)}
                for call, each in zip(reply.calls, written, strict=True)
            ]
        # Some servers only count their calls, and an id like call_0 can't serve as an idempotency key.
        calls = [c if len(c.id) >= _SHORTEST_RANDOM_ID else ToolCall(c.name, c.arguments) for c in reply.calls]
        data = ProviderData(self._label, turn, tuple(each.get("id") or "" for each in written))
        return replace(reply, calls=tuple(calls), provider_data=data)


def read_chat_completion(response: Json) -> Reply:
    if not response.get("choices"):
        raise no_reply(response)
    choice = response["choices"][0]
    message, reason = choice.get("message") or {}, (choice.get("finish_reason") or "stop").lower()
    finish: Finish = "stop" if reason in _WHOLE_ENDINGS else "length"
    calls = []
    for call in _calls_of(message):
        function = call.get("function") or {}
        calls.append(unchecked_call(function.get("name"), function.get("arguments") or "", call.get("id")))
    return Reply(
        _text_of(message.get("content")) + _text_of(message.get("refusal")),
        "refusal" if message.get("refusal") or reason == "content_filter" else finish,
        _usage(response["usage"]) if response.get("usage") else None,
        calls=tuple(calls),
    )


def _calls_of(message: Json) -> list[Json]:
    """A call that is listed twice under one id is one call."""
    if not message.get("tool_calls"):
        return [{"function": message["function_call"]}] if message.get("function_call") else []
    calls = [call for call in message["tool_calls"] if call.get("type") in (None, "", "function")]
    unique = {(call.get("id") or place, json.dumps(call.get("function"))): call for place, call in enumerate(calls)}
    return list(unique.values())


def _usage(usage: Json) -> Usage:
    read, written = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    written = max(written, (usage.get("total_tokens") or 0) - read)  # Gemini counts its thinking only in the total
    return Usage(read, written, (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0)


def _text_of(content: Any) -> str:
    if isinstance(content, list):  # typed parts, where reasoning is one of the other types
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""


def _written_call(name: str, arguments: Any) -> Json:
    return {"type": "function", "function": {"name": legal_name(name), "arguments": arguments_text(arguments)}}
