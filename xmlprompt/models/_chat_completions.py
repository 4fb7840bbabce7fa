"""OpenAI's Chat Completions API, which Ollama, llama.cpp and vLLM also speak."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..events import Reasoning
from ..limits import Limits
from ..messages import Finish, ProviderData, Reply, Request, ToolCall, ToolDefinition, Usage
from ..schema import OPENAI
from ._model import Piece
from ._remote import RemoteModel, arguments_text, no_reply, once_each, strict_answer, unchecked_call
from ._services import CACHED_COUNTS, REASONING_BLOCKS, REASONING_TEXTS, SIGNATURES, ErrorInReply, Failure, Remedy
from ._streams import CallPart, Json, Stream, as_piece, assembled, joined_blocks, joined_text, text_in
from ._turns import alternating, conversation, legal_name, merged

_CALL_ENDINGS = ("tool_calls", "function_call", "tool_use")
_WHOLE_ENDINGS = ("", "stop", "eos", "eos_token", "end_turn", "stop_sequence", *_CALL_ENDINGS)
_BROKEN_OFF = ("abort", "error", "insufficient_system_resource")
_REASONING = (*REASONING_TEXTS, *REASONING_BLOCKS)
_SHORTEST_RANDOM_ID = 16
_AFTER_RESULTS = {"role": "assistant", "content": "I have the results."}


class ChatStream(Stream):
    def __init__(self, sent: Json) -> None:
        super().__init__(sent)
        self._pieces: dict[str, list[Any]] = defaultdict(list)
        self._signatures: Json = {}
        self._unsigned: list[str] = []  # the reasoning since the last signature
        self._call_pieces: list[list[CallPart]] = []
        self._usage = None
        self._finish = ""
        self._ends_with_usage = False

    def add(self, event: Json) -> Iterator[Piece]:
        choices = _choices_of(event, self._sent)
        for holder in (*choices, event.get("x_groq") or {}, event):
            self._usage = holder.get("usage") or self._usage
        deltas = [choice.get("delta") or {} for choice in choices]
        if any(value for delta in deltas for key, value in delta.items() if key != "role"):
            self._ends_with_usage = False
        elif (event.get("usage") or {}).get("completion_tokens"):
            self._ends_with_usage = True
        for choice, delta in zip(choices, deltas, strict=True):
            if choice.get("error"):
                raise ErrorInReply(choice["error"])
            self._finish = _worse_ending(self._finish, choice)
            self._call_pieces.append([_call_piece(call, choice) for call in _listed_calls(delta)])
            for key in ("content", "refusal", *_REASONING):
                if delta.get(key) is not None:
                    self._pieces[key].append(delta[key])
            self._signatures |= _signatures_of(delta)
            yield Reasoning(self._new_reasoning(delta))
            yield _text_of(delta.get("content")) + _text_of(delta.get("refusal"))

    def _new_reasoning(self, delta: Json) -> str:
        text = _reasoning_of(delta)
        if not any(block.get("signature") for block in delta.get("thinking_blocks") or ()):
            self._unsigned.append(text)
            return text
        earlier, self._unsigned = joined_text(self._unsigned), []
        return "" if text == earlier else text  # LiteLLM repeats a block's text with its signature

    def response(self) -> Json | None:
        if not self._finish and not self._ends_with_usage:  # Snowflake Cortex closes with the usage alone
            return None
        message = {key: _joined_field(pieces) for key, pieces in self._pieces.items()} | self._signatures
        offered = {tool.get("function", {}).get("name") for tool in self._sent.get("tools", ())}
        message["tool_calls"] = [
            {"id": call.id, "function": {"name": call.name, "arguments": call.arguments}, **call.fields}
            for call in assembled(self._call_pieces, offered)
        ]
        return {"choices": [{"message": message, "finish_reason": self._finish}], "usage": self._usage}


def _call_piece(call: Json, choice: Json) -> CallPart:
    call_id, name, arguments = _call_in(call)
    place = (choice.get("index") or 0, call.get("index"))
    return CallPart(place, call_id, name, [as_piece(arguments)], _signatures_of(call))


def _joined_field(pieces: list[Any]) -> Any:
    if all(isinstance(piece, str) for piece in pieces):
        return joined_text(pieces)
    blocks: list[Json] = []
    for piece in filter(None, pieces):
        if isinstance(piece, str):
            piece = {"type": "text", "text": piece}
        blocks += piece if isinstance(piece, list) else [piece]
    return joined_blocks(blocks)


class OpenAISdkModel(RemoteModel):
    provider = "openai"

    _client_class = "OpenAI"
    _key_header = ("authorization", "Bearer ")


class OpenAIModel(OpenAISdkModel):
    """A model at OpenAI, or on any server with its Chat Completions API. Needs the `openai` extra.

    Args:
        model: The model's name on the server.
        base_url: The server, such as "http://localhost:11434/v1".
        api_key: By default, OPENAI_API_KEY for OpenAI's own server, and none for another.
        max_retries: How often the SDK retries a failed request.
        client: Your own `OpenAI` or `AsyncOpenAI`, in place of the three above. An async one serves only async calls.
        system_role: False sends system text as part of the first user turn.
        native: False writes calls as text, and True never does. By default they are text if the server has no others.
        small: True checks every value of a call, and guides the model as a small one needs.
        takes_files: False for a model that takes only text, so that a `File` is refused before any request.
        **options: Sent with each request, such as `temperature=0`. An unknown one raises TypeError.
    """

    tries_native = True

    _resource_class = ("openai.resources.chat", "Completions")
    _endpoint = "chat.completions.create"
    _stream_class = ChatStream
    _ignores_tool_choice = False

    def _write(self, request: Request, remedies: set[Remedy]) -> Json:
        messages = chat_messages(request, self._label, remedies)
        if "no reasoning" in remedies:
            messages = [{key: value for key, value in each.items() if key not in _REASONING} for each in messages]
        elif "stand-in reasoning" in remedies and request.tools:
            messages = [_with_reasoning(each) for each in messages]
        offered = () if self._ignores_tool_choice and not request.may_call else request.tools
        body = {**self._with_tools(chat_tools(offered), request, no_calls="none"), "messages": messages}
        # A stream reports usage only when asked, and OpenAI refuses this option on any other request.
        usage = self._options.get("stream_options", {"include_usage": True})
        return {**body, "stream_options": usage if request.stream else None}

    def _answer_formats(self, request: Request) -> list[Json]:
        # On some servers a constraint would keep the model from calling a tool.
        if request.tools or "response_format" in self._options or not (schema := strict_answer(request, OPENAI)):
            return []
        usual = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema, "strict": True}}
        return [{"response_format": usual}, {"response_format": {"type": "json_object", "schema": schema}}]

    def _response_in(self, failure: Failure, stream: Stream | None) -> Json | None:
        if failure.fields.get("code") == "tool_use_failed":  # Groq checks calls itself, and hands back a faulty one
            message = _generated_message(failure.fields.get("failed_generation") or "")
            return {"choices": [{"message": message, "finish_reason": "tool_calls"}]}
        response = stream.response() if stream else None
        if response and response["choices"][0]["finish_reason"] == "length":  # OpenRouter may add an error to that
            return response
        return None

    def _read(self, responses: list[Json], request: Request, sent: Json) -> Reply:
        response = responses[0]
        if not (choices := _choices_of(response, sent)):
            raise no_reply(response)
        choice = _as_one_choice(choices)
        message, reason = choice["message"], choice["finish_reason"]
        if choice.get("error") or reason in _BROKEN_OFF:
            raise ErrorInReply(choice.get("error") or f"the server broke off its reply ({reason})")
        reply = read_chat_completion({**response, "choices": [choice]})
        if reply.finish == "stop" and _used_every_token(response, sent, reason):
            reply = replace(reply, finish="length")
        if reply.calls and sent.get("tool_choice") == "none":  # as Ollama does
            self._ignores_tool_choice = True
        turn = {"role": "assistant", "content": message.get("content") or reply.text or None}
        turn |= {key: message[key] for key in _REASONING if message.get(key) is not None} | _signatures_of(message)
        if written := _calls_of(message):
            turn["tool_calls"] = [
                _written_call(call.name, call.arguments) | _signatures_of(each)
                for call, each in zip(reply.calls, written, strict=True)
            ]
        # Some servers only count their calls, and an id like call_0 can't serve as an idempotency key.
        calls = [c if len(c.id) >= _SHORTEST_RANDOM_ID else ToolCall(c.name, c.arguments) for c in reply.calls]
        data = ProviderData(self._label, turn, tuple(each.get("id") or "" for each in written))
        return replace(reply, calls=tuple(calls), provider_data=data)


def chat_messages(request: Request, label: str, remedies: set[Remedy]) -> list[Json]:
    written = conversation(request.messages, label, "chat", partial(_turn, remedies))
    messages: list[Json] = []
    for message in alternating(written) if "no system role" in remedies else merged(written):
        if message["role"] == "user" and messages and messages[-1]["role"] == "tool":
            messages.append(_AFTER_RESULTS)  # Mistral's models take no user's message straight after a result
        messages.append(message)
    return messages


def _turn(remedies: set[Remedy], own: ProviderData | None, text: str, calls: list[ToolCall]) -> list[Json]:
    if not calls:
        return [own.data if own else {"role": "assistant", "content": text}]
    if own:
        turn, written = own.data, own.data.get("tool_calls", ())
    else:
        turn = {"role": "assistant", "content": text or None}
        written = [_written_call(call.name, call.arguments) for call in calls]
        if "stand-in signature" in remedies:
            written[0]["extra_content"] = {"google": {"thought_signature": "skip_thought_signature_validator"}}
    listed = [{**each, "id": call.id} for each, call in zip(written, calls, strict=False)]
    return [{**turn, "tool_calls": listed} if listed else turn]


def chat_tools(tools: Iterable[ToolDefinition]) -> list[Json]:
    functions = ({"name": tool.name, "description": tool.description, "parameters": tool.schema} for tool in tools)
    return [{"type": "function", "function": function} for function in functions]


def read_chat_completion(response: Json) -> Reply:
    choice = response["choices"][0]
    message, reason = choice.get("message") or {}, _worse_ending("", choice)
    calls = [unchecked_call(name, arguments, call_id) for call_id, name, arguments in map(_call_in, _calls_of(message))]
    text = _text_of(message.get("content")) + _text_of(message.get("refusal"))
    finish: Finish = "stop"
    if message.get("refusal") or reason == "content_filter":
        finish = "refusal"
    elif reason not in _WHOLE_ENDINGS or (reason in _CALL_ENDINGS and not calls and not _holds_a_call(text)):
        finish = "length"
    usage = response.get("usage") or choice.get("usage")
    return Reply(text, finish, _usage(usage) if usage else None, calls=tuple(calls))


def _holds_a_call(text: str) -> bool:
    """A server that announces a call may have left it in the text. Otherwise it has lost the call."""
    from ..reader import read

    return bool(read(text, {}, Limits()).attempts)


def _choices_of(response: Json, sent: Json) -> list[Json]:
    """Several choices are parts of one reply, as GitHub Copilot sends it, unless alternatives were asked for."""
    choices: list[Json] = response.get("choices") or []
    if (sent.get("n") or 1) > 1:
        return [choice for choice in choices if not choice.get("index")][:1]
    return choices


def _as_one_choice(choices: list[Json]) -> Json:
    message: Json = {}
    calls, reason = [], ""
    for choice in choices:
        part = choice.get("message") or {}
        message |= {key: value for key, value in part.items() if not message.get(key)}
        calls += _listed_calls(part)
        reason = _worse_ending(reason, choice)
    return {**choices[0], "message": {**message, "tool_calls": calls}, "finish_reason": reason}


def _worse_ending(known: str, choice: Json) -> str:
    """A later "stop" makes no reply whole that was cut off, and takes back no call that was announced."""
    reason = str(choice.get("finish_reason") or "").lower()
    return max(known, reason, key=lambda each: (each not in _WHOLE_ENDINGS, each in _CALL_ENDINGS, bool(each)))


def _used_every_token(response: Json, sent: Json, reason: str) -> bool:
    """Some servers give no reason, and vLLM says "tool_calls" once a call has begun (its issue 58228)."""
    limit = sent.get("max_completion_tokens") or sent.get("max_tokens")
    used = (response.get("usage") or {}).get("completion_tokens") or 0
    if not limit or limit < 0:
        return False
    return (not reason and used >= limit) or (reason in _CALL_ENDINGS and used == limit)


def _generated_message(text: str) -> Json:
    with suppress(ValueError, LookupError, TypeError, RecursionError):
        written = json.loads(text)
        calls = []
        for call in written if isinstance(written, list) else [written]:
            arguments = call["arguments"] if "arguments" in call else call["parameters"]
            calls.append({"function": {"name": str(call["name"]), "arguments": arguments}})
        return {"tool_calls": calls}
    return {"content": text}


def _listed_calls(message: Json) -> list[Json]:
    if not message.get("tool_calls"):
        return [{"function": message["function_call"]}] if message.get("function_call") else []
    return [call for call in message["tool_calls"] if call.get("type") in (None, "", "function")]


def _calls_of(message: Json) -> list[Json]:
    """Snowflake Cortex puts an empty call beside every answer."""
    return once_each([call for call in _listed_calls(message) if any(_call_in(call)[1:])], _call_in)


def _call_in(call: Json) -> tuple[str, str, Any]:
    function = call.get("function") or {}
    arguments = function.get("arguments")
    return call.get("id") or "", function.get("name") or "", "" if arguments is None else arguments


def _signatures_of(holder: Json) -> Json:
    return {key: holder[key] for key in SIGNATURES if holder.get(key)}


def _reasoning_of(delta: Json) -> str:
    """Gateways send the same reasoning in several fields at once."""
    parts = delta["content"] if isinstance(delta.get("content"), list) else []
    forms = [*map(delta.get, _REASONING), [part for part in parts if part.get("type") != "text"]]
    return next(filter(None, map(text_in, forms)), "")


def _with_reasoning(message: Json) -> Json:
    if message["role"] != "assistant" or any(map(message.get, _REASONING)):
        return message
    return {**message, "reasoning_content": " "}  # Kimi takes an empty one for a missing one


def _usage(usage: Json) -> Usage:
    read, written = usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0
    written = max(written, (usage.get("total_tokens") or 0) - read)  # Gemini counts its thinking only in the total
    counts = [(usage.get("prompt_tokens_details") or {}).get("cached_tokens"), *map(usage.get, CACHED_COUNTS)]
    return Usage(read, written, next(filter(None, counts), 0))


def _text_of(content: Any) -> str:
    if isinstance(content, list):  # typed parts, where reasoning is one of the other types
        return "".join(part["text"] for part in content if part.get("type") == "text")
    return content or ""


def _written_call(name: str, arguments: Any) -> Json:
    return {"type": "function", "function": {"name": legal_name(name), "arguments": arguments_text(arguments)}}
