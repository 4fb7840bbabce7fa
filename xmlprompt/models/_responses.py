"""OpenAI's Responses API."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from ..events import Reasoning
from ..messages import Finish, ProviderData, Reply, Request, ToolCall, Usage
from ..schema import OPENAI
from ._chat_completions import OpenAISdkModel
from ._model import Piece
from ._remote import arguments_text, no_reply, once_each, strict_answer, unchecked_call
from ._services import ErrorInReply, Remedy
from ._streams import CallPart, Json, Stream, text_in
from ._turns import conversation, legal_name


class _ResponsesStream(Stream):
    def __init__(self, sent: Json) -> None:
        super().__init__(sent)
        self._done: dict[int, Json] = {}
        self._begun: dict[int, CallPart] = {}
        self._response: Json | None = None
        self._is_in_commentary = self._has_reasoned = False

    def add(self, event: Json) -> Iterator[Piece]:
        index, item = event.get("output_index", len(self._done)), event.get("item") or {}
        match event.get("type"):
            case "response.output_item.added":
                self._is_in_commentary = _is_commentary(item)
                if item.get("type") == "function_call":
                    self._begun[index] = CallPart(index, "", "", [item.get("arguments") or ""], item)
            case "response.function_call_arguments.delta" | "response.function_call_arguments.done":
                if index in self._begun:
                    self._begun[index].pieces.append(event.get("delta") or event.get("arguments") or "")
            case "response.output_text.delta" | "response.refusal.delta" if not self._is_in_commentary:
                yield event["delta"]
            case "response.reasoning_summary_part.added" if event.get("summary_index"):
                yield Reasoning("\n\n")
            case "response.reasoning_summary_text.delta" | "response.reasoning_text.delta" | "response.reasoning.delta":
                self._has_reasoned = True
                yield Reasoning(event["delta"])
            case "response.output_item.done":  # an item's reasoning is whole only here
                if item.get("type") == "reasoning" and not self._has_reasoned:
                    yield Reasoning(text_in(item.get("summary") or item.get("content")))
                if self._done.get(index, item) != item:  # items may share an index (9router issue 2611)
                    index = max(self._done) + 1
                self._done[index] = item
            case "response.completed" | "response.incomplete" | "response.failed" as ending:
                self._response = {"status": ending.removeprefix("response."), **event["response"]}
            case "error":
                raise ErrorInReply(event)

    def response(self) -> Json | None:
        """Any of an item's events may be missing, and the last event may list all the items, some or none."""
        if self._response is None:
            return None
        begun = {index: _as_item(call) for index, call in self._begun.items()}
        items = [item for _, item in sorted((begun | self._done).items())]
        final = self._response.get("output") or []
        if len(final) >= len(items):
            done = {(item["type"], item.get("id"), item.get("call_id")): item for item in self._done.values()}
            items = [done.get((each["type"], each.get("id", ""), each.get("call_id")), each) for each in final]
        # A call's last form may lack the arguments that its stream had (sub2api PR 6629).
        streamed = {item.get("call_id"): item["arguments"] for item in begun.values()}
        for place, item in enumerate(items):
            if _call_in(item) and item.get("arguments") in (None, "", "{}") and streamed.get(item.get("call_id")):
                items[place] = {**item, "arguments": streamed[item.get("call_id")]}
        return {**self._response, "output": items}


def _as_item(call: CallPart) -> Json:
    """A call that was never declared done (sglang issue 12652). Without arguments, it is not known to be whole."""
    return {**call.fields, "arguments": call.arguments, "status": "completed" if call.start else "incomplete"}


class ResponsesModel(OpenAISdkModel):
    """A model behind OpenAI's Responses API, which its newer models need for tools. Needs the `openai` extra.

    Args:
        model: The model's name.
        base_url: Another server than OpenAI's.
        api_key: By default, OPENAI_API_KEY for OpenAI's own server, and none for another.
        max_retries: How often the SDK retries a failed request.
        client: Your own `OpenAI` or `AsyncOpenAI`, in place of the three above. An async one serves only async calls.
        system_role: False sends system text as a user's.
        native: False writes tools and calls as text.
        small: True checks every value of a call, and guides the model as a small one needs.
        takes_files: False for a model that takes only text, so that a `File` is refused before any request.
        **options: Sent with each request, such as `reasoning={"effort": "low"}` or `store=False`.
    """

    _resource_class = ("openai.resources.responses", "Responses")
    _endpoint = "responses.create"
    _stream_class = _ResponsesStream

    def _write(self, request: Request, remedies: set[Remedy]) -> Json:
        messages = request.messages
        if "no system role" in remedies:
            messages = tuple(replace(each, role="user") if each.role == "system" else each for each in messages)
        tools = [
            {"type": "function", "name": t.name, "description": t.description, "parameters": t.schema, "strict": False}
            for t in request.tools
        ]
        items = list(conversation(messages, self._label, "responses", _turn))
        return {**self._with_tools(tools, request, no_calls="none"), "input": items}

    def _answer_formats(self, request: Request) -> list[Json]:
        given = self._options.get("text") or {}
        if "format" in given or not (schema := strict_answer(request, OPENAI)):
            return []
        return [
            {"text": {**given, "format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": True}}}
        ]

    def _read(self, responses: list[Json], request: Request, sent: Json) -> Reply:
        response = responses[0]
        if response.get("status") == "failed" or response.get("error"):
            raise ErrorInReply(response.get("error") or "the server broke off its reply")
        reply, limit = read_response(response), sent.get("max_output_tokens")
        if not response.get("status") and limit and reply.usage and reply.usage.output_tokens >= limit:
            reply = replace(reply, finish="length")
        data = ProviderData(self._label, once_each(response["output"], _call_in), tuple(c.id for c in reply.calls))
        return replace(reply, provider_data=data)


def _turn(own: ProviderData | None, text: str, calls: list[ToolCall]) -> Iterator[Json]:
    if own:
        ids = (call.id for call in calls)
        for item in own.data:
            is_call = item["type"] == "function_call"
            yield _written_call(item, item["name"], item.get("arguments"), next(ids)) if is_call else item
        return
    if text:
        yield {"role": "assistant", "content": text}
    yield from (_written_call({"type": "function_call"}, call.name, call.arguments, call.id) for call in calls)


def read_response(response: Json) -> Reply:
    if not isinstance(response.get("output"), list):
        raise no_reply(response)
    items = once_each(response["output"], _call_in)
    messages = [item for item in items if item["type"] == "message"]
    answers = [item for item in messages if not _is_commentary(item)]
    parts = [part for item in answers or messages for part in item.get("content") or ()]
    calls = [
        unchecked_call(item["name"], item.get("arguments") if _is_whole(item) else None, item.get("call_id"))
        for item in items
        if item["type"] == "function_call"
    ]
    reason = (response.get("incomplete_details") or {}).get("reason")
    finish: Finish = "stop" if _is_whole(response) and not reason else "length"
    return Reply(
        "".join(part.get("text") or part.get("refusal") or "" for part in parts),
        "refusal" if reason == "content_filter" or any(part["type"] == "refusal" for part in parts) else finish,
        _usage(response["usage"]) if response.get("usage") else None,
        calls=tuple(calls),
    )


def _call_in(item: Json) -> tuple[Any, Any, Any] | None:
    if item.get("type") != "function_call":
        return None
    return item.get("call_id"), item.get("name"), item.get("arguments")


def _is_commentary(item: Json) -> bool:
    """Whether a message only says what the model is about to do. It is left out when an answer follows."""
    return item.get("phase") == "commentary"


def _is_whole(item: Json) -> bool:
    return item.get("status") in (None, "completed")


def _usage(usage: Json) -> Usage:
    cached = (usage.get("input_tokens_details") or {}).get("cached_tokens")
    return Usage(usage.get("input_tokens") or 0, usage.get("output_tokens") or 0, cached or 0)


def _written_call(item: Json, name: str, arguments: object, call_id: str) -> Json:
    return {**item, "call_id": call_id, "name": legal_name(name), "arguments": arguments_text(arguments)}
